//! The dashboard's queries and the alerts, in a real Prometheus that scrapes a cluster through a crash.

use std::fs;
use std::process::Command;

use safetimer_lab::now;

use super::*;
use crate::monitoring::PROMETHEUS;

fn query(cluster: &Cluster, text: &str) -> Result<Vec<Value>> {
    let mut curl = Command::new("curl");
    curl.args([
        "-s",
        "--noproxy",
        "*",
        "127.0.0.1:9090/api/v1/query",
        "--data-urlencode",
    ]);
    let output = cluster
        .host("c")
        .output(curl.arg(format!("query={text}")))?;
    // It has yet to start.
    let Ok(mut answer) = serde_json::from_slice::<Value>(&output.stdout) else {
        return Ok(Vec::new());
    };
    ensure!(answer["status"] == "success", "{text}: {answer}");
    Ok(serde_json::from_value(answer["data"]["result"].take())?)
}

#[test]
fn every_panel_has_data_and_a_segfault_raises_its_alerts() -> Result<()> {
    // The lab's hosts cannot fetch it.
    let tool = format!("{PROMETHEUS}/tool");
    ensure!(
        Command::new(&tool)
            .args(["prometheus", "--version"])
            .output()?
            .status
            .success()
    );
    let cluster = Cluster::quorum()?;
    let places = ["a", "b", "c"].map(|it| format!("{}:9468", cluster.host(it).address()));
    let exporters = ["a", "b", "c"]
        .iter()
        .zip(&places)
        .map(|(host, it)| cluster.spawn(host, &["metrics", "--listen", it]));
    let _exporters = exporters.collect::<Result<Vec<_>>>()?;
    let dir = cluster.host("c").dir();
    let settings = serde_json::json!({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [format!("{PROMETHEUS}/alerts.yml")],
        "scrape_configs": [{"job_name": "lab", "static_configs": [{"targets": places}]}],
    });
    fs::write(dir.join("prometheus.yml"), settings.to_string())?;
    let mut server = Command::new(&tool);
    server.args([
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
    ]);
    server
        .args(["--web.listen-address=127.0.0.1:9090"])
        .current_dir(dir);
    let _server = cluster.host("c").spawn(&server)?;

    let (primary, _standby) = cluster.primary_and_standby()?;
    let has = |text: &str, least| eventually(text, || Ok(query(&cluster, text)?.len() >= least));
    has("safetimer_role_can_fail_over == 1", 3)?;
    let firing = |names| {
        format!(
            r#"count by (alertname) (ALERTS{{alertstate="firing", alertname=~"SafeTimer({names})"}})"#
        )
    };
    assert_eq!(
        query(&cluster, &firing("Failover|ServiceCrashed"))?.len(),
        0
    );
    segfault(&primary)?;
    cluster.serves("b", now())?;
    has(&firing("Failover|ServiceCrashed"), 2)?;

    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{PROMETHEUS}/dashboard.json"))?)?;
    let panels = dashboard["panels"].as_array().into_iter().flatten();
    let targets = Vec::from_iter(panels.flat_map(|it| it["targets"].as_array()).flatten());
    assert!(targets.len() >= 12);
    for target in targets {
        let text = target["expr"].as_str().unwrap_or_default();
        let text = text
            .replace("$job", "lab")
            .replace("$__rate_interval", "1m");
        has(&text, 1)?;
        let labels = &query(&cluster, &text)?[0]["metric"];
        for part in target["legendFormat"]
            .as_str()
            .unwrap_or_default()
            .split("{{")
            .skip(1)
        {
            let label = part.split("}}").next().unwrap_or_default();
            assert!(labels[label].is_string(), "{text} has no {label}");
        }
    }
    Ok(())
}

#[test]
fn the_runbook_has_every_alert_and_no_other() -> Result<()> {
    let names = |path: &str| {
        let text = fs::read_to_string(format!("{PROMETHEUS}/{path}"))?;
        let words = text.split(|it: char| !it.is_alphanumeric());
        let alerts = words.filter(|it| {
            it.strip_prefix("SafeTimer")
                .is_some_and(|it| !it.is_empty())
        });
        anyhow::Ok(std::collections::BTreeSet::from_iter(
            alerts.map(String::from),
        ))
    };
    assert_eq!(names("../../docs/guide/runbook.md")?, names("alerts.yml")?);
    Ok(())
}
