use std::time::{Duration, UNIX_EPOCH};

use safetimer_diagnose::{Case, Fault, Finding, Origin, Report, Settings};
use serde_json::{Value, json};

use crate::{add, diagnose, diagnose_all, only, sample, shows, sockets};

const START: u64 = 1_600_000_000_000;

fn task(id: u64, took: Option<u64>, changes: Value) -> String {
    let launched = START + id * 1000;
    let mut metrics = json!({"Executor CPU Time": 8e8, "JVM GC Time": 20, "Executor Deserialize Time": 10, "Input Metrics": {"Bytes Read": 1e7, "Records Read": 1e5}});
    metrics
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().cloned().unwrap_or_default());
    let info = json!({"Task ID": id, "Launch Time": launched, "Finish Time": took.map_or(0, |it| launched + it), "Executor ID": "1", "Host": "ip-192-0-2-7.ec2.internal"});
    let event = if took.is_some() {
        "SparkListenerTaskEnd"
    } else {
        "SparkListenerTaskStart"
    };
    format!(
        "{}\n",
        json!({"Event": event, "Stage ID": 2, "Task Info": info, "Task Metrics": took.map(|_| metrics)})
    )
}

fn usual() -> String {
    (0..9).map(|id| task(id, Some(1000), Value::Null)).collect()
}

#[test]
fn every_codec_of_spark_is_read() {
    for codec in ["lz4", "lzf", "snappy", "zstd"] {
        let bytes = sample(&format!("spark.{codec}"));
        let report = diagnose(&bytes);
        assert_eq!(
            (&*only(&report).subject, only(&report).kind),
            ("stage 0 task 3", Some("stall")),
            "{codec}"
        );
        assert!(report.warnings.is_empty(), "{codec}");
        let cut = diagnose([&bytes, &bytes[..99]].concat());
        assert!(
            cut.findings.len() == 1 && cut.warnings[0].contains("truncated"),
            "{codec}"
        );
    }
}

#[test]
fn each_kind_is_told_apart_and_only_a_stall_is_speculated_on() {
    let kinds = [
        ("stall", json!({})),
        ("stall", json!({"Input Metrics": {"Bytes Read": 3e7}})),
        (
            "skew",
            json!({"Executor CPU Time": 55e9, "Input Metrics": {"Bytes Read": 3e7}}),
        ),
        (
            "skew",
            json!({"Shuffle Read Metrics": {"Remote Bytes Read": 4e8, "Local Bytes Read": 1e8}}),
        ),
        ("gc", json!({"JVM GC Time": 45_000})),
        ("startup", json!({"Executor Deserialize Time": 58_000})),
        ("compute", json!({"Executor CPU Time": 59e9})),
    ];
    for (kind, changes) in kinds {
        let report = diagnose(usual() + &task(9, Some(60_000), changes));
        let finding = only(&report);
        assert_eq!(
            (&*finding.subject, finding.kind),
            ("stage 2 task 9", Some(kind))
        );
        assert_eq!(finding.advice.contains("speculation"), kind == "stall");
    }
    assert!(
        diagnose(usual() + &task(9, Some(2900), Value::Null))
            .findings
            .is_empty()
    );
}

fn saved_after(log: &str, seconds: u64) -> Report {
    let saved = || Some(UNIX_EPOCH + Duration::from_millis(START + seconds * 1000));
    let mut case = Case::default();
    case.read(
        &Origin {
            name: "app.inprogress",
            saved: &saved,
        },
        log.as_bytes(),
    )
    .unwrap();
    case.finish()
}

#[test]
fn a_running_task_is_timed_until_the_log_was_saved() {
    let log = usual() + &task(9, None, Value::Null) + "{\"Event\":\"SparkListenerTaskEnd\",\"Sta";
    shows(
        only(&saved_after(&log, 609)),
        &["still running after 600 s"],
    );
    assert!(saved_after(&log, 10).findings.is_empty());
    let old_copy = saved_after(&log, 86_400);
    assert!(old_copy.findings.is_empty() && old_copy.warnings[1].contains("--as-of"));
}

#[test]
fn events_that_spark_still_buffers_make_no_straggler() {
    let stage = json!({"Event": "SparkListenerStageSubmitted", "Stage Info": {"Stage ID": 2, "Number of Tasks": 50}});
    let log = format!("{stage}\n{}{}", usual(), task(9, None, Value::Null));
    assert!(saved_after(&log, 40).findings.is_empty());
    assert_eq!(saved_after(&log, 900).findings.len(), 1);
}

#[test]
fn a_straggler_is_joined_to_its_hosts_socket() {
    let log = usual() + &task(9, Some(930_000), Value::Null);
    let report = diagnose_all(&[log.as_bytes(), sockets::REPORTED.as_bytes()]);
    assert_eq!(report.findings[1].fault, Fault::ThisHost);
    shows(
        &report.findings[1],
        &["192.0.2.7:40404 -> 198.51.100.9:443 (not-leaving-host)"],
    );
    let elsewhere = sockets::REPORTED.replace("192.0.2.7", "192.0.2.70");
    assert_eq!(
        diagnose_all(&[log.as_bytes(), elsewhere.as_bytes()]).findings[1].fault,
        Fault::Unknown
    );
}

#[test]
fn the_parts_of_a_rolling_log_are_one_application() {
    let mut case = Case::new(Settings::default());
    add(
        &mut case,
        "v2/events_10_app-1.zstd",
        task(9, Some(60_000), Value::Null).as_bytes(),
    )
    .unwrap();
    add(
        &mut case,
        "v2/events_2_app-1.zstd",
        (usual() + &task(9, None, Value::Null)).as_bytes(),
    )
    .unwrap();
    shows(only(&case.finish()), &["took 60.0 s"]);
}

/// Four executors, whose first tasks take these times, and then run six of a second each.
fn wave(firsts: [u64; 4], bytes: f64) -> Report {
    let mut log = String::new();
    for (executor, first) in (0..).zip(firsts) {
        for turn in 0..7 {
            let (launched, took) = if turn == 0 {
                (0, first)
            } else {
                (first + turn * 1000 - 1000, 1000)
            };
            let read =
                json!({"Input Metrics": {"Bytes Read": if turn == 0 { bytes } else { 1e7 }}});
            let mut event: Value =
                serde_json::from_str(&task(turn * 4 + executor, Some(took), read)).unwrap();
            let info = &mut event["Task Info"];
            info["Executor ID"] = executor.to_string().into();
            (info["Launch Time"], info["Finish Time"]) =
                ((START + launched).into(), (START + launched + took).into());
            log += &format!("{event}\n");
        }
    }
    diagnose(log)
}

#[test]
fn a_first_wave_is_one_cause_only_if_it_is_slow_everywhere() {
    let found = |firsts, bytes| {
        let line = |it: Finding| format!("{}: {}", it.subject, it.kind.unwrap());
        Vec::from_iter(wave(firsts, bytes).findings.into_iter().map(line))
    };
    assert_eq!(
        found([40_000, 44_000, 50_000, 41_000], 1e7),
        ["stage 2: startup"]
    );
    assert_eq!(
        found([40_000, 44_000, 900_000, 41_000], 1e7),
        ["stage 2: startup", "stage 2 task 2: stall"]
    );
    assert_eq!(
        found([40_000, 1000, 1000, 1000], 1e7),
        ["stage 2 task 0: stall"]
    );
    assert_eq!(found([5000; 4], 1e7), [""; 0]);
    assert!(
        found([40_000; 4], 4e8)
            .iter()
            .map(|it| it.ends_with("skew"))
            .eq([true; 4])
    );

    let report = wave([40_000; 4], 1e7);
    let bars = &only(&report).timeline.as_ref().unwrap().bars;
    assert_eq!(
        (bars.len(), bars.iter().filter(|it| it.is_slow).count()),
        (28, 4)
    );
}

#[test]
fn a_log_without_readable_tasks_gets_no_verdict() {
    let start = "{\"Event\":\"SparkListenerLogStart\"}\n";
    let renamed = usual().replace("Task Info", "taskInfo");
    assert!(!diagnose(start).conclusive && !diagnose(start.to_owned() + &renamed).conclusive);
    assert!(diagnose(start.to_owned() + &usual()).conclusive);
}
