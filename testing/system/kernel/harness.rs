//! A lab with an agent on each host.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use safetimer_lab::checker::History;
use safetimer_lab::witness::{Record, Sink};
use safetimer_lab::{Builder, Host, Lab, Line, Process, Stream, Wire, now};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_safetimer");
/// Long enough that a busy test machine fences nobody needlessly.
pub const TIMEOUT: Duration = Duration::from_millis(400);
/// Bounds every wait. No test depends on how fast anything is.
pub const PATIENCE: Duration = Duration::from_secs(20);
pub const PORT: u16 = 7468;
pub const NOBODY: &str = "65534";

/// Lets this many timeouts pass, to show that something does not happen.
pub fn pass(timeouts: u32) {
    std::thread::sleep(TIMEOUT * timeouts);
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = now() + PATIENCE;
    while !holds()? {
        ensure!(now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

pub fn says(process: &Process, text: &str) -> Result<Line> {
    let line = process.wait_for_line(|line| line.text.contains(text), PATIENCE);
    line.with_context(|| format!("expected {text:?}"))
}

pub fn exit_code(process: &Process) -> Result<i32> {
    (process.wait(PATIENCE)?.code()).context("it was killed by a signal")
}

/// The exit code, and both streams as text.
pub fn outcome(output: Output) -> (i32, String) {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.code().unwrap_or(-1), text)
}

pub struct Cluster {
    agents: Mutex<HashMap<String, Arc<Process>>>,
    pub wire: Wire,
    sink: Sink,
    pub lab: Lab,
}

impl Cluster {
    /// Hosts `a` and `b`, with their agents ready.
    pub fn start() -> Result<Self> {
        Self::start_on(Lab::builder())
    }

    pub fn start_on(lab: Builder) -> Result<Self> {
        Self::configure(lab)?.start_agents()
    }

    /// Hosts `a`, `b` and `c` under the `quorum` rule, with their agents ready.
    pub fn quorum() -> Result<Self> {
        Self::quorum_on(Lab::builder().hosts(["a", "b", "c"]))
    }

    pub fn quorum_on(lab: Builder) -> Result<Self> {
        Self::configure_with(lab, "quorum", TIMEOUT)?.start_agents()
    }

    pub fn start_agents(self) -> Result<Self> {
        let hosts = self.lab.hosts().iter();
        let agents = hosts.map(|host| self.spawn_agent(host.name()));
        for agent in agents.collect::<Result<Vec<_>>>()? {
            says(&agent, "ready")?;
        }
        Ok(self)
    }

    /// Gives each host its copy of what `init` writes, and starts nothing.
    pub fn configure(lab: Builder) -> Result<Self> {
        Self::configure_with(lab, "sent", TIMEOUT)
    }

    pub fn configure_with(lab: Builder, rule: &str, timeout: Duration) -> Result<Self> {
        let lab = lab.build().context("THE KERNEL TESTS CANNOT RUN")?;
        lab.configure(BINARY, rule, timeout)?;
        Ok(Self {
            agents: Mutex::default(),
            wire: lab.wire()?,
            sink: Sink::open(lab.switch())?,
            lab,
        })
    }

    pub fn host(&self, name: &str) -> &Host {
        self.lab.host(name)
    }

    pub fn edit_config(&self, host: &str, from: &str, to: &str) -> Result<()> {
        let path = self.host(host).config_path();
        let text = fs::read_to_string(&path)?;
        ensure!(text.contains(from), "no {from:?} in the configuration");
        Ok(fs::write(path, text.replace(from, to))?)
    }

    /// For agents that have yet to start.
    pub fn allowing_nobody(self) -> Result<Self> {
        for host in self.lab.hosts() {
            self.edit_config(host.name(), "#allow", &format!("allow = [{NOBODY}]\n#"))?;
        }
        Ok(self)
    }

    pub fn run_dir(&self, host: &str) -> PathBuf {
        let command = self.command(host, &[]);
        let mut variables = command.get_envs();
        let found = variables.find(|(key, _)| *key == "SAFETIMER_RUN_DIR");
        found.and_then(|(_, value)| value).unwrap().into()
    }

    pub fn command(&self, host: &str, arguments: &[&str]) -> Command {
        let mut command = self.host(host).safetimer(BINARY);
        command.args(arguments);
        command
    }

    /// `safetimer` is `$0` in the script.
    pub fn shell(&self, host: &str, script: &str) -> Result<Process> {
        let mut command = self.host(host).safetimer("bash");
        self.host(host).spawn(command.args(["-c", script, BINARY]))
    }

    pub fn spawn(&self, host: &str, arguments: &[&str]) -> Result<Process> {
        self.host(host).spawn(&self.command(host, arguments))
    }

    pub fn output(&self, host: &str, arguments: &[&str]) -> Result<(i32, String)> {
        Ok(outcome(
            self.host(host).output(&self.command(host, arguments))?,
        ))
    }

    /// Runs a copy of the binary, because the build directory may be private.
    pub fn spawn_as_nobody(&self, host: &str, arguments: &[&str]) -> Result<Process> {
        let copy = self.host(host).dir().join("safetimer");
        if !copy.exists() {
            ensure!(
                Command::new("cp")
                    .arg(BINARY)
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

    pub fn spawn_agent(&self, host: &str) -> Result<Arc<Process>> {
        self.agents.lock().unwrap().remove(host);
        let agent = Arc::new(self.spawn(host, &["agent"])?);
        (self.agents.lock().unwrap()).insert(host.into(), Arc::clone(&agent));
        Ok(agent)
    }

    /// Kills the host's agent if it has one, and waits for a new one to be ready.
    pub fn start_agent(&self, host: &str) -> Result<()> {
        says(&*self.spawn_agent(host)?, "ready").map(drop)
    }

    pub fn agent(&self, host: &str) -> Arc<Process> {
        Arc::clone(&self.agents.lock().unwrap()[host])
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
        let service = ["--", BINARY, "witness", &sink, "2min"];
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
        let record = |frame: &safetimer_lab::Frame| Record::decode(frame.packet()?.payload);
        let fresh = |frame: &safetimer_lab::Frame| {
            &*frame.host == host && record(frame).is_some_and(|record| record.generated > since)
        };
        let frame = self.wire.wait_for(fresh, PATIENCE);
        let frame = frame.with_context(|| format!("{host} does not serve"))?;
        Ok(record(&frame).unwrap().tenure)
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
        for (host, agent) in self.agents.get_mut().unwrap() {
            for line in agent.lines() {
                eprintln!("[{host}] {}", line.text);
            }
        }
    }
}

pub struct Watch(pub Process);

impl Watch {
    fn parse(line: &Line) -> Option<Value> {
        (line.stream == Stream::Stdout).then(|| serde_json::from_str(&line.text).unwrap())
    }

    pub fn wait_for(&self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let wanted = |line: &Line| Self::parse(line).is_some_and(|event| wanted(&event));
        Ok(Self::parse(&self.0.wait_for_line(wanted, PATIENCE)?).unwrap())
    }

    pub fn wait(&self, event: &str, member: &str) -> Result<Value> {
        let found = self.wait_for(|it| it["event"] == event && it["member"] == member);
        found.with_context(|| format!("{member} is never {event}"))
    }

    /// Waits for a `suspect` whose reason has these words.
    pub fn suspects(&self, member: &str, words: &str) -> Result<Value> {
        let gives = |it: &Value| it["reason"].as_str().is_some_and(|why| why.contains(words));
        self.wait_for(|it| it["event"] == "suspect" && it["member"] == member && gives(it))
    }

    /// The verdicts on a member so far.
    pub fn verdicts(&self, member: &str) -> Vec<String> {
        let events = self.0.lines();
        let events = events.iter().filter_map(Self::parse);
        (events.filter(|it| it["member"] == member))
            .map(|it| it["event"].as_str().unwrap().into())
            .collect()
    }

    pub fn assert_never_dead(&self, member: &str) {
        let verdicts = self.verdicts(member);
        assert!(verdicts.iter().any(|it| it == "alive"), "{verdicts:?}");
        assert!(verdicts.iter().all(|it| it != "dead"), "{verdicts:?}");
    }
}

/// When the agent announced an event, on the lab's clock. The time at which the line was read
/// would be later, and would forgive a late packet.
pub fn time_of(event: &Value) -> Duration {
    let announced = humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap();
    let reading = now();
    reading - SystemTime::now().duration_since(announced).unwrap()
}

/// The process that `run` started for its command.
pub fn command_of(run: &Process) -> Result<nix::unistd::Pid> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid()))?;
    let first = children.split_whitespace().next().context("no child")?;
    Ok(nix::unistd::Pid::from_raw(first.parse()?))
}

/// Whether a process exists and is not a zombie.
pub fn is_running(pid: nix::unistd::Pid) -> bool {
    safetimer_kernel::process::Status::of(pid).is_ok_and(|status| status.state != b'Z')
}

/// The cgroups of a host's members.
pub fn cells(host: &Host) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(host.cgroup())?.flatten();
    Ok(entries
        .map(|it| it.path())
        .filter(|it| it.is_dir())
        .collect())
}
