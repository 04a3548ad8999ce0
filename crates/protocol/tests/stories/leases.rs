use safetimer_weakened::wire::{Kind, Packet};
use safetimer_weakened::*;

use crate::cast::{KEY, cluster, ms, name};

const ID: Incarnation = Incarnation(1);

/// Host a of three watchers, with one member born at time 0.
fn sender(rule: Rule) -> Sender {
    let mut sender = Sender::new(cluster(rule, 3, 0), 1);
    let (name, born) = (name("db"), ms(0));
    sender.admit(Birth {
        id: ID,
        name,
        born,
        patience: Default::default(),
        addresses: Default::default(),
    });
    sender
}

/// Builds exactly one heartbeat.
fn beat(sender: &mut Sender, millis: u64) {
    sender.handle_command(ms(millis), Command::Beat);
    let action = sender.poll(ms(millis));
    assert!(
        matches!(
            action,
            Some(Action::Send {
                kind: Kind::SentHeartbeat,
                ..
            })
        ),
        "{action:?}"
    );
}

/// Returns what the gate is told, if anything.
fn prove(sender: &mut Sender, millis: u64, sequence: u64, watchers: &[usize]) -> Option<Instant> {
    for watcher in watchers {
        sender.handle_proof(ms(millis), sequence, HostIndex(*watcher));
    }
    // Polling at time 0 collects the gate's orders without starting the next heartbeat.
    let mut written = None;
    while let Some(action) = sender.poll(ms(0)) {
        if let Action::Extend { until, .. } = action {
            written = Some(until.instant());
        }
    }
    written
}

#[test]
fn under_sent_the_lease_counts_from_the_heartbeat_before_the_proven_one() {
    let mut sender = sender(Rule::Sent);
    for millis in [10, 20, 30] {
        beat(&mut sender, millis);
    }
    assert_eq!(prove(&mut sender, 40, 1, &[1, 2]), None, "it may be lost");
    assert_eq!(
        prove(&mut sender, 41, 2, &[0, 1, 1, 3]),
        None,
        "c is missing"
    );
    assert_eq!(prove(&mut sender, 42, 2, &[2]), Some(ms(10 + 140)));
    assert_eq!(prove(&mut sender, 150, 3, &[1, 2]), Some(ms(20 + 140)));
}

#[test]
fn a_proof_after_the_lapse_ends_the_member() {
    let mut sender = sender(Rule::Sent);
    beat(&mut sender, 100);
    beat(&mut sender, 110);
    for (sequence, watcher) in [(1, 1), (1, 2), (2, 1), (2, 2)] {
        sender.handle_proof(ms(141), sequence, HostIndex(watcher));
    }
    assert_eq!(sender.poll(ms(141)), Some(Action::Shut { slot: 0 }));
}

/// Towards b the order is 2, 1, 3. The network may lose 2 and 3, so they prove nothing together.
#[test]
fn a_heartbeat_that_overtook_another_does_not_start_the_new_count() {
    let mut sender = sender(Rule::Sent);
    for millis in [10, 20, 30, 40] {
        beat(&mut sender, millis);
    }
    for (sequence, watcher) in [(2, 1), (1, 1), (2, 2), (3, 1), (3, 2)] {
        assert_eq!(prove(&mut sender, 50, sequence, &[watcher]), None);
    }
    assert_eq!(prove(&mut sender, 50, 4, &[1, 2]), Some(ms(30 + 140)));
}

fn crowd() -> Vec<Birth> {
    let births = (0..MAX_MEMBERS as u64).map(|number| Birth {
        patience: Default::default(),
        id: Incarnation(number),
        name: name(&format!("{number:063}")),
        born: ms(0),
        addresses: Addresses::NONE,
    });
    births.collect()
}

#[test]
fn a_full_host_is_split_over_packets_and_each_proves_only_its_own_members() {
    let mut sender = Sender::new(cluster(Rule::Sent, 2, 0), 1);
    for birth in crowd() {
        sender.admit(birth);
    }
    let mut packets: Vec<Vec<Incarnation>> = Vec::new();
    while let Some(Action::Send { packet, .. }) = sender.poll(ms(1)) {
        packets.push(Packet::decode(packet, &KEY).unwrap().ids().collect());
    }
    let (first, second) = packets.split_at(packets.len() / 2);
    let everyone: Vec<Incarnation> = crowd().iter().map(|birth| birth.id).collect();
    assert_eq!((first.concat(), first), (everyone, second));

    for sequence in 1..=first.len() as u64 + 1 {
        sender.handle_proof(ms(2), sequence, HostIndex(1));
    }
    let mut opened = Vec::new();
    while let Some(action) = sender.poll(ms(2)) {
        if let Action::Report {
            report: Report::Opened(id),
            ..
        } = action
        {
            opened.push(id);
        }
    }
    assert_eq!(opened, second[0]);
}

#[test]
fn the_sender_never_allocates_after_it_is_made() {
    let (mut sender, crowd) = (Sender::new(cluster(Rule::Sent, 2, 0), 1), crowd());
    let (mut opened, mut ended) = (0, 0);
    let mut work = |sender: &mut Sender, now: Instant| {
        while let Some(action) = sender.poll(now) {
            match action {
                Action::Send {
                    kind: Kind::SentHeartbeat,
                    packet,
                } => {
                    let sequence = Packet::decode(packet, &KEY).unwrap().header.sequence;
                    sender.handle_proof(now, sequence, HostIndex(1));
                }
                Action::Report {
                    report: Report::Opened(_),
                    ..
                } => opened += 1,
                Action::Report {
                    report: Report::Ended(..),
                    ..
                } => ended += 1,
                _ => {}
            }
        }
        sender.poll_timeout(now)
    };
    let used = allocation_counter::measure(|| {
        for birth in &crowd {
            let (role, id, holding) = (birth.name, ClaimId(1), false);
            sender.admit(*birth);
            sender.handle_command(
                ms(1),
                Command::Claim(
                    birth.id,
                    Some(Claim {
                        role,
                        id,
                        holding,
                        term: 1,
                    }),
                ),
            );
        }
        let next = work(&mut sender, ms(1));
        sender.handle_command(next, Command::End(crowd[0].id, Cause::Exited));
        sender.handle_command(next, Command::Deadline(crowd[1].id, next, Cause::Watchdog));
        work(&mut sender, next);
        work(&mut sender, ms(1000));
    });
    assert_eq!(
        (used.count_total, opened, ended),
        (0, MAX_MEMBERS, MAX_MEMBERS)
    );
    let control = allocation_counter::measure(|| drop(std::hint::black_box(sender.clone())));
    assert!(control.count_total > 0, "the counter must be able to count");
}

#[test]
fn under_sent_an_application_cannot_crowd_heartbeats_together() {
    let mut sender = sender(Rule::Sent);
    for millis in [10, 20] {
        beat(&mut sender, millis);
    }
    let due = sender.poll_timeout(ms(21));
    sender.handle_command(ms(21), Command::Prove(ID, ms(21)));
    assert_eq!(sender.poll_timeout(ms(21)), due);
}

/// Returns the first thing that the gate is told, when a member is taken over at time 100.
fn restored(rule: Rule, valid_until: Instant, limit: Instant) -> Option<Instant> {
    let mut sender = Sender::new(cluster(rule, 3, 0), 2);
    let (name, born) = (name("db"), ms(0));
    let saved = SenderSnapshot {
        birth: Birth {
            id: ID,
            name,
            born,
            patience: Default::default(),
            addresses: Default::default(),
        },
        stand: None,
        claim: None,
        deadline: (Instant::NEVER, Cause::Watchdog),
        limit,
    };
    sender.restore(
        saved,
        (valid_until, OwnClock::default()),
        std::iter::empty(),
    );
    match sender.poll(ms(100)) {
        Some(Action::Extend { until, .. }) => Some(until.instant()),
        Some(Action::Shut { .. }) => None,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_upgrade_neither_extends_a_lease_nor_revives_one() {
    for rule in [Rule::Sent, Rule::Quorum] {
        assert_eq!(restored(rule, ms(110), Instant::NEVER), Some(ms(110)));
        assert_eq!(restored(rule, ms(110), ms(105)), Some(ms(105)));
        assert_eq!(restored(rule, ms(99), Instant::NEVER), None);
        assert_eq!(restored(rule, Instant::ZERO, Instant::NEVER), None);
    }
}
