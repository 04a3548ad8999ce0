//! Any bytes as a host's life: packets, the passing of time, and members that come and go.
//!
//! Most packets are sealed with the cluster's key, as a faulty peer's would be. Otherwise nothing
//! would get past the tag. Nothing may panic or spin, and a rejected packet may cause nothing.

#![no_main]

use std::time::Duration;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use safetimer_protocol::wire::{Builder, Header, MAX_PACKET, Packet};
use safetimer_protocol::*;

const KEY: Key = Key([7; 16]);
const HOSTS: [&str; 4] = ["a", "b", "c", "d"];
const SESSION: u64 = 1 << 40;
const HEADER: usize = 56;
const MAX_STEPS: usize = 100_000;

/// Stamps nothing, and has every gate open.
struct QuietKernel;

impl Kernel for QuietKernel {
    fn last_seen(&self, _: Incarnation) -> Instant {
        Instant::ZERO
    }
    fn host_last_seen(&self, _: HostIndex) -> Instant {
        Instant::ZERO
    }
    fn last_rejected(&self, _: Option<HostIndex>) -> Option<Loss> {
        None
    }
    fn last_loss(&self) -> Option<Loss> {
        None
    }
    fn stray_until(&self) -> Instant {
        Instant::ZERO
    }

    fn valid_until(&self, _: Incarnation) -> Instant {
        Instant::NEVER
    }

    fn contact(&self) -> Contact {
        let (since, until) = (Instant::ZERO, Instant::NEVER);
        Contact { since, until }
    }
}

struct Host {
    cluster: Cluster,
    node: Node,
    sender: Sender,
    now: Instant,
    /// What it has sent holds the nonces and ids that an answer needs.
    sent: Vec<Vec<u8>>,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ran_out = play(&mut Unstructured::new(bytes));
});

fn play(input: &mut Unstructured<'_>) -> Result<()> {
    let rule = *input.choose(&[Rule::Sent, Rule::Quorum])?;
    let mut host = Host::new(rule, HostIndex(input.choose_index(HOSTS.len())?));
    while !input.is_empty() {
        let choice: u8 = input.arbitrary()?;
        let peer = usize::from(choice >> 4) % HOSTS.len();
        let (name, flag) = (HOSTS[peer].parse().unwrap(), choice >= 128);
        match choice % 8 {
            0 => host.now = host.now + Duration::from_millis(input.arbitrary::<u8>()?.into()),
            1 => host.join(name, flag),
            2 => host.node.ask(host.now, input.len() as u64, name, None),
            3 => host.node.survey(host.now),
            4 => host.receive(peer, flag, chunk(input)?),
            _ => {
                let packet = host.forge(peer, input)?;
                host.receive(peer, flag, &packet);
            }
        }
        host.settle();
    }
    Ok(())
}

fn chunk<'a>(input: &mut Unstructured<'a>) -> Result<&'a [u8]> {
    let len = input.arbitrary::<u8>()?;
    input.bytes(input.len().min(len.into()))
}

impl Host {
    fn new(rule: Rule, me: HostIndex) -> Self {
        let timing = Timing::with_defaults(rule, Duration::from_millis(200));
        let hosts = HOSTS.map(|it| it.parse().unwrap());
        let cluster = Cluster::plain(timing, KEY, hosts.into(), 3, me.0);
        let now = Instant::ZERO + Duration::from_secs(1000);
        let mut node = Node::new(cluster.clone(), now, SESSION);
        node.set_ways(now, 1);
        let header = Header::template(&cluster, SESSION);
        Self {
            node,
            sender: Sender::new(cluster.clone(), SESSION),
            now,
            sent: vec![Builder::default().finish(&header, &KEY).to_vec()],
            cluster,
        }
    }

    fn join(&mut self, name: Name, stands: bool) {
        let candidacy = stands.then(|| Candidacy::new("db".parse().unwrap()));
        if let Ok(birth) = self.node.join(self.now, name, candidacy, Duration::MAX) {
            self.sender.admit(birth);
        }
    }

    /// One of the host's own packets, with another kind and sender, and overwritten in one place.
    fn forge(&self, peer: usize, input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
        let back = usize::from(input.arbitrary::<u8>()?) % self.sent.len();
        let mut packet = self.sent[self.sent.len() - 1 - back].clone();
        packet.truncate(packet.len() - 8);
        packet[5] = input.int_in_range(1..=7)?;
        packet[24..32].copy_from_slice(&self.cluster.hosts[peer].fingerprint().to_le_bytes());
        let (at, patch) = (32 + usize::from(input.arbitrary::<u8>()?), chunk(input)?);
        let at = at.min(packet.len());
        packet.resize(packet.len().max(at + patch.len()), 0);
        packet[at..][..patch.len()].copy_from_slice(patch);
        let sealed = packet.len().next_multiple_of(8);
        packet.resize(sealed.clamp(HEADER, MAX_PACKET - 8), 0);
        let length = packet.len() as u16 + 8;
        packet[6..8].copy_from_slice(&length.to_le_bytes());
        packet.extend(KEY.tag(&packet).to_le_bytes());
        Ok(packet)
    }

    fn receive(&mut self, peer: usize, stale: bool, packet: &[u8]) {
        let (host, at) = (HostIndex(peer), self.now);
        let acknowledged = self.sender.handle_ack(at, host, packet);
        let arrival = Arrival { host, at, stale };
        if let Err(why) = self.node.handle_packet(at, &QuietKernel, arrival, packet) {
            assert!(!acknowledged || Packet::decode(packet, &KEY).is_ok());
            assert_eq!(self.node.poll(), None);
            self.node.handle_rejected(at, host, why, Duration::ZERO);
        }
    }

    /// Does what the agent does, until neither half has any more to say.
    fn settle(&mut self) {
        let now = self.now;
        for _ in 0..MAX_STEPS {
            self.node.handle_timeout(now, &QuietKernel);
            if let Some(output) = self.node.poll() {
                match output {
                    Output::Command(command) => self.sender.handle_command(now, command),
                    Output::Send { packet, .. } => self.sent.push(packet),
                    Output::Store(_) => self.node.handle_stored(),
                    Output::ReadCounters => self.node.handle_counters(now, &QuietKernel, None),
                    Output::Barrier { port, packet, .. } => {
                        let barrier = BarrierReturn {
                            nonce: Packet::decode(&packet, &KEY).unwrap().header.sequence,
                            port,
                            queue: 0,
                            queues: 1,
                            watch: 1,
                        };
                        self.node.handle_barrier(now, barrier);
                    }
                    _ => {}
                }
                continue;
            }
            match self.sender.poll(now) {
                None => return drop((self.node.members(), self.node.roles())),
                Some(Action::Report { report, .. }) => self.node.handle_report(now, report),
                Some(Action::Extend { until, .. }) => {
                    assert!(until.instant() <= now + self.cluster.timing.lease());
                }
                Some(Action::Send { packet, .. }) => {
                    let sequence = Packet::decode(packet, &KEY).unwrap().header.sequence;
                    self.sent.push(packet.to_vec());
                    for watcher in self.cluster.other_watchers() {
                        self.sender.handle_proof(now, sequence, watcher);
                    }
                }
                Some(Action::Shut { .. } | Action::ProveDepartures(_)) => {}
            }
        }
        panic!("it never settles");
    }
}
