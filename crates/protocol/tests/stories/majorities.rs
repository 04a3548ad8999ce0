use safetimer_weakened::wire::Kind;
use safetimer_weakened::*;

use crate::cast::{ms, name};
use crate::fleet::{A, B, C, D, Fleet, asks_epoch};

#[test]
fn a_verdict_discards_answers_slower_than_the_timeout_less_the_drift() {
    for (trip, dead) in [(160, true), (161, false)] {
        let mut fleet = Fleet::start();
        let id = fleet.join(D, "web", None);
        fleet.run_until(400);
        fleet.agents[D].stalled = true;
        fleet.set_network(move |_, _, it| {
            Some(if it.header.kind == Kind::Reply {
                trip - 1
            } else {
                1
            })
        });
        fleet.run_until(2000);
        assert_eq!(
            fleet.view(A, id).unwrap().verdict.is_dead(),
            dead,
            "{trip} ms"
        );
    }
}

#[test]
fn an_epoch_discards_answers_slower_than_the_timeout_less_the_drift() {
    for (trip, grants) in [(160, 1), (161, 0)] {
        let mut fleet = Fleet::start();
        fleet.set_network(move |_, _, it| Some(if asks_epoch(it) { trip - 1 } else { 1 }));
        fleet.stand(D, 100);
        fleet.run_until(2000);
        assert_eq!(fleet.grants().len(), grants, "{trip} ms");
    }
}

/// The majority of b's member moves from a and b to b and c. Host c has its own answer from before
/// the move, and a's from after a namesake on d has taken the slot there.
fn is_wrongly_dead(removed: Option<Safeguard>, gap: u64) -> bool {
    let mut fleet = Fleet::without(removed);
    let reaching = |watchers: &'static [usize]| {
        move |from, to, packet: &wire::Packet<'_>| match (from, to, packet.header.kind) {
            (B, _, Kind::QuorumHeartbeat) => watchers.contains(&to).then_some(1),
            (C, A, Kind::Question) => Some(155),
            (B, C, Kind::Reply) | (_, D, _) | (D, B | C, _) => None,
            _ => Some(1),
        }
    };
    fleet.set_network(reaching(&[A, B]));
    let id = fleet.join(B, "web", None);
    fleet.run_until(1000);
    fleet.set_network(reaching(&[B]));
    fleet.run_until(1000 + gap);
    fleet.set_network(reaching(&[B, C]));
    fleet.run_until(1120);
    fleet.join(D, "web", None);
    fleet.run_until(1400);
    let ended = |(_, host, output): &&(u64, usize, Output)| matches!(output, Output::Event(Event::Member(it)) if it.id == id && it.verdict.is_dead() && *host != D);
    fleet
        .outputs
        .iter()
        .find(ended)
        .is_some_and(|(_, host, _)| *host == C)
}

#[test]
fn a_slot_that_changes_hands_remembers_when_it_last_heard_another() {
    let errs = |removed| {
        (40..110)
            .step_by(5)
            .any(|gap| is_wrongly_dead(removed, gap))
    };
    assert!(!errs(None));
    assert!(errs(Some(Safeguard::RememberPrior)));
}

#[test]
fn a_follower_learns_the_host_of_a_member_that_its_source_first_met_in_a_question() {
    let mut fleet = Fleet::start();
    fleet.set_network(|from, to, it| {
        let unheard =
            to == A && from != D && matches!(it.header.kind, Kind::QuorumHeartbeat | Kind::Notice);
        (!unheard).then_some(1)
    });
    let id = fleet.join(B, "web", None);
    fleet.agents[A].node.ask(ms(300), 1, name("web"), Some(id));
    fleet.run_until(400);
    fleet.heal();
    fleet.run_until(1000);
    let seen = fleet.view(D, id).unwrap();
    assert_eq!(
        (seen.verdict, seen.host),
        (Verdict::Alive, Some(HostIndex(B)))
    );
}
