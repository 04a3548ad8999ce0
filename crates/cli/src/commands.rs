//! Each command, as a call into the crate that does the work.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Result, ensure};
use safetimer_agent::doctor::{self, Level};
use safetimer_agent::{config, log};
use safetimer_client::{self as client, Request, Terms, Verdict};
use safetimer_supervisor::{Check, Job, Selection, Unit, lease};

use crate::arguments::{Arguments, Command, Lease, Run, Unprotect};
use crate::globals::Places;
use crate::{metrics, render, teardown};

const UNPROVEN: u8 = 3;
const YOUR_WORD: &str = "nothing was done, because force-quorum needs your word that:
  - every other watcher is powered off or has its agent stopped, and is not just out of reach;
  - you will start them again one at a time, and only where they can reach this host;
  - this host's clock is right.
If one of the first two is false, a role can have two holders. Writes that only the other hosts had
are not on this one. To confirm, run `safetimer force-quorum --others-are-off`.";

/// Returns the exit code.
pub fn execute(arguments: Arguments) -> Result<u8> {
    arguments.logging.apply();
    let places = arguments.places;
    match arguments.command {
        Command::Init {
            hosts,
            rule,
            timeout,
            dir,
        } => {
            let plan = config::Plan {
                hosts,
                rule,
                timeout: timeout.unwrap_or(config::DEFAULT_TIMEOUT),
            };
            let (path, config) = config::init(&plan, &dir)?;
            write!(stdout(), "{}", render::initialised(&path, &config))?;
        }
        Command::Agent { takeover } => {
            let Places {
                config,
                run_dir,
                state_dir,
            } = places;
            safetimer_agent::run(
                safetimer_agent::Places {
                    config,
                    run_dir,
                    state_dir,
                },
                takeover,
            )?;
        }
        Command::Reload => return order(&places.run_dir, Request::Reload),
        Command::Run(run) => return safetimer_supervisor::run(&job(*run, places)?),
        Command::Launch { fd, command } => return safetimer_supervisor::launch(fd, &command),
        Command::Status(format) => {
            let status = client::status(&places.run_dir)?;
            if format.json {
                stdout().write_all(&client::line(&status))?;
            } else {
                write!(stdout(), "{}", render::status(&status))?;
            }
        }
        Command::Watch(format) => watch(&places.run_dir, format.json)?,
        Command::IsDead { name, incarnation } => {
            return Ok(is_dead(
                &places.run_dir,
                name.as_str(),
                incarnation.as_deref(),
            ));
        }
        Command::Switchover { role, to } => {
            let (role, to) = (role.to_string(), to.map(|host| host.to_string()));
            return order(&places.run_dir, Request::Switchover { role, to });
        }
        Command::Maintenance { state } => {
            return order(&places.run_dir, Request::Maintenance { on: state == "on" });
        }
        Command::ForceQuorum { others_are_off } if others_are_off => {
            return order(&places.run_dir, Request::ForceQuorum);
        }
        Command::ForceQuorum { .. } => {
            log::write_error(format!("safetimer: {YOUR_WORD}"));
            return Ok(1);
        }
        Command::Unfence => return order(&places.run_dir, Request::Unfence),
        Command::Unprotect(options) => unprotect(options)?,
        Command::Doctor(format) => return Ok(doctor(&places, format.json)),
        Command::Metrics(options) => metrics::run(&options, &places)?,
        Command::Teardown(options) => return teardown::run(&options, &places),
    }
    Ok(0)
}

/// Exits with 1 if the agent could not carry the request out.
fn order(run_dir: &Path, request: Request) -> Result<u8> {
    match client::order(run_dir, request) {
        Ok(message) => writeln!(stdout(), "{message}")?,
        Err(client::Error::Refused(refusal)) => {
            log::write_error(format!("safetimer: {}", refusal.message));
            return Ok(1);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(0)
}

fn job(run: Run, places: Places) -> Result<Job> {
    let host_scope = run.scope == "host";
    ensure!(
        host_scope || run.exempt.is_empty(),
        "--exempt needs --scope host"
    );
    let preempt = run.preempt.then(|| run.preempt_delay.unwrap_or_default());
    Ok(Job {
        terms: Terms {
            priority: run.priority,
            preempt_ms: preempt.map(|delay| delay.as_millis() as u64),
            unready: false,
            addresses: run.address,
            interface: run.interface,
            host_scope: host_scope.then_some(run.exempt),
            linger_ms: Some(run.linger.as_millis() as u64),
            mute_ms: Some(
                run.max_mute
                    .map_or(u64::MAX, |it| it.as_millis().try_into().unwrap_or(u64::MAX)),
            ),
            reports_start: true,
            reports_promotion: run.on_promote.is_some(),
            no_reset: run.no_reset,
            slice: None,
            service: None,
            stop_ms: Some(run.stop_timeout.as_millis() as u64),
        },
        lease: lease_options(run.outside),
        restart: run.restart,
        on_promote: run.on_promote,
        on_demote: run.on_demote,
        hook_timeout: run.hook_timeout,
        max_backoff: run.max_backoff,
        stop_timeout: run.stop_timeout,
        run_dir: places.run_dir,
        name: run.name,
        role: run.role,
        user: run.user,
        no_net_admin: run.no_net_admin,
        check: run.check.map(|command| Check {
            command,
            interval: run.check_interval,
            timeout: run.check_timeout,
            fall: run.check_fall,
            rise: run.check_rise,
            no_net_admin: run.no_net_admin,
        }),
        watchdog: run.watchdog,
        grace: run.grace,
        command: run.command,
        unit: run.unit.as_deref().map(Unit::find).transpose()?,
    })
}

fn unprotect(options: Unprotect) -> Result<()> {
    let selection = match options.unit {
        Some(unit) => Selection::One(unit),
        None if options.all => Selection::All,
        None => Selection::Disabled,
    };
    let units = safetimer_supervisor::unprotect(&selection)?;
    if let (Selection::One(unit), []) = (selection, &units[..]) {
        writeln!(stdout(), "{unit} is not protected.")?;
    }
    for unit in units {
        writeln!(
            stdout(),
            "{unit} is no longer protected, and has no gate when it starts."
        )?;
    }
    Ok(())
}

fn lease_options(given: Lease) -> Option<lease::Options> {
    Some(lease::Options {
        url: given.lease?,
        term: given.lease_term,
        ca: given.lease_ca,
        cert: given.lease_cert,
        key: given.lease_key,
        user: given.lease_user,
        password_file: given.lease_password_file,
        kubeconfig: given.lease_kubeconfig,
        context: given.lease_context,
        servers: given.lease_server,
    })
}

fn watch(run_dir: &Path, json: bool) -> Result<()> {
    let mut events = client::watch(run_dir)?;
    loop {
        let event = events.next_event()?;
        if json {
            stdout().write_all(&client::line(&event))?;
        } else {
            writeln!(stdout(), "{} {}", event.time, event.change)?;
        }
    }
}

/// It cannot fail: whatever goes wrong, even with its output, the code must not become 0.
fn is_dead(run_dir: &Path, name: &str, incarnation: Option<&str>) -> u8 {
    let (code, text) = match client::is_dead(run_dir, name, incarnation) {
        Ok(Some(member)) => {
            let code = match member.verdict {
                Verdict::Dead => 0,
                Verdict::Alive => 1,
                Verdict::Suspect => UNPROVEN,
            };
            (
                code,
                format!("{}: {}", member.verdict.as_str(), member.subject),
            )
        }
        Ok(None) => {
            let what = incarnation.map_or("member".into(), |id| format!("incarnation {id:?} of"));
            (
                UNPROVEN,
                format!("unknown: this host knows no {what} {name}"),
            )
        }
        Err(error) => {
            log::write_error(format!("safetimer: {error}"));
            (UNPROVEN, "unproven: the agent gave no answer".into())
        }
    };
    let _ = writeln!(stdout(), "{text}");
    code
}

fn doctor(places: &Places, json: bool) -> u8 {
    let findings = doctor::examine(&places.config, &places.run_dir);
    let text = if json {
        client::line(&serde_json::json!({"version": 1, "findings": findings}))
    } else {
        render::findings(&findings).into_bytes()
    };
    let _ = stdout().write_all(&text);
    findings.iter().any(|it| it.level == Level::Fail).into()
}
