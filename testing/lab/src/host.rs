//! A host, and the faults of its links.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::port::Port;
use crate::topology::VOID;
use crate::{Mac, Node, now, udp_frame};

pub(crate) const ETH0: &str = "/sys/class/net/eth0";

/// One of a host's network interfaces.
#[derive(Clone, Copy, Debug)]
pub struct Interface {
    pub name: &'static str,
    pub mac: Mac,
    pub address: Option<IpAddr>,
    /// The next hop of the default route through this interface.
    pub gateway: Option<(IpAddr, Mac)>,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub interface: Interface,
    pub bridge: &'static str,
    /// The name of the switch's end.
    pub port: String,
    /// Sends from the switch's end to the host.
    pub sender: Port,
}

/// A private host. It dereferences to [`Node`], which runs things on it.
#[derive(Debug)]
pub struct Host {
    pub(crate) node: Node,
    pub(crate) switch: Arc<Node>,
    pub(crate) links: Vec<Link>,
    pub(crate) rings: bool,
    pub(crate) max_queues: usize,
}

impl Deref for Host {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Host {
    /// The main interface.
    pub fn eth0(&self) -> Interface {
        self.links[0].interface
    }

    /// The second interface, if the lab has [second ports](crate::Builder::second_port).
    pub fn eth1(&self) -> Option<Interface> {
        self.links.get(1).map(|link| link.interface)
    }

    /// Sends a raw frame from the switch into `eth0`. Captures do not show it, a full ring drops
    /// it silently, and it arrives even while the host is isolated.
    pub fn inject(&self, frame: &[u8]) -> Result<()> {
        self.links[0].sender.send(frame).map(drop)
    }

    /// [Injects](Self::inject) a datagram for `port` on this host that claims to be from `source`.
    pub fn inject_udp(&self, source: SocketAddr, port: u16, payload: &[u8]) -> Result<()> {
        let to = (self.mac(), (self.address(), port).into());
        self.inject(&udp_frame((self.switch.mac(), source), to, payload)?)
    }

    /// Crashes the host without a word: unplugs it, then kills its processes.
    ///
    /// Returns a time by which it was cut off. Its last frame on the wire dates the cut closely.
    pub fn crash(&self) -> Result<Duration> {
        self.unplug()?;
        let cut = now();
        self.kill_all()?;
        Ok(cut)
    }

    /// Brings a crashed host back, with no processes. Unlike a reboot, this keeps its files,
    /// pinned programs and lingering sockets.
    pub fn revive(&self) -> Result<()> {
        self.plug()
    }

    /// Pulls the host's cables, so that it loses carrier.
    pub fn unplug(&self) -> Result<()> {
        self.set_ports(|_| "down".into())
    }

    /// Undoes [`unplug`](Self::unplug), and waits until the links are up.
    pub fn plug(&self) -> Result<()> {
        self.set_ports(|_| "up".into())?;
        self.wait_for_links()
    }

    /// Makes the switch drop all frames to and from the host, whose carrier stays up.
    /// Captures still show what it sends.
    pub fn isolate(&self) -> Result<()> {
        self.set_ports(|_| format!("master {VOID}"))
    }

    /// Undoes [`isolate`](Self::isolate).
    pub fn rejoin(&self) -> Result<()> {
        self.set_ports(|link| format!("master {}", link.bridge))
    }

    /// Like [`isolate`](Self::isolate), for `eth1` alone. [`rejoin`](Self::rejoin) undoes it.
    pub fn isolate_eth1(&self) -> Result<()> {
        let port = &self
            .links
            .get(1)
            .context("the lab has no second ports")?
            .port;
        (self
            .switch
            .tool(&format!("ip link set {port} master {VOID}")))
        .map(drop)
    }

    /// The name of the switch's end of `eth0`.
    pub fn port(&self) -> &str {
        &self.links[0].port
    }

    fn set_ports(&self, setting: impl Fn(&Link) -> String) -> Result<()> {
        let commands: String = (self.links.iter())
            .map(|link| format!("link set {} {}\n", link.port, setting(link)))
            .collect();
        self.switch
            .tool_with_input("ip -batch -", &commands)
            .map(drop)
    }

    pub(crate) fn wait_for_links(&self) -> Result<()> {
        self.links.iter().try_for_each(|link| {
            self.switch.wait_until_up(&link.port)?;
            self.wait_until_up(link.interface.name)
        })
    }

    /// The present number of receive queues on `eth0`.
    pub fn queues(&self) -> Result<usize> {
        self.enter(|| {
            let entries = fs::read_dir(format!("{ETH0}/queues"))?.flatten();
            Ok(entries
                .filter(|e| e.file_name().to_string_lossy().starts_with("rx-"))
                .count())
        })
    }

    /// Changes the number of receive queues, up to the number that the lab was built with.
    /// Like a real NIC, `eth0` loses carrier for a moment.
    pub fn set_queues(&self, queues: usize) -> Result<()> {
        let max = self.max_queues;
        ensure!(
            (1..=max).contains(&queues),
            "{} can have 1 to {max} queues",
            self.name()
        );
        let mut steps = [
            (
                &*self.switch,
                format!("ethtool -L {} tx {queues}", self.links[0].port),
            ),
            (&self.node, format!("ethtool -L eth0 rx {queues}")),
        ];
        // The switch must never send to a ring that does not exist.
        if queues > self.queues()? {
            steps.reverse();
        }
        for (node, line) in steps {
            node.tool(&line)?;
        }
        self.wait_for_links()
    }

    /// Turns receive packet steering on or off for the present queues of `eth0`.
    pub fn set_rps(&self, on: bool) -> Result<()> {
        let status = fs::read_to_string("/proc/self/status")?;
        let cpus = status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed:"));
        let mask = if on {
            cpus.context("no CPU mask in /proc")?.trim()
        } else {
            "0"
        };
        (0..self.queues()?).try_for_each(|queue| {
            self.set(&format!("{ETH0}/queues/rx-{queue}"), &[("rps_cpus", mask)])
        })
    }

    /// How many frames the host has taken from each ring of `eth0`.
    pub fn ring_packets(&self) -> Result<Vec<u64>> {
        (self.tool("ethtool -S eth0")?.lines())
            .filter_map(|line| {
                line.trim()
                    .strip_prefix("rx_queue_")?
                    .split_once("_xdp_packets: ")
            })
            .map(|(_, count)| Ok(count.parse()?))
            .collect()
    }
}
