//! keepalived, tuned to fail over as fast as VRRP allows.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::Host;

use super::{ADDRESS, PRIORITY, Words, program};

pub const WORDS: Words = Words {
    up: "Entering MASTER STATE",
    standby: &["Entering BACKUP STATE"],
    out: &["Entering FAULT STATE", "Stopped"],
    alarm: "Entering MASTER STATE",
};

pub fn front(host: &Host, advert: Duration) -> Result<Command> {
    let advert = advert.as_secs_f64();
    // Priority 254 has the least skew time. The default limit on real-time work is 10 ms, which a
    // loaded virtual machine can seem to exceed.
    let config = format!(
        "global_defs {{
            vrrp_version 3
            vrrp_rt_priority {PRIORITY}
            vrrp_rlimit_rttime 1000000
            vrrp_no_swap
        }}
        vrrp_instance web {{
            state BACKUP
            nopreempt
            interface eth0
            virtual_router_id 1
            priority 254
            advert_int {advert}
            virtual_ipaddress {{
                {ADDRESS}/24
            }}
        }}\n"
    );
    let file = |name| host.dir().join(name);
    fs::write(file("keepalived.conf"), config)?;
    let mut command = Command::new(program("sbin/keepalived")?);
    command.args(["--vrrp", "--dont-fork", "--dont-respawn"]);
    command.args(["--log-console", "--no-syslog"]);
    command.arg("-f").arg(file("keepalived.conf"));
    command.arg("-p").arg(file("keepalived.pid"));
    command.arg("-r").arg(file("vrrp.pid"));
    command.env("TMPDIR", host.dir());
    Ok(command)
}
