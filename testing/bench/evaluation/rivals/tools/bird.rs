//! A BFD session between two BIRDs, at real-time priority.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Host, Lab};

use super::{PRIORITY, Words, program};

pub const WORDS: Words = Words {
    up: " to Up",
    standby: &[],
    out: &["from Up to"],
    alarm: "from Up to",
};

pub fn front(lab: &Lab, host: &Host, interval: Duration, multiplier: u32) -> Result<Command> {
    let peer = lab.host(if host.name() == "a" { "b" } else { "a" });
    let (own, peer, interval) = (host.address(), peer.address(), interval.as_millis());
    // The idle interval only sets how soon a session is back for the next trial.
    let config = format!(
        r#"log stderr all;
        router id {own};
        protocol device {{}}
        protocol bfd {{
            debug {{ events }};
            interface "eth0" {{
                interval {interval} ms;
                multiplier {multiplier};
                idle tx interval 50 ms;
            }};
            neighbor {peer} dev "eth0";
        }}"#
    );
    let file = |name| host.dir().join(name);
    fs::write(file("bird.conf"), config)?;
    let mut command = Command::new("chrt");
    command.args(["--fifo", PRIORITY]);
    command.arg(program("sbin/bird")?).arg("-f");
    command.arg("-c").arg(file("bird.conf"));
    command.arg("-s").arg(file("bird.ctl"));
    Ok(command)
}
