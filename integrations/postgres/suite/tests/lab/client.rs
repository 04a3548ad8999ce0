//! The client, which runs on the switch and judges by what it is told over TCP alone.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Lab, Process, now};

use crate::cluster::{SERVICE, databases};
use crate::{PATIENCE, repository};

pub struct Client(Process);

#[derive(Debug)]
pub struct Audit {
    pub acknowledged: usize,
    pub lost: usize,
    pub fresh_reads: usize,
    pub stale_reads: usize,
}

impl Client {
    /// With a `deadline` of 0 seconds, it has libpq's default settings.
    pub fn start(lab: &Lab, deadline: f64) -> Result<Self> {
        let address = |name| lab.host(name).address().to_string();
        let mut command = Command::new("/usr/bin/python3");
        command
            .arg(repository("integrations/postgres/tests/lab/client.py"))
            .args([&deadline.to_string(), SERVICE])
            .args(databases(lab).into_iter().map(address));
        let client = Self(lab.switch().spawn(&command)?);
        client.commits()?;
        Ok(client)
    }

    fn acks_since(&self, since: Duration) -> Vec<Duration> {
        let time = |text: &str| text.strip_prefix("ack ")?.split(' ').nth(1)?.parse().ok();
        (self.0.lines().iter())
            .filter_map(|line| time(&line.text).map(Duration::from_secs_f64))
            .filter(|time| *time > since)
            .collect()
    }

    /// Waits for twenty more commits.
    pub fn commits(&self) -> Result<()> {
        self.tells("ack ", 20).context("the client cannot commit")
    }

    /// Waits until two more writes have failed, so that one was begun after this call.
    pub fn fails(&self) -> Result<()> {
        self.tells("failed", 2)
            .context("the client's writes do not fail")
    }

    fn tells(&self, outcome: &str, times: usize) -> Result<()> {
        let (start, mut count) = (now(), 0);
        let last = |line: &safetimer_lab::Line| {
            count += usize::from(line.time > start && line.text.starts_with(outcome));
            count == times
        };
        self.0.wait_for_line(last, PATIENCE).map(drop)
    }

    pub fn has_committed_since(&self, since: Duration) -> bool {
        !self.acks_since(since).is_empty()
    }

    /// The longest time between two commits.
    pub fn outage_since(&self, since: Duration) -> Duration {
        let acks = [vec![since], self.acks_since(since)].concat();
        let gaps = acks.windows(2).map(|pair| pair[1] - pair[0]);
        gaps.max().unwrap_or(Duration::MAX)
    }

    pub fn audit(&self) -> Result<Audit> {
        self.audit_of("all")
    }

    /// Looks only for the commits since the last audit, and forgets what the client has printed,
    /// so that its cost does not grow. The counts of commits and fresh reads are still totals.
    pub fn audit_recent(&self) -> Result<Audit> {
        let start = now();
        let audit = self.audit_of("recent")?;
        self.0.forget_before(start);
        Ok(audit)
    }

    fn audit_of(&self, scope: &str) -> Result<Audit> {
        let label = format!("{scope}-{}", now().as_nanos());
        self.0.write_stdin(format!("{label}\n").as_bytes())?;
        let prefix = format!("audit {label} ");
        let line = (self.0).wait_for_line(|line| line.text.starts_with(&prefix), PATIENCE)?;
        let counts = line.text[prefix.len()..].split(' ').map(str::parse);
        let counts: Vec<usize> = counts.collect::<Result<_, _>>()?;
        let lines = self.0.lines();
        let stale = lines.iter().filter(|it| it.text.starts_with("stale "));
        Ok(Audit {
            acknowledged: counts[0],
            lost: counts[1],
            fresh_reads: counts[2],
            stale_reads: stale.count(),
        })
    }

    pub fn finds_nothing_wrong(&self) -> Result<Audit> {
        self.commits()?;
        let audit = self.audit()?;
        ensure!(audit.lost == 0 && audit.stale_reads == 0, "{audit:?}");
        ensure!(audit.acknowledged > 0 && audit.fresh_reads > 0, "{audit:?}");
        Ok(audit)
    }
}
