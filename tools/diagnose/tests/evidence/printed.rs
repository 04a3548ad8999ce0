//! tcpdump's text.

use std::io::Read;

use crate::paths::AT_THE_CLIENT;
use crate::{
    assert_clean, causes, diagnose, kinds_by_port, only, refusal, sample, sample_text, shows,
    sockets,
};

/// Each with the options that it was printed with, on its first line.
fn printouts() -> Vec<String> {
    let mut bytes = Vec::new();
    let packed = sample("path-tcpdump.txt.xz");
    liblzma::read::XzDecoder::new(&packed[..])
        .read_to_end(&mut bytes)
        .unwrap();
    let text = String::from_utf8(bytes).unwrap();
    text.split("$ tcpdump ").skip(1).map(String::from).collect()
}

fn expected() -> Vec<&'static str> {
    let was_printed = |it: &&str| !["6011", "6013", "6021"].contains(&&it[..4]);
    AT_THE_CLIENT.into_iter().filter(was_printed).collect()
}

#[test]
fn every_option_gives_what_the_packets_do() {
    let printouts = printouts();
    assert_eq!(printouts.len(), 9);
    for text in printouts {
        let (report, options) = (diagnose(&text), text.lines().next().unwrap());
        assert_eq!(kinds_by_port(&report), expected(), "{options}");
        assert_eq!(report.warnings, [""; 0], "{options}");
        let slow = report.findings.last().unwrap();
        shows(slow, &["answered after 6.0 s"]);
    }
}

#[test]
fn pasted_packets_read_like_clean_ones() {
    let clean = printouts().swap_remove(0);
    let by_lines = |change: &dyn Fn(&str) -> String| String::from_iter(clean.lines().map(change));
    let mailed = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        String::from_iter(words.chunks(6).map(|it| format!("> {}\r\n", it.join(" "))))
    };
    let folded = |line: &str| {
        Vec::from_iter(line.as_bytes().chunks(80).map(String::from_utf8_lossy)).join("\n") + "\n"
    };
    for text in [
        by_lines(&mailed),
        by_lines(&folded),
        clean.replace(' ', "\u{a0}"),
        by_lines(&|it| format!("    {it}\n\n")),
    ] {
        assert_eq!(
            kinds_by_port(&diagnose(&text)),
            expected(),
            "{}",
            &text[..600]
        );
    }
}

#[test]
fn an_excerpt_of_healthy_connections_is_healthy() {
    let text = printouts().swap_remove(0);
    for port in [".6003", ".6006", ".6014", ".6018"] {
        let lines = Vec::from_iter(
            text.lines()
                .filter(|it| it.contains(port) && it.contains("Flags")),
        );
        assert!(lines.len() > 8);
        for start in 0..lines.len() {
            assert_clean(&diagnose(lines[start..].join("\n")));
        }
    }
}

#[test]
fn names_old_versions_and_midnight_are_read() {
    let old = "\
        23:59:58.000000 app.example.com.40404 > db.example.com.odd-name: S 70000000:70000000(0) win 5840 <mss 1460,sackOK> (DF)\n\
        23:59:58.010000 db.example.com.odd-name > app.example.com.40404: S 90000000:90000000(0) ack 70000001 win 5792 <mss 1460,sackOK> (DF)\n\
        23:59:58.010100 app.example.com.40404 > db.example.com.odd-name: . ack 1 win 5840 (DF)\n\
        23:59:58.020000 app.example.com.40404 > db.example.com.odd-name: . 1:1461(1460) ack 1 win 5840 (DF)\n\
        23:59:58.020010 app.example.com.40404 > db.example.com.odd-name: P 1461:1561(100) ack 1 win 5840 (DF)\n\
        23:59:58.030000 db.example.com.odd-name > app.example.com.40404: . ack 1 win 5792 <nop,nop,sack sack 1 {1461:1561} > (DF)\n\
        23:59:59.020000 app.example.com.40404 > db.example.com.odd-name: . 1:1461(1460) ack 1 win 5840 (DF)\n\
        00:00:01.020000 app.example.com.40404 > db.example.com.odd-name: . 1:1461(1460) ack 1 win 5840 (DF)\n";
    let report = diagnose(old);
    assert_eq!(causes(&report), ["mtu-black-hole"]);
    assert_eq!(
        only(&report).subject,
        "app.example.com:40404 -> db.example.com:odd-name"
    );
    shows(only(&report), &["2 times in 3.0 s", "at 23:59:58.020"]);
}

#[test]
fn packets_and_sockets_may_share_a_file() {
    let report = diagnose(sample_text("tcpdump.txt") + sockets::REPORTED);
    assert_eq!(causes(&report), ["not-leaving-host", "peer-silent"]);
}

#[test]
fn text_that_cannot_be_judged_says_why() {
    let text = sample_text("tcpdump.txt");
    let untimed = String::from_iter(text.lines().map(|it| format!("{}\n", &it[16..])));
    assert!(refusal(untimed).contains("without -t"));
    let cut = String::from_iter(text.lines().map(|it| format!("{}\n", &it[..80])));
    let terse = "09:00:00.000000 IP 192.0.2.1.40404 > 192.0.2.2.80: tcp 300";
    let ping =
        "09:00:00.000000 IP 192.0.2.1 > 192.0.2.2: ICMP echo request, id 1, seq 1, length 64";
    for (text, reason) in [(&*cut, "cannot be read"), (terse, "-q"), (ping, "no TCP")] {
        let report = diagnose(text);
        assert!(
            !report.conclusive && report.warnings[0].contains(reason),
            "{report:?}"
        );
    }
}
