//! Each tool's own output, as the tool wrote it.

use super::*;

pub const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testing/system/compare");

fn call(folder: &str, line: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_safetimer"));
    command.current_dir(format!("{HERE}/{folder}"));
    Outcome::of(command.args(line.split(' ')).arg("--json"))
}

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{HERE}/samples/{name}")).unwrap()
}

/// A sample, its number of metrics, and one of those with its value, unit and direction.
#[rustfmt::skip]
const SAMPLES: [(&str, usize, &str, f64, &str, &str); 32] = [
    ("jmh.json", 3, "demo.Codec.encode size=64", 2.215, "us/op", "lower"),
    ("jmh.txt", 3, "demo.Codec.encode size=64", 2.215, "us/op", "lower"),
    ("jmh.csv", 5, "demo.Codec.encode thrpt", 1.5, "ops/us", "higher"),
    ("jmh-table.txt", 5, "Codec.encode sample gc.alloc.rate.norm", 51.292, "B/op", "lower"),
    ("google.json", 10, "BM_Copy/64 bytes_per_second", 5.7865e9, "B/s", "higher"),
    ("google.txt", 10, "BM_Copy/64 bytes_per_second", 5.7865e9, "B/s", "higher"),
    ("google-columns.txt", 10, "BM_Copy/4096 cpu_time", 44.9, "ns", "lower"),
    ("google.csv", 10, "BM_Pair<int,long> real_time", 0.003228, "us", "lower"),
    ("pytest.json", 2, "test_sum[1000]", 12.642e-6, "s", "lower"),
    ("pytest.txt", 2, "test_sum[1000]", 12_641.7, "ns", "lower"),
    ("pytest-saved.json", 2, "test_sum[1000]", 13.18e-6, "s", "lower"),
    ("criterion.txt", 2, "a group with a rather long name/fill/64", 171.47, "ns", "lower"),
    ("criterion", 1, "sum", 2698.0, "ns", "lower"),
    ("bencher.txt", 2, "sum", 2697.0, "ns/iter", "lower"),
    ("asv", 5, "suite.Sum.time_sum(1000, 'tuple')", 13.08e-6, "s", "lower"),
    ("asv/lab/a9cc6e04.json", 5, "suite.track_rate", 42.0, "ops/s", "higher"),
    ("pgbench.txt", 2, "tps", 54.0, "tps", "higher"),
    ("sysbench-cpu.txt", 3, "events per second", 94.86, "events/s", "higher"),
    ("sysbench-mem.txt", 2, "events per second", 2_816_069.0, "events/s", "higher"),
    ("sysbench-io.txt", 5, "written", 0.59, "MiB/s", "higher"),
    ("sysbench-oltp.txt", 4, "latency p95", 37.56, "ms", "lower"),
    ("wrk.txt", 4, "Latency p50", 444.0, "us", "lower"),
    ("wrk-404.txt", 3, "failed operations", 100.0, "%", "lower"),
    ("memtier.txt", 10, "Totals Ops/sec", 9000.5, "ops/s", "higher"),
    ("fio.json", 8, "mix read latency p99", 4489.0, "us", "lower"),
    ("fio.txt", 8, "mix write latency avg", 4.154, "us", "lower"),
    ("fio-2.txt", 8, "mix read IOPS", 3986.0, "IOPS", "higher"),
    ("iperf.json", 2, "Bitrate", 20.96, "Mbit/s", "higher"),
    ("iperf-u.json", 3, "Jitter", 0.03945, "ms", "lower"),
    ("iperf-u.txt", 3, "Jitter", 0.149, "ms", "lower"),
    ("iperf-p.txt", 2, "Bitrate", 41.85, "Mbit/s", "higher"),
    ("iperf-bi.txt", 4, "reverse Bitrate", 21.0, "Mbit/s", "higher"),
];

#[test]
fn each_format_gives_its_figures_units_and_directions() {
    for (file, metrics, name, value, unit, better) in SAMPLES {
        println!("{file}");
        let result = call("samples", &format!("compare {file} {file}")).json();
        assert_eq!(names(&result["metrics"]).len(), metrics, "{result}");
        let found = metric(&result, name);
        near(&found["before"], value, value / 1000.0);
        assert_eq!([&found["unit"], &found["better"]], [unit, better]);
    }
}

#[test]
fn a_ci_log_reads_like_the_output_alone() {
    let in_log = |text: &str| {
        let text = format!("##[group]Run ./bench\nFetched 12 kB in 1s\n{text}\nDone in 12.5s\n");
        let line = |it| format!("2024-02-01T02:00:00.1234567Z \x1b[32m{it}\x1b[0m\r\n");
        format!("\u{feff}{}", String::from_iter(text.lines().map(line)))
    };
    for (file, metrics, name, ..) in SAMPLES
        .iter()
        .filter(|it| it.0.contains('.') && !it.0.contains('/'))
    {
        println!("{file}");
        let result = compare(sample(file), in_log(&sample(file)));
        assert_eq!(names(&result["metrics"]).len(), *metrics, "{result}");
        near(&metric(&result, name)["change"], 0.0, 0.0);
    }
}

#[test]
fn runs_that_follow_each_other_in_a_file_are_told_apart() {
    for (file, _, name, ..) in &SAMPLES[16..] {
        let thrice = sample(file).repeat(3);
        assert_eq!(
            metric(&compare(&thrice, &thrice), name)["runs"][0],
            3,
            "{file}"
        );
    }
}

#[test]
fn known_slowdowns_are_found_and_nothing_is_better() {
    for (sides, metrics, name, change) in [
        ("jmh_runs_*", 1, "org.demo.CodecBench.encode", 0.4),
        ("jmh_*.json", 2, "org.demo.CodecBench.encode", 0.4),
        ("gbench_*.json", 4, "BM_Hash/64 cpu_time", 0.3),
        ("cargo_*.txt", 2, "lex_large", 0.5),
        ("wrk_*", 2, "Requests/sec", -0.3),
        ("pgbench_*", 2, "tps", -0.3),
        ("fio_*", 3, "randread read IOPS", -0.35),
        ("iperf_*.txt", 2, "Bitrate", -0.5),
        ("range_*.csv", 4, "concurrent_jobs=3", 0.25),
        ("direction_high_*.csv", 1, "NOPM", -0.3),
        ("direction_low_*.csv", 1, "retrans/s", 8.05),
    ] {
        let [before, after] = ["before", "after"].map(|it| sides.replace('*', it));
        let outcome = call("cases", &format!("compare {before} {after}"));
        let result = outcome.json();
        assert_eq!(
            (names(&result["metrics"]).len(), outcome.code),
            (metrics, 1),
            "{sides}"
        );
        near(&metric(&result, name)["change"], change, 0.02);
        assert_eq!(metric(&result, name)["verdict"], "worse");
        assert!(!outcome.out.contains(r#""verdict":"better""#), "{sides}");
    }
}

#[test]
fn histories_shift_at_the_right_commit_or_second() {
    for (file, name, index, change) in [
        ("asv", "suite.Io.time_read", 9, 0.5),
        ("data.js", "lex_large", 9, 0.5),
        ("pgbench_progress.txt", "tps", 14, -0.4),
    ] {
        let outcome = call("cases", &format!("trend {file}"));
        let series = &outcome.json()["series"][0];
        assert_eq!((series["name"].as_str(), outcome.code), (Some(name), 1));
        assert_eq!(series["changes"][0]["index"], index);
        near(&series["changes"][0]["change"], change, 0.01);
    }
    let progress = call("cases", "trend pgbench_progress.txt").json();
    assert_eq!(progress["series"][0]["changes"][0]["seconds"], 75.0);
}

#[test]
fn the_benchmarks_and_repeats_of_one_run_are_no_history() {
    for file in ["jmh.json", "pytest.json", "google.json", "criterion"] {
        assert_eq!(call("samples", &format!("trend {file}")).code, 2, "{file}");
    }
}

#[test]
fn a_stated_error_gives_a_verdict_on_single_runs() {
    let side = |score: &str, error: &str| {
        format!("Benchmark Mode Cnt Score Error Units\nA.b avgt 25 {score} ± {error} us/op\n")
    };
    for (score, error, verdict) in [
        ("67,100", "0,500", "worse"),
        ("48.100", "0.100", "same"),
        ("52.000", "15.000", "inconclusive"),
    ] {
        let result = compare(side("48.000", "0.400"), side(score, error));
        assert_eq!(result["metrics"][0]["verdict"], verdict);
        mentions(&result["warnings"], "from within the runs");
    }
}

#[test]
fn aggregates_stand_in_for_repetitions_that_were_not_reported() {
    let text = sample("google.txt");
    let kept = text
        .lines()
        .filter(|it| !it.starts_with("BM_") || it.contains("/64_"));
    let aggregates = Vec::from_iter(kept).join("\n");
    let result = compare(&aggregates, &aggregates);
    let time = metric(&result, "BM_Copy/64 cpu_time");
    assert_eq!(
        (names(&result["metrics"]).len(), &time["method"]),
        (4, &"t".into())
    );
    near(&time["before"], 11.1, 0.0);
}

#[test]
fn a_tools_csv_may_have_been_through_a_spreadsheet_and_gained_dates() {
    let values = around(1200.0, 9).chain(around(1500.0, 9));
    let text = table(
        "Date;BENCHMARK;MODE;SAMPLES;SCORE;UNIT",
        values,
        |at, it| {
            let score = format!("{it:.1}").replace('.', ",");
            format!("2024-02-{:02};A.b;avgt;5;1.{};us/op", at + 1, &score[1..])
        },
    );
    let result = Desk::new()
        .write("a", text + "Total;;;90;24.300,0;\n")
        .json("trend a");
    assert_eq!(names(&result["series"]), ["A.b"]);
    assert_eq!(result["series"][0]["changes"][0]["date"], "2024-02-10");
    near(&result["series"][0]["changes"][0]["after"], 1500.0, 1.0);
}

#[test]
fn a_tools_file_without_results_is_not_taken_for_a_table() {
    for text in [
        r#"{"commit_hash": "c", "date": 1700000000000, "params": {}, "results": {}, "version": 2}"#,
        r#"{"context": {"num_cpus": 8, "mhz_per_cpu": 3000}, "benchmarks": []}"#,
        r#"{"machine_info": {"cpu": {"count": 8}}, "benchmarks": []}"#,
    ] {
        Desk::new()
            .write("a", text)
            .refuses("trend a", "no usable result");
    }
}

#[test]
fn criterion_keeps_both_sides_as_baselines() {
    let result = call("samples", "compare criterion").json();
    assert_eq!([&result["before"], &result["after"]], ["main", "new"]);
    near(&metric(&result, "sum")["change"], 0.366, 0.001);
}

#[test]
fn asv_version_1_has_parameters_failures_and_stale_results() {
    let desk = Desk::new();
    for (day, time) in around(1.0, 9).enumerate() {
        let late = if day == 8 { "null" } else { "[1, 2]" };
        let results = format!(
            r#"{{"commit_hash": "c{day}", "date": {}, "params": {{"machine": "m"}}, "version": 1,
            "benchmark_version": {{"s.time_a": "v{}"}},
            "results": {{"s.time_a": {time}, "s.mem_b": {{"result": {late}, "params": [["1", "2"]]}},
            "s.time_skipped": NaN}}}}"#,
            1_700_000_000_000 + 86_400_000 * day,
            usize::from(day > 1),
        );
        desk.write(&format!("r/m/c{day}.json"), results);
    }
    desk.write("r/m/machine.json", "{}")
        .write("r/benchmarks.json", r#"{"s.time_a": {"version": "v1"}}"#);
    let two = desk.json("compare r/m/c0.json r/m/c2.json");
    mentions(&two["warnings"], "The code of s.time_a differs");
    let outcome = desk.run("trend r --json");
    let result = outcome.json();
    assert_eq!(
        names(&result["series"]),
        ["s.mem_b(1)", "s.mem_b(2)", "s.time_a"]
    );
    assert_eq!(result["series"][2]["points"], 7);
    assert_eq!(
        (names(&result["failures"]), outcome.code),
        (vec!["s.mem_b(1)", "s.mem_b(2)"], 1)
    );
}

#[test]
fn memtier_json_has_a_figure_for_each_second() {
    let seconds = around(9000.0, 8)
        .enumerate()
        .map(|(at, it)| format!(r#""{at}": {{"Count": {it}}}"#));
    let text = format!(
        r#"{{"ALL STATS": {{"Gets": {{"Ops/sec": 0.0, "Latency": -nan}}, "Totals": {{"Ops/sec": 9000,
        "Percentile Latencies": {{"p99.00": 2.5}}, "Time-Serie": {{{}}}}}}}}}"#,
        Vec::from_iter(seconds).join(",")
    );
    let result = compare(&text, &text);
    assert_eq!(
        names(&result["metrics"]),
        ["Totals Ops/sec", "Totals latency p99"]
    );
    assert_eq!(result["metrics"][0]["runs"][0], 7);
}

#[test]
fn a_tool_that_reports_a_new_failure_fails_the_comparison() {
    let aborted =
        "client 0 script 0 aborted in command 4 query 0: ERROR: deadlock\ntransaction type";
    for (before, after) in [
        (sample("wrk.txt"), sample("wrk-404.txt")),
        (sample("iperf.json"), sample("iperf-err.json")),
        (
            sample("fio.txt"),
            sample("fio.txt").replace("err= 0", "err=28"),
        ),
        (
            sample("pgbench.txt"),
            sample("pgbench.txt").replace("transaction type", aborted),
        ),
        (
            sample("sysbench-oltp.txt"),
            "sysbench 1.0.20\nFATAL: unable to connect\n".into(),
        ),
        (
            sample("bencher.txt"),
            sample("bencher.txt") + "test parse ... FAILED\n",
        ),
        (
            sample("google.txt").replace("ERROR OCCURRED", "SKIPPED"),
            sample("google.txt"),
        ),
        (
            sample("jmh.txt").replace("<failure>", ""),
            sample("jmh.txt"),
        ),
    ] {
        let outcome = Desk::new()
            .write("a", before)
            .write("b", &after)
            .run("compare a b --json");
        mentions(&outcome.json()["failures"], r#""new":true"#);
        assert_eq!(outcome.code, 1, "{after}");
    }
    for (sides, failed) in [("failed_*.csv", [0, 20]), ("gofail_*.txt", [0, 1])] {
        let [before, after] = ["before", "after"].map(|it| sides.replace('*', it));
        let outcome = call("cases", &format!("compare {before} {after}"));
        assert_eq!(
            outcome.json()["failures"][0]["failed"],
            serde_json::json!(failed)
        );
        assert_eq!(outcome.code, 1);
    }
}

#[test]
fn a_workbook_has_its_sides_in_columns_or_in_sheets() {
    for (folder, file, runs) in [("cases", "book.xlsx", 8), ("samples", "sheets.xlsx", 7)] {
        let result = call(folder, &format!("compare {file}")).json();
        near(&result["metrics"][0]["change"], 0.2, 0.005);
        assert_eq!(result["metrics"][0]["runs"][1], runs);
    }
    let corners = call("samples", "compare corners.xlsx corners.xlsx").json();
    near(&metric(&corners, "time_ms")["before"], 11.0, 0.0);
}
