//! The command lines of the register's processes.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use safetimer_lab::{Deployment, Host};

use crate::HOSTS;
use crate::register::SERVICE_ADDRESS;

pub const ROLE: &str = "register";

pub struct Setup<'a> {
    pub hosts: &'a Deployment,
    /// This program, which is also the holder and the store.
    pub soak: PathBuf,
    pub timeout: Duration,
}

impl Setup<'_> {
    pub fn supervisor(&self, host: &Host) -> Command {
        let address = format!("{SERVICE_ADDRESS}/24");
        let mut run = self.hosts.command(
            host.name(),
            &["run", "--role", ROLE, "--address", &address, "--"],
        );
        run.arg(&self.soak).arg("holder").args(self.place(host));
        run.args(
            self.hosts
                .lab
                .hosts()
                .iter()
                .map(|it| it.address().to_string()),
        );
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
            self.hosts.lab.switch().address().to_string(),
        ]
    }
}
