use safetimer_weakened::wire::{Packet, Record};
use safetimer_weakened::*;

use crate::cast::{KEY, ms, name, seized};
use crate::fleet::{A, B, C, D, Fleet, asks_epoch};

#[test]
fn after_the_holders_agent_restarts_the_best_standby_takes_over_as_the_slots_come_free() {
    for restart in (1000..1064).step_by(4) {
        let mut fleet = Fleet::start();
        let holder = fleet.stand(A, 200);
        for (host, priority) in [(B, 50), (C, 50), (D, 100)] {
            fleet.stand(host, priority);
        }
        fleet.run_until(restart);
        fleet.agents[A] = fleet.new_agent(A);
        (fleet.agents[A].node).disown(ms(restart), seized(holder), name("db-0"));
        fleet.run_until(restart + 5);
        fleet.stand(A, 200);
        fleet.run_until(2000);
        let [_, (at, D, _)] = fleet.grants()[..] else {
            panic!("after a restart at {restart} ms: {:?}", fleet.grants());
        };
        assert!(at <= restart + 240 + 10, "{at} ms, after {restart} ms");
    }
}

/// A holder on a, and a standby on b.
fn pair(fleet: &mut Fleet) -> Incarnation {
    let holder = fleet.stand(A, 200);
    fleet.run_until(500);
    fleet.stand(B, 100);
    holder
}

fn assert_b_takes_over_without_a_write(mut fleet: Fleet, holder: Incarnation) {
    fleet.run_until(2000);
    fleet.exit(A, holder);
    fleet.run_until(2010);
    assert!(matches!(fleet.grants()[..], [(_, A, _), (_, B, _)]));
    assert_eq!(fleet.writes_after(2000), 0);
}

#[test]
fn a_standby_keeps_trying_to_store_its_epoch_in_advance() {
    let mut fleet = Fleet::start();
    let holder = pair(&mut fleet);
    fleet.set_network(|_, _, packet| (!asks_epoch(packet)).then_some(1));
    fleet.run_until(1000);
    fleet.heal();
    assert_b_takes_over_without_a_write(fleet, holder);
}

#[test]
fn a_standby_that_is_first_in_line_again_stores_its_epoch_again() {
    let mut fleet = Fleet::start();
    let holder = pair(&mut fleet);
    fleet.run_until(700);
    let better = fleet.stand(C, 150);
    fleet.run_until(1000);
    fleet.exit(C, better);
    assert_b_takes_over_without_a_write(fleet, holder);
}

#[test]
fn a_winner_whose_gate_has_closed_asks_for_its_epoch_at_a_calm_pace() {
    let mut fleet = Fleet::start();
    fleet.set_network(|_, _, packet| (!asks_epoch(packet)).then_some(1));
    fleet.stand(D, 100);
    fleet.run_until(500);
    fleet.agents[D].kernel.gates_closed = true;
    fleet.heal();
    fleet.run_until(700);
    let asks = fleet.outputs.iter().filter(|(at, _, output)| match output {
        Output::Send { packet, .. } => {
            *at > 500 && asks_epoch(&Packet::decode(packet, &KEY).unwrap())
        }
        _ => false,
    });
    let rounds = asks.count() / 3;
    assert!(rounds <= 12, "{rounds} rounds");
    assert_eq!(fleet.grants(), []);
    // A late write of a lease that was proven in time opens it again.
    fleet.agents[D].kernel.gates_closed = false;
    fleet.run_until(730);
    assert_eq!(fleet.grants().len(), 1);
}

#[test]
fn a_winner_that_gets_its_epoch_after_its_lease_has_lapsed_does_not_take_the_role() {
    let holders = |removed| {
        let mut fleet = Fleet::without(removed);
        fleet.set_network(|_, _, packet| (!asks_epoch(packet)).then_some(1));
        fleet.stand(D, 100);
        fleet.run_until(500);
        (fleet.agents[D].stalled, fleet.agents[D].kernel.gates_closed) = (true, true);
        fleet.set_network(|from, to, _| (from != D && to != D).then_some(1));
        fleet.stand(B, 100);
        fleet.run_until(1000);
        // Only its epoch gets through, so D has no word of its end.
        fleet.set_network(|from, to, packet| {
            let tells = matches!(packet.records().next(), Some(Record::EpochTell { .. }));
            (from != D && to != D || asks_epoch(packet) || tells).then_some(1)
        });
        fleet.run_until(1300);
        Vec::from_iter(fleet.grants().into_iter().map(|(_, host, _)| host))
    };
    assert_eq!(holders(None), [B]);
    assert_eq!(holders(Some(Safeguard::TakeUnderLease)), [B, D]);
}

#[test]
fn a_restarted_host_whose_source_of_gossip_is_down_learns_the_line_before_it_claims() {
    let mut fleet = Fleet::start();
    let holder = fleet.stand(D, 200);
    fleet.stand(B, 100);
    fleet.run_until(1000);
    fleet.set_network(|from, to, _| (from != A && to != A).then_some(1));
    fleet.agents[D].stalled = true;
    fleet.run_until(1110);
    fleet.agents[D] = fleet.new_agent(D);
    fleet.agents[D]
        .node
        .disown(ms(1110), seized(holder), name("db-3"));
    fleet.run_until(1112);
    fleet.stand(D, 200);
    fleet.run_until(2000);
    let claim = |(at, host, it): &(u64, usize, Output)| {
        *at > 1000 && *host == D && matches!(it, Output::Command(Command::ClaimSlots(..)))
    };
    assert!(!fleet.outputs.iter().any(claim));
    assert!(matches!(fleet.grants()[..], [.., (_, B, _)]));
}

#[test]
fn a_standby_that_misses_a_restarted_agents_goodbye_still_waits_for_the_slots() {
    let mut fleet = Fleet::start();
    let holder = fleet.stand(A, 200);
    fleet.stand(D, 100);
    fleet.run_until(1000);
    // D sees only that a successor has the name, and that nobody else has been heard.
    fleet.set_network(|_, to, it| (to != D || it.header.kind != wire::Kind::Notice).then_some(1));
    fleet.agents[A] = fleet.new_agent(A);
    fleet.agents[A]
        .node
        .disown(ms(1000), seized(holder), name("db-0"));
    fleet.run_until(1005);
    fleet.join(A, "db-0", None);
    fleet.run_until(1170);
    assert_eq!(
        fleet.view(D, holder).unwrap().verdict,
        Verdict::Dead(Cause::Unheard)
    );
    let claim = |(at, _, it): &(u64, usize, Output)| {
        *at > 1000 && matches!(it, Output::Command(Command::ClaimSlots(..)))
    };
    assert!(!fleet.outputs.iter().any(claim));
    fleet.heal();
    fleet.run_until(1250);
    assert!(matches!(fleet.grants()[..], [_, (_, D, _)]));
}

#[test]
fn a_winner_that_gets_no_epoch_leaves_the_role_to_a_standby_that_does() {
    let mut fleet = Fleet::start();
    fleet.set_network(|from, _, packet| (from != D || !asks_epoch(packet)).then_some(1));
    let stuck = fleet.stand(D, 200);
    fleet.stand(B, 100);
    fleet.run_until(2000);
    assert!(
        matches!(fleet.grants()[..], [(_, B, _)]),
        "{:?}",
        fleet.grants()
    );
    assert_eq!(fleet.view(B, stuck).unwrap().verdict, Verdict::Alive);
}

#[test]
fn a_winner_that_has_given_up_tries_again() {
    let mut fleet = Fleet::start();
    fleet.set_network(|_, _, packet| (!asks_epoch(packet)).then_some(1));
    fleet.stand(D, 200);
    fleet.stand(B, 100);
    fleet.run_until(10_000);
    fleet.heal();
    fleet.run_until(10_700);
    assert_eq!(fleet.grants().len(), 1);
}
