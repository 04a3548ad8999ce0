//! Lays out addresses, bridges and links.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::host::Link;
use crate::janitor::Janitor;
use crate::port::Port;
use crate::{Builder, Family, Host, Interface, Mac, Node, SecondPort};

pub(crate) const SWITCH: &str = "switch";
/// A bridge that is never up, and so drops all that its ports receive.
pub(crate) const VOID: &str = "void";
const GATEWAY: u8 = 254;
const SYSCTL: &str = "/proc/sys/net";

#[derive(Clone, Copy)]
enum Subnet {
    Main,
    Routed,
    Second,
}

impl Subnet {
    fn address(self, family: Family, number: u8) -> IpAddr {
        match (family, self) {
            (Family::V4, Self::Main) => Ipv4Addr::new(198, 51, 100, number).into(),
            (Family::V4, Self::Routed) => Ipv4Addr::new(203, 0, 113, number).into(),
            (Family::V4, Self::Second) => Ipv4Addr::new(192, 0, 2, number).into(),
            (Family::V6, _) => {
                Ipv6Addr::new(0x2001, 0xdb8, self as u16, 0, 0, 0, 0, number.into()).into()
            }
        }
    }
}

fn mac(port: u8, number: u8) -> Mac {
    Mac([0x02, 0, 0, 0, port, number])
}

fn add_address(address: IpAddr, device: &str) -> String {
    let prefix = if address.is_ipv4() { "24" } else { "64 nodad" };
    format!("address add {address}/{prefix} dev {device}")
}

fn ip_batch(node: &Node, commands: &[String]) -> Result<()> {
    node.tool_with_input("ip -batch -", &(commands.join("\n") + "\n"))?;
    Ok(())
}

pub(crate) fn build(plan: &Builder, janitor: &Janitor) -> Result<(Arc<Node>, Vec<Host>)> {
    let address = Subnet::Main.address(plan.family, GATEWAY);
    let switch = Arc::new(Node::new(janitor, SWITCH, address, mac(0, GATEWAY))?);
    let bridges = build_switch(plan, &switch)?;
    let hosts = (plan.hosts.iter().zip(1..))
        .map(|(name, number)| build_host(plan, janitor, &switch, name, number))
        .collect::<Result<Vec<_>>>()?;
    for host in &hosts {
        host.wait_for_links()?;
    }
    for bridge in bridges {
        switch.wait_until_up(bridge)?;
    }
    Ok((switch, hosts))
}

/// Sets what a new namespace would inherit from the machine, and silences autoconfiguration.
fn set_defaults(node: &Node, family: Family, forward: bool) -> Result<()> {
    let forward = if forward { "1" } else { "0" };
    for scope in ["all", "default"] {
        node.set(
            &format!("{SYSCTL}/ipv4/conf/{scope}"),
            &[
                ("forwarding", forward),
                ("send_redirects", "0"),
                ("rp_filter", "0"),
                // Otherwise a second port would answer for the first one's address.
                ("arp_ignore", "1"),
            ],
        )?;
        if family == Family::V6 {
            node.set(
                &format!("{SYSCTL}/ipv6/conf/{scope}"),
                &[
                    ("disable_ipv6", "0"),
                    ("forwarding", forward),
                    ("accept_dad", "0"),
                    ("accept_ra", "0"),
                    ("router_solicitations", "0"),
                    // These reports cannot be turned off, only got over with.
                    ("mldv2_unsolicited_report_interval", "1"),
                ],
            )?;
        }
    }
    if family == Family::V4 && Path::new(SYSCTL).join("ipv6").exists() {
        node.set(SYSCTL, &[("ipv6/conf/default/disable_ipv6", "1")])?;
    }
    Ok(())
}

fn build_switch(plan: &Builder, switch: &Node) -> Result<Vec<&'static str>> {
    let second = plan.second_port == Some(SecondPort::OwnSubnet);
    set_defaults(switch, plan.family, plan.gateway || second)?;
    if plan.family == Family::V6 {
        // IPv6 has no setting for redirects, but sends none without a link-local address.
        switch.set(SYSCTL, &[("ipv6/conf/default/addr_gen_mode", "1")])?;
    }

    let bridges = if second {
        vec!["br0", "br1"]
    } else {
        vec!["br0"]
    };
    let mut commands = vec![
        "link set lo up".into(),
        format!("link add {VOID} type bridge"),
    ];
    for (bridge, port) in bridges.iter().zip(0..) {
        let mac = mac(port, GATEWAY);
        commands.push(format!(
            "link add {bridge} address {mac} up type bridge mcast_snooping 0"
        ));
    }
    commands.push(add_address(switch.address(), "br0"));
    if !plan.routed.is_empty() {
        commands.push(add_address(
            Subnet::Routed.address(plan.family, GATEWAY),
            "br0",
        ));
    }
    if second {
        commands.push(add_address(
            Subnet::Second.address(plan.family, GATEWAY),
            "br1",
        ));
    }
    ip_batch(switch, &commands)?;

    // With netfilter's hooks, a bridge drops malformed IP packets that a real switch would carry.
    if switch.enter(|| Ok(Path::new(SYSCTL).join("bridge").exists()))? {
        switch.set(
            &format!("{SYSCTL}/bridge"),
            &[
                ("bridge-nf-call-iptables", "0"),
                ("bridge-nf-call-ip6tables", "0"),
            ],
        )?;
    }
    Ok(bridges)
}

fn build_host(
    plan: &Builder,
    janitor: &Janitor,
    switch: &Arc<Node>,
    name: &str,
    number: u8,
) -> Result<Host> {
    let routed = plan.routed.iter().any(|routed| routed == name);
    let subnet = if routed { Subnet::Routed } else { Subnet::Main };
    let address = subnet.address(plan.family, number);
    let node = Node::new(janitor, name, address, mac(0, number))?;
    set_defaults(&node, plan.family, false)?;

    let eth0 = Interface {
        name: "eth0",
        mac: node.mac(),
        address: Some(address),
        gateway: plan
            .gateway
            .then(|| (subnet.address(plan.family, GATEWAY), switch.mac())),
    };
    let mut links = vec![connect(plan, switch, &node, eth0, "br0", number, 0)?];
    if let Some(kind) = plan.second_port {
        let own = kind == SecondPort::OwnSubnet;
        let eth1 = Interface {
            name: "eth1",
            mac: mac(1, number),
            address: own.then(|| Subnet::Second.address(plan.family, number)),
            gateway: own.then(|| {
                (
                    Subnet::Second.address(plan.family, GATEWAY),
                    mac(1, GATEWAY),
                )
            }),
        };
        let bridge = if own { "br1" } else { "br0" };
        links.push(connect(plan, switch, &node, eth1, bridge, number, 1)?);
    }
    Ok(Host {
        node,
        switch: Arc::clone(switch),
        links,
        rings: plan.rings,
        max_queues: plan.queues,
    })
}

/// Joins port `slot` of host `number` to a bridge.
fn connect(
    plan: &Builder,
    switch: &Node,
    host: &Node,
    interface: Interface,
    bridge: &'static str,
    number: u8,
    slot: u8,
) -> Result<Link> {
    let Interface {
        name,
        mac,
        address,
        gateway,
    } = interface;
    let port = format!("h{number}p{slot}");
    let queues = if slot == 0 { plan.queues } else { 1 };
    // The kernel puts off carrier changes by up to a second if both ends have the same index.
    let index = 100 + 2 * u32::from(number) + u32::from(slot);

    // The host sends on one queue. With more, the bridge would take the sender's queue number as
    // a hint in place of the hash, and never use the receiver's last ring.
    let mut commands = vec![
        format!(
            "link add {port} index {index} numtxqueues {queues} numrxqueues 1 type veth \
             peer name {name} address {mac} numtxqueues 1 numrxqueues {queues} netns {}",
            host.namespace.path()
        ),
        format!("link set {port} master {bridge} up"),
    ];
    if let Some(address @ IpAddr::V6(_)) = address {
        // With no link-local address, the gateway cannot solicit for packets that it forwards.
        commands.push(format!(
            "neighbour add {address} lladdr {mac} dev {bridge} nud permanent"
        ));
    }
    ip_batch(switch, &commands)?;

    // Without checksum offload, captured frames are complete and can be replayed.
    if plan.rings && slot == 0 {
        // veth passes a frame through its ring only if the receiver has GRO and the sender no TSO.
        switch.tool(&format!("ethtool -K {port} tso off"))?;
        host.tool(&format!("ethtool -K {name} tx off gro on"))?;
    } else {
        host.tool(&format!("ethtool -K {name} tx off"))?;
    }

    let mut commands = vec!["link set lo up".into(), format!("link set {name} up")];
    match (address, plan.family) {
        (Some(address), _) => commands.push(add_address(address, name)),
        // Keeps a flooded frame from reaching the host's sockets a second time.
        (None, Family::V4) => host.set(SYSCTL, &[("ipv4/conf/eth1/rp_filter", "1")])?,
        (None, Family::V6) => host.set(SYSCTL, &[("ipv6/conf/eth1/disable_ipv6", "1")])?,
    }
    if let Some((gateway, _)) = gateway {
        commands.push(format!(
            "route add default via {gateway} dev {name} metric {}",
            100 + slot
        ));
    }
    ip_batch(host, &commands)?;

    Ok(Link {
        interface,
        bridge,
        sender: Port::open(switch, &port)?,
        port,
    })
}
