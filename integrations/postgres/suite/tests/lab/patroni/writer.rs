//! The client whose outage is measured.

use std::collections::HashSet;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Line, Process, now};

use super::pair::Pair;
use crate::host::Database;
use crate::{PATIENCE, repository};

pub struct Writer(Process);

#[derive(Clone, Copy)]
pub struct Commit {
    number: u64,
    timeline: u32,
    time: Duration,
}

#[derive(Clone, Copy)]
pub struct Outage {
    pub length: Duration,
    /// If not, `length` is how long the client had waited when the trial ended.
    pub has_ended: bool,
}

impl Commit {
    fn parse(line: &Line) -> Option<Self> {
        let mut words = line.text.split(' ');
        Some(Self {
            number: words.next()?.parse().ok()?,
            timeline: words.next()?.parse().ok()?,
            time: Duration::from_secs_f64(words.next()?.parse().ok()?),
        })
    }
}

impl Writer {
    /// With a `deadline` of 0 seconds, it has libpq's default settings.
    pub fn start(pair: &Pair, deadline: f64) -> Result<Self> {
        let (hosts, options) = pair.target();
        let mut command = Command::new("/usr/bin/python3");
        command
            .arg(repository("integrations/postgres/tests/lab/writer.py"))
            .args([&deadline.to_string(), options])
            .args(hosts);
        pair.cluster.lab.switch().spawn(&command).map(Self)
    }

    fn commits(&self) -> Vec<Commit> {
        self.0.lines().iter().filter_map(Commit::parse).collect()
    }

    fn awaits(&self, patience: Duration, wanted: impl Fn(Commit) -> bool) -> Result<Commit> {
        let is_wanted = |line: &Line| Commit::parse(line).is_some_and(&wanted);
        Commit::parse(&self.0.wait_for_line(is_wanted, patience)?).context("not a commit")
    }

    pub fn next_commit(&self) -> Result<Commit> {
        let start = now();
        self.awaits(PATIENCE, |it| it.time > start)
    }

    /// Returns once a later primary than that of `before` has answered, or after `patience`.
    pub fn awaits_failover(&self, before: Commit, patience: Duration) -> Result<()> {
        if let Err(error) = self.awaits(patience, |it| it.timeline > before.timeline) {
            ensure!(self.0.status()?.is_none(), error);
        }
        Ok(())
    }

    /// The longest gap between two commits since `before`, or between the last one and now.
    pub fn outage_since(&self, before: Commit) -> Outage {
        let (end, mut commits) = (now(), self.commits());
        commits.retain(|it| it.time >= before.time);
        let gaps = commits.windows(2).map(|pair| pair[1].time - pair[0].time);
        let (longest, last) = (gaps.max(), commits.last().unwrap_or(&before));
        let (longest, open) = (longest.unwrap_or_default(), end.saturating_sub(last.time));
        Outage {
            length: longest.max(open),
            has_ended: last.timeline > before.timeline && longest >= open,
        }
    }

    /// Fails unless `primary` has every acknowledged commit. Returns their number.
    pub fn audit(&self, primary: Database) -> Result<usize> {
        let commits = self.commits();
        let rows = primary.sql("select n from numbers")?;
        let kept: HashSet<u64> = rows.lines().map(str::parse).collect::<Result<_, _>>()?;
        let lost = (commits.iter()).filter(|it| !kept.contains(&it.number));
        let (lost, all) = (lost.count(), commits.len());
        ensure!(lost == 0, "{lost} of {all} acknowledged commits were lost");
        Ok(all)
    }
}
