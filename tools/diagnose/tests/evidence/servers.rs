//! Which silences are a slow server.

use safetimer_diagnose::Report;

use crate::{assert_clean, causes, diagnose, only, shows};

/// Each step is `>N` for the client's bytes, `<N` for the server's, `>F` or `<F` for a FIN, `?N`
/// for bytes of the server's that are lost, or a number of seconds. All is acknowledged at once.
fn converse(port: u16, script: &str) -> Report {
    let ends = ["192.0.2.1.40404".to_owned(), format!("192.0.2.2.{port}")];
    let (mut time, mut next, mut text) = (1.6e9, [1u32, 1], String::new());
    let mut print = |time: f64, side: usize, words: String| {
        text += &format!(
            "{time:.6} IP {} > {}: Flags {words}, win 500\n",
            ends[side],
            ends[1 - side]
        );
    };
    print(time, 0, "[S], seq 0".into());
    print(time + 0.01, 1, "[S.], seq 0, ack 1".into());
    for step in script.split(' ') {
        time += step.parse().unwrap_or(0.02);
        let Some(size) = step.strip_prefix(['>', '<', '?']) else {
            continue;
        };
        let (side, len) = (
            usize::from(!step.starts_with('>')),
            size.parse().unwrap_or(0),
        );
        let (from, flags) = (next[side], if len == 0 { "F." } else { "P." });
        next[side] += len.max(1);
        if !step.starts_with('?') {
            print(
                time,
                side,
                format!(
                    "[{flags}], seq {from}:{}, ack {}",
                    from + len,
                    next[1 - side]
                ),
            );
            print(
                time + 0.001,
                1 - side,
                format!("[.], seq {}, ack {}", next[1 - side], next[side]),
            );
        }
    }
    diagnose(text)
}

#[test]
fn a_wait_for_an_answer_is_the_servers() {
    let cases = [
        (9000, ">200 28 <2 <F", "answered after 28.0 s"),
        (
            5432,
            ">80 <400 >40 <90 >60 12 <70 5 >60 <70",
            "answered after 12.0 s",
        ),
        (
            443,
            ">517 <3000 >80 >300 <500 >31 9 <4000 >F",
            "answered after 9.",
        ),
        (
            80,
            ">200 5 <900 >200 5 <900 >200 5 <900",
            "3 answers were late",
        ),
        (
            80,
            ">200 30 >F",
            "no answer when the client gave up, 30.0 s later",
        ),
    ];
    for (port, script, evidence) in cases {
        let report = converse(port, script);
        assert_eq!(causes(&report), ["slow-server"], "{script}");
        shows(only(&report), &[evidence]);
    }
}

#[test]
fn a_silence_that_nobody_waits_on_is_healthy() {
    let cases = [
        ("keep-alive", 80, ">200 <900 60 >200 <900 60 <F"),
        ("a brief wait", 80, ">200 2 <900"),
        ("an idle timeout", 80, "60 <300 <F"),
        (
            "HTTP/2's goodbye",
            443,
            ">517 <3000 >80 >300 <9000 >35 60 <39 <24 <F",
        ),
        (
            "a goodbye after a last word",
            443,
            ">517 <3000 >400 60 <24 <F",
        ),
        (
            "pings",
            443,
            ">517 <3000 >80 >300 <400 25 <24 >28 25 <24 >28 25 <24 >28",
        ),
        (
            "news",
            443,
            ">517 <3000 >80 >300 <400 20 <900 >200 45 <900 >200 9 <900",
        ),
        ("receipts", 1883, ">60 <4 >30 <5 7 <300 >4 19 <300 >4"),
        ("an upload", 514, ">300 9 >300 9 >300 30 >F"),
        ("a client that reports", 9000, ">300 9 >300 9 >300 9 <20"),
        ("a lost answer", 80, ">200 ?2920 30 >F"),
    ];
    for (name, port, script) in cases {
        let report = converse(port, script);
        assert!(!causes(&report).contains(&"slow-server"), "{name}");
        assert!(report.findings.is_empty() || script.contains('?'), "{name}");
    }
}

#[test]
fn a_plain_request_says_whether_it_waits_for_an_answer() {
    let asked = |line: &str| {
        diagnose(format!(
            "09:00:00.000000 IP 192.0.2.1.40404 > 192.0.2.2.80: Flags [P.], seq 1:201, ack 1, win 500, length 200: HTTP: {line} HTTP/1.1\n\
             09:00:00.010000 IP 192.0.2.2.80 > 192.0.2.1.40404: Flags [.], ack 201, win 500, length 0\n\
             09:01:00.000000 IP 192.0.2.2.80 > 192.0.2.1.40404: Flags [F.], seq 1, ack 201, win 500, length 0\n"
        ))
    };
    shows(
        only(&asked("GET /orders")),
        &["when the server closed the connection, 60.0 s later"],
    );
    assert_clean(&asked("GET /pods?watch=1"));
}

#[test]
fn long_polls_get_only_a_warning() {
    let report = converse(80, ">200 30 <150 >200 7 <900 >200 30 <150 >200 11");
    assert_clean(&report);
    assert!(report.warnings[0].contains("long polls"));
}
