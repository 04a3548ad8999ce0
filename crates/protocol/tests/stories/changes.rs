//! Changes of generation. With four hosts, only a list of one has majorities that need not meet the
//! old ones, as those of three and of five need not.

use std::time::Duration;

use safetimer_weakened::Safeguard::*;
use safetimer_weakened::wire::{Kind, Packet, Record, Stage};
use safetimer_weakened::*;

use crate::cast::{ms, name};
use crate::fleet::{A, B, C, D, Fleet};

fn second(millis: u64, watchers: &[&str]) -> Generation {
    Generation {
        number: 2,
        timing: Timing::with_defaults(Rule::Quorum, Duration::from_millis(millis)),
        watchers: (watchers.iter().map(|it| (name(it), Vec::new()))).collect(),
    }
}

fn stage(packet: &Packet<'_>) -> Option<Stage> {
    match packet.records().next()? {
        Record::Stage { stage, .. } => Some(stage),
        _ => None,
    }
}

fn says_second_is_in_force(packet: &Packet<'_>) -> bool {
    stage(packet).is_some_and(|it| it.word.position.base.is_some_and(|it| it.number == 2))
}

/// Nothing but the rule may stop a member: its host is never told that it is dead.
fn is_gossip(packet: &Packet<'_>) -> bool {
    packet.header.kind == Kind::Notice && stage(packet).is_none()
}

/// A member on d that all have heard, at 1000 ms.
fn with_member(removed: Safeguard) -> (Fleet, Incarnation) {
    let mut fleet = Fleet::without(Some(removed));
    fleet.patience = Duration::MAX;
    let id = fleet.join(D, "web", None);
    fleet.run_until(1000);
    (fleet, id)
}

/// Runs the story without the safeguard. The control has it, and waits for no host either.
fn needs(safeguard: Safeguard, story: impl Fn(&mut Fleet)) {
    for (removed, wrong) in [(safeguard, true), (WaitForHosts, false)] {
        let (mut fleet, id) = with_member(removed);
        story(&mut fleet);
        fleet.run_until(fleet.now + 2000);
        assert_eq!(fleet.passes_after_death(id), wrong, "without {removed:?}");
    }
}

/// Only b and c hear d, and only a learns that the second generation is in force.
fn only_a_moves_on(fleet: &mut Fleet) {
    fleet.set_network(|from, to, packet| {
        let cut = matches!((from, to), (A, D) | (D, A)) || (to == D && is_gossip(packet));
        let tells = stage(packet).is_some_and(|it| it.word.position.closed) && from != A;
        let spreads = to != A && (tells || says_second_is_in_force(packet));
        (!cut && !spreads).then_some(1)
    });
    fleet.run_until(1400);
}

#[test]
fn one_watcher_cannot_retire_a_generation() {
    needs(MajorityCloses, |fleet| {
        only_a_moves_on(fleet);
        fleet.reload(&[A], &second(200, &["a"]));
    });
}

#[test]
fn a_closed_watcher_backs_no_host_that_has_only_the_old_file() {
    needs(ClosedRefusesOld, |fleet| {
        only_a_moves_on(fleet);
        fleet.reload(&[A, B, C], &second(200, &["a"]));
    });
}

#[test]
fn a_host_that_has_joined_needs_the_new_majority_too() {
    needs(JointCountsNew, |fleet| {
        fleet.set_network(|from, to, packet| {
            let cut = matches!((from, to), (A, D) | (D, A)) || (to == D && is_gossip(packet));
            (!cut).then_some(1)
        });
        fleet.reload(&[D, A, B, C], &second(200, &["a"]));
    });
}

#[test]
fn a_shorter_timeout_waits_out_the_leases_of_the_longer() {
    needs(WaitOutOldLeases, |fleet| {
        only_a_moves_on(fleet);
        fleet.reload(&[A, B, C], &second(20, &["a"]));
    });
}

#[test]
fn a_host_that_has_joined_takes_the_shorter_lease() {
    needs(JointLeaseIsLess, |fleet| {
        fleet.set_network(|from, to, packet| {
            let is_news = says_second_is_in_force(packet) || is_gossip(packet);
            let tells = stage(packet).is_some_and(|it| it.word.position.closed) && from != A;
            (to != D || !(is_news || tells)).then_some(1)
        });
        fleet.reload(&[D, A, B, C], &second(20, &["a", "b", "c"]));
    });
}

/// The seals that made the verdict are on watchers that the new list does not need.
#[test]
fn a_member_that_is_dead_under_the_old_list_does_not_resume_under_the_new() {
    needs(MutedStayBehind, |fleet| {
        let file = second(200, &["a"]);
        fleet.reload(&[D], &file);
        fleet.set_network(|from, to, packet| {
            let reaches_a = to == A && (packet.header.kind == Kind::Question || is_gossip(packet));
            (from != D && to != D && !reaches_a).then_some(1)
        });
        fleet.run_until(1600);
        fleet.reload(&[A, B, C], &file);
        fleet.run_until(3000);
        fleet.set_network(|_, _, packet| {
            (packet.header.kind != Kind::Question && !is_gossip(packet)).then_some(1)
        });
    });
}

/// Host b has forgotten that it closed, and c has never heard of the change.
#[test]
fn a_lost_disk_and_a_removed_watcher_are_no_majority() {
    needs(BlankHasNoVote, |fleet| {
        fleet.reload(&[D, A, B], &second(200, &["a", "b", "d"]));
        fleet.set_network(|from, to, _| ((from == C) == (to == C)).then_some(1));
        fleet.run_until(3000);
        fleet.agents[B] = fleet.agent_with(B, Ledger::default());
        let apart = |host| host == B || host == C;
        fleet.set_network(move |from, to, _| (apart(from) == apart(to)).then_some(1));
    });
}

/// Has b hold the role and leave it, with its epoch on b and c alone.
fn a_misses_an_epoch(removed: Option<Safeguard>) -> Fleet {
    let mut fleet = Fleet::without(removed);
    fleet.set_network(|from, to, _| ((from == A) == (to == A)).then_some(1));
    let id = fleet.stand(B, 100);
    fleet.run_until(1000);
    fleet.exit(B, id);
    fleet.run_until(1100);
    fleet
}

fn next_epoch_is_greater(mut fleet: Fleet) -> bool {
    fleet.stand(A, 100);
    fleet.run_until(fleet.now + 1000);
    let [(_, B, old), (_, A, new)] = fleet.grants()[..] else {
        panic!("{:?}", fleet.grants())
    };
    new > old
}

/// No role changes hands during the change, so storing epochs on both lists meanwhile is not enough.
#[test]
fn the_new_list_takes_its_floor_from_the_old() {
    for (removed, grows) in [(None, true), (Some(FloorFromOld), false)] {
        let mut fleet = a_misses_an_epoch(removed);
        fleet.heal();
        fleet.reload(&[A, B, C, D], &second(200, &["a"]));
        fleet.run_until(3000);
        assert_eq!(next_epoch_is_greater(fleet), grows);
    }
}

fn force(fleet: &mut Fleet) {
    let (now, agent) = (ms(fleet.now), &mut fleet.agents[A]);
    agent.node.set_wall_clock(now, 1_000_000);
    agent.node.force_quorum(now, &agent.kernel).unwrap();
    fleet.run_until(fleet.now + 400);
}

#[test]
fn a_survivor_goes_past_the_epochs_that_it_has_missed() {
    for (removed, grows) in [(None, true), (Some(ForceOutranksEpochs), false)] {
        let mut fleet = a_misses_an_epoch(removed);
        force(&mut fleet);
        assert_eq!(next_epoch_is_greater(fleet), grows);
    }
}

#[test]
fn watchers_that_return_form_no_majority_beside_the_survivor() {
    for (removed, holders) in [(None, vec![A]), (Some(GiveWayToForce), vec![A, B])] {
        let mut fleet = Fleet::without(removed);
        fleet.set_network(|from, to, _| (from == A && to == A).then_some(1));
        fleet.run_until(600);
        force(&mut fleet);
        fleet.stand(A, 100);
        fleet.run_until(2000);
        for host in [B, C] {
            fleet.agents[host] = fleet.new_agent(host);
        }
        fleet.heal();
        fleet.run_until(2500);
        fleet.stand(B, 100);
        fleet.run_until(4000);
        assert_eq!(
            Vec::from_iter(fleet.grants().iter().map(|it| it.1)),
            holders
        );
        assert_eq!(
            fleet.agents[A].node.position().force.is_on(),
            removed.is_some()
        );
    }
}

/// Host d has a lease from the survivor, and never gets the next file.
#[test]
fn a_second_force_does_not_shorten_the_timeout_under_a_lease() {
    for (removed, wrong) in [(None, false), (Some(ForceKeepsHold), true)] {
        let mut fleet = Fleet::without(removed);
        let is_up = |host| host == A || host == D;
        fleet.set_network(move |from, to, _| (is_up(from) && is_up(to)).then_some(1));
        fleet.run_until(600);
        force(&mut fleet);
        fleet.run_until(2000);
        let id = fleet.join(D, "web", None);
        fleet.run_until(2500);
        fleet.reload(&[A], &second(20, &["a"]));
        let (now, agent) = (ms(fleet.now), &mut fleet.agents[A]);
        let answer = agent.node.force_quorum(now, &agent.kernel);
        assert_eq!(answer == Err(ForceRefusal::ShorterTimeout), !wrong);
        fleet.set_network(move |from, to, packet| {
            (is_up(from) && is_up(to) && (to == A || packet.header.kind != Kind::Notice))
                .then_some(1)
        });
        fleet.run_until(4000);
        assert_eq!(fleet.passes_after_death(id), wrong);
    }
}

fn in_force(fleet: &Fleet) -> [Option<u32>; 4] {
    [A, B, C, D].map(|it| fleet.agents[it].node.position().base.map(|it| it.number))
}

#[test]
fn a_watcher_that_closed_alone_for_an_abandoned_edit_blocks_no_later_one() {
    let (mut fleet, mut file) = (Fleet::start(), second(300, &["a", "b", "c"]));
    // Of the watchers, only a hears that the others have joined.
    fleet.set_network(|from, to, packet| {
        let has_joined = stage(packet).is_some_and(|it| it.word.position.next.is_some());
        (to == A || to == D || from == to || !has_joined).then_some(1)
    });
    fleet.reload(&[A, B, C, D], &file);
    while !fleet.agents[A].node.position().closed {
        assert!(fleet.now < 5000);
        fleet.run_until(fleet.now + 1);
    }
    fleet.set_network(|from, to, _| ((from == A) == (to == A)).then_some(1));
    fleet.run_until(fleet.now + 1000);
    file.number = 3;
    fleet.reload(&[A, B, C, D], &file);
    fleet.run_until(fleet.now + 1000);
    assert!(!fleet.agents[B].node.position().closed);
    fleet.heal();
    fleet.run_until(fleet.now + 4000);
    assert_eq!(in_force(&fleet), [Some(3); 4]);
}

#[test]
fn a_cluster_with_no_members_can_replace_every_watcher() {
    let mut fleet = Fleet::start();
    fleet.reload(&[A, B, C, D], &second(200, &["d"]));
    fleet.run_until(4000);
    assert_eq!(in_force(&fleet), [Some(2); 4]);
}
