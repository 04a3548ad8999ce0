//! Bursts of datagrams between the two competing hosts of each lab.

use std::net::UdpSocket;
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;

use crate::rivals::rig::{Rig, Side};

/// 2,000 datagrams a second, each way.
const BURST: usize = 40;
const PERIOD: Duration = Duration::from_millis(20);

/// Loads every rig for `time`, beside `work`. Returns the packets a second that each one got.
pub fn during(rigs: &[Rig], time: Duration, work: impl FnOnce() -> Result<()>) -> Result<Vec<f64>> {
    let pairs = rigs.iter().map(pair).collect::<Result<Vec<_>>>()?;
    scope(|threads| {
        let floods =
            Vec::from_iter((pairs.iter()).map(|it| threads.spawn(move || flood(it, time))));
        work()?;
        let ended = floods.into_iter().map(|it| it.join());
        Ok(ended.map(|it| it.expect("it does not panic")).collect())
    })
}

/// Neither socket is ever read, so each datagram goes all the way to a full buffer.
fn pair(rig: &Rig) -> Result<[UdpSocket; 2]> {
    let [a, b] = Side::BOTH.map(|side| {
        let host = rig.host(side);
        host.enter(|| Ok(UdpSocket::bind((host.address(), 0))?))
    });
    let (a, b) = (a?, b?);
    for (from, to) in [(&a, &b), (&b, &a)] {
        from.connect(to.local_addr()?)?;
        from.set_nonblocking(true)?;
    }
    Ok([a, b])
}

fn flood(pair: &[UdpSocket; 2], time: Duration) -> f64 {
    let (end, mut sent) = (now() + time, 0);
    // The labs' bursts should not all fall together.
    sleep(PERIOD.mul_f64(fastrand::f64()));
    while now() < end {
        let next = now() + PERIOD;
        for socket in pair {
            sent += (0..BURST)
                .filter(|_| socket.send(&[0; 1400]).is_ok())
                .count();
        }
        sleep(next.saturating_sub(now()));
    }
    sent as f64 / time.as_secs_f64()
}
