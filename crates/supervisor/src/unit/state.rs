//! What systemd has made of a unit so far.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::Pid;

use super::systemctl::Properties;

pub struct State(Properties);

impl State {
    pub fn of(unit: &str) -> Result<Self> {
        let wanted = "ActiveState,Result,MainPID,ExecMainCode,ExecMainStatus,ControlGroup,\
                      ConditionResult,InvocationID";
        Properties::of(unit, wanted).map(Self)
    }

    pub fn is_up(&self) -> bool {
        let state = self.0.get("ActiveState");
        matches!(state, "active" | "reloading" | "refreshing")
    }

    pub fn is_same_start(&self, other: &Self) -> bool {
        self.0.get("InvocationID") == other.0.get("InvocationID")
    }

    pub fn is_starting(&self) -> bool {
        self.0.get("ActiveState") == "activating"
    }

    pub fn is_down(&self) -> bool {
        matches!(self.0.get("ActiveState"), "inactive" | "failed")
    }

    pub fn main_process(&self) -> Option<Pid> {
        let pid = self.0.get("MainPID").parse().ok();
        pid.filter(|it| *it > 0).map(Pid::from_raw)
    }

    /// Empty while it has none.
    pub fn cgroup(&self) -> PathBuf {
        self.0.get("ControlGroup").into()
    }

    /// systemd keeps a unit's cgroup while any process is left in it, even after a stop, and would start
    /// the next copy there too, whatever `Slice=` says by then.
    pub fn is_outside(&self, slice: &Path) -> bool {
        !self.0.get("ControlGroup").is_empty() && !self.cgroup().starts_with(slice)
    }

    pub fn was_skipped(&self) -> bool {
        self.0.get("ConditionResult") == "no" || self.0.get("Result") == "exec-condition"
    }

    /// If it has failed: systemd's word for how, and a code as a shell would report it.
    pub fn failure(&self) -> Option<(&str, u8)> {
        const EXITED: &str = "1";
        let status = self.0.get("ExecMainStatus").parse::<u8>().unwrap_or(0);
        let code = match self.0.get("ExecMainCode") {
            _ if status == 0 => 1,
            EXITED => status,
            _killed => status | 128,
        };
        let result = self.0.get("Result");
        (result != "success").then_some((result, code))
    }
}
