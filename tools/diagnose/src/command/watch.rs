//! `--watch`: each stall as it begins, and as it ends.

use std::collections::HashMap;
use std::io::{Write, stderr, stdout};
use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};

use super::abort;
use super::options::Options;
use super::text::{Style, groups};
use crate::case::{Case, Settings};
use crate::finding::{Cause, Finding};
use crate::live::Observer;

/// A stall is over once this many surveys in a row lack it, so that a lossy path is reported once.
const CLEAR_SURVEYS: u32 = 3;

pub fn run(options: &Options, observer: &mut Observer) -> Result<u8> {
    let style = Style::for_stdout();
    let mut absences = HashMap::<(String, Cause), u32>::new();
    writeln!(stderr(), "Watching for stalls. Press Ctrl-C to stop.")?;
    loop {
        let survey = observer.survey(options.interval)?;
        let mut case = Case::new(Settings::default());
        case.add_live("live", &survey);
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let emit = |event: &str, mut fields: Value| {
            (fields["event"], fields["time"]) = (event.into(), time.as_str().into());
            writeln!(stdout(), "{fields}")
        };

        absences.values_mut().for_each(|it| *it += 1);
        let mut begun = case.finish().findings;
        begun.retain(|it: &Finding| absences.insert((it.subject.clone(), it.cause), 0).is_none());
        if options.json {
            begun.iter().try_for_each(|it| emit("stall", json!(it)))?;
        } else {
            for group in groups(&begun) {
                write!(stdout(), "\n{time}\n{}", style.group(&group, options.all))?;
            }
        }
        for ((subject, cause), _) in absences.extract_if(|_, it| *it >= CLEAR_SURVEYS) {
            match options.json {
                true => emit("cleared", json!({"subject": subject, "cause": cause}))?,
                false => writeln!(
                    stdout(),
                    "\n{time}  {subject} is no longer {}.",
                    cause.name()
                )?,
            }
        }
        for aborted in abort::run(options, observer, survey.stalls.iter())? {
            if options.json {
                emit("abort", aborted)?;
            }
        }
    }
}
