//! The promise holds with every rule in force, and breaks without any one of them.

use std::process::Command;

use safetimer_sim::{Options, Property, Removal, Rule, Tally, catches, run, suits};
use safetimer_weakened::Safeguard;

/// Several times what the rarest catch takes, so a change to the model will not lose it by chance.
const BUDGET: u64 = 8000;
/// These take too long a coincidence for a search. The protocol's stories have them.
const BY_STORY: [Removal; 15] = [
    Removal::Core(Safeguard::UnwatchedIsLoss),
    Removal::Core(Safeguard::TokenOnChange),
    Removal::Core(Safeguard::RememberPrior),
    Removal::Core(Safeguard::TakeUnderLease),
    Removal::Core(Safeguard::JointCountsNew),
    Removal::Core(Safeguard::JointLeaseIsLess),
    Removal::Core(Safeguard::MajorityCloses),
    Removal::Core(Safeguard::ClosedRefusesOld),
    Removal::Core(Safeguard::WaitOutOldLeases),
    Removal::Core(Safeguard::FloorFromOld),
    Removal::Core(Safeguard::MutedStayBehind),
    Removal::Core(Safeguard::BlankHasNoVote),
    Removal::Core(Safeguard::ForceOutranksEpochs),
    Removal::Core(Safeguard::GiveWayToForce),
    Removal::Core(Safeguard::ForceKeepsHold),
];

/// The exit code and the output.
fn simulate(arguments: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_safetimer-sim"));
    let output = command.args(arguments.split(' ')).output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    (output.status.code(), String::from_utf8(text).unwrap())
}

fn sweep(rule: Rule, seeds: u64) {
    let mut tally = Tally::default();
    for seed in 0..seeds {
        let outcome = run(seed, Options::new(rule));
        assert_eq!(
            outcome.violations,
            [],
            "replay it: --rule {rule} --seed {seed}"
        );
        tally += outcome.tally;
    }
    let judged = tally.deaths_by_silence > 5 * seeds && tally.dead_names > seeds / 4;
    let busy = tally.grants > 2 * seeds && tally.upgraded_members > seeds / 4;
    let resumed = match rule {
        Rule::Sent => tally.detached_hooks > 2 * seeds,
        Rule::Quorum => tally.resumptions > seeds,
    };
    let changed = rule == Rule::Sent || (tally.changes > seeds / 4 && tally.forced_quorums > 0);
    assert!(judged && busy && resumed && changed, "too tame: {tally:?}");
}

fn remove_each(rule: Rule) {
    let mut missed = Vec::new();
    let mut removals = Removal::under(rule);
    let is_easy = |it| (rule, it) == (Rule::Sent, Removal::Core(Safeguard::TakeUnderLease));
    removals.retain(|it| is_easy(*it) || !BY_STORY.contains(it));
    let found = std::thread::scope(|scope| {
        let search = |&it| scope.spawn(move || (0..BUDGET).find(|seed| catches(*seed, rule, it)));
        let searches = Vec::from_iter(removals.iter().map(search));
        Vec::from_iter(searches.into_iter().map(|it| it.join().unwrap()))
    });
    for (removal, seed) in removals.into_iter().zip(found) {
        let Some(seed) = seed else {
            missed.push(removal);
            continue;
        };
        println!(
            "{rule:6} {removal:22} {:?} fails at seed {seed}",
            removal.breaks()
        );
        let control = run(seed, Options::new(rule));
        assert_eq!(
            control.violations,
            [],
            "seed {seed} fails with {removal} too"
        );
    }
    assert_eq!(missed, [], "no seed misses these under {rule}");
}

#[test]
fn under_sent_every_check_holds() {
    sweep(Rule::Sent, 400);
}

#[test]
fn under_quorum_every_check_holds() {
    sweep(Rule::Quorum, 200);
}

/// The waits would otherwise hide a fault in the rule itself.
#[test]
fn with_no_wait_for_hosts_every_check_holds_that_the_promise_makes() {
    let (removal, mut tally) = (Removal::Core(Safeguard::WaitForHosts), Tally::default());
    let options = Options {
        without: Some(removal),
        ..Options::new(Rule::Quorum)
    };
    for seed in (0..)
        .filter(|it| suits(*it, Rule::Quorum, removal))
        .take(20)
    {
        let mut outcome = run(seed, options);
        let is_promised = |it| !matches!(it, Property::Availability | Property::Completeness);
        outcome.violations.retain(|it| is_promised(it.property));
        assert_eq!(outcome.violations, [], "--seed {seed} --without {removal}");
        tally += outcome.tally;
    }
    assert!(tally.changes > 20, "too tame: {tally:?}");
}

#[test]
fn under_sent_each_removal_does_the_harm_that_it_prevents() {
    remove_each(Rule::Sent);
}

#[test]
fn under_quorum_each_removal_does_the_harm_that_it_prevents() {
    remove_each(Rule::Quorum);
}

#[test]
fn a_seed_replays_identically_and_tracing_changes_nothing() {
    for rule in [Rule::Sent, Rule::Quorum] {
        let plain = Options::new(rule);
        let traced = Options {
            trace: true,
            ..plain
        };
        for seed in 0..8 {
            let outcome = run(seed, traced);
            assert!(outcome == run(seed, traced), "{rule} seed {seed}");
            assert_eq!(outcome.tally, run(seed, plain).tally);
        }
    }
    assert!(simulate("--seed 3") == simulate("--seed 3"));
    assert!(simulate("--seed 3") != simulate("--seed 4"));
}

#[test]
fn the_binary_replays_a_catch_and_explains_bad_arguments() {
    let seed = (0..BUDGET)
        .find(|seed| catches(*seed, Rule::Quorum, Removal::Gate))
        .unwrap();
    let (code, trace) = simulate(&format!("--seed {seed} --without gate"));
    assert_eq!(code, Some(1));
    assert!(trace.contains("VIOLATION Accuracy"));
    assert_eq!(
        simulate(&format!("--seeds {seed}..{}", seed + 2)).0,
        Some(0)
    );

    let (code, message) = simulate("--seed 1 --without nonsense");
    assert_eq!(code, Some(2));
    assert!(message.contains("EveryQueue"), "{message}");
    let (code, message) = simulate("--seed 1 --without EveryQueue");
    assert_eq!(code, Some(2));
    assert!(message.contains("--rule"), "{message}");
    assert_eq!(simulate("--seeds 5..5").0, Some(2));
}
