//! A service address with a TCP server behind it on each host, and default clients on the switch.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Deref;

use anyhow::{Result, ensure};
use safetimer_lab::{Builder, Family, Node, Process, SecondPort};

use super::scene::*;
use crate::harness::*;

pub const SERVICE_PORT: u16 = 8080;

pub struct Served {
    pub scene: Scene,
    /// On `a` and `b`, outside any gated cgroup.
    listeners: [TcpListener; 2],
}

impl Deref for Served {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

/// The server's end, and the client's.
pub type Clients = Vec<(TcpStream, TcpStream)>;

pub fn listen(node: &Node, ipv6: bool) -> Result<TcpListener> {
    let any: SocketAddr = match ipv6 {
        true => (Ipv6Addr::UNSPECIFIED, SERVICE_PORT).into(),
        false => (Ipv4Addr::UNSPECIFIED, SERVICE_PORT).into(),
    };
    node.enter(|| Ok(TcpListener::bind(any)?))
}

pub fn are_reset(clients: &Clients) -> Result<()> {
    for (number, (_, client)) in clients.iter().enumerate() {
        // Unlike `read`, this goes on after a signal.
        let read = (&*client).read_exact(&mut [0]).map_err(|it| it.kind());
        ensure!(
            read == Err(ErrorKind::ConnectionReset),
            "client {number} got {read:?}"
        );
    }
    Ok(())
}

impl Served {
    pub fn start(rule: &str, family: Family) -> Result<Self> {
        Self::on(Scene::start_on(
            smallest_lab(rule).family(family),
            rule,
            "",
        )?)
    }

    /// The address is on `eth1`, and heartbeats are on `eth0`.
    pub fn on_second_network(lab: Builder, rule: &str, family: Family) -> Result<Self> {
        let mut scene = Scene::start_on(
            lab.family(family).second_port(SecondPort::OwnSubnet),
            rule,
            "",
        )?;
        let (address, prefix) = match family {
            Family::V4 => ("192.0.2.100", 24),
            Family::V6 => ("2001:db8:2::100", 64),
        };
        (scene.address, scene.cidr) = (address.parse()?, format!("{address}/{prefix}"));
        Self::on(scene)
    }

    pub fn on(scene: Scene) -> Result<Self> {
        let [a, b] = ["a", "b"].map(|it| listen(scene.host(it), scene.address.is_ipv6()));
        Ok(Self {
            listeners: [a?, b?],
            scene,
        })
    }

    /// A member with the address and no command.
    pub fn member(&self, host: &str, options: &[&str]) -> Result<Process> {
        let run = self.spawn(
            host,
            &[&["run", "--role", "web", "--address", &self.cidr], options].concat(),
        )?;
        says(&run, "standing by")?;
        Ok(run)
    }

    /// The holder on `a`, and a standby on `b`.
    pub fn pair(&self, options: &[&str]) -> Result<[Process; 2]> {
        let holder = self.member("a", options)?;
        says(&holder, "holds the role")?;
        let standby = self.member("b", options)?;
        self.stands_by("a", "b")?;
        Ok([holder, standby])
    }

    /// Every other one has asked something, and waits for the reply.
    pub fn clients(&self, host: &str, count: usize) -> Result<Clients> {
        let listener = &self.listeners[usize::from(host == "b")];
        let one = |number: usize| {
            let (server, mut client) = connect(self, listener, self.address)?;
            client.write_all(&b"?"[..number % 2])?;
            Ok((server, client))
        };
        (0..count).map(one).collect()
    }

    /// Waits until the host would reset at least so many.
    pub fn knows_of(&self, host: &str, count: usize) -> Result<()> {
        eventually(&format!("{host} knows of {count} connections"), || {
            Ok(self.count(host, "to_reset")? >= count as u64)
        })
    }

    pub fn count(&self, host: &str, which: &str) -> Result<u64> {
        Ok(self.status(host)?["fences"]["connections"][which]
            .as_u64()
            .unwrap())
    }
}
