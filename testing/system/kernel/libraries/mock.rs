//! What every library must do with an agent that is silent, broken or from the future.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Lab, now};
use serde_json::{Value, json};

use super::driver::{Driver, Kit};
use crate::harness::*;

const WAIT: &str = r#"{"reply":"wait","millis":null}"#;
const NEW: &str = r#"{"reply":"new","about":{"verdict":"dead"},"x":[1.5e3,{"y":null},true]}"#;
const MAX_REPLY: usize = 65536;
const SHORT: Duration = Duration::from_millis(100);

/// A socket where an agent's would be, and a driver that uses it.
struct Mock {
    driver: Driver,
    listener: UnixListener,
    lab: Lab,
}

impl Mock {
    fn start(kit: &Kit) -> Result<Self> {
        let lab = Lab::builder().hosts(["a"]).build()?;
        let path = lab.host("a").dir().join("run/control.sock");
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
        let driver = kit.ungated(lab.host("a"))?;
        Ok(Self {
            driver,
            listener,
            lab,
        })
    }

    fn set_patience(&self, patience: Duration) -> Result<()> {
        let run_dir = self.lab.host("a").dir().join("run");
        let command = format!("agent {} {}", run_dir.display(), patience.as_millis());
        self.driver.expect(&command, "ok").map(drop)
    }

    /// Gives the driver a command, and returns the connection and the request that it leads to.
    fn hear(&self, command: &str) -> Result<(UnixStream, Value)> {
        self.driver.tell(command)?;
        let mut accepted = None;
        eventually("the driver connects", || {
            accepted = self.listener.accept().ok();
            Ok(accepted.is_some())
        })?;
        let (stream, _) = accepted.unwrap();
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let request = read_request(&stream)?;
        Ok((stream, request))
    }

    /// Replies with these lines, and keeps the connection open.
    fn play(&self, command: &str, lines: &[&str], expected: &str) -> Result<UnixStream> {
        let (stream, _) = self.hear(command)?;
        say(&stream, lines);
        self.check(&format!("{command}: {:.200}", lines.join(" ")), expected)?;
        Ok(stream)
    }

    fn check(&self, case: &str, expected: &str) -> Result<()> {
        let answer = self.driver.answer().with_context(|| case.to_owned())?;
        ensure!(
            answer.starts_with(expected),
            "{case} gave {answer:?}, and not {expected:?}"
        );
        Ok(())
    }

    fn attach(&self) -> Result<()> {
        self.play("attach", &[&attached(1)], "ok app a 0123 400")
            .map(drop)
    }
}

fn read_request(stream: &UnixStream) -> Result<Value> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    let request: Value = serde_json::from_str(&line)?;
    assert_eq!(request["version"], 1);
    Ok(request)
}

/// The driver may hang up at any point.
fn say(mut stream: &UnixStream, lines: &[&str]) {
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    let _hung_up = stream.write_all(text.as_bytes());
}

fn is_hung_up(mut stream: &UnixStream) -> bool {
    match stream.read(&mut [0]) {
        Ok(len) => len == 0,
        Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
    }
}

fn attached(clock_us: u64) -> String {
    json!({"reply": "attached", "member": "app", "host": "a", "incarnation": "0123",
           "timeout_ms": 400, "clock_us": clock_us, "new": {}})
    .to_string()
}

fn subject(key: &str, verdict: Value) -> Value {
    json!({key: verdict, "member": "db", "host": null, "incarnation": "4567", "cause": "why",
           "reason": "so", "time": "2026-01-01T00:00:00Z", "new": [{}]})
}

fn answer(verdict: impl Into<Value>) -> String {
    json!({"reply": "answer", "about": subject("verdict", verdict.into())}).to_string()
}

fn event(word: &str) -> String {
    let mut event = subject("event", word.into());
    event["reply"] = "event".into();
    event.to_string()
}

/// A line of this length, counting its newline, that says `dead`.
fn padded(len: usize) -> String {
    let dead = answer("dead");
    format!("{dead}{}", " ".repeat(len - 1 - dead.len()))
}

pub fn a_bad_agent_gives_an_error_in_bounded_time(kit: &Kit) -> Result<()> {
    let mock = Mock::start(kit)?;
    let dead = answer("dead");
    mock.play("check db", &[&dead], "ok dead db - 4567 why so")?;
    mock.play("check db", &[&padded(MAX_REPLY)], "ok dead")?;
    for garbled in [
        "",
        "dead",
        "null",
        "{}",
        r#"["answer",null]"#,
        r#"{"reply":7}"#,
        r#"{"reply":"answer","about":"dead"}"#,
        r#"{"reply":"answer","about":{"verdict":"dead"}}"#,
        &dead[..dead.len() - 1],
        &format!("{dead}{dead}"),
        &answer(true),
        &answer(Value::Null),
        &format!(r#"{{"reply":"answer","about":{}"#, "[".repeat(60_000)),
        &padded(MAX_REPLY + 1),
        &"x".repeat(1 << 22),
    ] {
        mock.play("check db", &[garbled], "error protocol")?;
    }
    mock.play("attach", &[r#"{"reply":"attached"}"#], "error protocol")?;

    let (mut stream, _) = mock.hear("check db")?;
    stream.write_all(&[dead.split_once("so").unwrap().0.as_bytes(), b"\xff\"}}\n"].concat())?;
    mock.check("a reply that is not UTF-8", "error protocol")?;
    mock.hear("check db")?.0.write_all(dead.as_bytes())?;
    mock.check("a reply that is cut short", "error unavailable")?;

    mock.set_patience(SHORT * 10)?;
    mock.attach()?;
    for command in ["heartbeat", "extend 1000"] {
        mock.play(command, &[&dead], "error timeout")?;
    }
    mock.set_patience(SHORT)?;
    for command in ["check db", "attach", "watch"] {
        mock.play(command, &[], "error timeout")?;
    }
    for chatter in [format!("{NEW}\n"), format!("{WAIT}\n"), " ".into()] {
        let (mut stream, _) = mock.hear("check db")?;
        eventually("the driver gives up", || {
            Ok(stream.write_all(chatter.as_bytes()).is_err())
        })?;
        mock.check(&chatter, "error timeout")?;
    }
    mock.driver.expect("agent /nonexistent 100", "ok")?;
    let advice = mock.driver.expect("check db", "error unavailable")?;
    assert!(advice.contains("/nonexistent/control.sock") && advice.contains("`safetimer agent`"));
    Ok(())
}

pub fn what_a_later_agent_adds_is_skipped_and_never_dead(kit: &Kit) -> Result<()> {
    let mock = Mock::start(kit)?;
    for word in ["zombie", "DEAD", "dead ", ""] {
        mock.play("check db", &[NEW, &answer(word)], "ok suspect db")?;
    }
    let shouted = answer("alive").replace(
        r#""verdict":"alive""#,
        r#""verdict":"alive","Verdict":"dead""#,
    );
    mock.play("check db", &[&shouted], "ok alive")?;
    let escaped = answer("alive").replace(r#""so""#, r#" "\"\\\/\u0041" "#);
    mock.play("check db", &[&escaped], r#"ok alive db - 4567 why "\/A"#)?;
    let refusal = r#"{"reply":"refused","message":"this agent speaks version 2"}"#;
    mock.play(
        "check db",
        &[refusal],
        "error refused this agent speaks version 2",
    )?;

    let vacant =
        r#"{"reply":"event","event":"role","role":"r","host":null,"epoch":null,"time":"t"}"#;
    let events = [NEW, WAIT, &event("zombie"), NEW, &event("suspect"), vacant];
    let _watch = mock.play("watch", &events, "ok")?;
    mock.driver.expect("next", "ok suspect db - 4567 why so")?;
    mock.driver.expect("next", "ok role r - - -")?;

    // It waits for as long as the agent announces, beyond its own patience.
    let patience = SHORT * 10;
    mock.set_patience(patience)?;
    let (stream, request) = mock.hear("check db 4567")?;
    assert_eq!(
        (&request["member"], &request["incarnation"]),
        (&json!("db"), &json!("4567"))
    );
    say(&stream, &[r#"{"reply":"wait","millis":18446744073709}"#]);
    std::thread::sleep(patience + SHORT);
    say(&stream, &[&answer("alive")]);
    mock.check("a late answer", "ok alive")
}

pub fn an_extension_counts_from_the_call(kit: &Kit) -> Result<()> {
    // The agent's clock is far from the driver's, as after a suspend or in a time namespace.
    let clock = || now().as_micros() as u64 + 5_000_000_000_000;
    let mock = Mock::start(kit)?;
    let (stream, _) = mock.hear("attach")?;
    say(&stream, &[&attached(clock() - 60_000_000)]);
    mock.check("attach", "ok")?;

    let mut floor = 0;
    // A reply that is a minute old must not spoil the better reading before it.
    for age in [0, 60_000_000, 0] {
        let (stream, request) = mock.hear("extend 1500")?;
        let from = request["from_us"].as_u64().context("no from_us")?;
        assert!(
            (floor..=clock()).contains(&from),
            "{floor} {from} {}",
            clock()
        );
        assert_eq!(request["millis"], 1500);
        let clock_us = clock() - age;
        say(
            &stream,
            &[&json!({"reply": "extended", "clock_us": clock_us}).to_string()],
        );
        mock.check("extend", "ok")?;
        std::thread::sleep(SHORT);
        floor = floor.max(clock_us) + SHORT.as_micros() as u64 * 9 / 10;
    }
    Ok(())
}

pub fn a_role_ends_with_its_connection(kit: &Kit) -> Result<()> {
    let granted = r#"{"reply":"granted","role":"db","epoch":9007199254740993}"#;
    let mock = Mock::start(kit)?;
    mock.attach()?;
    let abandoned = mock.play("acquire db 100 500", &[WAIT], "error timeout the role")?;
    assert!(is_hung_up(&abandoned));

    drop(mock.play("acquire db", &[WAIT, NEW, granted], "ok 9007199254740993")?);
    mock.driver
        .expect("end", "ok the agent closed the connection")?;
    mock.driver.expect("release", "error unavailable")?;

    // The agent must learn that nobody follows the role any longer.
    let garbled = mock.play("acquire db", &[WAIT, granted, "?"], "ok")?;
    mock.driver
        .expect("end", "ok cannot understand the agent")?;
    assert!(is_hung_up(&garbled));
    mock.driver.expect("release", "error")?;

    mock.set_patience(SHORT * 10)?;
    mock.attach()?;
    let silent = mock.play("acquire db", &[WAIT, granted], "ok")?;
    mock.driver.expect("release", "error timeout")?;
    assert_eq!(read_request(&silent)?["request"], "leave");
    assert!(is_hung_up(&silent));
    Ok(())
}
