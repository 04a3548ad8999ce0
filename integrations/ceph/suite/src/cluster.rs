//! Hosts `a`, `b` and `c` are SafeTimer's watchers, and have OSDs 0, 1 and 2. Host `x` has only an
//! agent, and `r` nothing. Clients run on the switch, which no cut affects.

use std::collections::HashMap;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use safetimer_lab::{Deployment, Host, Lab, Node, Process};
use serde_json::{Value, json};

use crate::setup::{self, ceph, command, integration, safetimer, script};
use crate::{Client, Options, Osd, PATIENCE, eventually, says};

const OSD_HOSTS: [&str; 3] = ["a", "b", "c"];
const AGENT_HOSTS: [&str; 4] = ["a", "b", "c", "x"];
const POOL: &str = "lab";
const PGS: usize = 8;

/// An OSD's entry in the monitors' map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OsdState {
    pub up: bool,
    pub up_from: u64,
    pub dead_epoch: u64,
}

impl OsdState {
    /// Whether its peers stop waiting for its read leases.
    pub fn is_dead(self) -> bool {
        self.dead_epoch > self.up_from
    }
}

pub struct Cluster {
    pub admin: Client,
    pub monitors: HashMap<&'static str, Process>,
    hosts: Deployment,
}

impl Deref for Cluster {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.hosts
    }
}

impl Cluster {
    /// Starts the monitors and agents, and prepares three OSDs without starting them.
    pub fn start(options: Options) -> Result<Self> {
        let hosts = [&OSD_HOSTS, &["x", "r"][..], options.monitors].concat();
        let lab = Lab::builder().hosts(hosts).queues(1).build()?;
        setup::configure_ceph(&lab, options)?;
        let mut monitors = HashMap::new();
        for &name in options.monitors {
            let mut monitor = command(&lab, lab.host(name), ceph("bin/ceph-mon"));
            monitors.insert(
                name,
                lab.host(name).spawn(monitor.args(["-f", "-i", name]))?,
            );
        }
        let cluster = Self {
            admin: spawn_client(&lab, lab.switch())?,
            monitors,
            hosts: Deployment::new(lab, safetimer()),
        };
        if options.tuned {
            for [who, name, value] in setup::RECOMMENDED {
                let set = json!({"prefix": "config set", "who": who, "name": name, "value": value});
                cluster.admin.mon(set)?;
            }
        }
        cluster.prepare_osds()?;
        if let Some(timeout) = options.timeout {
            cluster.init_for(&AGENT_HOSTS, options.rule, timeout)?;
            cluster.start_agents_on(&AGENT_HOSTS)?;
        }
        Ok(cluster)
    }

    fn prepare_osds(&self) -> Result<()> {
        self.admin.mon(json!({"prefix": "mon enable-msgr2"}))?;
        let mut jobs = Vec::new();
        for id in 0..OSD_HOSTS.len() {
            let uuid = setup::osd_uuid(id);
            (self.admin).mon(json!({"prefix": "osd create", "uuid": uuid, "id": id}))?;
            fs::create_dir(self.lab.switch().dir().join(format!("osd.{id}")))?;
            let mut mkfs = command(&self.lab, self.osd_host(id), ceph("bin/ceph-osd"));
            mkfs.args(["--mkfs", "--osd-uuid", &uuid, "-i", &id.to_string()]);
            jobs.push(self.osd_host(id).spawn(&mkfs)?);
        }
        for job in jobs {
            let status = job.wait(PATIENCE)?;
            ensure!(status.success(), "mkfs failed: {:?}", job.lines());
        }
        Ok(())
    }

    pub fn osd_host(&self, id: usize) -> &Host {
        self.lab.host(OSD_HOSTS[id])
    }

    pub fn agent_hosts(&self) -> [&Host; 4] {
        AGENT_HOSTS.map(|name| self.lab.host(name))
    }

    pub fn admin_socket(&self, id: usize) -> PathBuf {
        self.lab.switch().dir().join(format!("ceph-osd.{id}.asok"))
    }

    fn gated(&self, host: &Host, name: &str) -> Command {
        let mut run = command(&self.lab, host, safetimer());
        run.args(["run", "--name", name, "--"]);
        run
    }

    /// Whether the host's agent has a majority.
    pub fn runs_members(&self, host: &str) -> Result<bool> {
        let host = self.lab.host(host);
        let mut run = self.gated(host, "trial");
        Ok(host.output(run.arg("true"))?.status.success())
    }

    /// Under SafeTimer, a queue may stand still for three seconds.
    pub fn spawn_osd(&self, id: usize, gated: bool) -> Result<Osd> {
        let (host, number) = (self.osd_host(id), id.to_string());
        let mut osd;
        if gated {
            let socket = self.admin_socket(id);
            osd = self.gated(host, &format!("osd.{id}"));
            osd.arg(integration()).args(["osd", &number]);
            osd.args(["--stall", "3s", "--admin-socket"]).arg(socket);
            osd.arg("--").arg(ceph("bin/ceph-osd"));
        } else {
            osd = command(&self.lab, host, ceph("bin/ceph-osd"));
            osd.args(["-f", "-i", &number]);
        }
        let process = host.spawn(&osd)?;
        Ok(Osd { process, gated })
    }

    /// Starts the three OSDs, each under SafeTimer or not, and makes a pool on them.
    pub fn start_osds(&self, gated: [bool; 3]) -> Result<Vec<Osd>> {
        let osds = (0..3).map(|id| self.spawn_osd(id, gated[id]));
        let osds = osds.collect::<Result<Vec<_>>>()?;
        for (id, osd) in osds.iter().enumerate() {
            self.await_boot(id, osd, 0)?;
        }
        self.create_pool(POOL)?;
        self.admin.call("open", json!({"pool": POOL}))?;
        self.await_clean()?;
        Ok(osds)
    }

    pub fn create_pool(&self, name: &str) -> Result<()> {
        let create = json!({"prefix": "osd pool create", "pool": name, "pg_num": PGS});
        self.admin.mon(create).map(drop)
    }

    /// Waits until the OSD is up, from a later epoch than `after`.
    pub fn await_boot(&self, id: usize, osd: &Osd, after: u64) -> Result<OsdState> {
        eventually(&format!("osd.{id} boots"), || {
            let ended = osd.process.status()?;
            ensure!(ended.is_none(), "it ended: {:#?}", osd.process.lines());
            let state = self.state(id)?;
            Ok(state.up && state.up_from > after)
        })?;
        self.state(id)
    }

    /// Starts an OSD again, and waits until it has all the data.
    pub fn restart_osd(&self, id: usize, gated: bool) -> Result<Osd> {
        let before = self.state(id)?.up_from;
        let osd = self.spawn_osd(id, gated)?;
        self.await_boot(id, &osd, before)?;
        self.await_clean()?;
        Ok(osd)
    }

    /// The lab has no manager, so each group's primary is asked.
    pub fn await_clean(&self) -> Result<()> {
        for pg in (0..PGS).map(|seed| format!("1.{seed:x}")) {
            eventually(&format!("{pg} is clean"), || {
                let map = self.admin.mon(json!({"prefix": "pg map", "pgid": pg}))?;
                let query = json!({"id": map["acting"][0], "prefix": "query", "pgid": pg});
                let answer = self.admin.call("osd", query);
                Ok(answer.is_ok_and(|it| it["state"] == "active+clean"))
            })?;
        }
        Ok(())
    }

    pub fn state(&self, id: usize) -> Result<OsdState> {
        let map = self.admin.mon(json!({"prefix": "osd dump"}))?;
        let number = |value: &Value| value.as_u64().context("the map lacks a number");
        Ok(OsdState {
            up: map["osds"][id]["up"] == 1,
            up_from: number(&map["osds"][id]["up_from"])?,
            dead_epoch: number(&map["osd_xinfo"][id]["dead_epoch"])?,
        })
    }

    /// The name of an object whose primary is this OSD.
    pub fn object_on(&self, id: usize) -> Result<String> {
        for name in (0..200).map(|serial| format!("object-{serial}")) {
            let map = json!({"prefix": "osd map", "pool": POOL, "object": name});
            if self.admin.mon(map)?["acting_primary"] == id {
                return Ok(name);
            }
        }
        bail!("osd.{id} is the primary of nothing")
    }

    pub fn client(&self, node: &Node) -> Result<Client> {
        let client = spawn_client(&self.lab, node)?;
        client.call("open", json!({"pool": POOL}))?;
        Ok(client)
    }

    pub fn start_bridge(&self, host: &str) -> Result<Process> {
        self.start_bridge_with(host, |run| run)
    }

    /// A bridge that pauses before each order: see `held_bridge.py`.
    pub fn start_held_bridge(&self, host: &str) -> Result<Process> {
        self.start_bridge_with(host, |run| {
            run.arg("/usr/bin/python3").arg(script("held_bridge.py"))
        })
    }

    fn start_bridge_with(
        &self,
        host: &str,
        wrap: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Process> {
        let bridge = self.spawn_bridge(host, wrap)?;
        says(&bridge, "the bridge is ready")?;
        Ok(bridge)
    }

    /// `wrap` may put a program in front of it.
    pub fn spawn_bridge(
        &self,
        host: &str,
        wrap: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Process> {
        let mut run = self.gated(self.lab.host(host), &format!("ceph-bridge@{host}"));
        wrap(&mut run).arg(integration()).arg("bridge");
        self.lab.host(host).spawn(&run)
    }

    /// Runs `safetimer-ceph` with no gate.
    pub fn spawn_integration(&self, host: &str, arguments: &[&str]) -> Result<Process> {
        let host = self.lab.host(host);
        host.spawn(command(&self.lab, host, integration()).args(arguments))
    }

    /// Runs `rados` on the pool, and returns what it printed.
    pub fn rados(&self, arguments: &[&str]) -> Result<String> {
        let mut rados = command(&self.lab, self.lab.switch(), ceph("bin/rados"));
        setup::run(self.lab.switch(), rados.args(["-p", POOL]).args(arguments))
    }

    /// What the monitors have told the cluster's log.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(
            self.lab.switch().dir().join("cluster.log"),
        )?)
    }
}

fn spawn_client(lab: &Lab, node: &Node) -> Result<Client> {
    let mut python = command(lab, node, "/usr/bin/python3");
    node.spawn(python.arg(script("client.py"))).map(Client::new)
}
