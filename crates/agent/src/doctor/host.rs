//! What can be checked with no agent: the machine, the configuration and the NIC.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::hooks::Settings;
use safetimer_kernel::lineage::Lineage;
use safetimer_kernel::routing::{Bond, Link};
use safetimer_kernel::topology::{self, Attachment};
use safetimer_kernel::{clock, ethtool, privileges};
use safetimer_protocol::{Millis, Rule, Timing};

use super::report::{Level, Report};
use crate::config::Config;
use crate::network::Programs;

/// Drivers of NICs whose hypervisor or fabric can drop a packet without the guest counting it.
const VIRTUAL_DRIVERS: [&str; 10] = [
    "veth",
    "virtio_net",
    "ena",
    "gve",
    "hv_netvsc",
    "vif",
    "vmxnet3",
    "iavf",
    "ixgbevf",
    "mana",
];

/// Returns whether this process could be an agent.
pub fn machine(report: &mut Report, agent_runs: bool) -> bool {
    if report.need("cgroups", Hierarchy::find()).is_some() {
        report.add(Level::Ok, "cgroups", "a cgroup v2 hierarchy is mounted");
    }
    report.need("clock", clock::check_unshifted());
    match privileges::check_capabilities() {
        Ok(()) => {
            if let Err(error) = Lineage::attach() {
                let message = format!("{error:#}, so this host can run no member");
                report.add(Level::Warn, "members", message);
            }
            return true;
        }
        Err(_) if agent_runs => {}
        Err(error) => report.add(Level::Fail, "privileges", format!("{error:#}")),
    }
    false
}

pub fn configuration(report: &mut Report, config: &Config) {
    let timing = config.timing;
    let summary = format!(
        "rule `{}`, timeout {}: a heartbeat every {}, which may be up to {} late",
        timing.rule,
        Millis(timing.timeout),
        Millis(timing.interval()),
        Millis(timing.slack()),
    );
    report.add(Level::Ok, "configuration", summary);
    if timing.drift < timing.timeout / 5 {
        let message = "drift is under a fifth of the timeout, but chrony may slew each host's \
                       clock by 8%; raise drift, or lower chrony's maxslewrate";
        report.add(Level::Warn, "clock", message);
    }
    if timing.lease() < timing.timeout / 4 {
        let message = "`drift` and `network_delay` take up most of the timeout, so a short stall \
                       fences members; if the timeout was shortened, shorten them in proportion";
        report.add(Level::Warn, "configuration", message);
    }
    assumptions(report, config);
    for entry in config.allow.unknown() {
        let message = format!("`allow` names {entry:?}, but this host has no such user or group");
        report.add(Level::Warn, "configuration", message);
    }
    for file in std::iter::once(&config.key_file).chain(&config.second_key_file) {
        let mode = fs::metadata(file).map(|key| key.permissions().mode());
        if mode.is_ok_and(|mode| mode & 0o007 != 0) {
            let shown = file.display();
            let message = format!("any user can read {shown} and forge packets; chmod 600 it");
            report.add(Level::Warn, "key", message);
        }
    }
}

fn assumptions(report: &mut Report, config: &Config) {
    let (timing, watchers) = (config.timing, config.watchers);
    if timing.rule == Rule::Quorum {
        let spare = (watchers - 1) / 2;
        let message = format!(
            "`quorum` assumes nothing of it, and serves with {spare} of {watchers} watchers lost"
        );
        report.add(Level::Ok, "network", message);
        if watchers.is_multiple_of(2) {
            let message = format!("{watchers} watchers survive no more losses than one fewer");
            report.add(Level::Warn, "watchers", message);
        }
        return;
    }
    let assumption = format!(
        "no host can check this: `sent` assumes that of any {} heartbeats in a row, one gets \
         from NIC to NIC within {}. A partition inside the network breaks that, and can give \
         a role two holders. Keep the hosts on one switch",
        timing.max_lost + 1,
        Millis(timing.network_delay),
    );
    report.add(Level::Warn, "network", assumption);
}

pub fn host(
    report: &mut Report,
    config: &Config,
    privileged: bool,
    agent_runs: bool,
) -> Option<()> {
    let key = privileged
        .then(|| report.need("key", config.read_second_key().and(config.read_key())))
        .flatten();
    let me = report.need("address", config.find_me())?;
    let (name, addresses) = &config.hosts[me.0];
    let runs = |it: &_| topology::device_of(*it).is_ok_and(|it| it.running);
    let address = addresses.iter().copied().find(runs).unwrap_or(addresses[0]);
    for other in addresses.iter().filter(|it| **it != address && !runs(it)) {
        let message = format!("no interface that is up has {other}, so that path is down");
        report.add(Level::Warn, "link", message);
    }
    let device = report.need("address", topology::device_of(address))?;
    let found = format!("this host is {name}, with {address} on {}", device.name);
    report.add(Level::Ok, "address", found);
    if !device.running {
        let message = format!(
            "{} is down or has no carrier, so no heartbeat can leave",
            device.name
        );
        report.add(Level::Fail, "link", message);
    }
    if config.timing.rule == Rule::Sent {
        let attachment = report.need("address", Attachment::find(address))?;
        (attachment.stack.ports.iter()).for_each(|it| nic(report, it));
        (attachment.stack.uppers.iter()).for_each(|it| bond(report, it, &config.timing));
        if !agent_runs && me.0 < config.watchers {
            ways(report, address, &attachment);
        }
    } else if device.mac.is_none() {
        let message = format!(
            "{} is not Ethernet, so the kernel cannot answer on it, and this host votes only \
             while its agent runs. That is safe, but a stalled agent can cost a failover",
            device.name
        );
        report.add(Level::Warn, "link", message);
    }
    let settings = Settings {
        cluster: &config.cluster(key?, me),
        addresses: &config.addresses(),
        port: config.port,
        session: 0,
    };
    report.need("kernel", Programs::load(&settings))?;
    report.add(Level::Ok, "kernel", "the eBPF programs load");
    Some(())
}

/// While a bond sends by a port that has failed, no heartbeat leaves.
fn bond(report: &mut Report, link: &Link, timing: &Timing) {
    let (name, most) = (&link.name, timing.slack() / 2);
    let Some(Bond {
        failover,
        is_hashed,
        ..
    }) = link.bond
    else {
        return;
    };
    if is_hashed {
        let message = format!(
            "no verdict comes unless barriers return on every port of {name}: have it and its switch \
             hash on UDP ports (xmit_hash_policy layer3+4), and look at the barriers in `status`"
        );
        report.add(Level::Warn, "bond", message);
    }
    if failover.is_zero() || failover > most {
        let message = format!(
            "if a port of {name} fails, members may be fenced before the bond moves to another; set \
             its miimon to between 1 and {}, and its downdelay to 0",
            most.as_millis().max(1)
        );
        report.add(Level::Warn, "bond", message);
    } else {
        let message = format!("{name} leaves a failed port within {}", Millis(failover));
        report.add(Level::Ok, "bond", message);
    }
}

fn nic(report: &mut Report, port: &Link) {
    let name = &port.name;
    let driver = ethtool::driver(name).unwrap_or_else(|| "unknown".into());
    let proof = if port.is_veth() {
        "is taken by the other end of the veth"
    } else {
        "is reported sent by the driver"
    };
    let message = format!("a heartbeat counts once it {proof} ({name}, driver {driver})");
    report.add(Level::Ok, "departure", message);

    if driver == "virtio_net" && Path::new(&format!("/sys/class/net/{name}/queues/rx-1")).exists() {
        let message = format!(
            "a hypervisor may return each barrier on the queue that sent it; if they miss \
             queues, write 0 to each /sys/class/net/{name}/queues/tx-*/xps_cpus"
        );
        report.add(Level::Warn, "barriers", message);
    }

    let counters = ethtool::drop_counters(name).map_or(0, |counters| counters.len());
    if counters == 0 || VIRTUAL_DRIVERS.contains(&driver.as_str()) {
        let message = format!(
            "{name} ({driver}) can drop a packet without counting it, so this host cannot \
             fully back `sent`. A full ring is inferred from exhausted polls, and a drop \
             before the ring goes unseen. Prefer a physical NIC"
        );
        report.add(Level::Warn, "drops", message);
    } else {
        let message = format!("{counters} of {name}'s counters are read before each verdict");
        report.add(Level::Ok, "drops", message);
    }
}

fn ways(report: &mut Report, address: IpAddr, attachment: &Attachment) {
    match attachment.ways(address, &[]) {
        (ways, false) if ways.is_empty() => {
            let fault = safetimer_protocol::BarrierFault::NoWay;
            report.add(Level::Fail, "barriers", fault.to_string());
        }
        _ => report.add(
            Level::Ok,
            "barriers",
            "there is a gateway or a second port to try",
        ),
    }
}
