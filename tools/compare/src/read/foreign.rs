//! Says what a file is, when it is not one that can be read.

use anyhow::{Error, anyhow};

/// The start of a line that gives a kind of text away, and what to tell its owner.
#[rustfmt::skip]
const TEXTS: [(&str, &str); 18] = [
    ("This is ApacheBench", "the report of ApacheBench"),
    ("Performance counter stats", "the report of `perf stat`"),
    ("Response time histogram:", "the report of hey or oha"),
    ("http_req_duration..", "the report of k6"),
    ("Latencies     [", "the report of Vegeta"),
    ("====== ", "the report of redis-benchmark; run that with --csv"),
    ("Time (mean ± σ):", "hyperfine's text; run that with --export-json"),
    ("Command being timed:", "the report of `time`; `compare --run-before` times commands itself"),
    ("real\t", "the report of `time`; `compare --run-before` times commands itself"),
    ("Traceback (most recent call last)", "a Python traceback"),
    ("<?xml", "XML"),
    ("<!DOCTYPE", "a web page"),
    ("<html", "a web page"),
    ("diff --git ", "a patch"),
    ("version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    ("Active Internet connections", "a list of sockets, which `safetimer diagnose` reads"),
    ("State  ", "a list of sockets, which `safetimer diagnose` reads"),
    ("Netid  ", "a list of sockets, which `safetimer diagnose` reads"),
];

pub fn binary(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an old or encrypted workbook; save it as .xlsx or CSV",
        [0x1f, 0x8b, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', ..]
        | [b'B', b'Z', b'h', _, b'1', ..] => "compressed; unpack it, or pipe it in as `-`",
        [0xd4 | 0x4d, _, 0xb2, 0xa1, ..] | [0xa1, 0xb2, ..] | [0x0a, 0x0d, 0x0d, 0x0a, ..] => {
            "a packet capture, which `safetimer diagnose` reads"
        }
        [b'%', b'P', b'D', b'F', ..] => "a PDF",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "Parquet; export it as CSV",
        _ => return None,
    })
}

pub fn text(text: &str) -> Option<&'static str> {
    let kind = |line: &str| {
        let found = TEXTS.iter().find(|it| line.starts_with(it.0))?;
        // These also start ordinary titles and headers.
        let sure = match found.0 {
            "State  " | "Netid  " => line.contains("Recv-Q"),
            "====== " => text.contains("requests completed in"),
            "real\t" => text.contains("\nuser\t"),
            _ => true,
        };
        sure.then_some(found.1)
    };
    text.lines().take(200).map(str::trim_start).find_map(kind)
}

pub fn refusal(what: &str) -> Error {
    anyhow!(
        "this is {what}. Give a table (CSV, TSV, Markdown, JSON records or .xlsx), or the output of \
         a benchmark that `safetimer compare --help` lists"
    )
}
