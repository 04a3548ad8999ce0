//! `safetimer compare` and `safetimer trend`, run as a user would. They need no root.

mod doubts;
mod formats;
mod gathering;
mod headroom;
mod limits;
mod nightly;
mod output;
mod tables;
mod tools;
mod trend;
mod verdicts;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder to keep files and run commands in.
struct Desk(TempDir);

struct Outcome {
    code: i32,
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn call(&self, arguments: &[&str]) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_safetimer"));
        Outcome::of(command.args(arguments).current_dir(&self.0))
    }

    fn run(&self, line: &str) -> Outcome {
        self.call(&Vec::from_iter(line.split(' ')))
    }

    fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).json()
    }

    #[track_caller]
    fn refuses(&self, line: &str, reason: &str) {
        let outcome = self.run(line);
        assert_eq!(outcome.code, 2, "{}", outcome.out);
        assert!(outcome.err.contains(reason), "{}", outcome.err);
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn headline(&self) -> &str {
        self.out.lines().nth(1).unwrap_or(&self.err)
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }
}

fn compare(before: impl AsRef<[u8]>, after: impl AsRef<[u8]>) -> Value {
    Desk::new()
        .write("a", before)
        .write("b", after)
        .json("compare a b")
}

#[track_caller]
fn metric<'a>(result: &'a Value, name: &str) -> &'a Value {
    let mut metrics = result["metrics"].as_array().unwrap().iter();
    let found = metrics.find(|it| it["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {result:#}"))
}

fn names(list: &Value) -> Vec<&str> {
    let all = list.as_array().unwrap().iter();
    all.map(|it| it["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn near(value: &Value, expected: f64, within: f64) {
    let close = value
        .as_f64()
        .is_some_and(|it| (it - expected).abs() <= within);
    assert!(close, "{value} is not {expected}");
}

#[track_caller]
fn mentions(lines: &Value, text: &str) {
    assert!(lines.to_string().contains(text), "no {text:?} in {lines:#}");
}

/// Values within 1% of a level, in no order. Any odd number of them up to nine has it as its median.
fn around(level: f64, n: usize) -> impl Iterator<Item = f64> {
    let steps = [0.0, 8.0, -8.0, -2.0, 2.0, 6.0, -6.0, -4.0, 4.0];
    steps
        .into_iter()
        .cycle()
        .take(n)
        .map(move |it| level * (1000.0 + it) / 1000.0)
}

fn table(
    header: &str,
    values: impl Iterator<Item = f64>,
    row: impl Fn(usize, f64) -> String,
) -> String {
    let rows = values.enumerate().map(|(at, it)| row(at, it) + "\n");
    format!("{header}\n{}", String::from_iter(rows))
}

fn column(header: &str, values: impl Iterator<Item = f64>) -> String {
    table(header, values, |_, it| it.to_string())
}
