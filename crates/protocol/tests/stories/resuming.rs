//! A member whose lease lapses under `quorum` is muted, and resumes unless somebody has acted.

use std::time::Duration;

use safetimer_weakened::wire::Kind;
use safetimer_weakened::*;

use crate::cast::{ms, name};
use crate::fleet::{A, B, C, D, Fleet};

/// At 1,000 ms, with a holder on a and a standby on b.
fn serving() -> (Fleet, Incarnation) {
    let mut fleet = Fleet::start();
    fleet.patience = Duration::MAX;
    let holder = fleet.stand(A, 200);
    fleet.stand(B, 100);
    fleet.run_until(1000);
    assert_eq!(fleet.grants().len(), 1);
    (fleet, holder)
}

fn cut_all(fleet: &mut Fleet) {
    fleet.set_network(|from, to, _| (from == to).then_some(1));
}

/// When and why members have ended.
fn endings(fleet: &Fleet) -> Vec<(u64, Incarnation, Cause)> {
    let ended = fleet.reports.iter().filter_map(|(at, _, it)| match it {
        Report::Ended(death) => Some((*at, death.id(), death.cause())),
        _ => None,
    });
    ended.collect()
}

fn resumed_at(fleet: &Fleet, id: Incarnation) -> Option<u64> {
    let mut reports = fleet.reports.iter();
    Some(reports.rfind(|it| it.2 == Report::Resumed(id))?.0)
}

#[test]
fn an_outage_of_any_length_moves_nothing() {
    for (length, witness_is_up) in [(200, true), (300, false), (5000, true), (60_000, false)] {
        let (mut fleet, holder) = serving();
        cut_all(&mut fleet);
        fleet.run_until(1000 + length);
        let muted = Verdict::Suspect(Doubt::Muted(Cause::NoMajority));
        assert_eq!(fleet.view(A, holder).unwrap().verdict, muted);
        fleet
            .set_network(move |from, to, _| (witness_is_up || (from != C && to != C)).then_some(1));
        fleet.run_until(2000 + length);
        assert!(resumed_at(&fleet, holder).unwrap() < 1025 + length);
        assert_eq!((endings(&fleet), fleet.grants().len()), (vec![], 1));
        assert_eq!(fleet.view(B, holder).unwrap().verdict, Verdict::Alive);
    }
}

#[test]
fn nor_does_one_that_is_about_as_long_as_a_lease() {
    for (phase, length) in (0..64)
        .step_by(8)
        .flat_map(|it| [140, 156, 172, 188].map(|length| (it, length)))
    {
        let (mut fleet, _) = serving();
        fleet.run_until(1000 + phase);
        cut_all(&mut fleet);
        fleet.run_until(1000 + phase + length);
        fleet.heal();
        fleet.run_until(2000);
        assert_eq!(endings(&fleet), [], "{length} ms at {phase}");
    }
}

#[test]
fn the_holder_may_come_back_up_to_a_hold_after_the_others() {
    for (behind, grants) in [(200, 1), (300, 2)] {
        let (mut fleet, _) = serving();
        cut_all(&mut fleet);
        fleet.run_until(3000);
        fleet.set_network(|from, to, _| ((from == A) == (to == A)).then_some(1));
        fleet.run_until(3000 + behind);
        fleet.heal();
        fleet.run_until(4000);
        assert_eq!(fleet.grants().len(), grants);
    }
}

#[test]
fn a_pause_of_seven_tenths_of_the_silence_moves_nothing_at_any_phase() {
    for phase in 0..64 {
        let (mut fleet, _) = serving();
        fleet.run_until(1000 + phase);
        fleet.agents[A].stalled = true;
        fleet.run_until(1168 + phase);
        fleet.agents[A].stalled = false;
        fleet.run_until(2000);
        assert_eq!((endings(&fleet), fleet.grants().len()), (vec![], 1));
        let blamed = |it: &(_, _, Report)| matches!(it.2, Report::Muted(_, Cause::AgentLate));
        assert!(fleet.reports.iter().any(blamed), "{phase}");
    }
}

#[test]
fn a_holder_that_was_replaced_ends_though_nobody_tells_it_and_its_successor_has_left() {
    let (mut fleet, holder) = serving();
    fleet.set_network(|from, to, _| ((from == A) == (to == A)).then_some(1));
    fleet.run_until(2000);
    let successor = fleet.agents[B].node.roles()[0].holder.unwrap().1;
    fleet.exit(B, successor);
    fleet.run_until(3000);
    fleet.set_network(|_, _, it| (it.header.kind != Kind::Notice).then_some(1));
    fleet.run_until(3050);
    assert_eq!(resumed_at(&fleet, holder), None);
    assert_eq!(endings(&fleet)[1].1, holder);
}

#[test]
fn nor_does_one_resume_that_was_replaced_with_no_verdict() {
    let resumes = |removed| {
        let mut fleet = Fleet::without(removed);
        fleet.patience = Duration::MAX;
        let holder = fleet.stand(A, 100);
        fleet.run_until(1000);
        fleet.set_network(|from, to, _| ((from == A) == (to == A)).then_some(1));
        // The agents forget it, but their kernels keep its slots.
        for host in [B, C, D] {
            fleet.agents[host].node = fleet.new_agent(host).node;
        }
        let successor = fleet.stand(B, 100);
        fleet.run_until(2000);
        assert!(matches!(fleet.grants()[..], [(_, A, _), (_, B, _)]));
        fleet.exit(B, successor);
        fleet.run_until(2100);
        fleet.heal();
        fleet.run_until(3000);
        resumed_at(&fleet, holder).is_some()
    };
    assert!(!resumes(None));
    assert!(resumes(Some(Safeguard::TokenOnChange)));
}

#[test]
fn the_goodbye_of_a_replaced_holder_does_not_displace_its_muted_successor() {
    let (mut fleet, old) = serving();
    fleet.set_network(|from, to, _| ((from == A) == (to == A)).then_some(1));
    fleet.run_until(2000);
    cut_all(&mut fleet);
    fleet.run_until(3000);
    fleet.set_network(|from, to, _| ((from == B) == (to == B)).then_some(1));
    fleet.run_until(3100);
    fleet.heal();
    fleet.run_until(4000);
    assert!(matches!(endings(&fleet)[..], [(_, id, _)] if id == old));
}

/// Returns at 1,500 ms, when all but c are back from an outage in which b's agent restarted.
fn needing_c(c_is_lost_at: u64) -> (Fleet, Incarnation) {
    let mut fleet = Fleet::start();
    fleet.patience = Duration::MAX;
    let holder = fleet.stand(A, 200);
    let cut_c = |it: &mut Fleet| it.set_network(|from, to, _| (from != C && to != C).then_some(1));
    fleet.run_until(c_is_lost_at);
    cut_c(&mut fleet);
    fleet.run_until(1200);
    cut_all(&mut fleet);
    fleet.run_until(1500);
    fleet.agents[B] = fleet.new_agent(B);
    cut_c(&mut fleet);
    (fleet, holder)
}

#[test]
fn a_muted_holder_makes_way_if_only_a_watcher_that_is_down_could_let_it_resume() {
    for (c_is_lost_at, ends_by) in [(700, 2100), (1200, 12_100)] {
        let (mut fleet, holder) = needing_c(c_is_lost_at);
        fleet.run_until(ends_by);
        assert!(matches!(endings(&fleet)[..], [(_, id, Cause::NoMajority)] if id == holder));
    }
}

#[test]
fn but_it_waits_for_one_whose_link_comes_back_late() {
    let (mut fleet, holder) = needing_c(1200);
    fleet.run_until(8000);
    fleet.heal();
    fleet.run_until(9000);
    assert!(resumed_at(&fleet, holder).is_some());
    assert_eq!(endings(&fleet), []);
}

#[test]
fn a_name_is_not_dead_while_a_muted_incarnation_can_resume() {
    let (mut fleet, _) = serving();
    fleet.set_network(|from, to, it| {
        (from != A && to != A && it.header.kind != Kind::Notice).then_some(1)
    });
    fleet.run_until(1150);
    for host in [B, C] {
        fleet.agents[host].node = fleet.new_agent(host).node;
    }
    fleet.run_until(2000);
    fleet.agents[D] = fleet.new_agent(D);
    fleet.agents[D].node.ask(ms(2000), 1, name("db-0"), None);
    fleet.run_until(2010);
    let answer = fleet.outputs.iter().find_map(|it| match it.2 {
        Output::Answer {
            answer: Answer::About(member),
            ..
        } => Some(member.verdict),
        _ => None,
    });
    assert!(matches!(answer, Some(Verdict::Suspect(_))), "{answer:?}");
}

#[test]
fn time_spent_muted_counts_against_no_deadline() {
    let (mut fleet, holder) = serving();
    fleet.command(A, Command::Deadline(holder, ms(1500), Cause::Watchdog));
    cut_all(&mut fleet);
    fleet.run_until(5000);
    fleet.heal();
    fleet.run_until(6000);
    let muted = fleet
        .reports
        .iter()
        .find(|it| matches!(it.2, Report::Muted(id, _) if id == holder));
    let lasted = resumed_at(&fleet, holder).unwrap() - muted.unwrap().0;
    let [(at, _, Cause::Watchdog)] = endings(&fleet)[..] else {
        panic!("{:?}", endings(&fleet));
    };
    assert!(at.abs_diff(1500 + lasted) <= 2, "{at} {lasted}");
}

#[test]
fn a_member_ends_once_it_has_been_muted_for_as_long_as_it_may_be() {
    let mut fleet = Fleet::start();
    fleet.patience = Duration::from_millis(500);
    fleet.stand(A, 100);
    fleet.run_until(1000);
    cut_all(&mut fleet);
    fleet.run_until(2000);
    assert!(matches!(
        endings(&fleet)[..],
        [(1595..=1661, _, Cause::NoMajority)]
    ));
}

#[test]
fn a_role_is_won_and_fails_over_at_a_round_trip_of_half_the_timeout() {
    let mut fleet = Fleet::start();
    fleet.patience = Duration::MAX;
    fleet.set_network(|from, to, _| Some(if from == to { 1 } else { 50 }));
    fleet.run_until(1000);
    fleet.stand(A, 200);
    fleet.stand(B, 100);
    fleet.run_until(3000);
    assert!(matches!(fleet.grants()[..], [(_, A, _)]));
    fleet.set_network(|from, to, _| {
        (from != A && to != A).then_some(if from == to { 1 } else { 50 })
    });
    fleet.run_until(4000);
    assert!(matches!(fleet.grants()[..], [_, (_, B, _)]));
}

#[test]
fn heartbeats_that_overtake_each_other_end_nobody() {
    let mut fleet = Fleet::start();
    // Of any eight packets in a row, the later ones arrive first.
    fleet.set_network(|_, _, it| Some(9 - it.header.sequence % 8));
    for number in 0..100 {
        fleet.join(A, &format!("member-{number:040}"), None);
    }
    fleet.run_until(5000);
    assert_eq!(endings(&fleet), []);
}

#[test]
fn answers_that_come_late_are_not_blamed_on_the_agent() {
    let (mut fleet, holder) = serving();
    for (step, delay) in [40, 70, 100].into_iter().enumerate() {
        fleet.set_network(move |from, to, _| Some(if from == to { 1 } else { delay }));
        fleet.run_until(1300 + 300 * step as u64);
    }
    let causes = fleet.reports.iter().filter_map(|it| match it.2 {
        Report::Muted(id, cause) if id == holder => Some(cause),
        _ => None,
    });
    let causes = Vec::from_iter(causes);
    assert!(
        !causes.is_empty() && causes.iter().all(|it| *it == Cause::NoMajority),
        "{causes:?}"
    );
}
