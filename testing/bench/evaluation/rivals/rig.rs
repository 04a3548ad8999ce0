//! One setting, running in a lab of its own.

use std::net::UdpSocket;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use safetimer_lab::cluster::{command_of, outcome};
use safetimer_lab::{Deployment, Host, Lab, Process, now};
use safetimer_protocol::Rule;

use super::setting::{Service, Setting};
use super::tools::{DISCARD, Words, bird, etcd, keepalived, ours};
use crate::BINARY;

/// One of the two hosts that compete. A third host only votes.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    A,
    B,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

#[derive(PartialEq)]
enum Standing {
    Up,
    Standby,
    Out,
}

pub struct Rig {
    pub setting: Setting,
    /// On each side, the process that tells of its state.
    fronts: Vec<Process>,
    _etcd_members: Vec<Process>,
    _sink: UdpSocket,
    pub hosts: Deployment,
}

impl Rig {
    pub fn start(setting: Setting) -> Result<Self> {
        let votes = matches!(setting, Setting::Ours(Rule::Quorum, ..) | Setting::Etcd);
        let hosts = ["a", "b", "c"].into_iter().take(if votes { 3 } else { 2 });
        let hosts = Deployment::new(Lab::builder().hosts(hosts).build()?, BINARY);
        let lab = &hosts.lab;
        // Sets the switch up for cuts, which would make the first one slower than the rest.
        lab.heal()?;
        if let Setting::Ours(rule, timeout, _) = setting {
            hosts.init(rule, timeout)?;
            hosts.start_agents_on(&hosts.names())?;
        }
        let switch = lab.switch();
        let mut rig = Self {
            setting,
            fronts: Vec::new(),
            _etcd_members: match setting {
                Setting::Etcd => etcd::members(lab)?,
                _ => Vec::new(),
            },
            _sink: switch.enter(|| Ok(UdpSocket::bind((switch.address(), DISCARD))?))?,
            hosts,
        };
        for side in Side::BOTH {
            rig.pin_gateway(side)?;
            rig.fronts.push(rig.spawn_front(side)?);
        }
        Ok(rig)
    }

    /// One that does not start must not cost a long run its other results.
    pub fn try_start(setting: Setting) -> Option<Self> {
        let started = Self::start(setting).or_else(|_| Self::start(setting));
        (started.inspect_err(|error| eprintln!("{setting} is left out: {error:#}"))).ok()
    }

    pub fn start_all(settings: &[Setting]) -> Vec<Self> {
        settings
            .iter()
            .copied()
            .filter_map(Self::try_start)
            .collect()
    }

    /// A host in service knows its gateway, and would not ask for it from the service address.
    fn pin_gateway(&self, side: Side) -> Result<()> {
        let (address, mac) = (
            self.hosts.lab.switch().address(),
            self.hosts.lab.switch().mac(),
        );
        let line = format!("neighbour replace {address} lladdr {mac} dev eth0 nud permanent");
        let output = (self.host(side)).output(Command::new("ip").args(line.split(' ')))?;
        let (code, text) = outcome(output);
        ensure!(code == 0, text);
        Ok(())
    }

    fn spawn_front(&self, side: Side) -> Result<Process> {
        let (lab, host) = (&self.hosts.lab, self.host(side));
        host.spawn(&match self.setting {
            Setting::Ours(.., service) => ours::front(lab, host, service),
            Setting::Keepalived(advert) => keepalived::front(host, advert)?,
            Setting::Bfd(interval, multiplier) => bird::front(lab, host, interval, multiplier)?,
            Setting::Etcd => etcd::front(lab, host)?,
        })
    }

    pub fn restart_front(&mut self, side: Side) -> Result<()> {
        let front = self.front(side);
        if self.setting == Setting::Etcd {
            etcd::end(front)?;
        } else {
            let _already_ended = front.signal(Signal::SIGTERM);
            front.wait(Duration::from_secs(3))?;
        }
        self.fronts[side as usize] = self.spawn_front(side)?;
        Ok(())
    }

    pub fn host(&self, side: Side) -> &Host {
        &self.hosts.lab.hosts()[side as usize]
    }

    pub fn front(&self, side: Side) -> &Process {
        &self.fronts[side as usize]
    }

    /// The process that sends the side's heartbeats.
    pub fn daemon(&self, side: Side) -> Result<Pid> {
        let process = match self.setting {
            Setting::Ours(..) => &self.hosts.agent(self.host(side).name()),
            _ => self.front(side),
        };
        ensure!(process.status()?.is_none(), "its daemon has ended");
        match self.setting {
            Setting::Keepalived(_) => command_of(process),
            _ => Ok(Pid::from_raw(process.pid().cast_signed())),
        }
    }

    pub fn words(&self) -> Words {
        match self.setting {
            Setting::Ours(.., Service::Watched) => ours::WATCH,
            Setting::Ours(..) => ours::RUN,
            Setting::Keepalived(_) => keepalived::WORDS,
            Setting::Bfd(..) => bird::WORDS,
            Setting::Etcd => etcd::WORDS,
        }
    }

    fn standing(&self, side: Side) -> Standing {
        let (words, lines) = (self.words(), self.front(side).lines());
        let latest = lines.iter().rev().find_map(|line| {
            let has = |any: &[&str]| any.iter().any(|it| line.text.contains(it));
            (has(&[words.up]).then_some(Standing::Up))
                .or(has(words.standby).then_some(Standing::Standby))
                .or(has(words.out).then_some(Standing::Out))
        });
        let runs = matches!(self.front(side).status(), Ok(None));
        latest.filter(|_| runs).unwrap_or(Standing::Out)
    }

    /// The side that serves, if the other is ready for it to fail.
    pub fn active(&self) -> Option<Side> {
        match Side::BOTH.map(|side| self.standing(side)) {
            [_, Standing::Up] if self.setting.only_reports() => Some(Side::A),
            _ if self.setting.only_reports() => None,
            [Standing::Up, Standing::Standby] => Some(Side::A),
            [Standing::Standby, Standing::Up] => Some(Side::B),
            _ => None,
        }
    }

    /// Waits for an [active](Self::active) side.
    pub fn settle(&self, deadline: Duration) -> Result<Side> {
        let last = |side| self.front(side).lines().pop().map(|line| line.text);
        while now() < deadline {
            if let Some(side) = self.active() {
                return Ok(side);
            }
            sleep(Duration::from_millis(10));
        }
        (self.active()).with_context(|| format!("it does not settle: {:?}", Side::BOTH.map(last)))
    }

    /// The failovers, or the reports of a death, so far.
    pub fn alarms(&self) -> usize {
        let alarm = self.words().alarm;
        // Both ends of a BFD session would report the same flap.
        let tellers = &self.fronts[usize::from(self.setting.only_reports())..];
        let lines = tellers.iter().flat_map(Process::lines);
        lines.filter(|line| line.text.contains(alarm)).count()
    }
}
