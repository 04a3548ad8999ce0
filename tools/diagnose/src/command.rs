//! `safetimer diagnose`.

mod abort;
mod files;
mod html;
mod options;
mod piped;
mod plot;
mod text;
mod timeline;
mod watch;

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::muted::Muted;
use safetimer_kernel::sock_diag;

use crate::case::{Case, Settings};
use crate::live::{Muting, Observer};
use crate::sockets::Gate;
use crate::words::printable;
pub use options::Options;

/// Without the privileges to read gates, a muted socket is reported as any local drop is.
fn gates() -> Muting {
    let muted = Muted::find().unwrap_or_default();
    Box::new(move |socket| {
        let (local, remote) = (socket.id.local().ip(), socket.id.remote().ip());
        let leaves = !remote.is_loopback() && remote != local;
        (muted.cgroups.get(&socket.cgroup).cloned().map(Gate::Member))
            .or((leaves && muted.addresses.contains(&local)).then_some(Gate::Address))
            .or((leaves && muted.host).then_some(Gate::Host))
    })
}

fn observer(options: &Options, settings: &Settings) -> Result<Observer> {
    if let Some(name) = &options.netns {
        let named = Path::new("/run/netns").join(name);
        let path = match name.parse::<u32>() {
            Ok(pid) if !named.exists() => format!("/proc/{pid}/ns/net").into(),
            _ if name.contains('/') => name.into(),
            _ => named,
        };
        sock_diag::enter_namespace(&path)
            .with_context(|| format!("cannot enter the network namespace at {}", path.display()))?;
    }
    Observer::new(settings, gates)
}

pub fn run(options: &Options) -> Result<u8> {
    let settings = Settings {
        min_stall: options.min_stall,
        plots: options.html.is_some(),
        as_of: options.as_of,
    };
    if options.watch {
        ensure!(
            options.abort.is_empty() || options.yes,
            "--watch cannot stop to ask, so --abort needs --yes"
        );
        return watch::run(options, &mut observer(options, &settings)?);
    }
    if let Some(page) = &options.html {
        html::check_target(page)?;
    }
    let mut case = Case::new(settings);
    let files = files::chosen(options);
    files::read(&mut case, &files, &options.baseline)?;
    let mut live = None;
    if files.is_empty() || options.live || options.netns.is_some() {
        ensure!(
            options.baseline.is_empty() || !files.is_empty(),
            "--baseline needs a log to compare with it"
        );
        let mut observer = observer(options, &settings)?;
        let survey = observer.survey(options.interval)?;
        case.add_live("live", &survey);
        live = Some((observer, survey.stalls));
    }
    let report = case.finish();

    if let Some(page) = &options.html {
        std::fs::write(page, html::page(&report))
            .with_context(|| format!("cannot write {}", page.display()))?;
    }
    for warning in &report.warnings {
        let _ = writeln!(std::io::stderr(), "safetimer: warning: {warning}");
    }
    // A reader that has left, as `head` does, must not turn a finding into success.
    let print = |text: String| match stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    };
    if !options.json {
        print(text::Style::for_stdout().report(&report, options.all))?;
        if let Some(page) = &options.html {
            print(format!("Wrote {}.\n", printable(&page.to_string_lossy())))?;
        }
    }
    let mut aborts = None;
    if let Some((observer, stalls)) = live.as_mut().filter(|_| !options.abort.is_empty()) {
        aborts = Some(abort::run(options, observer, stalls.iter())?);
    }
    if options.json {
        let mut json = serde_json::to_value(&report)?;
        if let Some(aborts) = aborts {
            json["aborts"] = aborts.into();
        }
        print(format!("{json}\n"))?;
    }
    Ok(if report.conclusive {
        u8::from(!report.findings.is_empty())
    } else {
        2
    })
}
