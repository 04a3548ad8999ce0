//! Files that are cut, corrupt or no evidence at all.

use std::io::{Read, Write};

use safetimer_diagnose::{Case, Settings};

use crate::packets::{Format, PLAIN, Talk};
use crate::{add, causes, diagnose, refusal, sample, sockets};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_truncated_capture_gives_what_could_be_read() {
    let mut talk = Talk::new();
    talk.hole_never_resent(5000).ack(5000);
    for format in [
        PLAIN,
        Format {
            pcapng: true,
            ..PLAIN
        },
    ] {
        let whole = format.file(&talk.packets);
        for bytes in [gzip(&whole), whole] {
            let report = diagnose(&bytes[..bytes.len() - 5]);
            assert_eq!(causes(&report), ["not-leaving-host"]);
            assert!(report.warnings[0].contains("truncated"));
        }
    }
    let xz = sample("sender.pcap.xz");
    let report = diagnose(&xz[..xz.len() / 2]);
    assert!(report.connections > 10 && report.warnings.concat().contains("truncated"));
}

#[test]
fn what_is_no_evidence_is_refused_with_the_reason() {
    let nested = (0..6).fold(b"x".to_vec(), |bytes, _| gzip(&bytes));
    let wireless = Format { link: 105, ..PLAIN }.file(&Talk::new().connect().packets);
    let refusals: [(&[u8], &str); 8] = [
        (b" \n", "empty"),
        (
            b"Dear reader,\nall is well.\n",
            "it is not the output of ss",
        ),
        (b"\x7fELF\x02\x01\x01\0\0\0", "it is not the output of ss"),
        (b"PK\x03\x04", "zip archive"),
        (b"\x1f\x8b\x08", "truncated or corrupt"),
        (b"\xd4\xc3\xb2\xa1\x02", "header is cut short"),
        (&nested, "more than 4 times"),
        (&wireless, "link type, 105"),
    ];
    for (bytes, reason) in refusals {
        let error = refusal(bytes);
        assert!(error.contains(reason), "{error}");
    }
}

/// `make fuzz-diagnose` searches much further.
#[test]
fn no_mutation_panics() {
    let mut talk = Talk::new();
    talk.hole_never_resent(3000);
    let mut spark = Vec::new();
    zstd::Decoder::new(&sample("spark.zstd")[..])
        .unwrap()
        .read_to_end(&mut spark)
        .unwrap();
    let names = [
        "netstat-tanop.txt",
        "server-netstat-s.txt",
        "tcpdump.txt",
        "tunnel.pcap",
        "mtu-icmp.pcap",
        "slow-server.pcap",
        "both-ends-ss.txt",
        "windows-netstat.txt",
        "spark.lz4",
        "spark.lzf",
        "spark.snappy",
    ];
    let mut seeds = Vec::from(names.map(sample));
    seeds.extend([
        talk.file(),
        Format {
            pcapng: true,
            link: 276,
            ..PLAIN
        }
        .file(&talk.packets),
        spark,
    ]);
    seeds.extend([
        sockets::REPORTED.into(),
        b"Mar  1 10:00:01 WARN read timeout after 5s 10.0.0.1:80\n".into(),
    ]);

    let mut random = fastrand::Rng::with_seed(6);
    let mut findings = 0;
    for round in 0..2000 {
        let mut bytes = seeds[round % seeds.len()].clone();
        for _ in 0..random.usize(1..12) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => drop(bytes.splice(at..at, *b"18446744073709551615")),
                1 => drop(bytes.splice(at..at, *b"999999999")),
                2 => bytes[at] = 0xff,
                _ => bytes[at] = random.u8(..),
            }
        }
        let mut case = Case::new(Settings {
            plots: true,
            ..Settings::default()
        });
        let _refused = add(&mut case, "mutant", &bytes);
        findings += case.finish().findings.len();
    }
    assert!(findings > 500, "the mutants no longer reach the analysis");
}

#[test]
fn a_small_file_that_unpacks_to_a_huge_one_is_refused() {
    let packed = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let (spark, pcap) = (b"{\"Event\":\"SparkListenerLogStart\"}\n", PLAIN.header());
    let record = [&[0; 8][..], &[0, 0, 1, 0, 0, 0, 1, 0], &[0; 1 << 16]].concat();
    let fillings: [(&[u8], &[u8], &str); 5] = [
        (spark, b"\n", "20 lines"),
        (spark, b"\r", "20 lines"),
        (b"ESTAB 0 0 192.0.2.1:1 192.0.2.2:2\n", b"\r\n", "20 lines"),
        (b"ERROR ", b" ", "2,000 times"),
        (&pcap, &record, "10,000 times"),
    ];
    for (start, filling, reason) in fillings {
        let megabyte = packed(&filling.repeat((1 << 20) / filling.len()));
        let file = packed(&[packed(start), megabyte.repeat(4000)].concat());
        assert!(
            file.len() < 3000 && refusal(file).contains(reason),
            "{reason}"
        );
    }
    let empty_streams = packed(&[packed(spark), packed(b"").repeat(1 << 20)].concat());
    assert!(refusal(empty_streams).contains("100 times"));
}

#[test]
fn a_monotonous_log_is_within_the_limits() {
    let line = |second: u32| format!("{} INFO ok\n", 1_600_000_000 + second / 100);
    let log = String::from_iter((0..20_000).map(line));
    let report = diagnose(gzip(&zstd::encode_all(log.as_bytes(), 3).unwrap()));
    assert!(report.sources[0].holds.starts_with("20,000 lines"));
}

#[test]
fn what_lies_behind_a_corrupt_record_is_not_called_healthy() {
    let report = diagnose([Talk::new().connect().file(), vec![b'\n'; 17 << 20]].concat());
    assert!(!report.conclusive && report.warnings[0].contains("corrupt"));
    let blank = [PLAIN.header(), vec![b'\n'; 17 << 20]].concat();
    assert!(refusal(blank).contains("no packet comes before"));
}
