//! Metrics and JSON logs, of real faults.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Lab, now};
use serde_json::Value;

use crate::harness::*;

pub const PROMETHEUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/prometheus");

fn printed(cluster: &Cluster, host: &str) -> Result<String> {
    let (code, text) = cluster.output(host, &["metrics"])?;
    ensure!(code == 0, text);
    Ok(text)
}

fn value(page: &str, series: &str) -> Result<f64> {
    let prefix = format!("safetimer_{series} ");
    let found = page.lines().find_map(|line| line.strip_prefix(&prefix));
    Ok(found
        .with_context(|| format!("no {series} in {page}"))?
        .parse()?)
}

fn lint(page: &str) -> Result<()> {
    let mut promtool = Command::new(format!("{PROMETHEUS}/tool"));
    let promtool = promtool
        .args(["promtool", "check", "metrics"])
        .stdin(Stdio::piped());
    let mut promtool = promtool.spawn()?;
    promtool.stdin.take().unwrap().write_all(page.as_bytes())?;
    ensure!(promtool.wait()?.success(), "promtool refuses {page}");
    Ok(())
}

#[test]
fn the_metrics_show_a_stall_its_layer_and_the_failover() -> Result<()> {
    let mut pages = String::new();
    for rule in ["sent", "quorum"] {
        let lab = Lab::builder().hosts(["a", "b", "c"]);
        let cluster = Cluster::configure_with(lab, rule, TIMEOUT)?.start_agents()?;
        let exporter = cluster.spawn_as_nobody("a", &["metrics", "--listen"])?;
        says(&exporter, "serving http://127.0.0.1:7468/metrics")?;
        let scrape = || {
            cluster.host("a").enter(|| {
                let mut stream = TcpStream::connect(SocketAddr::from(([127, 0, 0, 1], PORT)))?;
                stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
                let response = io::read_to_string(stream)?;
                Ok(response.split_once("\r\n\r\n").unwrap().1.to_owned())
            })
        };
        let (primary, _standby) = cluster.primary_and_standby()?;
        eventually("the standby and a heartbeat are counted", || {
            let page = scrape()?;
            Ok(value(&page, r#"role_standbys{role="db"}"#)? == 1.0
                && value(&page, "lease_slack_used_ratio_count")? > 0.0)
        })?;
        let before = scrape()?;
        lint(&before)?;
        let fenced = r#"verdicts_total{cause="agent-late",verdict="dead"}"#;
        for (series, expected) in [
            ("up", 1.0),
            ("timeout_seconds", 0.4),
            (r#"role_held{role="db"}"#, 1.0),
            ("muted_packets_total", 0.0),
            (fenced, 0.0),
        ] {
            assert_eq!(value(&before, series)?, expected, "{series}");
        }
        let least = value(&before, r#"lease_least_slack_seconds{member="a"}"#)?;
        assert!(0.0 < least && least < 0.4, "{least}");

        primary.freeze()?;
        cluster.agent("a").freeze()?;
        cluster.serves("b", now())?;
        cluster.mutes("a")?;
        cluster.agent("a").thaw()?;
        eventually("the member is counted, and cleared away", || {
            Ok(value(&scrape()?, fenced)? == 1.0 && gated_cgroups(cluster.host("a"))?.is_empty())
        })?;
        let after = scrape()?;
        assert!(value(&after, "muted_packets_total")? > 0.0);
        assert_eq!(value(&after, r#"role_held{role="db"}"#).unwrap_or(0.0), 0.0);
        assert_eq!(
            value(&printed(&cluster, "b")?, r#"role_held{role="db"}"#)?,
            1.0
        );
        // The agent is all but always asleep when it is frozen.
        let lost = |layer| {
            value(
                &after,
                &format!(r#"heartbeat_delay_seconds_sum{{layer="{layer}"}}"#),
            )
        };
        assert!(lost("waking")? + lost("sending")? > 0.25, "{after}");

        cluster.agent("a").kill()?;
        assert_eq!(value(&scrape()?, "up")?, 0.0);
        assert_eq!(value(&printed(&cluster, "a")?, "up")?, 0.0);
        pages += &(before + &printed(&cluster, "b")?);
    }
    let alerts = std::fs::read_to_string(format!("{PROMETHEUS}/alerts.yml"))?;
    let words = alerts.split(|it: char| !(it.is_alphanumeric() || it == '_'));
    for name in words.filter(|word| word.starts_with("safetimer_")) {
        assert!(pages.contains(name), "an alert uses {name}");
    }
    Ok(())
}

#[test]
fn a_json_log_has_times_levels_and_the_keys_of_each_event() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder())?;
    cluster.start_agent("b")?;
    let agent = cluster.spawn("a", &["agent", "--log-format", "json"])?;
    says(&agent, r#""message":"ready""#)?;
    let run = cluster.shell(
        "a",
        r#"SAFETIMER_LOG_FORMAT=json "$0" run --role db sleep 60"#,
    )?;
    says(&run, "holds the role")?;
    crate::packets::inject(&cluster, "b", "a", b"damaged")?;
    let second = cluster.spawn("a", &["--log-format", "json", "agent"])?;

    let parse = |line: safetimer_lab::Line| serde_json::from_str::<Value>(&line.text);
    assert_eq!(parse(says(&second, "another agent")?)?["level"], "error");
    assert_eq!(parse(says(&agent, "rejected")?)?["level"], "warning");
    let role = parse(says(&agent, "is held by")?)?;
    assert_eq!(
        [&role["event"], &role["role"], &role["host"]],
        ["role", "db", "a"]
    );
    for line in agent.lines().into_iter().chain(run.lines()) {
        let record = parse(line)?;
        let time = record["time"].as_str().unwrap();
        let read = humantime::parse_rfc3339(time)?;
        assert_eq!(humantime::format_rfc3339_millis(read).to_string(), time);
        assert_eq!(record["version"], 1);
    }
    let text = says(&cluster.agent("b"), "ready")?.text;
    assert!(text.ends_with("Z ready"), "{text}");
    Ok(())
}
