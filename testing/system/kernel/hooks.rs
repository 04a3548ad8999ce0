//! The eBPF hooks by themselves, with this test in the agent's place.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use safetimer_agent::config::Config;
use safetimer_kernel::hooks::{Hooks, IngressEvent, Settings};
use safetimer_kernel::topology::Attachment;
use safetimer_lab::{Family, Lab};
use safetimer_protocol::wire::{Builder, Header, Kind, MAX_PACKET};
use safetimer_protocol::{HostIndex, Incarnation, Instant, Key, LossCause, Rejection};

use crate::harness::*;

const A: HostIndex = HostIndex(0);

/// Hooks on `b`, and the means to speak as `a`.
struct Bench {
    cluster: Cluster,
    hooks: Hooks,
    header: Header,
    key: Key,
}

impl Bench {
    fn new(family: Family) -> Result<Self> {
        let cluster = Cluster::configure(Lab::builder().family(family))?;
        let b = cluster.host("b");
        let config = Config::load(&b.config_path())?;
        let key = config.read_key()?;
        let hooks = b.enter(|| {
            Hooks::attach(
                &Settings {
                    cluster: &config.cluster(key.clone(), HostIndex(1)),
                    addresses: &config.addresses(),
                    port: PORT,
                    session: 1,
                },
                &Attachment::find(b.address())?,
            )
        })?;
        let mut header = Header::template(&config.cluster(key.clone(), A), 2);
        header.kind = Kind::SentHeartbeat;
        Ok(Self {
            cluster,
            hooks,
            header,
            key,
        })
    }

    fn heartbeat(&mut self, ids: impl IntoIterator<Item = u64>) -> Vec<u8> {
        let mut builder = Builder::default();
        for id in ids {
            assert!(builder.push(Some(Incarnation(id)), &[]));
        }
        self.header.sequence += 1;
        builder.finish(&self.header, &self.key).to_vec()
    }

    fn send(&self, payload: &[u8]) -> Result<()> {
        let source = SocketAddr::new(self.cluster.host("a").address(), PORT);
        self.cluster.host("b").inject_udp(source, PORT, payload)
    }

    fn seen(&self, id: u64) -> Instant {
        self.hooks.last_seen(Incarnation(id))
    }

    fn deliver(&self, payload: &[u8], id: u64) -> Result<()> {
        self.send(payload)?;
        eventually("it is stamped", || Ok(self.seen(id) != Instant::ZERO))
    }
}

/// The tags are the `siphasher` crate's, which shares no code with `bpf/common/siphash.h`.
#[test]
fn the_kernels_mac_agrees_with_an_independent_one_at_every_length() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let mut bench = Bench::new(family)?;
        let mut ingress = bench.hooks.ingress()?;
        let mut longest = 0;
        // An empty heartbeat is stamped, but not passed on.
        let empty = bench.heartbeat([]);
        bench.send(&empty)?;
        eventually("it is stamped", || {
            Ok(bench.hooks.host_last_seen(A) != Instant::ZERO)
        })?;
        for count in 1..=120 {
            let ids = || (0..count).map(|place| (count << 32 | place) + 100);
            let packet = bench.heartbeat(ids());
            bench.send(&packet)?;
            let mut event = None;
            while event.is_none() {
                let deadline = safetimer_kernel::clock::now() + PATIENCE;
                assert!(
                    safetimer_kernel::clock::wait([std::os::fd::AsFd::as_fd(&ingress)], deadline)
                        [0]
                );
                event = ingress.pop();
            }
            assert!(matches!(event, Some(IngressEvent::Packet { bytes, .. }) if bytes == packet));
            assert!(ids().all(|id| bench.seen(id) != Instant::ZERO));
            longest = packet.len();
        }
        assert_eq!(longest, MAX_PACKET);
        assert_eq!(bench.hooks.last_rejected(None), None);
    }
    Ok(())
}

#[test]
fn no_flipped_bit_and_no_truncation_gets_a_stamp() -> Result<()> {
    let mut bench = Bench::new(Family::V4)?;
    let packet = bench.heartbeat([100]);
    let flips = (0..packet.len() * 8).map(|bit| {
        let mut flipped = packet.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    });
    for bad in (0..packet.len())
        .map(|len| packet[..len].to_vec())
        .chain(flips)
    {
        let before = bench.hooks.last_rejected(Some(A));
        bench.send(&bad)?;
        eventually("it is rejected", || {
            Ok(bench.hooks.last_rejected(Some(A)) != before)
        })?;
    }
    let last = bench.hooks.last_rejected(Some(A)).unwrap();
    assert_eq!(last.cause, LossCause::Rejected(Rejection::Unauthentic));
    assert_eq!(bench.hooks.host_last_seen(A), Instant::ZERO);
    assert_eq!(bench.seen(100), Instant::ZERO);
    bench.deliver(&packet, 100)
}

#[test]
fn an_overtaken_heartbeat_counts_but_a_replay_adds_nothing() -> Result<()> {
    let mut bench = Bench::new(Family::V4)?;
    let (older, newer) = (bench.heartbeat([100]), bench.heartbeat([101]));
    bench.deliver(&newer, 101)?;
    let stamp = bench.seen(101);
    std::thread::sleep(Duration::from_millis(5));
    bench.send(&newer)?;
    bench.deliver(&older, 100)?;
    assert_eq!(
        [
            bench.seen(100),
            bench.seen(101),
            bench.hooks.host_last_seen(A)
        ],
        [stamp; 3]
    );
    Ok(())
}

#[test]
fn an_overrun_that_no_counter_shows_is_evidence_and_a_short_queue_is_not() -> Result<()> {
    let mut bench = Bench::new(Family::V4)?;
    let packets: Vec<_> = (100..140).map(|id| bench.heartbeat([id])).collect();
    let b = bench.cluster.host("b");
    let stall = b.stall_ring(PATIENCE)?;
    packets[1..]
        .iter()
        .try_for_each(|packet| bench.send(packet))?;
    assert_eq!(bench.seen(101), Instant::ZERO, "it waits in the ring");
    stall.release()?;
    eventually("it is stamped", || Ok(bench.seen(139) != Instant::ZERO))?;
    assert_eq!(bench.hooks.last_loss(), None);

    let overrun = b.overrun(PATIENCE)?;
    bench.send(&packets[0])?;
    overrun.release()?;
    eventually("the loss is noted", || {
        Ok(bench.hooks.last_loss().is_some())
    })?;
    assert_eq!(
        bench.hooks.last_loss().unwrap().cause,
        LossCause::RingOverrun
    );
    assert_eq!(bench.seen(100), Instant::ZERO, "it was really lost");
    Ok(())
}

#[test]
fn stamps_go_on_while_the_agent_reads_nothing() -> Result<()> {
    let mut bench = Bench::new(Family::V4)?;
    for _ in 0..300 {
        let packet = bench.heartbeat(100..220);
        bench.send(&packet)?;
    }
    let packet = bench.heartbeat(300..420);
    bench.deliver(&packet, 419)?;
    assert_eq!(bench.hooks.last_loss().unwrap().cause, LossCause::Backlog);
    Ok(())
}
