//! Starting and stopping an agent, in the order that the promise needs.

use std::path::PathBuf;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use safetimer_kernel::clock;
use safetimer_kernel::port::Port;
use safetimer_protocol::Node;

use crate::agent::{Agent, Started};
use crate::control;
use crate::engine::Exit;
use crate::network::Programs;
use crate::quorum;
use crate::run_dir::{self, RunDir};
use crate::setup::{Places, Setup};
use crate::store::{self, Store};
use crate::upgrade::{Listener, OldAgent};

/// Runs the agent until SIGTERM or SIGINT, or until another replaces it. With `takeover`, it
/// replaces any that is running.
pub fn run(places: Places, takeover: bool) -> Result<()> {
    // Before any thread starts, so that all inherit the mask.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let program = own_path()?;
    // Each member takes several descriptors, and the usual soft limit is 1,024.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _keep_the_soft_one = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    let old_agent = takeover.then(|| OldAgent::find(&places.run_dir));
    let old_agent = old_agent.transpose()?.flatten();
    let Started {
        agent,
        mut engine,
        run_dir,
        settled,
    } = match &old_agent {
        Some(old_agent) => old_agent.replace(&places, &signals)?,
        None => start_afresh(&places)?,
    };
    agent.start_upkeep(settled)?;
    let control_socket = control::serve(&agent.control, run_dir.control.try_clone()?, settled)?;
    if let Some(old_agent) = old_agent {
        old_agent.dismiss();
    }
    let upgrades = Listener::start(&agent, run_dir, control_socket, program)?;

    while engine.run(&signals) == Exit::Paused {
        upgrades.try_to_pass_on(&agent, &mut engine, &signals);
    }
    upgrades.close();
    run_dir::close(&places.run_dir);
    agent.stop(engine.finish())?;
    log::info!("stopped");
    Ok(())
}

/// The path by which this program was started. A link in it may lead to a newer one by the reload.
fn own_path() -> Result<PathBuf> {
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let real = std::env::current_exe()?;
    let same = called.canonicalize().is_ok_and(|it| it == real);
    Ok(if same {
        std::path::absolute(called)?
    } else {
        real
    })
}

fn start_afresh(places: &Places) -> Result<Started> {
    let setup = Setup::read(places, |keys| quorum::remembered(&places.state_dir, keys))?;
    let advice = "once it has started, `safetimer reload` or `--takeover` replaces it";
    let lock = run_dir::lock(&places.run_dir, advice)?;
    let sockets: Vec<_> = setup.own_sockets().map(Port::open).collect::<Result<_>>()?;
    if sockets.iter().any(Port::is_shared) {
        log::warn!(
            "another program has bound UDP port {}, and may read some of this agent's packets; `ss -uanp` names it",
            setup.port
        );
    }
    let agent = Agent::new(setup, sockets, false, Programs::load)?;
    let cluster = &agent.network.setup.cluster;
    agent.find_leftovers();
    let mut node = recover(&agent)?;
    agent.control.fences.recover();
    agent.start_fence()?;
    // Until the other hosts have been heard, the agent would hand out names that are taken.
    let mut settled = clock::now() + cluster.timing.overdue();
    match &agent.network.programs {
        Programs::Sent(hooks) => agent.start_nic(hooks)?,
        Programs::Quorum(voter) => {
            let voting = agent.quorum().start(voter, &mut node)?;
            if cluster.is_watcher(cluster.me) {
                settled = voting + cluster.timing.interval();
            }
        }
    }
    Ok(Started {
        run_dir: RunDir::open(&places.run_dir, lock)?,
        engine: agent.start_engine(node)?,
        agent,
        settled,
    })
}

/// Follows an agent that has gone: its gates are shut before this one sends anything.
fn recover(agent: &Agent) -> Result<Node> {
    let setup = &agent.network.setup;
    let mut node = agent.new_node();
    if store::in_maintenance(&setup.state_dir) {
        log::info!(
            "this host is in maintenance, and takes no role until `safetimer maintenance off`"
        );
        node.set_maintenance(clock::now(), true);
    }
    agent.shut_gates(&mut node, agent.control.cgroups.on_record()?)?;
    for member in Store::new(&setup.run_dir).members(&setup.cluster, &setup.addresses) {
        node.remember(clock::now(), member);
    }
    Ok(node)
}
