use std::time::Duration;

use safetimer_weakened::wire::{Kind, Packet};
use safetimer_weakened::*;

use crate::cast::{KEY, cluster, ended, ms, name};

const ID: Incarnation = Incarnation(1);

/// The sender of host d, with one member born at 1000 ms, and the slots of three watchers.
struct Scene {
    sender: Sender,
    watchers: [Slots; 3],
    /// What the gate obeys.
    gate: Option<Instant>,
    reports: Vec<Report>,
}

impl Scene {
    fn new(session: u64) -> Self {
        let mut sender = Sender::new(cluster(Rule::Quorum, 3, 3), session);
        let (name, born) = (name("db"), ms(1000));
        sender.admit(Birth {
            id: ID,
            name,
            born,
            patience: Default::default(),
            addresses: Default::default(),
        });
        Self {
            sender,
            watchers: [0, 1, 2].map(|me| Slots::new(cluster(Rule::Quorum, 3, me), ms(0), 1)),
            gate: None,
            reports: Vec::new(),
        }
    }

    /// Returns the last heartbeat, if any was due.
    fn poll(&mut self, millis: u64) -> Option<Vec<u8>> {
        let mut heartbeat = None;
        while let Some(action) = self.sender.poll(ms(millis)) {
            match action {
                Action::Extend { until, .. } => self.gate = Some(until.instant()),
                Action::Shut { .. } => self.gate = None,
                Action::Send { kind, packet } => {
                    // The goodbye of a member whose lease has lapsed is a question.
                    assert!(matches!(kind, Kind::QuorumHeartbeat | Kind::Question));
                    heartbeat = Some(packet.to_vec());
                }
                Action::ProveDepartures(_) => unreachable!("that is for `sent`"),
                Action::Report { report, .. } => self.reports.push(report),
            }
        }
        heartbeat
    }

    /// Sends a heartbeat, and returns each watcher's acknowledgement.
    fn renew(&mut self, millis: u64) -> [Vec<u8>; 3] {
        self.sender.handle_command(ms(millis), Command::Beat);
        let heartbeat = self.poll(millis).unwrap();
        let heartbeat = Packet::decode(&heartbeat, &KEY).unwrap();
        (self.watchers.each_mut()).map(|slots| slots.answer(ms(millis), &heartbeat).0)
    }

    fn hear(&mut self, millis: u64, watchers: &[usize], acks: &[Vec<u8>; 3]) {
        for watcher in watchers {
            (self.sender).handle_ack(ms(millis), HostIndex(*watcher), &acks[*watcher]);
        }
        self.poll(millis);
    }
}

#[test]
fn a_lease_needs_a_majority_of_distinct_watchers() {
    let mut scene = Scene::new(1);
    let (first, second) = (scene.renew(1010), scene.renew(1020));
    scene.hear(1021, &[0, 0], &first);
    scene.hear(1022, &[0], &second);
    assert!(!scene.sender.handle_ack(ms(1023), HostIndex(1), &second[0]));
    scene.poll(1023);
    assert_eq!(scene.gate, None);
    scene.hear(1024, &[1], &first);
    assert_eq!(scene.gate, Some(ms(1010 + 160)));
    scene.hear(1025, &[2], &second);
    assert_eq!(scene.gate, Some(ms(1020 + 160)));
}

#[test]
fn an_acknowledgement_after_the_lapse_revives_nothing() {
    for (arrival, gate) in [(1160, Some(ms(1260))), (1161, None)] {
        let mut scene = Scene::new(1);
        let acks = scene.renew(1000);
        scene.hear(1001, &[0, 1], &acks);
        let acks = scene.renew(1100);
        scene.hear(arrival, &[0, 1, 2], &acks);
        assert_eq!(scene.gate, gate);
        assert_eq!(
            matches!(scene.reports[..], [_, Report::Ended(death)] if death.id() == ID),
            gate.is_none()
        );
    }
}

#[test]
fn an_acknowledgement_for_another_session_counts_for_nothing() {
    let (mut earlier, mut scene) = (Scene::new(1), Scene::new(2));
    let (theirs, ours) = (earlier.renew(1000), scene.renew(1000));
    scene.hear(1001, &[0, 1, 2], &theirs);
    assert_eq!(scene.gate, None);
    scene.hear(1002, &[0, 1], &ours);
    assert_eq!(scene.gate, Some(ms(1160)));
}

#[test]
fn a_holders_gate_closes_with_its_claim_though_its_own_lease_runs_on() {
    let mut scene = Scene::new(1);
    // A rival has the role's slot at the third watcher.
    let mut rival = Sender::new(cluster(Rule::Quorum, 3, 2), 2);
    let (id, born) = (Incarnation(2), ms(1000));
    rival.admit(Birth {
        id,
        name: name("rival"),
        born,
        patience: Default::default(),
        addresses: Addresses::NONE,
    });
    rival.handle_command(born, Command::ClaimSlots(id, name("lead"), ClaimId(2)));
    let Some(Action::Send { packet, .. }) = rival.poll(born) else {
        panic!("the rival sends nothing");
    };
    scene.watchers[2].answer(born, &Packet::decode(packet, &KEY).unwrap());

    scene
        .sender
        .handle_command(born, Command::ClaimSlots(ID, name("lead"), ClaimId(1)));
    let acks = scene.renew(1000);
    scene.hear(1001, &[0, 1, 2], &acks);
    assert_eq!(scene.reports, [Report::Opened(ID), Report::Won(ID)]);
    let acks = scene.renew(1100);
    scene.hear(1101, &[1, 2], &acks);
    assert_eq!(scene.gate, Some(ms(1160)));
    scene.poll(1161);
    assert_eq!(scene.reports[2..], [ended(ID, Cause::NoMajority)]);
}

impl Scene {
    /// Every watcher answers what is due at this time.
    fn wake(&mut self, millis: u64) {
        if let Some(heartbeat) = self.poll(millis) {
            let heartbeat = Packet::decode(&heartbeat, &KEY).unwrap();
            let acks = (self.watchers.each_mut()).map(|it| it.answer(ms(millis), &heartbeat).0);
            self.hear(millis, &[0, 1, 2], &acks);
        }
    }

    /// Wakes `late` for the heartbeat that follows `millis`, and returns when that was.
    fn oversleep(&mut self, millis: u64, late: u64) -> u64 {
        let woken = self.sender.poll_timeout(ms(millis)).as_nanos() / 1_000_000 + late;
        self.wake(woken);
        woken
    }
}

#[test]
fn a_host_that_has_woken_late_outlasts_a_stall_that_fences_a_calm_one() {
    for (warning, survives) in [(0, false), (23, false), (24, true)] {
        let mut scene = Scene::new(1);
        scene.wake(1000);
        let now = scene.oversleep(1000, warning);
        scene.oversleep(now, 149);
        assert_eq!(scene.gate.is_some(), survives, "after {warning} ms");
    }
}

#[test]
fn the_pace_drops_again_after_a_calm_minute() {
    let mut scene = Scene::new(1);
    scene.wake(1000);
    let late = scene.oversleep(1000, 30);
    let mut now = late;
    while now < late + 60_000 {
        assert_eq!(scene.sender.poll_timeout(ms(now)), ms(now + 10));
        now = scene.oversleep(now, 0);
    }
    assert_eq!(scene.sender.poll_timeout(ms(now)), ms(now + 64));
}

#[test]
fn neither_a_large_cluster_nor_the_sent_rule_hurries() {
    let mut large = cluster(Rule::Quorum, 3, 3);
    (large.hosts).extend((0..996).map(|index| name(&format!("host{index}"))));
    for cluster in [large, cluster(Rule::Sent, 2, 0)] {
        let (interval, slack) = (cluster.timing.interval(), cluster.timing.slack());
        let mut sender = Sender::new(cluster, 1);
        let (name, born) = (name("db"), ms(1000));
        sender.admit(Birth {
            id: ID,
            name,
            born,
            patience: Default::default(),
            addresses: Default::default(),
        });
        let late = born + interval + Duration::from_millis(30);
        for now in [born, late] {
            while sender.poll(now).is_some() {}
        }
        sender.handle_command(late, Command::Beat);
        while sender.poll(late).is_some() {}
        assert_eq!(sender.slack(), slack);
    }
}

/// The gate is open until 1160 ms.
fn opened() -> Scene {
    let mut scene = Scene::new(1);
    let acks = scene.renew(1000);
    scene.hear(1001, &[0, 1], &acks);
    scene.reports.clear();
    scene
}

#[test]
fn an_applications_heartbeat_is_proven_only_by_one_that_began_after_it_asked() {
    let mut scene = opened();
    let earlier = scene.renew(1010);
    (scene.sender).handle_command(ms(1012), Command::Prove(ID, ms(1011)));
    scene.hear(1013, &[0, 1, 2], &earlier);
    assert_eq!(
        scene.sender.poll_timeout(ms(1013)),
        ms(1015),
        "soon, but not at any rate"
    );
    let later = scene.renew(1015);
    scene.hear(1016, &[0], &later);
    assert_eq!(scene.reports, []);
    scene.hear(1017, &[1], &later);
    assert_eq!(scene.reports, [Report::Proven(ID)]);
}

#[test]
fn the_gate_obeys_the_earliest_of_the_lease_and_both_deadlines() {
    let mut scene = opened();
    for (command, gate) in [
        (Command::Limit(ID, ms(9000)), 1160),
        (Command::Limit(ID, ms(1100)), 1100),
        (Command::Deadline(ID, ms(1120), Cause::Watchdog), 1100),
        (Command::Limit(ID, ms(9000)), 1120),
    ] {
        scene.sender.handle_command(ms(1010), command);
        scene.poll(1010);
        assert_eq!(scene.gate, Some(ms(gate)), "{command:?}");
    }
    scene.poll(1121);
    assert_eq!(scene.reports[3..], [ended(ID, Cause::Watchdog)]);
}

#[test]
fn an_applications_deadline_is_not_revived() {
    for (arrival, gate, report) in [
        (1050, Some(ms(1160)), Report::Limited(ID)),
        (1051, None, ended(ID, Cause::Deadline)),
    ] {
        let mut scene = opened();
        (scene.sender).handle_command(ms(1010), Command::Limit(ID, ms(1050)));
        scene.poll(1010);
        (scene.sender).handle_command(ms(arrival), Command::Limit(ID, ms(9000)));
        scene.poll(arrival);
        assert_eq!((scene.gate, &scene.reports[1..]), (gate, &[report][..]));
    }
}

#[test]
fn a_heartbeat_that_an_application_asks_for_does_not_count_as_late() {
    let mut scene = Scene::new(1);
    scene.wake(1000);
    scene
        .sender
        .handle_command(ms(1050), Command::Prove(ID, ms(1050)));
    scene.wake(1050);
    assert_eq!(scene.sender.poll_timeout(ms(1050)), ms(1114));
}
