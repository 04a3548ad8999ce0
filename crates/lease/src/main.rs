//! `safetimer-lease`: holds one member's role in etcd or Kubernetes, for `safetimer run --lease`.
//!
//! | thread | does | may wait for |
//! | --- | --- | --- |
//! | main | the gate, and the agent's side of the control protocol | nothing, until the end |
//! | `election` | requests to the coordinator | the network, files, credential plugins |

mod address;
mod cell;
mod election;
mod member;
mod session;
mod store;
mod term;
mod vigil;

use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::process;
use safetimer_supervisor::lease::{PROGRAM, SERVE, SWEEP};

const USAGE: &str = "Holds a role in etcd or Kubernetes. It is started by `safetimer run --lease`, \
and takes its options from there: see `safetimer run --help`.";

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let verb = arguments.first().and_then(|verb| verb.to_str());
    let outcome = match (verb, arguments.get(1)) {
        (Some(SERVE), Some(fd)) => serve(&fd.to_string_lossy()),
        (Some(SWEEP), Some(dir)) => Hierarchy::find().map(|it| cell::sweep(&it, dir.as_ref())),
        (Some("--version" | "-V"), None) => {
            println!("{PROGRAM} {}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
        (Some("--help" | "-h"), None) => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return 2.into();
        }
    };
    if let Err(error) = outcome {
        eprintln!("{PROGRAM}: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn serve(fd: &str) -> Result<()> {
    // systemd signals every process of a service, and the lease must outlast the command.
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM]).thread_block()?;
    let fd = process::take_handed_down(fd.parse().context(USAGE)?).context(USAGE)?;
    member::serve(UnixStream::from(fd))
}
