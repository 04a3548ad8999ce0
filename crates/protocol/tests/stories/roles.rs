use safetimer_weakened::wire::Record;
use safetimer_weakened::*;

use crate::cast::{Host, ended, member, ms, name};

const RIVAL: Incarnation = Incarnation(9);
const CLAIM: ClaimId = ClaimId(9);

/// The term of a standby is zero.
fn rival(term: u32) -> [Record; 2] {
    let claim = Claim {
        role: name("db"),
        id: CLAIM,
        holding: term > 0,
        term,
    };
    [
        member(RIVAL, "rival", 0),
        Record::Claim { id: RIVAL, claim },
    ]
}

fn standing(stance: Stance) -> Record {
    let stand = Stand {
        role: name("db"),
        version: 1,
        priority: 100,
        stance,
        preempts: false,
        may_preempt: false,
        rest: Rest::default(),
        promoting: false,
        cut_off: false,
        addresses: 0,
        epoch: 0,
        successor: 0,
    };
    Record::Stand { id: RIVAL, stand }
}

fn holder(me: usize) -> (Host, Incarnation) {
    let mut host = Host::start(me);
    let ours = host.open("ours", Some("db"));
    host.run_until(1000);
    assert!(host.granted_at().is_some());
    (host, ours)
}

#[test]
fn after_a_partition_the_later_holder_keeps_the_role_or_else_the_earlier_watcher() {
    let (id, cause) = (RIVAL, Cause::RoleConflict);
    let objection = Some(Record::Stop { id, cause });
    for (me, term, expected) in [(0, 1, objection), (1, 1, None), (0, 2, None)] {
        let (mut host, ours) = holder(me);
        host.hear(&rival(term));
        assert_eq!(host.notices(), Vec::from_iter(expected));
        let announces = (host.outputs.iter()).any(|it| it.1 == Output::Contested(ours));
        assert_eq!(announces, expected.is_some());
    }
}

/// Host `a` holds the role, and has declared the other's standby dead.
fn after_a_verdict() -> Host {
    let (mut a, _) = holder(0);
    a.hear(&rival(0));
    a.run_until(2000);
    assert!(a.dead_at(RIVAL).is_some());
    a.notices();
    a
}

fn is_alive(host: &Host) -> bool {
    let members = host.node.members();
    (members.iter()).any(|it| it.id == RIVAL && it.verdict == Verdict::Alive)
}

#[test]
fn a_later_holder_that_was_declared_dead_is_reinstated_by_a_fresh_appeal_alone() {
    let mut a = after_a_verdict();
    a.hear(&rival(2));
    let [Record::Summons { id: RIVAL, nonce }] = a.notices()[..] else {
        panic!("it was told that it is dead");
    };
    assert!(!is_alive(&a), "the heartbeat may be older than the verdict");
    let appeal = |nonce| [Record::Appeal { id: RIVAL, nonce }];
    a.hear(&appeal(nonce - 1));
    assert!(!is_alive(&a));
    a.hear(&appeal(nonce));
    assert!(is_alive(&a));

    a.run_until(3000);
    a.hear(&appeal(nonce));
    assert!(!is_alive(&a), "a replay undoes the second verdict");
}

#[test]
fn an_appeal_that_the_goodbye_has_overtaken_reinstates_nobody() {
    let mut a = after_a_verdict();
    a.hear(&rival(2));
    let [Record::Summons { id, nonce }] = a.notices()[..] else {
        panic!("it was told that it is dead");
    };
    let (cause, name) = (Cause::Exited, name("rival"));
    a.hear(&[Record::Goodbye { id, cause, name }]);
    a.hear(&[Record::Appeal { id, nonce }]);
    assert!(!is_alive(&a));
}

#[test]
fn a_heartbeat_from_its_time_as_a_standby_does_not_stop_the_later_holder() {
    let mut a = after_a_verdict();
    a.hear_replay(&rival(0));
    assert_eq!(a.notices(), []);
}

#[test]
fn the_term_of_a_rival_that_has_ended_does_not_count_against_the_next() {
    let mut a = after_a_verdict();
    let (id, [_, Record::Claim { claim, .. }]) = (Incarnation(8), rival(3)) else {
        unreachable!()
    };
    a.hear(&[member(id, "other", 0), Record::Claim { id, claim }]);
    let (cause, name) = (Cause::Left, name("other"));
    a.hear(&[Record::Goodbye { id, cause, name }]);
    a.hear(&rival(2));
    assert!(matches!(a.notices()[..], [Record::Summons { .. }]));
}

#[test]
fn a_dead_member_that_outranks_no_holder_is_told_so() {
    for term in [0, 1] {
        let mut a = after_a_verdict();
        a.hear(&rival(term));
        let (id, cause) = (RIVAL, Cause::ToldDead);
        assert_eq!(a.notices(), [Record::Stop { id, cause }]);
    }
}

#[test]
fn a_holder_that_nobody_has_followed_is_spared_even_after_terms_have_gone_back() {
    let earlier = Incarnation(8);
    let mut a = Host::start(0);
    let [_, Record::Claim { claim, .. }] = rival(3) else {
        unreachable!()
    };
    a.hear(&[
        member(earlier, "rival", 0),
        Record::Claim { id: earlier, claim },
    ]);
    a.run_until(1000);
    a.hear(&rival(1));
    a.run_until(2000);
    a.notices();
    a.hear(&rival(1));
    assert!(matches!(a.notices()[..], [Record::Summons { .. }]));
}

#[test]
fn a_standby_is_not_stopped_at_its_verdict_since_it_may_have_taken_over() {
    for (stance, stops) in [(Stance::Ready, false), (Stance::Holding, true)] {
        let mut a = Host::start(0);
        a.hear(&[member(RIVAL, "rival", 0), standing(stance)]);
        a.run_until(1000);
        assert!(a.dead_at(RIVAL).is_some());
        assert_eq!(!a.notices().is_empty(), stops);
    }
}

#[test]
fn a_host_whose_holder_was_stopped_waits_before_it_yields() {
    let (mut a, id) = holder(0);
    a.hear(&rival(0));
    let death = Death::recalled(id, Cause::ToldDead);
    a.node.handle_report(a.now, Report::Ended(death));
    let mut yields_at = |millis| {
        a.run_until(millis);
        a.hear(&rival(0));
        a.notices().contains(&Record::Yield { claim: CLAIM })
    };
    assert!(!yields_at(1100));
    assert!(yields_at(1250));
}

#[test]
fn an_earlier_holder_is_spared_once_the_later_one_has_stopped_serving() {
    for (has_ended, gates_closed) in [(true, false), (false, true), (false, false)] {
        let mut a = Host::start(0);
        a.hear(&rival(1));
        let ours = a.open("ours", Some("db"));
        a.run_until(1000);
        assert!(a.granted_at().is_some() && a.dead_at(RIVAL).is_some());
        if has_ended {
            a.node.handle_report(a.now, ended(ours, Cause::Exited));
        }
        a.run_until(1001);
        a.notices();
        a.kernel.gates_closed = gates_closed;
        a.hear(&rival(1));
        let is_spared = matches!(a.notices()[..], [Record::Summons { .. }]);
        assert_eq!(is_spared, has_ended || gates_closed);
    }
}

#[test]
fn a_dead_holder_that_is_heard_for_a_timeout_raises_one_warning() {
    let mut a = after_a_verdict();
    let mut warnings_by = |millis| {
        a.run_until(millis);
        a.hear(&rival(1));
        let outputs = a.outputs.iter();
        outputs
            .filter(|it| matches!(it.1, Output::Unstoppable(_)))
            .count()
    };
    assert_eq!([2000, 2150, 2250, 2600].map(&mut warnings_by), [0, 0, 1, 1]);
}

#[test]
fn a_standby_that_is_dead_is_not_yielded_to() {
    let (mut a, id) = holder(0);
    a.hear(&rival(0));
    a.run_until(2000);
    assert!(a.dead_at(RIVAL).is_some());
    a.node.handle_report(a.now, ended(id, Cause::Exited));
    a.run_until(2001);
    assert!(!a.notices().contains(&Record::Yield { claim: CLAIM }));
}

#[test]
fn a_standby_that_falls_silent_before_it_takes_a_yielded_role_is_stopped() {
    let (mut a, ours) = holder(0);
    let (id, cause) = (RIVAL, Cause::ToldDead);
    a.hear(&rival(0));
    a.hear(&[standing(Stance::Ready)]);
    a.node.handle_report(a.now, ended(ours, Cause::Exited));
    a.run_until(1001);
    assert!(a.notices().contains(&Record::Yield { claim: CLAIM }));
    a.run_until(2000);
    assert_eq!(a.notices(), [Record::Stop { id, cause }]);
}

#[test]
fn a_holder_that_loses_its_role_does_not_defend_its_name() {
    for (term, defends) in [(0, true), (2, false)] {
        let (mut a, _) = holder(0);
        let [_, claim] = rival(term);
        a.hear(&[member(RIVAL, "ours", 0), claim]);
        let (id, cause) = (RIVAL, Cause::NameTaken);
        assert_eq!(a.notices().contains(&Record::Stop { id, cause }), defends);
    }
}

#[test]
fn a_yield_is_void_once_its_host_is_heard_to_hold() {
    for (holds, granted) in [(false, true), (true, false)] {
        let mut a = Host::start(0);
        a.open("ours", Some("db"));
        // The claim is made by now, and cannot win before 200 ms.
        a.run_until(150);
        let claim = a.outputs.iter().find_map(|(_, output)| match output {
            Output::Command(Command::Claim(_, claim)) => *claim,
            _ => None,
        });
        let claim = claim.unwrap().id;
        a.hear(&[Record::Yield { claim }]);
        if holds {
            a.hear(&rival(1));
        }
        a.run_until(250);
        assert_eq!(a.granted_at().is_some(), granted);
    }
}

#[test]
fn a_host_that_tells_a_member_of_its_death_makes_itself_heard_at_once() {
    let mut a = after_a_verdict();
    a.outputs.clear();
    a.hear(&rival(0));
    assert!((a.outputs.iter()).any(|it| it.1 == Output::Command(Command::Beat)));
}

#[test]
fn only_a_member_whose_gate_is_open_appeals() {
    for closed in [false, true] {
        let (mut b, id) = holder(1);
        b.kernel.gates_closed = closed;
        b.hear(&[Record::Summons { id, nonce: 5 }]);
        let appeal = (!closed).then_some(Record::Appeal { id, nonce: 5 });
        assert_eq!(b.notices(), Vec::from_iter(appeal));
    }
}

#[test]
fn a_stop_ends_only_the_incarnation_that_it_names() {
    let mut b = Host::start(1);
    let (ours, cause) = (b.open("ours", Some("db")), Cause::RoleConflict);
    b.hear(&[RIVAL, ours].map(|id| Record::Stop { id, cause }));
    let ended = b.outputs.iter().filter_map(|(_, output)| match output {
        Output::Command(Command::End(id, _)) => Some(*id),
        _ => None,
    });
    assert_eq!(ended.collect::<Vec<_>>(), [ours]);
}

#[test]
fn a_restarted_host_listens_for_a_standby_before_it_claims() {
    let mut a = Host::start(0);
    a.open("ours", Some("db"));
    for millis in (20..300).step_by(28) {
        a.run_until(millis);
        a.hear(&rival(0));
    }
    assert!(a.notices().contains(&Record::Yield { claim: CLAIM }));
    assert_eq!(a.granted_at(), None);
}

#[test]
fn a_host_that_starts_alone_listens_and_then_waits_one_timeout() {
    let mut a = Host::start(0);
    a.open("ours", Some("db"));
    a.run_until(1000);
    assert_eq!(a.granted_at(), Some(ms(100 + 200)));
}

#[test]
fn only_a_watcher_may_want_a_role() {
    let refused = Host::start(2).node.join(
        ms(0),
        name("ours"),
        Some(Candidacy::new(name("db"))),
        Default::default(),
    );
    assert_eq!(refused, Err(Refusal::NotAWatcher));
}

#[test]
fn nonsense_from_a_faulty_peer_neither_panics_nor_outlasts_its_silence() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut host = Host::start(rng.usize(..2));
        let ours = host.open("n0", Some("n0"));
        for millis in (0..1000).step_by(20) {
            host.run_until(millis);
            let id = rng
                .choice([ours, Incarnation(u64::MAX), Incarnation(millis)])
                .unwrap();
            let (name, cause) = (name(&format!("n{}", rng.u8(..3))), Cause::Unknown);
            let claim = Claim {
                role: name,
                id: ClaimId(rng.u64(..3)),
                holding: rng.bool(),
                term: rng.u32(..3),
            };
            let age_millis = u64::MAX >> rng.u8(..64);
            let mut records = [
                Record::Member {
                    id,
                    age_millis,
                    name,
                },
                Record::Claim { id, claim },
                Record::Goodbye { id, cause, name },
                Record::Yield { claim: claim.id },
                Record::Stop { id, cause },
            ];
            rng.shuffle(&mut records);
            host.hear(&records[..rng.usize(..4)]);
        }
        host.run_until(3000);
        assert!(
            host.granted_at().is_some() && host.dead_at(ours).is_none(),
            "seed {seed}"
        );
        let mut holders = host.node.roles().into_iter().filter_map(|view| view.holder);
        assert!(holders.all(|(_, id)| id == ours), "seed {seed}");
        let mut members = host.node.members().into_iter();
        assert!(
            members.all(|it| it.id == ours || it.verdict.is_dead()),
            "seed {seed}"
        );
    }
}

#[test]
fn a_role_waits_until_barriers_show_that_a_stray_has_fallen_silent() {
    for (loss, earliest) in [(None, 1000), (Some(990), 1190)] {
        let mut host = Host::start(0);
        host.kernel.stray_until = ms(1000);
        host.open("a", Some("db"));
        host.run_until(995);
        // The stray's heartbeats may have been among what was dropped.
        host.kernel.last_loss = loss.map(|at| Loss {
            at: ms(at),
            cause: LossCause::RingOverrun,
        });
        host.run_until(2000);
        assert_eq!(host.granted_at(), Some(ms(earliest)));
    }
}
