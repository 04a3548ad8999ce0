//! Short soaks. They need root, and the `safetimer` binary that `cargo test --workspace` builds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// They outlast the test, to explain a failure.
fn logs(test: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{test}"))
}

#[track_caller]
fn soak(test: &str, code: i32, arguments: &[&str]) -> String {
    let _none_yet = fs::remove_dir_all(logs(test));
    let output = Command::new(env!("CARGO_BIN_EXE_safetimer-soak"))
        .args(["--seed", "1", "--timeout", "100ms", "--failovers", "30"])
        .args(arguments)
        .arg("--logs")
        .arg(logs(test))
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

#[track_caller]
fn figure(text: &str, name: &str) -> u64 {
    let found = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    found.unwrap_or_else(|| panic!("no {name} in:\n{text}"))
}

#[test]
fn quorum_fails_over_with_no_violation() {
    let text = soak("quorum", 0, &[]);
    assert!(figure(&text, "failovers") >= 30, "{text}");
    assert!(
        figure(&text, "reads") > 0 && figure(&text, "writes") > 0,
        "{text}"
    );
    assert!(figure(&text, "upgrades") > 0, "{text}");
    assert!(figure(&text, "resumptions") > 0, "{text}");
    assert!(
        figure(&text, "generation") > 1 && figure(&text, "healings") > 0,
        "{text}"
    );
    assert_eq!(figure(&text, "violations"), 0, "{text}");
}

#[test]
fn the_same_faults_break_an_unprotected_register() {
    let text = soak("unprotected", 1, &["--unprotected"]);
    for kind in ["linearizability", "overlap", "address"] {
        assert!(text.contains(&format!("violation ({kind})")), "{text}");
        let log =
            fs::read_to_string(logs("unprotected").join(format!("soak-1-{kind}.log"))).unwrap();
        assert!(log.contains("the switch drops") && log.contains("a agent: "));
    }
}

#[test]
fn a_missing_binary_is_explained() {
    let text = soak("missing", 2, &["--safetimer", "/nowhere"]);
    assert!(text.contains("--safetimer"), "{text}");
}
