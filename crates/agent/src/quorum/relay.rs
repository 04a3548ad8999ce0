//! Hands the voter the packets that its hook did not take: bad ones, and those of another link.

use std::os::fd::AsFd;
use std::time::Duration;

use safetimer_kernel::voter::Voter;
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::Instant;
use safetimer_protocol::wire::MAX_PACKET;

use crate::engine::Message;
use crate::start::Shared;

/// Between the heartbeat thread's and the engine's.
const PRIORITY: i32 = 45;
/// A few good packets come this way whenever the hook moves to another link.
const GOOD_PER_WARNING: u64 = 128;
/// A pause after so many bad ones keeps a flood from taking a whole core.
const BAD_PER_PAUSE: u64 = 64;
const PAUSE: Duration = Duration::from_millis(1);

pub fn run(shared: &Shared, voter: &Voter) {
    let _warned_of_elsewhere = realtime::raise_thread(PRIORITY);
    let (mut buffer, mut good, mut bad) = ([0; MAX_PACKET + 1], 0u64, 0u64);
    loop {
        // The socket may be a successor's by now, and so may the acknowledgements in it.
        while shared.parking.ticket() != 0 {
            std::thread::sleep(PAUSE);
        }
        let Ok((len, source)) = shared.socket.receive(&mut buffer) else {
            clock::wait([shared.socket.as_fd()], Instant::NEVER);
            continue;
        };
        let reply = |answer: &[u8]| drop(shared.socket.send_to(answer, source));
        let own = source.ip() == shared.addresses[shared.cluster.me.0];
        if !own && voter.submit(source.ip(), &buffer[..len], reply) {
            good += 1;
            if good.is_multiple_of(GOOD_PER_WARNING) {
                let warning = "packets for this host's address arrive where the kernel cannot \
                               answer them, so this host votes only while its agent runs";
                shared.engine.post(Message::Warn(warning.into()));
            }
        } else {
            bad += 1;
            if bad.is_multiple_of(BAD_PER_PAUSE) {
                std::thread::sleep(PAUSE);
            }
        }
    }
}
