//! SafeTimer.

use std::process::Command;

use safetimer_lab::{Host, Lab};

use super::{ADDRESS, DISCARD, PRIORITY, Words};
use crate::BINARY;
use crate::rivals::setting::Service;

pub const ROLE: &str = "web";
pub const RUN: Words = Words {
    up: "holds the role",
    standby: &["standing by for"],
    out: &["fenced", "again", "handing", "waiting for"],
    alarm: "holds the role",
};
pub const WATCH: Words = Words {
    up: r#""event":"alive""#,
    standby: &[],
    out: &[r#""event":"dead""#],
    alarm: r#""event":"dead""#,
};

pub fn front(lab: &Lab, host: &Host, service: Service) -> Command {
    let mut command = host.safetimer(BINARY);
    if service == Service::Watched && host.name() == "b" {
        // BIRD prints its report at this priority.
        command = host.safetimer("chrt");
        command.args(["--fifo", PRIORITY, BINARY]);
    }
    let (run, cidr) = (["run", "--role", ROLE], format!("{ADDRESS}/24"));
    match service {
        Service::Watched if host.name() == "b" => command.args(["watch", "--json"]),
        // The role makes it come back after a fence.
        Service::Watched => command.args(run).args(["sleep", "1h"]),
        Service::AddressOnly => command.args(run).args(["--address", &cidr]),
        Service::Cold => (command.args(run).args(["--address", &cidr])).args(witness(lab)),
    };
    command
}

/// The command line of a service that writes to the switch every millisecond.
pub fn witness(lab: &Lab) -> [String; 4] {
    let sink = format!("{}:{DISCARD}", lab.switch().address());
    [BINARY, "witness", &sink, "10min"].map(String::from)
}
