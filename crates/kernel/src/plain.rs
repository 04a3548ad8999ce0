//! The C structs that cross between the programs and the agent, as bytes.

use std::{ptr, slice};

/// # Safety
/// The type has no padding, and any bytes are a value of it.
pub unsafe trait Plain: Copy {
    /// # Panics
    /// If there are too few bytes. Any that follow are ignored.
    fn from_bytes(bytes: &[u8]) -> Self {
        assert!(bytes.len() >= size_of::<Self>());
        // SAFETY: the length is checked, and any bytes will do.
        unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() }
    }

    fn as_bytes(&self) -> &[u8] {
        // SAFETY: with no padding, every byte is initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

/// For types that are made only of integers, with no gaps between them.
macro_rules! plain {
    ($($type:ty),*) => {
        // SAFETY: as above.
        $(unsafe impl $crate::plain::Plain for $type {})*
    };
}
pub(crate) use plain;

plain!(i32, u32, u64);
