use safetimer_weakened::wire::Record;
use safetimer_weakened::*;

use crate::cast::{Host, member, ms, name};

const LOWEST: Incarnation = Incarnation(0);
const HIGHEST: Incarnation = Incarnation(u64::MAX);

fn stop(id: Incarnation) -> Record {
    let cause = Cause::NameTaken;
    Record::Stop { id, cause }
}

/// A watcher that has long known `db` to be dead.
fn mourner() -> Host {
    let mut host = Host::start(0);
    host.hear(&[member(LOWEST, "db", 0)]);
    host.run_until(1000);
    host
}

#[test]
fn a_name_is_refused_until_its_incarnation_is_dead() {
    let mut a = Host::start(0);
    a.hear(&[member(LOWEST, "db", 0)]);
    a.run_until(199);
    let refused = a.node.join(a.now, name("db"), None, Default::default());
    assert!(matches!(refused, Err(Refusal::NameInUse(it)) if it.id == LOWEST));
    a.run_until(200);
    assert!(
        a.node
            .join(a.now, name("db"), None, Default::default())
            .is_ok()
    );
    assert_eq!(
        a.node.join(a.now, name("db"), None, Default::default()),
        Err(Refusal::NameBusy)
    );
}

#[test]
fn of_two_members_with_one_name_the_older_stays_or_else_the_lower_id() {
    for (id, age, stopped) in [
        (LOWEST, 0, true),
        (HIGHEST, 5000, false),
        (HIGHEST, 1100, true),
        (LOWEST, 900, false),
    ] {
        let mut a = Host::start(0);
        a.open("db", None);
        a.run_until(1000);
        a.hear(&[member(id, "db", age)]);
        assert_eq!(a.notices(), Vec::from_iter(stopped.then(|| stop(id))));
    }
}

#[test]
fn a_replay_of_its_first_heartbeat_does_not_cost_the_older_member_its_name() {
    let mut a = Host::start(0);
    a.open("db", None);
    a.run_until(1000);
    a.hear_replay(&[member(LOWEST, "db", 0)]);
    assert_eq!(a.notices(), []);
}

#[test]
fn a_name_is_not_dead_while_this_host_gives_birth_to_it() {
    let mut a = mourner();
    a.node.ask(a.now, 1, name("db"), None);
    // Its gate may open at any moment, and the sender's report may be long in coming.
    let newborn = a
        .node
        .join(a.now, name("db"), None, Default::default())
        .unwrap()
        .id;
    a.run_until(1100);
    let answer = a.last_answer().unwrap();
    assert_eq!((answer.id, answer.verdict.is_dead()), (newborn, false));
}

#[test]
fn a_lookup_waits_for_a_heartbeat_in_flight_even_on_a_fast_clock() {
    let mut a = mourner();
    a.node.ask(a.now, 1, name("db"), None);
    // The network's 20 ms, on a clock that is a fifth fast.
    a.run_until(1024);
    a.hear(&[member(HIGHEST, "db", 0)]);
    a.run_until(1030);
    assert_eq!(a.last_answer().unwrap().verdict, Verdict::Alive);
}

#[test]
fn a_stale_record_does_not_hold_a_name_on_a_host_that_cannot_judge() {
    let mut c = Host::start(2);
    let stale = Member {
        id: LOWEST,
        name: name("web"),
        host: Some(HostIndex(2)),
        verdict: Verdict::Alive,
        heard: ms(0),
    };
    c.node.remember(c.now, stale);
    c.run_until(1000);
    assert!(
        c.node
            .join(c.now, name("web"), None, Default::default())
            .is_ok()
    );
}

#[test]
fn an_id_that_a_faulty_peer_renames_leaves_no_old_name_behind() {
    let mut a = Host::start(0);
    a.hear(&[member(LOWEST, "db", 0), member(LOWEST, "web", u64::MAX)]);
    assert!(
        a.node
            .join(a.now, name("db"), None, Default::default())
            .is_ok()
    );
}
