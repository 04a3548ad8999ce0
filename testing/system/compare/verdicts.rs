//! Verdicts and exit codes.

use super::*;

#[test]
fn the_exit_code_follows_the_verdict() {
    let desk = Desk::new();
    for (header, after, flags, verdict, code) in [
        ("latency", 110.0, "", "worse", 1),
        ("latency", 90.0, "", "better", 0),
        ("latency", 100.1, "", "same", 0),
        ("latency", 110.0, " --margin 15%", "same", 0),
        ("latency", 100.1, " --margin 0.1%", "inconclusive", 0),
        ("ops_per_sec", 90.0, "", "worse", 1),
        ("widgets", 90.0, "", "changed", 1),
        ("widgets", 110.0, "", "changed", 1),
        ("widgets", 100.1, "", "same", 0),
        ("widgets", 90.0, " --higher-is-better widgets", "worse", 1),
    ] {
        desk.write("a", column(header, around(100.0, 9)));
        desk.write("b", column(header, around(after, 9)));
        let outcome = desk.run(&format!("compare a b --json{flags}"));
        assert_eq!(
            outcome.json()["metrics"][0]["verdict"],
            verdict,
            "{header} {after}{flags}"
        );
        assert_eq!(outcome.code, code);
    }
}

#[test]
fn too_few_runs_say_how_many_more() {
    let two = compare("100\n101\n", "200\n201\n");
    assert_eq!(two["metrics"][0]["verdict"], "inconclusive");
    assert_eq!(two["metrics"][0]["more_runs"], 1);

    let noisy = compare("100\n90\n110\n", "104\n94\n115\n");
    near(&noisy["metrics"][0]["more_runs"], 100.0, 30.0);
}

#[test]
fn nothing_judged_is_no_good_news() {
    let desk = Desk::new();
    desk.write("a", "ms\n100\n").write("b", "ms\n150\n");
    for command in ["compare a b", "trend a"] {
        let outcome = desk.run(command);
        assert!(outcome.headline().starts_with("Nothing could be judged"));
        assert_eq!(outcome.code, 2);
    }
    assert!(desk.run("compare a b").headline().ends_with("ms +50.0%."));
}

#[test]
fn failures_are_a_regression_if_they_are_new_or_clearly_more() {
    let side =
        |failed: usize| column("ms", around(100.0, 25 - failed)) + &"timeout\n".repeat(failed);
    for (before, after, headline, code) in [
        (0, 1, "Regression: 1 of 25 runs", 1),
        (2, 15, "Regression: 15 of 25 runs", 1),
        (2, 3, "No regression in what could be compared.", 0),
        (3, 0, "No regression.", 0),
    ] {
        let outcome = Desk::new()
            .write("a", side(before))
            .write("b", side(after))
            .run("compare a b");
        assert!(outcome.headline().starts_with(headline), "{}", outcome.out);
        assert_eq!(outcome.code, code);
    }
}

#[test]
fn a_benchmark_that_went_missing_is_in_the_headline() {
    let before = table("sort_ms,scan_ms", around(10.0, 9), |_, it| {
        format!("{it},{it}")
    });
    let desk = Desk::new();
    desk.write("a", before)
        .write("b", column("sort_ms", around(10.0, 9)));
    assert!(
        desk.run("compare a b")
            .headline()
            .ends_with("Missing after the change: scan_ms.")
    );
}

#[test]
fn more_metrics_widen_each_interval() {
    let low = |metrics: usize| {
        let side = |level| {
            table("name,ms", around(level, 9), |_, it| {
                Vec::from_iter((0..metrics).map(|name| format!("m{name},{it}"))).join("\n")
            })
        };
        compare(side(100.0), side(105.0))["metrics"][0]["low"]
            .as_f64()
            .unwrap()
    };
    assert!(low(50) < low(1));
}

#[test]
fn zero_negative_and_constant_values_have_verdicts() {
    for (before, after, verdict, change) in [
        ("0\n0\n0\n0\n", "0\n0\n0\n0\n", "same", Some(0.0)),
        ("7\n7\n7\n", "7\n7\n7\n", "same", Some(0.0)),
        ("0\n0\n0\n0\n", "3\n3\n3\n3\n", "worse", None),
        ("4\n4\n4\n4\n", "0\n0\n0\n0\n", "better", Some(-1.0)),
        (
            "-10\n-11\n-9\n-10\n",
            "-5\n-6\n-4\n-5\n",
            "worse",
            Some(0.5),
        ),
    ] {
        let result = compare(format!("errors\n{before}"), format!("errors\n{after}"));
        assert_eq!(result["metrics"][0]["verdict"], verdict, "{result}");
        assert_eq!(result["metrics"][0]["change"].as_f64(), change);
    }
}

#[test]
fn a_coarse_clock_does_not_prove_that_nothing_changed() {
    let side = |slow: usize| "10\n".repeat(100 - slow) + &"11\n".repeat(slow);
    assert_eq!(
        compare(side(5), side(35))["metrics"][0]["verdict"],
        "inconclusive"
    );
    assert_eq!(compare(side(5), side(5))["metrics"][0]["verdict"], "same");
}
