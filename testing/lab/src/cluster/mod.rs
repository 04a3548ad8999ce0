//! The harness of the tests: a [`Deployment`] whose wire is captured, and what they wait for in it.
//!
//! No wait is for a length of time. To show that something does not happen, a test waits for
//! evidence that its chance has come and gone: see [`Cluster::beats`], [`Cluster::mutes`],
//! [`Cluster::takes_no_role`] and [`Cluster::spares`].

mod expect;
mod watch;

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::checker::History;
use crate::witness::{Record, Sink};
use crate::{Builder, Deployment, Frame, Lab, Process, Protocol, Wire, now};

pub use crate::deployment::outcome;
pub use expect::{
    PATIENCE, command_of, eventually, exit_code, gated_cgroups, is_running, says, tcp_sockets,
};
pub use watch::{Watch, time_of};

/// Long enough that a busy test machine fences nobody needlessly.
pub const TIMEOUT: Duration = Duration::from_millis(400);
pub const PORT: u16 = 7468;
pub const NOBODY: &str = "65534";

/// A witness needs at least a [`TIMEOUT`] to write this many.
const MUTED_WRITES: u64 = 400;

/// The `safetimer` that cargo has built for the running test or benchmark, which is in `deps`.
pub fn built_binary() -> Result<PathBuf> {
    let test = std::env::current_exe()?;
    let profile = test.ancestors().nth(2).context("it is not cargo's")?;
    let binary = profile.join("safetimer");
    ensure!(
        binary.exists(),
        "first run `cargo build --package safetimer`"
    );
    Ok(binary)
}

/// The fewest hosts that the rule can do with: `a` and `b`, and under `quorum` also `c`.
pub fn smallest_lab(rule: &str) -> Builder {
    let hosts = if rule == "quorum" { 3 } else { 2 };
    Lab::builder().hosts(["a", "b", "c"].into_iter().take(hosts))
}

pub struct Cluster {
    pub wire: Wire,
    sink: Sink,
    timeout: Duration,
    deployment: Deployment,
}

impl Deref for Cluster {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

impl Cluster {
    /// The [smallest lab](smallest_lab) for the rule, with its agents ready.
    pub fn under(rule: &str) -> Result<Self> {
        Self::under_on(rule, smallest_lab(rule))
    }

    pub fn under_on(rule: &str, lab: Builder) -> Result<Self> {
        Self::configure_with(lab, rule, TIMEOUT)?.start_agents()
    }

    /// Hosts `a`, `b` and `c`, whatever the rule.
    pub fn three_under(rule: &str) -> Result<Self> {
        Self::under_on(rule, smallest_lab("quorum"))
    }

    /// Hosts `a` and `b` under the `sent` rule.
    pub fn start() -> Result<Self> {
        Self::under("sent")
    }

    pub fn start_on(lab: Builder) -> Result<Self> {
        Self::under_on("sent", lab)
    }

    /// Hosts `a`, `b` and `c` under the `quorum` rule.
    pub fn quorum() -> Result<Self> {
        Self::under("quorum")
    }

    pub fn quorum_on(lab: Builder) -> Result<Self> {
        Self::under_on("quorum", lab)
    }

    /// Configures the hosts for `sent`, and starts nothing.
    pub fn configure(lab: Builder) -> Result<Self> {
        Self::configure_with(lab, "sent", TIMEOUT)
    }

    pub fn configure_with(lab: Builder, rule: &str, timeout: Duration) -> Result<Self> {
        let lab = lab.build().context("THE KERNEL TESTS CANNOT RUN")?;
        let deployment = Deployment::new(lab, built_binary()?);
        deployment.init(rule, timeout)?;
        Ok(Self {
            wire: deployment.lab.wire()?,
            sink: Sink::open(deployment.lab.switch())?,
            timeout,
            deployment,
        })
    }

    pub fn start_agents(self) -> Result<Self> {
        self.start_agents_on(&self.names())?;
        Ok(self)
    }

    /// For agents that have yet to start.
    pub fn allowing_nobody(self) -> Result<Self> {
        for host in self.lab.hosts() {
            self.edit_config(host.name(), "#allow", &format!("allow = [{NOBODY}]\n#"))?;
        }
        Ok(self)
    }

    /// Runs a copy of the binary, because the build directory may be private.
    pub fn spawn_as_nobody(&self, host: &str, arguments: &[&str]) -> Result<Process> {
        let copy = self.host(host).dir().join("safetimer");
        if !copy.exists() {
            ensure!(
                Command::new("cp")
                    .arg(self.binary())
                    .arg(&copy)
                    .status()?
                    .success()
            );
        }
        let mut command = self.host(host).safetimer("setpriv");
        command.args(["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]);
        command.arg(copy).args(arguments).current_dir("/");
        self.host(host).spawn(&command)
    }

    pub fn status(&self, host: &str) -> Result<Value> {
        let (code, text) = self.output(host, &["status", "--json"])?;
        ensure!(code == 0, text);
        Ok(serde_json::from_str(&text)?)
    }

    pub fn is_dead(&self, host: &str, member: &str) -> Result<i32> {
        Ok(self.output(host, &["is-dead", member])?.0)
    }

    pub fn watch(&self, host: &str) -> Result<Watch> {
        self.spawn(host, &["watch", "--json"]).map(Watch)
    }

    /// Starts the witness service with no gate.
    pub fn ungated_witness(&self, host: &str) -> Result<Process> {
        self.spawn(host, &["witness", &self.sink.address().to_string(), "2min"])
    }

    /// Starts the witness service under `safetimer run` with these options.
    pub fn witness(&self, host: &str, options: &[&str]) -> Result<Process> {
        let sink = self.sink.address().to_string();
        let binary = self.binary().to_string_lossy();
        let service = ["--", &binary, "witness", &sink, "2min"];
        self.spawn(host, &[&["run"], options, &service].concat())
    }

    /// The witness holds the role `db` on `a`, and stands by on `b`.
    pub fn primary_and_standby(&self) -> Result<(Process, Process)> {
        let primary = self.witness("a", &["--role", "db"])?;
        self.serves("a", now())?;
        let standby = self.witness("b", &["--role", "db"])?;
        says(&standby, "standing by")?;
        Ok((primary, standby))
    }

    /// Waits for a write from this host that is generated after `since`, and returns its tenure.
    pub fn serves(&self, host: &str, since: Duration) -> Result<u64> {
        let record = |frame: &Frame| Record::decode(frame.packet()?.payload);
        let fresh = |frame: &Frame| {
            &*frame.host == host && record(frame).is_some_and(|record| record.generated > since)
        };
        let frame = self.wire.wait_for(fresh, PATIENCE);
        let frame = frame.with_context(|| format!("{host} does not serve"))?;
        Ok(record(&frame).unwrap().tenure)
    }

    /// Waits until `host` knows that the member is alive, and ready for its role.
    pub fn stands_by(&self, host: &str, member: &str) -> Result<()> {
        let is_ready =
            |it: &Value| it["verdict"] == "alive" && it["candidacy"]["state"] == "standby";
        eventually(&format!("{host} knows that {member} stands by"), || {
            let status = self.status(host)?;
            let mut members = status["members"].as_array().into_iter().flatten();
            Ok(members.any(|it| it["member"] == member && is_ready(it)))
        })
    }

    /// Waits until the host's agent has been seen to send heartbeats for this many more timeouts.
    pub fn beats(&self, host: &str, timeouts: u32) -> Result<()> {
        self.beats_since(host, now(), timeouts)
    }

    /// The same, for every host.
    pub fn all_beat(&self, timeouts: u32) -> Result<()> {
        let since = now();
        (self.names().iter()).try_for_each(|host| self.beats_since(host, since, timeouts))
    }

    fn beats_since(&self, host: &str, since: Duration, timeouts: u32) -> Result<()> {
        await_heartbeats(&self.wire, host, since, self.timeout, timeouts)
    }

    /// Waits until the host's gates have dropped a timeout's worth of further writes by a witness.
    pub fn mutes(&self, host: &str) -> Result<()> {
        let enough = self.host(host).discarded_packets()? + MUTED_WRITES;
        eventually(&format!("{host} mutes a witness that keeps trying"), || {
            Ok(self.host(host).discarded_packets()? >= enough)
        })
    }

    /// The host's agent [beats](Self::beats) for this long, and then says that it holds no role.
    pub fn takes_no_role(&self, host: &str, timeouts: u32) -> Result<()> {
        self.beats(host, timeouts)?;
        let status = self.status(host)?;
        let roles = status["roles"].as_array().context("no roles")?;
        ensure!(
            roles.iter().all(|it| it["host"] != host),
            "{host} holds a role: {roles:?}"
        );
        Ok(())
    }

    /// Waits until the watch has shown every verdict up to now. A control member lives and ends on
    /// `host`, and its verdict comes after those.
    pub fn catches_up(&self, watch: &Watch, host: &str) -> Result<()> {
        let name = format!("control-{}", now().as_nanos());
        let (code, text) = self.output(host, &["run", "--name", &name, "true"])?;
        ensure!(code == 0, "the control member failed: {text}");
        watch.wait("dead", &name).map(drop)
    }

    /// The host [beats](Self::beats) for this long, and the watch never calls its member dead.
    pub fn spares(&self, watch: &Watch, host: &str, timeouts: u32) -> Result<()> {
        self.beats(host, timeouts)?;
        self.catches_up(watch, host)?;
        watch.assert_never_dead(host);
        Ok(())
    }

    pub fn history(&self) -> Result<History> {
        Ok(History::from_frames(&self.wire.frames()?))
    }

    /// The host of each tenure in turn, after checking that no two overlap.
    pub fn holders(&self) -> Result<Vec<String>> {
        let history = self.history()?;
        assert_eq!(history.overlaps(), [], "split brain");
        Ok(history
            .tenures()
            .iter()
            .map(|it| it.host.to_string())
            .collect())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // The test runner shows this only for a test that fails.
        for (host, agent) in self.agents() {
            for line in agent.lines() {
                eprintln!("[{host}] {}", line.text);
            }
        }
    }
}

/// Waits until the host has been seen to send heartbeats for this many timeouts after `since`.
pub fn await_heartbeats(
    wire: &Wire,
    host: &str,
    since: Duration,
    timeout: Duration,
    timeouts: u32,
) -> Result<()> {
    let (mut last, mut running) = (since, Duration::ZERO);
    let enough = |frame: &Frame| {
        // An agent that is on time leaves no longer gap. The rest is a stall of the machine.
        let longest_gap = match frame {
            _ if frame.host != host || frame.time <= last => return false,
            _ if is_heartbeat(frame) => timeout / 2,
            // Of heartbeats to watchers that have long been out of reach, nothing else shows.
            _ if asks_for_a_neighbour(frame) => Duration::from_secs(1),
            _ => return false,
        };
        running += (frame.time - last).min(longest_gap);
        last = frame.time;
        running >= timeout * timeouts
    };
    let frame = wire.wait_for(enough, PATIENCE);
    (frame.map(drop)).with_context(|| format!("{host} does not send heartbeats"))
}

/// Of either rule, going by the packet's magic and its kind.
fn is_heartbeat(frame: &Frame) -> bool {
    let payload = frame.packet().map(|packet| packet.payload);
    matches!(payload, Some([b'S', b'T', b'M', b'R', _, 1 | 4, ..]))
}

/// An ARP request, or a neighbour solicitation.
fn asks_for_a_neighbour(frame: &Frame) -> bool {
    match frame.packet() {
        None => matches!(frame.bytes.get(12..22), Some([8, 6, .., 0, 1])),
        Some(packet) => packet.protocol == Protocol::Other(58) && frame.bytes.get(54) == Some(&135),
    }
}
