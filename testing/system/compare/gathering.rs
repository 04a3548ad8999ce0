//! `compare` running the commands itself.

use super::*;

#[test]
fn two_commands_take_turns_and_their_output_is_read() {
    let desk = Desk::new();
    desk.write("old", tools::ycsb(200.0, ""))
        .write("new", tools::ycsb(300.0, ""));
    let (old, new) = ("printf A >>order; cat old", "printf B >>order; cat new");
    let commands = ["compare", "--run-before", old, "--run-after", new];
    let arguments = [&commands[..], &["--runs", "3", "--save", "runs", "--json"]].concat();
    let outcome = desk.call(&arguments);
    assert_eq!(desk.read("order"), "ABBAABBA");
    assert!(outcome.err.contains("Run 8 of 8"), "{}", outcome.err);
    let result = outcome.json();
    near(
        &metric(&result, "READ AverageLatency(us)")["change"],
        0.5,
        1e-9,
    );
    assert_eq!(metric(&result, "wall time")["runs"][0], 3);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    mentions(&result["notes"], kernel.trim());

    let again = desk.json("compare runs/before.jsonl runs/after.jsonl");
    assert_eq!(again["metrics"], result["metrics"]);
    assert!(desk.call(&arguments).err.contains("exists already"));
}

#[test]
fn one_command_is_compared_with_itself_after_a_reboot() {
    let desk = Desk::new();
    let line = "compare --run true --runs 3 --save runs";
    assert!(desk.run(line).out.contains("same command again"));
    let saved = desk.read("runs/before.jsonl");
    desk.write(
        "runs/before.jsonl",
        saved.replace(r#""kernel":""#, r#""kernel":"older-"#),
    );
    let result = desk.json(line);
    mentions(&result["warnings"], "kernel differs: older-");
    mentions(&result["warnings"], "not rebooted");
}

#[test]
fn failed_runs_do_not_count() {
    let desk = Desk::new();
    desk.refuses(
        "compare --run-before true --run-after false",
        "failed on its first run",
    );
    let flaky = "echo >>count; [ $(wc -l <count) != 3 ]";
    let outcome = desk.call(&[
        "compare",
        "--run-before",
        "true",
        "--run-after",
        flaky,
        "--json",
    ]);
    assert_eq!(metric(&outcome.json(), "wall time")["runs"][1], 9);
    mentions(&outcome.json()["warnings"], "run 2 exited with 1");
}

#[test]
fn runs_that_the_release_saved_give_the_figures_that_it_gave() {
    let saved = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../testing/fixtures/f2cf03c/compare"
    );
    let read = |name| fs::read_to_string(format!("{saved}/{name}")).unwrap();
    let desk = Desk::new();
    for name in ["before.jsonl", "after.jsonl"] {
        desk.write(name, read(name));
    }
    let then: Value = serde_json::from_str(&read("report.json")).unwrap();
    let now = desk.json("compare before.jsonl after.jsonl");
    assert_eq!(names(&now["metrics"]), names(&then["metrics"]));
    for name in names(&then["metrics"]) {
        for key in ["before", "after", "runs", "unit"] {
            assert_eq!(metric(&now, name)[key], metric(&then, name)[key], "{name}");
        }
    }
    mentions(
        &now["notes"],
        "with 2 cores; mitigated: spec_rstack_overflow",
    );
    assert_eq!(now["warnings"], then["warnings"]);
}
