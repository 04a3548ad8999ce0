//! Hands the voter the packets that its hook did not take: bad ones, and those of another link.

use std::os::fd::AsFd;
use std::time::Duration;

use safetimer_kernel::port::Port;
use safetimer_kernel::voter::Voter;
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::Instant;
use safetimer_protocol::wire::MAX_PACKET;

use crate::heartbeat::Parking;
use crate::inbox::Inbox;
use crate::network::Network;
use crate::threads::priority;

/// A few good packets come this way whenever the hook moves to another link.
const GOOD_PER_WARNING: u64 = 128;
/// A pause after so many bad ones keeps a flood from taking a whole core.
const BAD_PER_PAUSE: u64 = 64;
const PAUSE: Duration = Duration::from_millis(1);

pub fn run(network: &Network, socket: &Port, voter: &Voter, parking: &Parking, engine: &Inbox) {
    let _warned_of_elsewhere = realtime::raise_thread(priority::RELAY);
    let (mut buffer, mut good, mut bad) = ([0; MAX_PACKET + 1], 0u64, 0u64);
    // What came while the agent was starting says nothing about the hook.
    let mut has_caught_up = false;
    loop {
        // The socket may be a new agent's by now, and so may the acknowledgements in it.
        while parking.ticket() != 0 {
            std::thread::sleep(PAUSE);
        }
        let Ok((len, source)) = socket.receive(&mut buffer) else {
            has_caught_up = true;
            clock::wait([socket.as_fd()], Instant::NEVER);
            continue;
        };
        let reply = |answer: &[u8]| drop(socket.send_to(answer, source));
        let own = network.setup.own_addresses().contains(&source.ip());
        if !own && voter.submit(source.ip(), &buffer[..len], reply) {
            good += u64::from(has_caught_up);
            if has_caught_up && good.is_multiple_of(GOOD_PER_WARNING) {
                let warning = "packets for this host's address arrive where the kernel cannot \
                               answer them, so this host votes only while its agent runs";
                engine.warn(warning);
            }
        } else {
            bad += 1;
            if bad.is_multiple_of(BAD_PER_PAUSE) {
                std::thread::sleep(PAUSE);
            }
        }
    }
}
