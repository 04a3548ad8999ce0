//! One small file for each mistake that a first reading of it invites.

use safetimer_diagnose::Fault::{Application, Network, Peer, Unknown};

use crate::{assert_clean, diagnose, only, sample};

#[test]
fn each_has_its_one_finding() {
    let cases = [
        (
            "tunnel.pcap",
            "peer-silent",
            Network,
            "6 times in 13.9 s",
            "MTU black",
        ),
        (
            "tcpdump.txt",
            "peer-silent",
            Network,
            "6 times in 13.9 s",
            "1970",
        ),
        (
            "mtu-icmp.pcap",
            "mtu-black-hole",
            Network,
            "192.0.2.254 (MTU 1400)",
            "mtr",
        ),
        (
            "mtu-fallback.pcap",
            "mtu-black-hole",
            Network,
            "stall of 10.5 s",
            "mtr",
        ),
        (
            "slow-server.pcap",
            "slow-server",
            Application,
            "answered after 28.0 s",
            "mtr",
        ),
        (
            "heavy-loss-ss.txt",
            "loss",
            Network,
            "8 of 24 segments",
            "MTU",
        ),
        (
            "heavy-loss-ss.txt",
            "loss",
            Network,
            "for 6.2 s, with backoff 1",
            "MTU",
        ),
        (
            "both-ends-ss.txt",
            "unread",
            Application,
            "skmem d8",
            "black hole",
        ),
        (
            "zero-window-age-ss.txt",
            "zero-window",
            Peer,
            "about 3.0 h",
            "disagree",
        ),
        (
            "zero-window-peer-empty-ss.txt",
            "zero-window",
            Unknown,
            "disagree",
            "not reading",
        ),
        (
            "spark-first-wave.jsonl",
            "straggler",
            Application,
            "all 6 executors",
            "speculat",
        ),
    ];
    for (name, cause, fault, said, unsaid) in cases {
        let report = diagnose(sample(name));
        let finding = only(&report);
        assert_eq!(
            (finding.cause.name(), finding.fault),
            (cause, fault),
            "{name}"
        );
        let text = serde_json::to_string(finding).unwrap();
        assert!(
            text.contains(said) && !text.contains(unsaid),
            "{name}: {text}"
        );
    }
}

#[test]
fn other_systems_netstat_is_read() {
    let macos = diagnose(sample("macos-netstat.txt"));
    assert_clean(&macos);
    assert_eq!(macos.sources[0].holds, "1 connection");
    let windows = diagnose(sample("windows-netstat.txt"));
    assert_eq!(
        windows.sources[0].holds,
        "7 connections, 1 listener; 3 in SYN-SENT"
    );
    assert!(windows.warnings[0].contains("3 connections in SYN-SENT"));
}
