//! Each command, as a call into the crate that does the work.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Result, ensure};
use safetimer_agent::doctor::{self, Level};
use safetimer_agent::{assessment, config, log};
use safetimer_client::{self as client, Request, Terms, Verdict};
use safetimer_protocol::Name;
use safetimer_supervisor::{Check, Job, Selection, Unit, lease};

use crate::arguments::{Arguments, Command, Lease, Run, Unprotect};
use crate::globals::Places;
use crate::{headlines, history, metrics, render, teardown};

const UNPROVEN: u8 = 3;
const YOUR_WORD: &str = "nothing was done, because force-quorum needs your word that:
  - every other watcher is powered off or has had its agent exit on SIGTERM, and is not just out of
  reach, and that has been so for longer than the longest timeout in any host's file;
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
        Command::Status { format, check } => return status(&places.run_dir, format.json, check),
        Command::History { role, format } => {
            let failovers = client::history(&places.run_dir, role.map(|it| it.to_string()))?;
            stdout().write_all(&match format.json {
                true => client::line(&serde_json::json!({"version": 1, "failovers": failovers})),
                false => history::text(&failovers).into_bytes(),
            })?;
        }
        Command::OkToStop { host } => return ok_to_stop(&places.run_dir, host),
        Command::Pause { state, role } => {
            let (on, role) = (state == "on", role.map(|it| it.to_string()));
            return order(&places.run_dir, Request::Pause { on, role });
        }
        Command::Forget { role } => {
            let role = role.to_string();
            return order(&places.run_dir, Request::Forget { role });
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

fn status(run_dir: &Path, json: bool, check: bool) -> Result<u8> {
    let status = client::status(run_dir)?;
    let objections = Some(headlines::objections(&status)).filter(|it| check && !it.is_empty());
    let text = match &objections {
        _ if json => client::line(&status),
        Some(objections) => objections.clone().into_bytes(),
        None if check => headlines::all(&status).into_bytes(),
        None => render::status(&status).into_bytes(),
    };
    // A reader that has left must not turn an objection into a success.
    let written = stdout().write_all(&text);
    objections.map_or(written.map(|()| 0).map_err(Into::into), |_| Ok(1))
}

fn ok_to_stop(run_dir: &Path, host: Option<Name>) -> Result<u8> {
    let status = client::status(run_dir)?;
    let host = host.map_or(status.host.clone(), |it| it.to_string());
    ensure!(
        status.hosts.iter().any(|it| it.host == host),
        "{host:?} is not in [hosts]"
    );
    let harms = assessment::harms_of_stopping(&status, &host);
    let mut text = match harms.is_empty() {
        true => format!("It is safe to stop {host}, if you stop no other host meanwhile.\n"),
        false => format!("Do not stop {host} now:\n"),
    };
    text.extend(harms.iter().map(|it| format!("  {it}\n")));
    let held = status
        .overview
        .iter()
        .filter(|it| it.state == "held" && it.host.as_ref() == Some(&host));
    for role in held.filter(|_| harms.is_empty()) {
        text += &format!(
            "  `{}` will move, to {}\n",
            role.role,
            role.successors.join(" or ")
        );
    }
    let _the_code_tells = stdout().write_all(text.as_bytes());
    Ok((!harms.is_empty()).into())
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
            reports_serving: true,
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
