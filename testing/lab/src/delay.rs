//! A slow link. Not every kernel has netem, so the switch drops a host's IPv4 frames, and a thread
//! delivers them later.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use nix::libc::ETH_P_ALL;
use nix::sys::socket::bind;
use socket2::{Domain, Socket, Type};

use crate::{Host, Lab, now};

const IPV4: [u8; 2] = [8, 0];

impl Lab {
    /// While `work` runs, each frame from this host to another takes a random time in that range,
    /// and so may overtake others. Frames to the switch itself are lost.
    pub fn with_delay<T>(
        &self,
        name: &str,
        delay: RangeInclusive<Duration>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (host, switch) = (self.host(name), self.switch());
        let link = &host.links[0];
        let tap = switch.enter(|| {
            let all = i32::from((ETH_P_ALL as u16).to_be());
            let tap = Socket::new(Domain::PACKET, Type::RAW, Some(all.into()))?;
            bind(tap.as_raw_fd(), &link.sender.address())?;
            tap.set_read_timeout(Some(Duration::from_micros(500)))?;
            Ok(tap)
        })?;
        let port = &link.port;
        let commands = format!(
            "qdisc replace dev {port} clsact\n\
             filter add dev {port} ingress protocol ip prio 9 bpf da bytecode \"1,6 0 0 2\"\n"
        );
        switch.tool_with_input("tc -batch -", &commands)?;
        let done = AtomicBool::new(false);
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| self.relay(host, &tap, delay, &done));
            let _also_on_a_panic = SetOnDrop(&done);
            work()
        });
        switch.tool(&format!("tc filter del dev {port} ingress prio 9"))?;
        outcome
    }

    fn relay(
        &self,
        from: &Host,
        mut tap: &Socket,
        delay: RangeInclusive<Duration>,
        done: &AtomicBool,
    ) {
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), [0; 2048]);
        let (spread, mut waiting) = (*delay.end() - *delay.start(), BTreeMap::new());
        while !done.load(SeqCst) {
            if let Ok(len) = tap.read(&mut buffer)
                && buffer[6..12] == from.mac().0
                && buffer[12..14] == IPV4
            {
                let due = now() + *delay.start() + spread.mul_f64(random.f64());
                waiting.insert(due, buffer[..len].to_vec());
            }
            while let Some(next) = waiting.first_entry().filter(|it| *it.key() <= now()) {
                let frame = next.remove();
                for to in self.hosts().iter().filter(|it| frame[..6] == it.mac().0) {
                    let _lost = to.inject(&frame);
                }
            }
        }
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
