//! How heartbeats leave and proof comes back, which is all that differs between the rules.

use std::os::fd::BorrowedFd;

use safetimer_protocol::Sender;
use safetimer_protocol::wire::Kind;

/// Replayed acknowledgements must not keep the thread from sending.
pub const MAX_BURST: usize = 256;

pub trait Transport: Send {
    fn send(&self, kind: Kind, packet: &[u8]);
    /// Gives the sender the proofs that have come.
    fn collect(&self, sender: &mut Sender);
    /// Under `sent`, says whether departures have to be proven.
    fn prove_departures(&self, _: bool) {}
    /// Readable when there are some.
    fn proofs(&self) -> BorrowedFd<'_>;
}
