//! How heartbeats leave and proof comes back, which is all that differs between the rules.

use std::os::fd::BorrowedFd;

use safetimer_protocol::Sender;
use safetimer_protocol::wire::Kind;

pub trait Transport {
    fn send(&self, kind: Kind, packet: &[u8]);
    /// Gives the sender the proofs that have come.
    fn collect(&self, sender: &mut Sender);
    /// Readable when there are some.
    fn proofs(&self) -> BorrowedFd<'_>;
}
