//! A service address, a proxy that keeps sending from it, and a client on the switch.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::ops::Deref;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::sock_diag::enter_namespace;
use safetimer_lab::{Builder, Family, Frame, Lab, Node, Process, now};

use crate::harness::*;

pub const FAMILIES: [Family; 2] = [Family::V4, Family::V6];
/// What a kernel before 6.4 lacks.
pub const OLD_KERNEL: &str = "tcx,netfilter";
pub const DISCARD: u16 = 9;

pub fn sh(node: &Node, script: &str) -> Result<String> {
    let (code, text) = outcome(node.output(Command::new("sh").args(["-ec", script]))?);
    ensure!(code == 0, "`{script}` failed: {text}");
    Ok(text)
}

pub fn start_agent_without(cluster: &Cluster, host: &str, features: &str) -> Result<Process> {
    let mut command = cluster.command(host, &["agent"]);
    let agent = (cluster.host(host)).spawn(command.env("SAFETIMER_WITHOUT", features))?;
    says(&agent, "ready")?;
    Ok(agent)
}

/// Both are stopped first, so that neither sees the other go and cleans up.
pub fn halt(agent: &Process, run: &Process, kill: bool) -> Result<()> {
    run.freeze()?;
    agent.freeze()?;
    if kill {
        agent.kill()?;
        run.kill()?;
    }
    Ok(())
}

/// A TCP connection from the switch: its end on the host, and the client's.
pub fn connect(
    cluster: &Cluster,
    listener: &TcpListener,
    address: IpAddr,
) -> Result<(TcpStream, TcpStream)> {
    let to = SocketAddr::new(address, listener.local_addr()?.port());
    let client = (cluster.lab.switch()).enter(|| Ok(TcpStream::connect_timeout(&to, PATIENCE)?))?;
    client.set_read_timeout(Some(PATIENCE))?;
    Ok((listener.accept()?.0, client))
}

pub fn carried(cluster: &Cluster, text: &[u8]) -> Result<bool> {
    let has = |frame: &Frame| frame.bytes.windows(text.len()).any(|it| it == text);
    Ok(cluster.wire.frames()?.iter().any(has))
}

/// A container's network, at 10.88.0.2 behind a bridge of its host.
pub struct Inside(Process);

impl Inside {
    pub fn start(host: &Node) -> Result<Self> {
        let process = host.spawn(Command::new("unshare").args([
            "--net",
            "sh",
            "-c",
            "echo made; exec sleep 120",
        ]))?;
        says(&process, "made")?;
        let pid = process.pid();
        sh(
            host,
            &format!(
                "echo 1 >/proc/sys/net/ipv4/ip_forward
             ip link add pods up type bridge; ip address add 10.88.0.1/24 dev pods
             ip link add pod type veth peer name eth0 netns {pid}; ip link set pod up master pods
             nsenter --net --target {pid} sh -ec 'ip link set eth0 up; ip address add 10.88.0.2/24 dev eth0
                ip route add default via 10.88.0.1'"
            ),
        )?;
        Ok(Self(process))
    }

    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let inside = || {
            enter_namespace(format!("/proc/{}/ns/net", self.0.pid()).as_ref())?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

/// Sends a datagram every 2 ms until it is dropped. No process gate covers it.
pub struct Talker {
    sends: Sends,
    _ends_the_thread: mpsc::Sender<()>,
}

/// How often a talker has tried to send, whether or not anything left.
#[derive(Clone, Default)]
struct Sends(Arc<AtomicU32>);

impl Sends {
    /// It takes a talker at least a timeout to make this many.
    fn await_more(&self) -> Result<()> {
        let enough = self.0.load(Relaxed) + 200;
        eventually("the talker has tried again", || {
            Ok(self.0.load(Relaxed) >= enough)
        })
    }
}

impl Talker {
    pub fn start(node: &Node, from: SocketAddr, to: SocketAddr) -> Result<Self> {
        let socket = node.enter(|| {
            let family = if from.is_ipv4() { "ipv4" } else { "ipv6" };
            std::fs::write(format!("/proc/sys/net/{family}/ip_nonlocal_bind"), "1")?;
            Ok(UdpSocket::bind(from)?)
        })?;
        socket.set_nonblocking(true)?;
        let (handle, dropped) = mpsc::channel();
        let sends = Sends::default();
        let counter = sends.clone();
        std::thread::spawn(move || {
            for _ in 0..60_000 {
                let _muted = socket.send_to(b"talk", to);
                counter.0.fetch_add(1, Relaxed);
                if dropped.recv_timeout(Duration::from_millis(2)) != Err(RecvTimeoutError::Timeout)
                {
                    break;
                }
            }
        });
        Ok(Self {
            sends,
            _ends_the_thread: handle,
        })
    }

    /// Waits until it has had a good many more chances to be heard.
    pub fn tries(&self) -> Result<()> {
        self.sends.await_more()
    }
}

pub struct Scene {
    /// The agent of `a`, which may lack some of the kernel's features.
    pub agent: Process,
    pub cluster: Cluster,
    pub address: IpAddr,
    pub cidr: String,
    /// Of each host's latest proxy.
    proxies: Mutex<HashMap<String, Sends>>,
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for line in self.agent.lines() {
            eprintln!("[a] {}", line.text);
        }
    }
}

impl Scene {
    pub fn start(family: Family, without: &str) -> Result<Self> {
        Self::start_on(Lab::builder().family(family), "sent", without)
    }

    pub fn quorum(family: Family) -> Result<Self> {
        Self::start_on(
            Lab::builder().hosts(["a", "b", "c"]).family(family),
            "quorum",
            "",
        )
    }

    pub fn start_on(lab: Builder, rule: &str, without: &str) -> Result<Self> {
        let cluster = Cluster::configure_with(lab, rule, TIMEOUT)?;
        let others = cluster.lab.hosts()[1..].iter();
        let others: Vec<_> = others.map(|it| cluster.spawn_agent(it.name())).collect();
        let agent = start_agent_without(&cluster, "a", without)?;
        for other in others {
            says(&*other?, "ready")?;
        }
        let (address, prefix) = match cluster.host("a").address() {
            IpAddr::V4(_) => ("198.51.100.100", 24),
            IpAddr::V6(_) => ("2001:db8::100", 64),
        };
        Ok(Self {
            agent,
            cluster,
            address: address.parse()?,
            cidr: format!("{address}/{prefix}"),
            proxies: Mutex::default(),
        })
    }

    pub fn run(&self, host: &str, options: &[&str]) -> Result<Process> {
        self.spawn(host, &[&["run"], options, &["--", "sleep", "120"]].concat())
    }

    pub fn stand(&self, host: &str) -> Result<Process> {
        let run = self.run(host, &["--role", "web", "--address", &self.cidr])?;
        says(&run, "standing by")?;
        Ok(run)
    }

    /// Stands for the role, and adds the address by hand on winning it.
    pub fn stand_unprotected(&self, host: &str) -> Result<Process> {
        let script = format!("{}; echo added; exec sleep 120", self.add_by_hand("eth0"));
        let run = self.spawn(host, &["run", "--role", "web", "--", "sh", "-c", &script])?;
        says(&run, "standing by")?;
        Ok(run)
    }

    pub fn add_by_hand(&self, link: &str) -> String {
        let flag = if self.address.is_ipv6() { "nodad" } else { "" };
        format!("ip address add {} dev {link} {flag}", self.cidr)
    }

    pub fn hold(&self, host: &str) -> Result<Process> {
        let run = self.stand(host)?;
        says(&run, "holds the role")?;
        Ok(run)
    }

    pub fn proxy(&self, host: &str) -> Result<Talker> {
        let client = (self.lab.switch().address(), DISCARD).into();
        let proxy = Talker::start(self.host(host), (self.address, 0).into(), client)?;
        self.proxies
            .lock()
            .unwrap()
            .insert(host.into(), proxy.sends.clone());
        Ok(proxy)
    }

    /// [`Talker::tries`], for the host's latest proxy.
    pub fn proxy_tries(&self, host: &str) -> Result<()> {
        let sends = self.proxies.lock().unwrap()[host].clone();
        sends.await_more()
    }

    /// Makes the client forget where the address is, and ask.
    pub fn solicit(&self) -> Result<()> {
        let switch = self.lab.switch();
        sh(switch, &format!("ip neighbour flush to {}", self.address))?;
        switch.enter(|| {
            let socket = UdpSocket::bind((switch.address(), 0))?;
            Ok(socket
                .send_to(b"hello", (self.address, DISCARD))
                .map(drop)?)
        })
    }

    pub fn client_points_at(&self, mac: impl ToString) -> Result<bool> {
        let entry = sh(
            self.lab.switch(),
            &format!("ip neighbour show to {}", self.address),
        )?;
        Ok(entry.contains(&mac.to_string()))
    }

    pub fn is_configured(&self, host: &str) -> Result<bool> {
        let all = sh(self.host(host), "ip -brief address")?;
        Ok(all.contains(&format!(" {}/", self.address)))
    }

    /// Waits for a frame that the host sends after `since`.
    pub fn sends(
        &self,
        host: &str,
        since: Duration,
        wanted: impl Fn(&Frame) -> bool,
    ) -> Result<Frame> {
        let fresh = |it: &Frame| it.host == host && it.time > since && wanted(it);
        let frame = self.wire.wait_for(fresh, PATIENCE);
        frame.with_context(|| format!("{host} does not send the awaited frame"))
    }

    /// Waits for a packet from the address that is not an announcement.
    pub fn speaks(&self, host: &str, since: Duration) -> Result<Frame> {
        self.sends(host, since, |it| {
            it.speaks_for(self.address) && it.bytes.ends_with(b"talk")
        })
    }

    pub fn announces(&self, host: &str, since: Duration) -> Result<Frame> {
        self.sends(host, since, |it| it.advertised() == Some(self.address))
    }

    pub fn spoken_since(&self, host: &str, since: Duration) -> Result<Vec<Frame>> {
        let mut frames = self.wire.frames()?;
        frames.retain(|it| it.host == host && it.time > since && it.speaks_for(self.address));
        Ok(frames)
    }

    pub fn stays_silent(&self, host: &str) -> Result<bool> {
        let since = now();
        self.proxy_tries(host)?;
        Ok(self.spoken_since(host, since)?.is_empty())
    }

    /// The hosts that spoke for the address, in turn. An overlap shows as many turns.
    pub fn speakers(&self) -> Result<Vec<String>> {
        let frames = self.wire.frames()?.into_iter();
        let spoken = frames.filter(|it| it.speaks_for(self.address));
        let mut hosts: Vec<String> = spoken.map(|it| it.host).collect();
        hosts.dedup();
        Ok(hosts)
    }
}
