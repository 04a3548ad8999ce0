//! How `safetimer` finds `safetimer-tools`, and that it has none of the tools in itself.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_safetimer");
const TOOLS: &str = env!("CARGO_BIN_EXE_safetimer-tools");

fn call(program: impl AsRef<Path>, line: &str) -> (i32, String) {
    let mut command = Command::new(program.as_ref());
    let output = command.args(line.split(' ')).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[test]
fn each_tool_is_listed_and_has_its_own_help() {
    let (_, list) = call(BINARY, "--help");
    for tool in ["demo", "diagnose", "compare", "trend"] {
        assert!(list.contains(&format!("\n  {tool} ")), "{list}");
        for line in [format!("help {tool}"), format!("--config x {tool} --help")] {
            let (code, text) = call(BINARY, &line);
            let usage = format!("Usage: safetimer {tool} ");
            assert!(code == 0 && text.contains(&usage), "{text}");
            assert!(text.contains("--json"), "{text}");
        }
    }
}

#[test]
fn global_flags_reach_the_tools_from_either_side() {
    for line in [
        "--log-format json --run-dir run trend /missing",
        "trend /missing --log-format json --run-dir run",
    ] {
        let (code, text) = call(BINARY, line);
        assert!(code == 2 && text.contains(r#""level":"error""#), "{text}");
    }
}

#[test]
fn the_companion_is_sought_beside_the_real_file() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (link, alone) = (dir.path().join("link"), dir.path().join("safetimer"));
    symlink(BINARY, &link).unwrap();
    assert_eq!(call(link, "trend --help").0, 0);

    fs::hard_link(BINARY, &alone).unwrap();
    assert_eq!(call(&alone, "--help").0, 0);
    let (code, text) = call(&alone, "diagnose");
    let wanted = format!("cannot run {}-tools", alone.display());
    assert!(code == 2 && text.contains(&wanted), "{text}");
}

#[test]
fn the_agents_binary_links_no_tool() {
    let holds = |program, text| call("grep", &format!("-qF {text} {program}")).0 == 0;
    // A string from each of the lab, the demo, `diagnose` and `compare`.
    for text in ["lab-janitor", "demo-plain", "appstatus_", "safetimer_run"] {
        assert!(holds(TOOLS, text) && !holds(BINARY, text), "{text}");
    }
}
