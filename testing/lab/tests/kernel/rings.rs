use std::time::Duration;

use anyhow::Result;
use safetimer_lab::witness::{Sink, serve};
use safetimer_lab::{Family, Lab, now};

use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_stall_holds_frames_and_delivers_them_after() -> Result<()> {
    let other = Lab::builder().build()?;
    for (family, rps) in [(Family::V4, false), (Family::V6, false), (Family::V4, true)] {
        let lab = Lab::builder().family(family).build()?;
        let (a, b) = (lab.host("a"), lab.host("b"));
        b.set_rps(rps)?;
        let mask = run(b, "cat /sys/class/net/eth0/queues/rx-3/rps_cpus")?;
        assert_eq!(mask.contains(|digit| !"0,".contains(digit)), rps);
        assert!(reaches(a, b, LONG)?);
        let receiver = udp(b)?;

        let stall = b.stall_ring(MINUTE)?;
        let before = b.ring_packets()?;
        spray(a, &receiver, 128)?;
        assert_eq!(receive(&receiver, 3 * QUIET), None);
        assert_eq!(b.ring_packets()?, before);
        assert!(reaches(other.host("a"), other.host("b"), LONG)?);
        assert!(stall.is_holding());

        stall.release()?;
        assert!((0..128).all(|_| receive(&receiver, LONG).is_some()));
        assert!(reaches(a, b, LONG)?);
    }
    Ok(())
}

#[test]
fn a_stall_ends_by_itself() -> Result<()> {
    let lab = Lab::builder().build()?;
    let (b, limit) = (lab.host("b"), 5 * QUIET);
    let start = now();
    let stall = b.stall_ring(limit)?;
    assert!(reaches(lab.host("a"), b, LONG)?);
    assert!(now() - start >= limit);
    eventually(|| !stall.is_holding());
    Ok(())
}

#[test]
fn only_the_chosen_ring_stalls_even_under_traffic() -> Result<()> {
    let lab = Lab::builder().build()?;
    let (a, b) = (lab.host("a"), lab.host("b"));
    let (sink, receiver) = (Sink::open(b)?, udp(b)?);
    assert!(reaches(a, b, LONG)?);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| a.enter(|| Ok(serve(sink.address(), 10 * QUIET)?)).unwrap());
        }
        for chosen in 0..4 {
            let _stall = b.stall_rings(&[chosen], MINUTE)?;
            let before = b.ring_packets()?;
            spray(a, &receiver, 128)?;
            eventually(|| {
                let after = b.ring_packets().unwrap();
                (0..4).all(|ring| (after[ring] == before[ring]) == (ring == chosen))
            });
        }
        Ok(())
    })
}

#[test]
fn an_overrun_loses_frames_while_every_counter_reads_zero() -> Result<()> {
    let lab = Lab::builder().build()?;
    let (a, b) = (lab.host("a"), lab.host("b"));
    assert!(reaches(a, b, LONG)?);
    let receiver = udp(b)?;

    let overrun = b.overrun(MINUTE)?;
    spray(a, &receiver, 128)?;
    overrun.release()?;
    assert_eq!(receive(&receiver, QUIET), None);
    assert!(reaches(a, b, LONG)?);

    let counters = run(
        b,
        "ethtool -S eth0 | grep -E 'drop|err'
         grep . /sys/class/net/eth0/statistics/*_dropped /sys/class/net/eth0/statistics/*_errors
         nstat -asz UdpInErrors UdpNoPorts IpInDiscards | awk '!/#/ { print $1 \":\" $2 }'",
    )?;
    assert!(counters.lines().count() > 20, "{counters}");
    for line in counters.lines() {
        assert_eq!(line.rsplit(':').next().unwrap().trim(), "0", "{line}");
    }
    Ok(())
}

#[test]
fn traffic_follows_a_change_of_queues() -> Result<()> {
    let lab = Lab::builder().build()?;
    let (a, b) = (lab.host("a"), lab.host("b"));
    let receiver = udp(b)?;
    for queues in [2, 4] {
        b.set_queues(queues)?;
        assert!(reaches(a, b, LONG)?);
        let before = b.ring_packets()?;
        assert_eq!((before.len(), b.queues()?), (queues, queues));
        spray(a, &receiver, 128)?;
        assert!((0..128).all(|_| receive(&receiver, LONG).is_some()));
        assert!(
            before
                .iter()
                .zip(b.ring_packets()?)
                .all(|(before, after)| after > *before)
        );
        b.stall_ring(MINUTE)?.release()?;
    }
    assert!(b.set_queues(5).is_err() && b.stall_rings(&[4], LONG).is_err());
    Ok(())
}

#[test]
fn a_plain_veth_has_no_ring_to_stall() -> Result<()> {
    let lab = Lab::builder().rings(false).build()?;
    let b = lab.host("b");
    assert!(reaches(lab.host("a"), b, LONG)?);
    assert_eq!(b.ring_packets()?, [0; 4]);
    assert!(b.stall_ring(LONG).is_err());
    Ok(())
}
