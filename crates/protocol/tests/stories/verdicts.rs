use std::time::Duration;

use safetimer_weakened::wire::{Builder, Header, Record};
use safetimer_weakened::*;

use crate::cast::{Host, KEY, cluster, member, ms, name};

const ID: Incarnation = Incarnation(9);
const B: HostIndex = HostIndex(1);

fn reject(host: &mut Host, why: Rejection, timeout_millis: u64) {
    let timeout = Duration::from_millis(timeout_millis);
    host.node.handle_rejected(host.now, B, why, timeout);
}

#[test]
fn a_mismatched_packet_is_refused_and_changes_nothing() {
    let changes: [fn(&mut Cluster); 7] = [
        |it| it.generation += 1,
        |it| it.watchers += 1,
        |it| it.timing.rule = Rule::Quorum,
        |it| it.timing.timeout *= 2,
        |it| it.timing.drift /= 2,
        |it| it.timing.network_delay /= 2,
        |it| it.timing.max_lost += 1,
    ];
    for change in changes {
        let (mut a, mut theirs) = (Host::start(0), cluster(Rule::Sent, 2, B.0));
        change(&mut theirs);
        let (id, cause, name) = (ID, Cause::Exited, name("db"));
        let mut builder = Builder::default();
        assert!(builder.push(None, &[Record::Goodbye { id, cause, name }]));
        let packet = builder.finish(&Header::template(&theirs, 2), &KEY);
        let arrival = Arrival {
            host: B,
            at: a.now,
            stale: false,
        };
        let outcome = a.node.handle_packet(a.now, &a.kernel, arrival, packet);
        assert_eq!(
            (outcome, a.node.members()),
            (Err(Rejection::Mismatch), vec![])
        );
    }
}

#[test]
fn a_host_with_a_longer_timeout_is_judged_by_it_even_after_a_loss() {
    let mut a = Host::start(0);
    a.hear(&[member(ID, "db", 0)]);
    a.open("ours", Some("db"));
    reject(&mut a, Rejection::Mismatch, 1000);
    // All that b sends until then is lost here, and renews leases of up to a second.
    let (at, cause) = (ms(3000), LossCause::RingOverrun);
    a.kernel.last_loss = Some(Loss { at, cause });
    a.run_until(9000);
    assert_eq!(
        (a.dead_at(ID), a.granted_at()),
        (Some(ms(4000)), Some(ms(4000)))
    );
}

#[test]
fn silence_counts_only_from_when_the_hooks_saw_what_was_lost() {
    let dead_at = |removed| {
        remove(removed);
        let mut a = Host::start(0);
        a.run_until(1000);
        a.hear(&[member(ID, "db", 0)]);
        a.run_until(1150);
        a.watch += 1;
        a.node.handle_watching(a.now);
        a.run_until(9000);
        a.dead_at(ID)
    };
    assert_eq!(dead_at(Some(Safeguard::UnwatchedIsLoss)), Some(ms(1200)));
    assert_eq!(dead_at(None), Some(ms(1350)));
}

#[test]
fn the_longer_timeout_is_forgotten_once_the_host_is_put_right() {
    let mut a = Host::start(0);
    reject(&mut a, Rejection::Mismatch, 1000);
    a.run_until(3000);
    a.hear(&[member(ID, "db", 0)]);
    a.run_until(9000);
    assert_eq!(a.dead_at(ID), Some(ms(3200)));
}

#[test]
fn a_forged_timeout_delays_no_verdict() {
    let mut a = Host::start(0);
    a.hear(&[member(ID, "db", 0)]);
    reject(&mut a, Rejection::Unauthentic, 1_000_000);
    a.run_until(1000);
    assert_eq!(a.dead_at(ID), Some(ms(200)));
}

#[test]
fn a_host_with_a_shorter_timeout_is_answered_at_a_bounded_pace() {
    let mut a = Host::start(0);
    for millis in 10..20 {
        a.run_until(millis);
        reject(&mut a, Rejection::Mismatch, 20);
    }
    a.run_until(20);
    let beats = (a.outputs.iter()).filter(|(_, output)| *output == Output::Command(Command::Beat));
    assert_eq!(beats.count(), 5);
}

#[test]
fn a_mistyped_id_is_never_called_dead() {
    let mut a = Host::start(0);
    let real = Incarnation::mint(&KEY, name("db"), 5);
    let mistyped = Incarnation(real.0 ^ 1 << 20);
    for id in [real, mistyped] {
        a.node.ask(a.now, 1, name("db"), Some(id));
    }
    a.run_until(1000);
    assert_eq!(
        (a.dead_at(real), a.dead_at(mistyped)),
        (Some(ms(200)), None)
    );
}

#[test]
fn a_heartbeat_that_meets_a_tombstone_is_told_that_it_is_dead() {
    let mut a = Host::start(0);
    a.hear(&[member(ID, "db", 0)]);
    a.run_until(1000);
    let (id, cause) = (ID, Cause::ToldDead);
    assert_eq!(
        a.notices(),
        [Record::Stop { id, cause }],
        "with the verdict"
    );
    a.hear(&[member(ID, "db", 1000)]);
    assert_eq!(a.notices(), [Record::Stop { id, cause }]);
    assert_eq!(a.node.members()[0].verdict, Verdict::Dead(Cause::Silent));
}
