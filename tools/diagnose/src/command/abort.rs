//! `--abort`: show, ask, and then reset. The dialogue is on standard error, apart from any JSON.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::Result;
use serde_json::{Value, json};

use super::options::Options;
use crate::live::{Observer, Outcome, Stall};
use crate::words::{count, printable};

fn is_confirmed(options: &Options) -> Result<bool> {
    if options.yes || !stdin().is_terminal() {
        return Ok(options.yes);
    }
    write!(stderr(), "Type `yes` to reset: ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}

/// Returns what became of each connection that is selected and stuck.
pub fn run<'a>(
    options: &Options,
    observer: &mut Observer,
    stalls: impl Iterator<Item = &'a Stall>,
) -> Result<Vec<Value>> {
    let selected = stalls.filter(|stall| options.abort.iter().any(|it| it.matches(stall)));
    let (stuck, spared): (Vec<_>, Vec<_>) = selected.partition(|it| it.finding.stuck);
    let mut out = stderr();
    if !options.watch {
        writeln!(out)?;
        for Stall { finding, .. } in spared {
            writeln!(
                out,
                "Leaving {} alone: it is not proven stuck ({}).",
                finding.subject,
                finding.cause.name()
            )?;
        }
        if stuck.is_empty() {
            writeln!(
                out,
                "No connection that is proven stuck matches --abort, so nothing was reset."
            )?;
        }
    }
    if stuck.is_empty() {
        return Ok(Vec::new());
    }
    writeln!(
        out,
        "--abort resets {}, and discards the data queued there:",
        count(stuck.len() as u64, "connection")
    )?;
    for Stall { finding, .. } in &stuck {
        let process = printable(finding.process.as_deref().unwrap_or_default());
        writeln!(
            out,
            "  {}  {}  {process}",
            finding.subject,
            finding.cause.name()
        )?;
    }
    let confirmed = is_confirmed(options)?;
    if !confirmed {
        writeln!(
            out,
            "Nothing was reset. Add --yes to do it without being asked."
        )?;
    }
    let act = |stall: &Stall| {
        let subject = &stall.finding.subject;
        let (outcome, sentence) = match confirmed.then(|| observer.abort(stall)).transpose()? {
            None => return Ok(json!({"subject": subject, "outcome": "unconfirmed"})),
            Some(Outcome::Reset) => ("reset", "was reset"),
            Some(Outcome::Recovered) => ("recovered", "is no longer stuck, and was left alone"),
            Some(Outcome::Gone) => ("gone", "had already closed"),
        };
        writeln!(out, "{subject} {sentence}.")?;
        Ok(json!({"subject": subject, "outcome": outcome}))
    };
    stuck.into_iter().map(act).collect()
}
