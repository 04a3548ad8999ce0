//! The eBPF voter by itself, beside the slots that the simulator uses.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use safetimer_agent::config::Config;
use safetimer_kernel::clock;
use safetimer_kernel::hooks::Settings;
use safetimer_kernel::voter::Voter;
use safetimer_lab::{Family, now, poll};
use safetimer_protocol::wire::{Builder, Entry, Header, Kind, Op, Packet, SlotKey};
use safetimer_protocol::{Admission, Ballot, Cause, HostIndex, Key, Label, Slots};

use super::*;

const SHORT_TIMEOUT: Duration = Duration::from_millis(20);
const HOLD: Duration = Duration::from_millis(24);
const PEER: HostIndex = HostIndex(0);
const OWN: HostIndex = HostIndex(1);

/// The voter of `b`, and two models of it. The kernel reads its own clock, so each of its answers
/// must lie between the models' for the readings before and after.
struct Trial {
    voter: Voter,
    config: Config,
    key: Key,
    /// Of the peer's next request.
    header: Header,
    /// Stamps early and reads late, which overstates every silence.
    early: Slots,
    /// Understates it.
    late: Slots,
    /// The kernel's and the model's at the last grant of a slot.
    tokens: HashMap<SlotKey, (u64, u64)>,
    _cluster: Cluster,
}

impl Trial {
    fn start() -> Result<Self> {
        let lab = Cluster::configure_with(three(), "quorum", SHORT_TIMEOUT)?;
        let config = Config::load(&lab.host("b").config_path())?;
        let (key, addresses) = (config.read_key()?, config.addresses());
        let cluster = config.cluster(key.clone(), OWN);
        assert_eq!(cluster.timing.hold(), HOLD);
        let settings = Settings {
            cluster: &cluster,
            addresses: &addresses,
            port: PORT,
            session: 1,
        };
        let voter = lab.host("b").enter(|| Voter::load(&settings))?;
        let open = cluster.digest();
        voter.admit(Admission {
            ballot: Ballot { open, joint: 0 },
            timing: Some(cluster.timing),
            known: [open; 4],
        });
        let lost_at = lab.host("b").enter(|| voter.begin(Duration::ZERO))?;
        Ok(Self {
            header: Header::template(&config.cluster(key.clone(), PEER), 2),
            early: Slots::new(cluster.clone(), lost_at, 1),
            late: Slots::new(cluster, lost_at, 1),
            voter,
            tokens: HashMap::new(),
            config,
            key,
            _cluster: lab,
        })
    }

    /// The models neither retire a slot nor hear other clusters. Both leave a slot that the kernel
    /// does not have, which must then answer as that of a watcher that started at `lost_at`.
    fn restart_models(&mut self) {
        let cluster = self.config.cluster(self.key.clone(), OWN);
        self.early = Slots::new(cluster, self.voter.lost_at(), 1);
        self.late = self.early.clone();
        // New models know no session, so the kernel must not know this one either.
        self.header.session += 1;
    }

    /// Returns the answer, if the kernel has one to send.
    fn submit(&self, from: HostIndex, packet: &[u8]) -> Vec<u8> {
        let (source, mut answer) = (self.config.addresses()[from.0][0], Vec::new());
        (self.voter).submit(source, packet, |bytes| answer = bytes.to_vec());
        answer
    }

    /// Asks the kernel and the models as the peer, and returns what they agree on. Near the end of
    /// a hold the models differ from each other, and nothing is compared.
    fn compare(&mut self, asked: Entry) -> Result<Option<Entry>> {
        let bytes = packet(&self.header, &[Entry { cookie: 9, ..asked }], &self.key);
        let (before, answer, after) = (clock::now(), self.submit(PEER, &bytes), clock::now());
        let decode = |bytes| Packet::decode(bytes, &self.key);
        let request = decode(&bytes)?;
        let most = self.early.clone().answer(after, &request).0;
        let least = self.late.clone().answer(before, &request).0;
        let model = self.early.answer(before, &request).0;
        self.late.answer(after, &request);

        let entry = |bytes| decode(bytes).unwrap().entries().next().unwrap();
        let (got, most, least) = (entry(&answer), entry(&most), entry(&least));
        let timeless = |entry: Entry| Entry {
            granted: entry.granted.map(|_| 0),
            silence: Duration::ZERO,
            others: Duration::ZERO,
            ..entry
        };
        if timeless(most) != timeless(least) {
            return Ok(None);
        }
        assert_eq!(decode(&answer)?.header, decode(&model)?.header);
        assert_eq!(timeless(got), timeless(most), "{asked:?}");
        assert!(
            (least.silence..=most.silence).contains(&got.silence),
            "{got:?} {most:?}"
        );
        assert!(
            (least.others..=most.others).contains(&got.others),
            "{got:?} {most:?}"
        );
        if let Some(new) = got.granted.zip(entry(&model).granted)
            && let Some(old) = self.tokens.insert(asked.key, new)
        {
            assert_eq!(new.0 == old.0, new.1 == old.1, "the token, at {asked:?}");
        }
        Ok(Some(got))
    }

    /// Asks in a new heartbeat, at a time when the models agree.
    fn ask(&mut self, op: Op, slot: SlotKey, id: u64) -> Result<Entry> {
        self.header.kind = Kind::QuorumHeartbeat;
        self.header.sequence += 1;
        let answer = self.compare(Entry::ask(op, slot, id))?;
        answer.context("the models disagree")
    }

    /// Asks as the watcher itself does, when it sweeps its slots.
    fn retire(&self, slot: SlotKey) {
        let mut header = Header::template(&self.config.cluster(self.key.clone(), OWN), 1);
        header.kind = Kind::Question;
        let entries = [Entry::ask(Op::Retire, slot, 0)];
        self.submit(OWN, &packet(&header, &entries, &self.key));
    }

    /// Sends a packet of another configuration, and returns whether the voter heeds it. It should
    /// if the packet is authentic and stands for a member, and then for its sender's timeout.
    fn hear_other_cluster(&self, random: &mut Rng) -> bool {
        let mut header = self.header;
        header.digest ^= 1;
        header.kind =
            [Kind::QuorumHeartbeat, Kind::SentHeartbeat, Kind::Question][random.usize(..3)];
        let (members, authentic) = (random.usize(..2), random.u8(..4) > 0);
        let key = if authentic { &self.key } else { &Key([0; 16]) };
        // Under `quorum` the first entry is the host's own. Under `sent` each word is a member.
        let entries = members + usize::from(header.kind != Kind::SentHeartbeat);
        let entries = vec![Entry::ask(Op::Take, SlotKey(u64::MAX), 1); entries];

        let (old, before) = (self.voter.lost_at(), clock::now());
        assert_eq!(self.submit(PEER, &packet(&header, &entries, key)), [0; 0]);
        let (new, after) = (self.voter.lost_at(), clock::now());
        let heeded = authentic && members > 0 && header.kind != Kind::Question;
        let expected = match heeded {
            true => before + SHORT_TIMEOUT..=after + SHORT_TIMEOUT,
            false => old..=old,
        };
        assert!(expected.contains(&new), "{header:?} {entries:?}");
        heeded
    }
}

fn packet(header: &Header, entries: &[Entry], key: &Key) -> Vec<u8> {
    let mut builder = Builder::default();
    assert!(builder.push_entries(entries, &[]));
    builder.finish(header, key).to_vec()
}

#[test]
fn the_kernel_answers_as_the_model_does() -> Result<()> {
    let (mut trial, mut random) = (Trial::start()?, Rng::with_seed(7));
    let (mut slot, mut occupied) = (SlotKey(0), false);
    let (mut compared, mut outcomes, mut heeded) = (0, [0; 4], [0; 2]);
    let (mut newest, mut sealed) = (1000, 0);
    for _ in 0..3000 {
        let has_slept = random.u8(..30) == 0;
        std::thread::sleep(HOLD * u32::from(has_slept));
        if random.u8(..20) == 0 && trial.hear_other_cluster(&mut random) {
            // A slot that is in use stays as it is.
            heeded[usize::from(occupied)] += 1;
            if !occupied {
                trial.restart_models();
            }
        }
        // No slot here is ever old enough for this to change it.
        if random.u8(..10) == 0 {
            trial.retire(slot);
        }
        let id = random.u64(0..4);
        let asked = match random.u8(..13) {
            0..7 if has_slept => Entry::ask(Op::Seal, slot, id),
            5 => Entry::ask(Op::Seal, slot, id),
            0 => Entry::release(slot, id, Cause::Exited),
            1 => Entry::ask(Op::Peek, slot, id),
            2 => Entry::ask(Op::Retire, slot, id),
            3 | 4 => Entry::ask(Op::Keep, slot, id),
            _ => Entry::ask(Op::Take, slot, id),
        };
        trial.header.kind =
            [Kind::Question, Kind::QuorumHeartbeat][usize::from(random.u8(..6) > 0)];
        // Some are repeated, some overtaken, and some too old to tell.
        newest += random.u64(..3);
        trial.header.sequence = newest - [0, 0, 0, 0, 1, 5, 200][random.usize(..7)];
        let answer = trial.compare(asked)?;
        if let Some(got) = answer {
            occupied = got.id != 0;
            compared += 1;
            sealed += usize::from(got.sealed);
            outcomes
                [usize::from(got.granted.is_some()) + 2 * usize::from(got.released.is_some())] += 1;
        }
        if answer.is_none() || random.u8(..60) == 0 {
            (slot, occupied) = (SlotKey(slot.0 + 1), false);
            trial.restart_models();
        }
    }
    let mut counts = outcomes[..3].iter().chain(&heeded).chain([&sealed]);
    assert!(
        compared > 2000 && counts.all(|count| *count > 2),
        "{outcomes:?} {heeded:?}"
    );
    Ok(())
}

#[test]
fn the_kernel_answers_the_labels_that_its_ballot_admits() -> Result<()> {
    let trial = Trial::start()?;
    let [old, new, rival] = [
        0x1111_2222_3333_4444,
        0x5555_6666_7777_8888,
        0x9999_aaaa_bbbb_cccc,
    ];
    let pairs = [(old, new), (old, rival), (new, rival), (rival, new)];
    let labels = [old, new, rival, 0].map(Label::alone).into_iter();
    let labels = labels.chain(pairs.map(|(base, next)| Label::joint(base, next)));
    let joint = old ^ Label::joint(old, new).next;
    let mut answered = 0;
    for (open, joint) in [(0, 0), (old, 0), (0, joint), (new, joint)] {
        let ballot = Ballot { open, joint };
        trial.voter.admit(Admission {
            ballot,
            timing: Some(trial.config.timing),
            known: [old, new, 0, 0],
        });
        for label in labels.clone() {
            let [hardware_address @ .., _, _] = label.next.to_le_bytes();
            let header = Header {
                kind: Kind::Question,
                digest: label.base,
                hardware_address,
                ..trial.header
            };
            let answer = trial.submit(PEER, &packet(&header, &[], &trial.key));
            assert_eq!(
                !answer.is_empty(),
                ballot.admits(label),
                "{ballot:x?} {label:x?}"
            );
            answered += usize::from(!answer.is_empty());
        }
    }
    assert_eq!(answered, 3 + 1 + 3);
    Ok(())
}

/// It takes a minute, which is the shortest life that a slot has.
#[test]
fn only_its_own_watcher_retires_a_slot_and_only_after_its_life() -> Result<()> {
    let (mut trial, life) = (Trial::start()?, Voter::slot_life(SHORT_TIMEOUT));
    let [silent, renewed, muted] = [1, 2, 3].map(SlotKey);
    eventually("the voter's first hold is over", || {
        Ok(trial.ask(Op::Peek, silent, 0)?.silence > HOLD)
    })?;
    for slot in [muted, silent, renewed] {
        assert!(trial.ask(Op::Take, slot, 5)?.granted.is_some());
    }
    poll("the silent slot's life is over", life * 2, || {
        assert!(trial.ask(Op::Take, renewed, 5)?.granted.is_some());
        Ok(trial.ask(Op::Retire, silent, 0)?.silence >= life)
    })?;
    assert!(trial.ask(Op::Seal, silent, 0)?.sealed);
    assert_eq!(trial.ask(Op::Retire, silent, 0)?.id, 5);
    assert_eq!(trial.ask(Op::Peek, silent, 0)?.id, 5, "a peer retired it");

    trial.retire(silent);
    trial.retire(renewed);
    trial.retire(muted);
    assert_eq!(trial.voter.slot_keys().len(), 2);
    assert!(trial.ask(Op::Keep, muted, 5)?.granted.is_some());
    assert_eq!(trial.ask(Op::Peek, renewed, 0)?.id, 5);
    trial.restart_models();
    assert_eq!(trial.ask(Op::Peek, silent, 0)?.id, 0);
    assert!(trial.ask(Op::Take, silent, 6)?.granted.is_some());
    Ok(())
}

#[test]
fn acknowledgements_have_good_checksums() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let cluster = Cluster::quorum_on(three().family(family))?;
        let _runs = contenders(&cluster, &["a"])?;
        let since = now();
        let is_ack = |frame: &safetimer_lab::Frame| {
            let packet = frame.packet().filter(|it| it.source.port() == PORT);
            frame.time > since && packet.is_some_and(|it| it.payload[5] == Kind::Ack as u8)
        };
        let ack = cluster.wire.wait_for(is_ack, PATIENCE)?;
        let (packet, mac) = (ack.packet().unwrap(), cluster.host("a").mac());
        let rebuilt = safetimer_lab::udp_frame(
            (mac, packet.source),
            (mac, packet.destination),
            packet.payload,
        )?;
        let udp = |frame: &[u8]| frame[frame.len() - packet.payload.len() - 8..].to_vec();
        assert_eq!(udp(&ack.bytes), udp(&rebuilt));
    }
    Ok(())
}
