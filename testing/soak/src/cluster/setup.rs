//! The configuration, and the command line of each process.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Host, Lab};

use crate::HOSTS;
use crate::register::SERVICE_ADDRESS;

const ROLE: &str = "register";

pub struct Setup<'a> {
    pub lab: &'a Lab,
    pub safetimer: PathBuf,
    /// This program, which is also the holder and the store.
    pub soak: PathBuf,
}

impl Setup<'_> {
    pub fn configure(&self, rule: &str, timeout: Duration) -> Result<()> {
        let built = self.safetimer.exists();
        ensure!(
            built,
            "there is no {}; build it, or give --safetimer",
            self.safetimer.display()
        );
        self.lab.configure(&self.safetimer, rule, timeout)
    }

    pub fn agent(&self, host: &Host) -> Command {
        self.safetimer(host, &["agent"])
    }

    pub fn switchover(&self, host: &Host) -> Command {
        self.safetimer(host, &["switchover", ROLE])
    }

    pub fn supervisor(&self, host: &Host) -> Command {
        let address = format!("{SERVICE_ADDRESS}/24");
        let mut run = self.safetimer(host, &["run", "--role", ROLE, "--address", &address, "--"]);
        run.arg(&self.soak).arg("holder").args(self.place(host));
        run.args(self.lab.hosts().iter().map(|it| it.address().to_string()));
        run
    }

    pub fn store(&self, host: &Host) -> Command {
        let mut store = Command::new(&self.soak);
        store
            .arg("store")
            .args(self.place(host))
            .arg(host.dir().join("replica"));
        store
    }

    fn place(&self, host: &Host) -> [String; 3] {
        let position = HOSTS
            .iter()
            .position(|it| *it == host.name())
            .expect("it is one of them");
        [
            position.to_string(),
            host.address().to_string(),
            self.lab.switch().address().to_string(),
        ]
    }

    fn safetimer(&self, host: &Host, arguments: &[&str]) -> Command {
        let mut command = host.safetimer(&self.safetimer);
        command.args(arguments);
        command
    }
}
