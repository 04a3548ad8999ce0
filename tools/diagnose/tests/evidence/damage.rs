//! Files that are cut, corrupt or no evidence at all.

use std::io::{Read, Write};

use safetimer_diagnose::{Case, Settings};

use crate::packets::{Format, PLAIN, Talk};
use crate::{add, causes, diagnose, sample, sockets};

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
        let error = add(&mut Case::default(), "file", bytes)
            .unwrap_err()
            .to_string();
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
