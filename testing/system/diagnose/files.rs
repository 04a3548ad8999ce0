use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use safetimer_lab::cluster::outcome;
use serde_json::Value;

use crate::BINARY;

const SAMPLES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../tools/diagnose/tests/samples"
);

/// `diagnose` is a function in the script, and `$S` the folder of samples.
fn shell(directory: &Path, script: &str) -> Result<(i32, String)> {
    let script = format!("diagnose() {{ \"$0\" diagnose \"$@\"; }}; {script}");
    let mut command = Command::new("sh");
    command
        .args(["-c", &script, BINARY])
        .env("S", SAMPLES)
        .current_dir(directory);
    Ok(outcome(command.output()?))
}

#[test]
fn exit_codes_and_messages() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let cases = [
        ("diagnose $S/server-ss.txt", 1, "Fault  the application"),
        (
            "echo 'ESTAB 0 0 10.0.0.1:1 10.0.0.2:2' | diagnose -",
            0,
            "No stall found. 1 connection",
        ),
        ("gzip < $S/server-ss.txt | diagnose -", 1, "standard input"),
        (
            "mkdir v2; cp $S/spark.lz4 v2/events_1_a.lz4; touch v2/appstatus_a; diagnose v2",
            1,
            "stage 0 task 3",
        ),
        (
            "echo 'WARN read timed out' > a.log; diagnose a.log --baseline a.log",
            0,
            "No stall found",
        ),
        (
            "head -c 3000 $S/sender.pcap.xz | diagnose -",
            0,
            "warning: standard input: it is truncated",
        ),
        ("head -c 24 $S/tunnel.pcap | diagnose -", 2, "No verdict"),
        (
            "head -c 24 $S/tunnel.pcap | diagnose --json -",
            2,
            "\"conclusive\":false",
        ),
        (
            "mkdir f; cp $S/macos-netstat.txt f; echo Hello > f/note; diagnose f",
            0,
            "No stall found",
        ),
        (
            "head -c 9 $S/tunnel.pcap > f/cut.pcap; diagnose f",
            2,
            "No verdict",
        ),
        (
            "diagnose missing.txt",
            2,
            "cannot read missing.txt: No such file",
        ),
        ("mkdir none; diagnose none", 2, "found no evidence in none"),
        ("diagnose a.log --abort all", 2, "cannot be used with"),
        ("diagnose a.log --html a.log", 2, "will not replace it"),
        ("diagnose a.log --min-stall 0s", 2, "from 10ms"),
    ];
    for (script, code, words) in cases {
        let (actual, text) = shell(directory.path(), script)?;
        assert!(
            actual == code && text.contains(words),
            "{script}: {actual}, {text}"
        );
    }
    Ok(())
}

#[test]
fn json_has_the_promised_keys() -> Result<()> {
    let report: Value =
        serde_json::from_str(&shell(Path::new("/"), "diagnose --json $S/ss-tanmoiep.txt")?.1)?;
    assert_eq!(report["connections"], 17);
    let finding = &report["findings"][0];
    assert_eq!(finding["cause"], "not-leaving-host");
    assert!(
        ["subject", "advice", "fault"]
            .iter()
            .all(|key| finding[key].is_string())
    );
    assert!(finding["evidence"][0].is_string());
    Ok(())
}

#[test]
fn the_page_has_plots_and_foreign_text_stays_text() -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::write(
        directory.path().join("<b>.log"),
        "ERROR broken pipe <script>alert(1)</script> \x07\u{9b}2J\n",
    )?;
    let (code, text) = shell(
        directory.path(),
        "diagnose $S/sender.pcap.xz $S/server-ss.txt $S/spark.zstd *.log --html page.html",
    )?;
    assert!(code == 1 && text.contains("<script>") && !text.contains(['\x07', '\u{9b}']));
    let page = fs::read_to_string(directory.path().join("page.html"))?;
    assert_eq!(page.matches("<figure>").count(), 11);
    assert!(page.contains("Stage 0 has"));
    assert!(page.matches("<svg").count() >= 10 && page.contains("&lt;script&gt;"));
    assert!(
        !["<script", "<b>.log", " src=", "href=\"http"]
            .iter()
            .any(|it| page.contains(it))
    );
    Ok(())
}
