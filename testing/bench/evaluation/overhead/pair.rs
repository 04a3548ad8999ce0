//! One case of the ping-pong, running in a lab of its own.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result};
use safetimer_agent::config::DEFAULT_TIMEOUT;
use safetimer_lab::cluster::says;
use safetimer_lab::{Deployment, Host, Lab, Process};
use safetimer_protocol::Rule;

use super::bare;
use super::ends::{Order, Outcome, READY, VARIABLE};
use crate::BINARY;

const SERVICE_ADDRESSES: [&str; 2] = ["198.51.100.101", "198.51.100.102"];
/// Under `sent`, the longest at which the tracepoints stay attached.
const SHORT_TIMEOUT: Duration = Duration::from_millis(140);
/// A pair that has been fenced never answers.
const LONGEST_TURN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Process,
    Address,
    Host,
}

pub const SCOPES: [Scope; 3] = [Scope::Process, Scope::Address, Scope::Host];

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Unprotected,
    /// With no agent, and [programs that do next to nothing](bare).
    Bare,
    Protected(Rule, Scope),
    /// Only the client's host has an agent, since every packet on the machine pays for each agent's
    /// tracepoints.
    InDoubt,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unprotected => f.write_str("unprotected"),
            Self::Bare => f.write_str("the hooks of a process, reading only the clock"),
            Self::InDoubt => f.write_str("`sent`, process, one end with all tracepoints"),
            Self::Protected(rule, Scope::Process) => write!(f, "`{rule}`, process"),
            Self::Protected(rule, Scope::Address) => write!(f, "`{rule}`, address"),
            Self::Protected(rule, Scope::Host) => write!(f, "`{rule}`, host"),
        }
    }
}

pub struct Pair {
    pub case: Case,
    /// Gone after a failure, since a late answer would be taken for the next.
    control: Option<BufReader<UnixStream>>,
    socket: PathBuf,
    port: u16,
    /// The server's comes first.
    ends: Vec<Process>,
    _hosts: Deployment,
}

impl Pair {
    pub fn start(case: Case) -> Result<Self> {
        let witness = matches!(case, Case::Protected(Rule::Quorum, _)).then_some("c");
        let lab = Lab::builder().hosts(["a", "b"].into_iter().chain(witness));
        let hosts = Deployment::new(lab.build()?, BINARY);
        match case {
            Case::Unprotected => {}
            Case::Bare => hosts.lab.hosts().iter().try_for_each(bare::attach)?,
            Case::Protected(rule, _) => {
                hosts.init(rule, DEFAULT_TIMEOUT)?;
                hosts.start_agents_on(&hosts.names())?;
            }
            Case::InDoubt => {
                hosts.init(Rule::Sent, SHORT_TIMEOUT)?;
                hosts.start_agent("a")?;
            }
        }
        let mut ends = Vec::new();
        let (a, b) = (hosts.host("a"), hosts.host("b"));
        let [client, server] = match case {
            Case::Protected(_, Scope::Address) => SERVICE_ADDRESSES.map(String::from),
            _ => [a, b].map(|host| host.address().to_string()),
        };
        let socket = a.dir().join("ping-pong.sock");
        let driving = format!("client {server} {client} {}", socket.display());
        for (host, address, part) in [
            (b, &server, format!("server {server}")),
            (a, &client, driving),
        ] {
            let end = host.spawn(end(case, host, address)?.env(VARIABLE, part))?;
            says(&end, READY)?;
            ends.push(end);
        }
        if case != Case::InDoubt {
            hosts.calms_down()?;
        }
        Ok(Self {
            case,
            control: None,
            socket,
            port: 7000,
            ends,
            _hosts: hosts,
        })
    }

    /// Replaces the processes at both ends, and their connections.
    pub fn begin_sitting(&mut self) -> Result<()> {
        (self.control, self.port) = (None, self.port + 1);
        for end in &self.ends {
            end.write_stdin(format!("{}\n", self.port).as_bytes())?;
            end.wait_for_text(&format!("{READY} on {}", self.port), LONGEST_TURN)?;
        }
        let control = UnixStream::connect(&self.socket)?;
        control.set_read_timeout(Some(LONGEST_TURN))?;
        self.control = Some(BufReader::new(control));
        Ok(())
    }

    pub fn turn(&mut self, order: Order) -> Result<Outcome> {
        let mut control = self.control.take().context("it has failed before")?;
        let mut line = serde_json::to_string(&order)? + "\n";
        control.get_mut().write_all(line.as_bytes())?;
        line.clear();
        control.read_line(&mut line)?;
        let outcome = serde_json::from_str(&line)?;
        self.control = Some(control);
        Ok(outcome)
    }
}

fn end(case: Case, host: &Host, address: &str) -> Result<Command> {
    let this = env::current_exe()?;
    let mut command = Command::new(&this);
    let scope = match case {
        Case::Protected(_, scope) => Some(scope),
        Case::InDoubt if host.name() == "a" => Some(Scope::Process),
        _ => None,
    };
    if let Some(scope) = scope {
        command = host.safetimer(BINARY);
        let (name, address) = (format!("end-{}", host.name()), format!("{address}/24"));
        command.args(["run", "--name", &name]);
        match scope {
            Scope::Process => &mut command,
            Scope::Address => command.args(["--role", host.name(), "--address", &address]),
            Scope::Host => command.args(["--scope", "host"]),
        };
        command.arg("--").arg(this);
    }
    command.arg("overhead");
    Ok(command)
}
