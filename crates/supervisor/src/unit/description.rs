//! What a unit's files say, and whether a gate can hold what they describe.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{self, Pid};
use safetimer_kernel::cgroup;
use safetimer_member::SLICE_PREFIX;
use serde::{Deserialize, Serialize};

use super::systemctl::Properties;
use crate::commands::reading::{self, Call};
use crate::commands::{daemons, runtimes};

const WANTED: &str = "Id,LoadState,Transient,Type,Slice,DropInPaths,TimeoutStartUSec,PAMName,\
    StandardInput,RefuseManualStart,RefuseManualStop,TriggeredBy,Wants,Requires,BindsTo,ExecStart,\
    ExecStartPre,ExecStartPost,RequiredBy,BoundBy,ConsistsOf";

#[derive(Clone, Serialize, Deserialize)]
pub struct Unit {
    /// Its full name, and not an alias.
    pub name: String,
    /// The slice that it gets, within the one that it had.
    pub slice: String,
    pub start_timeout: Duration,
}

impl Unit {
    /// Refuses one that cannot be gated.
    pub fn find(given: &str) -> Result<Self> {
        let found = Description::read(given).and_then(|it| it.unit());
        found.with_context(|| format!("cannot protect the unit {given:?}"))
    }
}

pub struct Description(Properties);

impl Description {
    pub fn read(given: &str) -> Result<Self> {
        ensure!(
            Path::new("/run/systemd/system").is_dir(),
            "this host does not run systemd; give `run` the service's command"
        );
        ensure!(unistd::geteuid().is_root(), "that takes root");
        ensure!(
            !given.is_empty() && !given.contains(['*', '?', '[', '/']),
            "give the name of one service, such as nginx"
        );
        Properties::of(given, WANTED).map(Self)
    }

    pub fn name(&self) -> &str {
        self.0.get("Id")
    }

    /// Whether systemd has read this file, and no other has moved the unit out of its slice.
    pub fn obeys(&self, drop_in: &Path, unit: &Unit) -> bool {
        let files = self.0.list("DropInPaths");
        files.iter().any(|it| Path::new(it) == drop_in) && self.0.get("Slice") == unit.slice
    }

    /// The services that stop with it, and do not start with it.
    pub fn dependents(&self) -> Vec<String> {
        let wanted = ["Wants", "Requires"].map(|it| self.0.list(it)).concat();
        let mut found = ["RequiredBy", "BoundBy", "ConsistsOf"]
            .map(|it| self.0.list(it))
            .concat();
        found.retain(|it| it.ends_with(".service") && !wanted.contains(it));
        found
    }

    pub fn slice(&self) -> String {
        slice_for(self.name(), self.0.get("Slice"))
    }

    pub fn unit(&self) -> Result<Unit> {
        self.refuse_what_is_no_service()?;
        self.refuse_sockets()?;
        self.refuse_other_cgroups()?;
        let timeout = humantime::parse_duration(self.0.get("TimeoutStartUSec"));
        Ok(Unit {
            name: self.name().into(),
            slice: self.slice(),
            start_timeout: timeout.unwrap_or(Duration::MAX),
        })
    }

    fn refuse_what_is_no_service(&self) -> Result<()> {
        let (name, is) = (self.name(), |property, value| self.0.get(property) == value);
        match self.0.get("LoadState") {
            "loaded" => {}
            "not-found" => bail!("there is no {name}; `systemctl list-unit-files` has the names"),
            "masked" => bail!("it is masked; run `systemctl unmask {name}`"),
            _ => bail!("systemd cannot load it; `systemctl status {name}` says why"),
        }
        ensure!(name.ends_with(".service"), "only a service has processes");
        let is_around = cgroup::path_of(Pid::this())?.iter().any(|it| it == name);
        ensure!(
            name != "safetimer.service" && !is_around,
            "SafeTimer itself runs in it"
        );
        ensure!(
            !is("Transient", "yes"),
            "it is transient, and so would vanish when it stops; give it a file"
        );
        ensure!(
            !is("Type", "oneshot"),
            "it has Type=oneshot, so what it starts runs elsewhere, or not for long; name the unit \
             that has the server's process, such as postgresql@15-main and not postgresql"
        );
        ensure!(
            !is("RefuseManualStart", "yes") && !is("RefuseManualStop", "yes"),
            "it has RefuseManualStart= or RefuseManualStop=, so its role could not move"
        );
        Ok(())
    }

    fn refuse_sockets(&self) -> Result<()> {
        const WHY: &str = "systemd makes that socket outside the gate, so the service could answer \
                           through it after a failover";
        ensure!(
            self.0.get("StandardInput") != "socket",
            "it has StandardInput=socket; {WHY}"
        );
        let wanted = ["Wants", "Requires", "BindsTo"].map(|it| self.0.list(it));
        for socket in self.0.list("TriggeredBy") {
            if !socket.ends_with(".socket") {
                continue;
            }
            let state = Properties::of(&socket, "ActiveState,UnitFileState")?;
            ensure!(
                matches!(state.get("ActiveState"), "inactive" | "failed")
                    && state.get("UnitFileState") != "enabled"
                    && !wanted.concat().contains(&socket),
                "it is given a socket by {socket}; {WHY}. Have the service listen by itself, take \
                 {socket} out of its Requires=, Wants= and Sockets=, and run `systemctl disable \
                 --now {socket}`"
            );
        }
        Ok(())
    }

    fn refuse_other_cgroups(&self) -> Result<()> {
        ensure!(
            self.0.get("PAMName").is_empty(),
            "it has PAMName=, with which logind moves it to a session's cgroup, outside the gate"
        );
        for setting in ["ExecStartPre", "ExecStart", "ExecStartPost"] {
            for calls in self.0.all(setting).map(calls_in) {
                let is_all = setting == "ExecStart" && calls.len() == 1;
                if let Some((call, _)) = daemons::find(&calls, is_all) {
                    bail!(
                        "`{}` in its {setting}= leaves the service to a daemon, outside the gate; \
                         {}",
                        call.path,
                        daemons::advice_for_a_unit(call)
                    );
                }
                if let Some(advice) = calls.iter().find_map(runtimes::advice_for_a_unit) {
                    bail!("its {setting}= puts a container outside the gate; {advice}");
                }
            }
        }
        Ok(())
    }
}

/// systemd shows a command as `{ path=P ; argv[]=A B C ; ignore_errors=no ; ... }`, with no quotes.
fn calls_in(shown: &str) -> Vec<Call> {
    let (_, rest) = shown.split_once(" argv[]=").unwrap_or_default();
    let (line, _) = rest.rsplit_once(" ; ignore_errors=").unwrap_or_default();
    let mut words = line.splitn(3, ' ');
    let (program, flag) = (words.next().unwrap_or_default(), words.next());
    let is_shell = safetimer_member::is_shell(program.rsplit('/').next().unwrap_or(program));
    let takes_script = is_shell && flag.is_some_and(|it| it.starts_with('-') && it.ends_with('c'));
    reading::calls_in_script(words.next().filter(|_| takes_script).unwrap_or(line))
}

/// A dash in a slice's name makes a level. `present` may be the result of an earlier call.
fn slice_for(unit: &str, present: &str) -> String {
    let stem = present.trim_end_matches(".slice");
    let mut levels = Vec::from_iter(stem.split('-').filter(|it| !it.is_empty()));
    levels.pop_if(|it| it.starts_with(SLICE_PREFIX));
    let escape = |it: char| match it {
        '-' | '@' | '\\' => format!("\\x{:02x}", it as u8),
        _ => it.into(),
    };
    let own = String::from_iter(unit.trim_end_matches(".service").chars().map(escape));
    let last = format!("{SLICE_PREFIX}{own}.slice");
    levels.push(&last);
    levels.join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_gets_one_slice_of_its_own_within_the_one_that_it_had() {
        for (unit, had, gets) in [
            ("a.service", "system.slice", "system-safetimer_a.slice"),
            ("a.service", "-.slice", "safetimer_a.slice"),
            (
                "a-b@c.service",
                r"system-a\x2db.slice",
                r"system-a\x2db-safetimer_a\x2db\x40c.slice",
            ),
        ] {
            assert_eq!(slice_for(unit, had), gets);
            assert_eq!(slice_for(unit, gets), gets);
        }
    }
}
