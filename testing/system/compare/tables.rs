//! Tables as people and spreadsheets save them.

use super::*;

fn thousands(value: f64, group: &str, decimal: &str) -> String {
    let text = format!("{value:.1}");
    format!("{}{group}{}", &text[..1], text[1..].replace('.', decimal))
}

#[test]
fn every_spelling_of_a_table_reads_alike() {
    let rows =
        |header: &str, row: &dyn Fn(usize, f64) -> String| table(header, around(1375.0, 7), row);
    let plain = rows("run,time_ms", &|at, it| format!("{at},{it}"));
    let utf16 = "\u{feff}".encode_utf16().chain(plain.encode_utf16());
    let spellings = [
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        format!("\u{feff}{plain}"),
        plain.replace(',', "\t"),
        plain.replace(',', "   "),
        format!("sep=;\n{}", plain.replace(',', ";")),
        format!("Nightly results,\nExported 3 Jan,\n,\n{plain}\nAverage,1375\n"),
        format!("Host:,db1\nRuns:,7\n\n{plain}"),
        format!("Kernel,4.14\nCores,8\n{plain}"),
        format!("# made by a script\n{plain}7,NA\n8,\n9,#N/A\n"),
        rows("Run;Time (ms)", &|at, it| {
            format!("{at};{}", thousands(it, ".", ","))
        }),
        rows("Run;Time [ms]", &|at, it| {
            format!("{at};{}", thousands(it, "\u{a0}", ","))
        }),
        rows("\"run\",\"time, ms\"", &|at, it| {
            format!("{at},\"{}\"", thousands(it, ",", "."))
        }),
        rows("run,time\n,ms", &|at, it| format!("{at},{it}")),
        rows("time (s)", &|_, it| {
            format!("{:.5}", it / 1e3).replace('.', ",")
        }),
        rows("time", &|at, it| match at % 2 {
            0 => format!("{it} ms"),
            _ => format!("{}s", it / 1e3),
        }),
        rows("time_ms,Failed", &|_, it| format!("{it},0")),
        rows("", &|_, it| it.to_string()),
        rows("", &|at, it| format!("{at},{it}")),
        rows("id,commit,time_us", &|at, it| {
            format!("{},{at}a3f9c1e,{}", 907 * at, it * 1e3)
        }),
        rows("metric,value,unit", &|_, it| format!("time,{},s", it / 1e3)),
        rows("| run | time_ms |\n|---|---|", &|at, it| {
            format!("| {at} | {it} |")
        }),
        rows("", &|at, it| {
            format!(r#"{{"run":{at},"time_ms":{it},"kernel":"6.1"}}"#)
        }),
        format!("{:?}", Vec::from_iter(around(1375.0, 7))),
    ];
    let before = column("time_ms", around(1250.0, 7));
    let spellings = spellings.into_iter().map(String::into_bytes);
    for after in spellings.chain([utf16.flat_map(u16::to_le_bytes).collect()]) {
        println!("{}", String::from_utf8_lossy(&after));
        let result = compare(&before, &after);
        assert_eq!(names(&result["metrics"]), ["time_ms"]);
        near(&result["metrics"][0]["change"], 0.1, 1e-6);
        assert_eq!(result["metrics"][0]["runs"][1], 7);
    }
}

#[test]
fn windows_1252_reads_like_utf_8() {
    let desk = Desk::new();
    desk.write("a", "time (µs)\n1\n2\n3\n");
    let plain = desk.write("b", "time (µs)\n1\n2\n4\n").json("compare a b");
    let western = desk.write("b", b"time (\xb5s)\n1\n2\n4\n");
    assert_eq!(western.json("compare a b")["metrics"], plain["metrics"]);
}

#[test]
fn a_long_table_matches_a_wide_one() {
    let wide = table("sort,scan", around(10.0, 5), |_, it| {
        format!("{it},{}", it * 3.0)
    });
    let long = table("benchmark,value", around(10.0, 5), |_, it| {
        format!("scan,{}\nsort,{it}", it * 6.0)
    });
    let result = compare(wide, long);
    near(&metric(&result, "sort")["change"], 0.0, 1e-9);
    near(&metric(&result, "scan")["change"], 1.0, 1e-9);
    near(&result["geomean"], 2f64.sqrt() - 1.0, 1e-9);
}

#[test]
fn a_doubtful_number_is_pointed_out_and_can_be_overruled() {
    let desk = Desk::new();
    desk.write("a", "run,ms\n1,\"1,250\"\n2,\"1,260\"\n3,\"1,270\"\n");
    let result = desk.json("compare a a");
    near(&result["metrics"][0]["before"], 1260.0, 0.0);
    mentions(&result["warnings"], "--decimal comma");
    near(
        &desk.json("compare a a --decimal comma")["metrics"][0]["before"],
        1.26,
        0.0,
    );
}

#[test]
fn failed_rows_are_reported_and_left_out() {
    let good = table("ms,status", around(100.0, 5), |_, it| format!("{it},ok"));
    let result = compare(&good, format!("{good}3,failed\n2,KO\ntimeout,ok\n"));
    assert_eq!(metric(&result, "ms")["runs"][1], 5);
    mentions(&result["warnings"], "2 rows that failed");
    mentions(&result["warnings"], "on line 9");
}

#[test]
fn differing_metadata_and_lone_metrics_are_only_warnings() {
    let side = |kernel: &str, other: &str| {
        table(&format!("kernel,ms,{other}"), around(100.0, 5), |_, it| {
            format!("{kernel},{it},5")
        })
    };
    let result = compare(side("4.14.10", "rss"), side("4.14.11", "faults"));
    assert_eq!(names(&result["metrics"]), ["ms"]);
    mentions(
        &result["warnings"],
        "kernel differs: 4.14.10 before, 4.14.11 after",
    );
    mentions(&result["warnings"], "Only in b, and not compared: faults");
}

#[test]
fn in_a_folder_each_file_is_a_run() {
    let desk = Desk::new();
    for (run, level) in around(100.0, 5).enumerate() {
        desk.write(&format!("a/run{run}.csv"), column("ms", around(level, 9)));
        desk.write(
            &format!("b/run{run}.csv"),
            column("ms", around(level * 1.2, 9)),
        );
    }
    let result = desk
        .write("b/README", "Notes on these runs.\n")
        .json("compare a b");
    assert_eq!(metric(&result, "ms")["runs"][0], 5);
    near(&metric(&result, "ms")["change"], 0.2, 1e-9);
    mentions(&result["warnings"], "README is left out");
    assert_eq!(
        desk.json("compare a b --per row")["metrics"][0]["runs"][0],
        45
    );
}

#[test]
fn one_table_can_hold_both_sides() {
    let table = "Latency,Statistic,Patched (in μs),Un-patched (in μs)\n\
                 Read,Average,196,187\n,99th,\"1,525\",\"1,497\"\nWrite,Average,219,209\n";
    let result = Desk::new().write("a", table).json("compare a");
    assert_eq!(
        names(&result["metrics"]),
        ["Read Average", "Read 99th", "Write Average"]
    );
    near(&result["metrics"][0]["change"], 0.048, 0.0005);
    assert_eq!(result["metrics"][0]["single_run"], true);
}

#[test]
fn bad_input_names_its_cause() {
    let desk = Desk::new();
    desk.write("good", column("ms", around(1.0, 5)));
    for (content, reason) in [
        (&b""[..], "it is empty"),
        (b"only words\nhere\n", "no numbers"),
        (b"PK\x03\x04\0\0", "damaged workbook"),
        (b"{\"ms\": 1}\n{ms}\n", "line 2"),
        (b"run,ms\n1,998\n2,999\n3,1,002\n", "line 4 has 3 cells"),
        (b"rss_mb\n1\n5\n3\n", "no metric in common"),
    ] {
        desk.write("bad", content)
            .refuses("compare good bad", reason);
    }
    desk.refuses("compare good missing", "missing");
    desk.refuses("compare good good --value time", "no column \"time\"");
}

#[test]
fn a_spoilt_first_value_is_not_a_header() {
    for cell in ["#DIV/0!", "inf", "NA"] {
        let text = column(&format!("ms\n{cell}"), around(1.0, 5));
        assert_eq!(names(&compare(&text, &text)["metrics"]), ["ms"]);
    }
    let json = "# from Python\n{\"ms\": NaN, \"name\": \"NaN\"}\n{\"ms\": 2, \"name\": \"NaN\"}\n";
    mentions(&compare(json, json)["notes"], "blank or NA in 1 row");
}

#[test]
fn runs_may_be_columns() {
    for header in ["benchmark,run 1,run 2,run 3\n", "benchmark,1,2,3\n", ""] {
        let side = |rows: &str| format!("{header}{rows}");
        let result = compare(
            side("a,10.1,9.9,10.0\nb,5.1,5.0,4.9\n"),
            side("a,20.2,19.9,20.0\nb,5.1,5.0,4.9\n"),
        );
        assert_eq!(names(&result["metrics"]), ["a", "b"]);
        assert_eq!(metric(&result, "a")["verdict"], "changed");
    }
}

#[test]
fn text_that_is_no_table_is_refused_by_name() {
    let lines = |line: &dyn Fn(usize, f64) -> String| table("", around(35.0, 9), line);
    for (text, what) in [
        (
            lines(&|at, it| format!("2024-02-01 10:00:0{at} INFO served in {it} ms")),
            "a log",
        ),
        (
            lines(&|at, it| format!("step {at} took {it} ms on worker 3")),
            "a log",
        ),
        (
            lines(&|at, it| format!("epoch {at}, loss {it}, took 3 s")),
            "a log",
        ),
        (
            "Summary:
  Total: 2.5 secs
  Slowest request was 0.3 secs
  Size 12

All 200 of them were fine
"
            .into(),
            "a report",
        ),
        (
            "This is ApacheBench, Version 2.3
Concurrency Level: 10
"
            .into(),
            "ApacheBench",
        ),
        (
            "<?xml version=\"1.0\"?>
<a>1</a>
"
            .into(),
            "XML",
        ),
        (
            r#"{"benchmarks": [{"loops": 8, "runs": [{"values": [1, 2]}]}]}"#.into(),
            "JSON of an unknown kind",
        ),
    ] {
        println!("{text}");
        Desk::new().write("a", text).refuses("trend a", what);
    }
}

#[test]
fn aligned_and_markdown_tables_may_have_spaces_and_prose() {
    let rows =
        |header: &str, row: &dyn Fn(f64) -> String| table(header, around(10.0, 5), |_, it| row(it));
    for text in [
        rows("Test name    Time (ms)\n---------    ---------", &|it| {
            format!("big sort     {it}")
        }),
        rows(
            "# Results\n\nFrom 3 runs on 2 hosts.\n\n| Test name | Time (ms) |\n|:--|--:|",
            &|it| format!("| `big sort` | **{it}** |"),
        ) + "\nThat is 5 rows.\n",
        rows(
            "┌───┬───┐\n│ Test name │ Time (ms) │\n├───┼───┤",
            &|it| format!("│ big sort │ {it} │"),
        ),
    ] {
        let result = compare(&text, &text);
        near(&metric(&result, "big sort")["before"], 10.0, 0.0);
        assert_eq!(result["metrics"][0]["unit"], "ms");
    }
}

#[test]
fn settings_pair_rows_whatever_their_name() {
    for setting in ["fanout", "parallel_jobs", "block size (KB)", "target_rps"] {
        let side = |levels: &[u32], factor: f64| {
            let rows = |it: f64| {
                levels
                    .iter()
                    .map(|level| format!("{level},{}", it * factor * f64::from(*level)))
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            table(&format!("{setting},time_ms"), around(10.1, 5), |_, it| {
                rows(it)
            })
        };
        let result = compare(side(&[3, 5], 1.0), side(&[3, 5, 7], 1.2));
        assert_eq!(
            names(&result["metrics"]),
            [3, 5].map(|it| format!("{setting}={it}"))
        );
        near(&result["geomean"], 0.2, 1e-9);
        let desk = Desk::new();
        desk.write("a", side(&[3, 5], 1.0))
            .write("b", side(&[8, 16], 1.0));
        desk.refuses("compare a b", "no metric in common");
    }
}

#[test]
fn a_summarys_sizes_are_settings_and_its_errors_are_no_metrics() {
    let text = "| Method | N | Mean | Error | StdDev |\n|---|--:|--:|--:|--:|\n\
                | Hash | 100 | 1.5 us | 0.1 us | 0.2 us |\n| Hash | 1000 | 15.5 us | 0.5 us | 0.9 us |\n";
    assert_eq!(names(&compare(text, text)["metrics"]), ["N=100", "N=1000"]);
}

#[test]
fn derived_rows_are_no_benchmarks() {
    let runs = |name: &str| table("", around(10.0, 5), |_, it| format!("{name},{it}"));
    let text = format!(
        "name,ms{}sort_mean,10\nsort_stddev,0.1\nMean,10{}geomean,10\n",
        runs("sort"),
        runs("min")
    );
    let result = compare(&text, &text);
    assert_eq!(names(&result["metrics"]), ["sort", "min"]);
    mentions(&result["notes"], "derived");
}
