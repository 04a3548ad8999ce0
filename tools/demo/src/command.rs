//! `safetimer demo`: plays each fault, and prints it as soon as it is over.

mod render;

use std::env;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::time::Duration;

use anyhow::Result;
use safetimer_agent::config::parse_duration;

use crate::Demo;
use crate::report::{Detector, Fault, Run, Scene};
use crate::service::Service;
use render::Style;

#[derive(clap::Args)]
#[command(
    after_help = "It needs root on Linux, and touches none of this machine's interfaces. \
It exits with 1 if SafeTimer lets a split-brain write through, and with 2 if it cannot run."
)]
pub struct Options {
    /// The service to fail over; `auto` is Redis if redis-server is in PATH
    #[arg(long, value_enum, default_value = "auto")]
    service: Choice,
    /// The timeout of both detectors, from 20ms to 500ms
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "100ms")]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    Auto,
    Redis,
    Builtin,
}

/// Returns the exit code.
pub fn run(options: &Options) -> Result<u8> {
    let service = match options.service {
        Choice::Auto => Service::redis().unwrap_or(Service::Builtin),
        Choice::Redis => Service::redis()?,
        Choice::Builtin => Service::Builtin,
    };
    let demo = Demo::new(service, options.timeout)?;
    let (style, json) = (style(), options.json);
    let show = |text: String| stdout().write_all(if json { b"" } else { text.as_bytes() });

    let mut report = demo.report();
    show(style.introduction(&report))?;
    for fault in Fault::ALL {
        let scene = Scene {
            fault,
            plain: play(&demo, fault, Detector::Plain)?,
            safetimer: play(&demo, fault, Detector::SafeTimer)?,
        };
        show(style.scene(report.scenes.len() + 1, &scene))?;
        report.scenes.push(scene);
    }
    show(style.summary(&report))?;
    if json {
        stdout().write_all(&safetimer_client::line(&report))?;
    }
    Ok((!report.promise_held()).into())
}

/// On a terminal, a passing line says what is being played.
fn play(demo: &Demo, fault: Fault, detector: Detector) -> Result<Run> {
    let status = |text: &str| {
        if stderr().is_terminal() && stdout().is_terminal() {
            let _ = write!(stderr(), "\r{text:60}\r{text}");
        }
    };
    status(&render::playing(fault, detector));
    let run = demo.play(fault, detector);
    status("");
    run
}

fn style() -> Style {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(variable);
    let dumb = variable("TERM").is_some_and(|term| term == "dumb");
    Style {
        colour: stdout().is_terminal() && variable("NO_COLOR").is_none() && !dumb,
        unicode: locale.is_some_and(|locale| locale.to_lowercase().contains("utf")),
    }
}
