//! Saved evidence of every kind, and what is found in it.

mod captures;
mod cases;
mod damage;
mod ends;
mod logs;
mod packets;
mod paths;
mod printed;
mod servers;
mod sockets;
mod spark;
mod tables;
mod tunnels;

use safetimer_diagnose::{Case, Finding, Origin, Report, Settings};

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/tests/samples/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn sample_text(name: &str) -> String {
    String::from_utf8(sample(name)).unwrap()
}

fn add(case: &mut Case, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
    case.read(
        &Origin {
            name,
            saved: &|| None,
        },
        bytes,
    )
}

fn diagnose_all(files: &[&[u8]]) -> Report {
    let mut case = Case::new(Settings {
        plots: true,
        ..Settings::default()
    });
    for (index, bytes) in files.iter().enumerate() {
        add(&mut case, &format!("file{index}"), bytes).unwrap();
    }
    case.finish()
}

fn diagnose(bytes: impl AsRef<[u8]>) -> Report {
    diagnose_all(&[bytes.as_ref()])
}

fn causes(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|it| it.cause.name()).collect()
}

/// As `5002 peer-silent, 5005 zero-window`, by the ports that the samples' README lists.
fn by_port(report: &Report) -> String {
    let line = |it: &Finding| format!("{} {}", port(it), it.cause.name());
    let mut lines = Vec::from_iter(report.findings.iter().map(line));
    lines.sort();
    lines.join(", ")
}

#[track_caller]
fn only(report: &Report) -> &Finding {
    assert_eq!(report.findings.len(), 1, "{:#?}", causes(report));
    &report.findings[0]
}

#[track_caller]
fn shows(finding: &Finding, phrases: &[&str]) {
    let evidence = finding.evidence.join("\n");
    for phrase in phrases {
        assert!(evidence.contains(phrase), "no {phrase:?} in:\n{evidence}");
    }
}

/// As `5002 peer-silent/arp`, with each finding's kind.
fn kinds_by_port(report: &Report) -> Vec<String> {
    let line = |it: &Finding| format!("{} {}/{}", port(it), it.cause.name(), it.kind.unwrap_or(""));
    let mut lines = Vec::from_iter(report.findings.iter().map(line));
    lines.sort();
    lines
}

fn port(finding: &Finding) -> &str {
    let mut ports = finding
        .subject
        .split(" -> ")
        .filter_map(|end| end.rsplit(':').next());
    ports.find(|port| port.len() == 4).unwrap()
}

#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    add(&mut Case::default(), "file", bytes.as_ref())
        .unwrap_err()
        .to_string()
}

#[track_caller]
fn assert_clean(report: &Report) {
    assert!(
        report.conclusive && report.findings.is_empty(),
        "{report:#?}"
    );
}
