//! What `build.rs` generates from each object in `bpf/`.

#![allow(clippy::all, clippy::undocumented_unsafe_blocks)]

macro_rules! objects {
    ($($name:ident),*) => {$(
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}

objects!(fence, gate, hooks, late, lineage, voter);
