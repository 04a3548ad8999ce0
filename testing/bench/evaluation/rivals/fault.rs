//! What is done to the active host, and how it is undone.

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use safetimer_lab::cluster::{command_of, outcome};
use safetimer_lab::{Host, now};

use super::rig::{Rig, Side};
use super::setting::Setting;
use super::ticker;
use super::tools::ours::ROLE;
use crate::BINARY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The host is cut off and its daemon stopped, which no peer can tell from a crash. Killing the
    /// daemon would make the kernel that all hosts share tear it down during the failover.
    Crash,
    Pause,
    Cut,
    /// The service is killed.
    Exit,
    Switchover,
    /// SIGTERM to `safetimer run`, or to keepalived.
    Stop,
}

impl Fault {
    /// Returns when it struck.
    pub fn strike(self, rig: &Rig, side: Side) -> Result<Duration> {
        let (daemon, mut struck) = (rig.daemon(side)?, now());
        match self {
            Self::Crash => struck = cut(rig, side, || Ok(kill(daemon, Signal::SIGSTOP)?))?,
            Self::Cut => struck = cut(rig, side, || Ok(()))?,
            Self::Pause => kill(daemon, Signal::SIGSTOP)?,
            Self::Exit => kill(command_of(rig.front(side))?, Signal::SIGKILL)?,
            Self::Stop => rig.front(side).signal(Signal::SIGTERM)?,
            Self::Switchover => {
                let host = rig.host(side);
                let mut order = host.safetimer(BINARY);
                let (code, text) = outcome(host.output(order.args(["switchover", ROLE]))?);
                ensure!(code == 0, text);
            }
        }
        Ok(struck)
    }

    pub fn lift(self, rig: &Rig, side: Side) -> Result<()> {
        if matches!(self, Self::Crash | Self::Pause) {
            kill(rig.daemon(side)?, Signal::SIGCONT)?;
        }
        if matches!(self, Self::Crash | Self::Cut) {
            rig.hosts.lab.heal()?;
        }
        Ok(())
    }

    /// Makes the side a standby again, where it would not become one by itself, or would back off
    /// for longer each time.
    pub fn mend(self, rig: &mut Rig, side: Side) -> Result<()> {
        if matches!(self, Self::Exit | Self::Stop) || rig.setting == Setting::Etcd {
            rig.restart_front(side)?;
        }
        Ok(())
    }
}

/// `tc` takes milliseconds to start and to end, so the cut is dated by the last probe to cross.
fn cut(rig: &Rig, side: Side, then: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let bind = |host: &Host| host.enter(|| Ok(UdpSocket::bind((host.address(), 0))?));
    let (from, to) = (bind(rig.host(side))?, bind(rig.host(side.other()))?);
    from.connect(to.local_addr()?)?;
    from.set_nonblocking(true)?;
    to.set_nonblocking(true)?;
    let mut last = None;
    let probe = || {
        let _cut_off = from.send(&(now().as_nanos() as u64).to_be_bytes());
        let mut sent = [0; 8];
        while to.recv(&mut sent).is_ok() {
            last = Some(Duration::from_nanos(u64::from_be_bytes(sent)));
        }
    };
    ticker::during(probe, || {
        rig.hosts.lab.partition(&[rig.host(side).name()])?;
        then()
    })?;
    last.context("no probe crossed before the cut")
}
