//! The output of YCSB, Go and hyperfine.

use super::*;

const READ: &str = "READ AverageLatency(us)";

pub fn ycsb(latency: f64, rest: &str) -> String {
    format!(
        "Command line: -db Redis -P workloads/workloada -t\nYCSB Client 0.17.0\nStarting test.\n\
         [OVERALL], RunTime(ms), 1000\n[OVERALL], Throughput(ops/sec), 1000.0\n\
         [READ], Operations, 900\n[READ], AverageLatency(us), {latency}\n[READ], 0, 900\n\
         [CLEANUP], AverageLatency(us), 3.0\n{rest}"
    )
}

#[test]
fn single_ycsb_runs_give_a_change_and_no_verdict() {
    let result = compare(ycsb(847.0, ""), ycsb(1318.0, ""));
    let read = metric(&result, READ);
    near(&read["change"], 0.556, 0.0005);
    assert_eq!(read["verdict"], "inconclusive");
    assert_eq!(read["single_run"], true);
    assert!(read["low"].is_null());
    assert_eq!(
        metric(&result, "OVERALL Throughput(ops/sec)")["better"],
        "higher"
    );
}

#[test]
fn an_aborted_ycsb_run_is_left_out() {
    let aborted = "YCSB Client 0.9.0\nCommand line: -t\nStarting test.\nSocketTimeoutException\n";
    let runs = String::from_iter(around(200.0, 3).map(|it| ycsb(it, "")));
    let result = compare(&runs, format!("{aborted}{runs}"));
    assert_eq!(metric(&result, READ)["runs"][1], 3);
    mentions(&result["warnings"], "aborted");
    let desk = Desk::new();
    desk.write("a", runs).write("b", aborted);
    desk.refuses("compare b a", "aborted");
    assert_eq!(desk.run("compare a b").code, 1);
}

#[test]
fn failed_ycsb_operations_are_never_averaged_in() {
    let new = "[READ], Return=OK, 900\n[READ], Return=ERROR, 100\n\
               [READ-FAILED], Operations, 100\n[READ-FAILED], AverageLatency(us), 5\n";
    let result = compare(ycsb(200.0, ""), ycsb(200.0, new));
    near(&metric(&result, READ)["change"], 0.0, 0.0);
    near(
        &metric(&result, "OVERALL Throughput(ops/sec)")["change"],
        -0.1,
        1e-9,
    );
    mentions(&result["warnings"], "100 READ operations failed");

    let old = "[READ], Return=0, 800\n[READ], Return=-1, 100\n";
    assert!(!names(&compare(ycsb(200.0, ""), ycsb(180.0, old))["metrics"]).contains(&READ));
}

#[test]
fn go_benchmarks_match_across_core_counts() {
    let side = |cores: u32, time: f64, allocations: u32| {
        table(
            &format!("goos: linux\npkg: x\ncpu: {cores} cores"),
            around(time, 9),
            |_, it| {
                format!(
                    "BenchmarkSort-{cores} \t 1000 \t {it} ns/op \t {} MB/s \t {allocations} allocs/op",
                    1e6 / it
                )
            },
        )
    };
    let result = compare(side(8, 2000.0, 4), side(4, 1000.0, 5));
    let verdicts =
        ["Sort-8", "Sort-8 MB/s", "Sort-8 allocs/op"].map(|it| &metric(&result, it)["verdict"]);
    assert_eq!(verdicts, ["better", "better", "worse"]);
    near(&result["geomean"], -0.5, 1e-9);
    near(&result["geomeans"]["allocs/op"], 0.25, 1e-9);
    mentions(&result["warnings"], "cpu differs");
}

#[test]
fn hyperfines_csv_has_one_time_for_each_command() {
    let text = "command,mean,stddev,median,user,system,min,max\nold,1.0,0.01,1.0,0.9,0.1,0.98,1.02\n\
                new,1.5,0.01,1.501,1.4,0.1,1.48,1.52\n";
    let result = Desk::new().write("a", text).json("compare a");
    assert_eq!(names(&result["metrics"]), ["time"]);
    assert_eq!(result["metrics"][0]["verdict"], "worse");
}

#[test]
fn hyperfine_gives_two_commands_without_their_failed_runs() {
    let export = r#"{"results": [
        {"command": "grep x", "times": [1.0, 1.01, 0.99, 1.02, 0.98]},
        {"command": "rg x", "times": [2.0, 2.02, 0.001, 1.98, 2.04, 1.96], "exit_codes": [0, 0, 1, 0, 0, 0]}
    ]}"#;
    let result = Desk::new().write("a", export).json("compare a");
    near(&result["metrics"][0]["change"], 1.0, 1e-9);
    assert_eq!(result["metrics"][0]["verdict"], "worse");
    mentions(&result["warnings"], "1 failed run of rg x");
}
