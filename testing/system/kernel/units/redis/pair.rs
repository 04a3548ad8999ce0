//! Redis on a and b, set up from the guide's text.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::poll;

use super::client::{Ack, Client, Writer};
use crate::guides::page::Page;
use crate::harness::*;
use crate::units::site::{LONG_TIMEOUT, Site};

pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 100));
pub const NO_PERSISTENCE: &str = "save \"\"";
/// How many keys a has before it is protected.
pub const OLD_KEYS: usize = 1000;
const FILES: [&str; 3] = [
    "/etc/redis/safetimer.conf",
    "/etc/systemd/system/redis-server.service.d/handover.conf",
    "/etc/safetimer/members/redis.conf",
];

pub struct Pair {
    pub site: Site,
    pub page: Page,
}

impl Pair {
    /// Both run as replicas. `settings` were in redis.conf all along.
    pub fn protect(page: Page, settings: &str, timeout: Duration) -> Result<Self> {
        let site = Site::start_with(&["a", "b"], timeout)?;
        let this = Self { site, page };
        for name in ["b", "a"] {
            let sh = |script: &str| this.site.sh(name, script);
            sh(&format!("echo '{settings}' >>/etc/redis/redis.conf"))?;
            sh("systemctl enable --now redis-server")?;
            if name == "a" {
                sh(&format!("seq -f 'SET old:%g x' {OLD_KEYS} | redis-cli"))?;
            }
            for file in FILES {
                this.site.write(name, file, &this.page.file(file)?)?;
            }
            // The files are the section's first blocks.
            this.follow(name, "Set it up", FILES.len())?;
        }
        Ok(this)
    }

    /// a is the primary, and b stands by.
    pub fn start(settings: &str) -> Result<Self> {
        Self::protect(Page::read("redis")?, settings, LONG_TIMEOUT)?.begin()
    }

    pub fn begin(self) -> Result<Self> {
        self.follow("a", "Set it up", FILES.len() + 1)?;
        self.stands_by("b")?;
        Ok(self)
    }

    /// Runs a block of the guide's commands.
    pub fn follow(&self, name: &str, heading: &str, block: usize) -> Result<String> {
        (self.site).sh(name, &self.page.commands(heading, block)?.join("\n"))
    }

    /// The same, for one that must fail with these words.
    pub fn is_refused(&self, name: &str, heading: &str, words: &str) -> Result<()> {
        let said = self.site.fails(name, self.page.commands(heading, 0)?[0])?;
        assert!(said.contains(words), "{said}");
        Ok(())
    }

    pub fn stands_by(&self, name: &str) -> Result<()> {
        self.site.cluster.stands_by("c", &format!("redis@{name}"))
    }

    /// Waits until the host has a member that may not take the role.
    pub fn is_unready(&self, name: &str) -> Result<()> {
        let member = format!("redis@{name}");
        poll(&format!("{member} is not ready"), 2 * PATIENCE, || {
            let status = self.site.cluster.status("c")?;
            let mut members = status["members"].as_array().into_iter().flatten();
            Ok(members.any(|it| {
                it["member"] == *member
                    && it["verdict"] == "alive"
                    && it["candidacy"]["state"] == "unready"
            }))
        })
    }

    /// Both servers are up and have had time to take the role, and neither has.
    pub fn nobody_serves(&self) -> Result<()> {
        for name in ["a", "b"] {
            self.is_unready(name)?;
        }
        self.site.cluster.beats("c", 2)?;
        for name in ["a", "b"] {
            assert!(!self.client(name)?.is_primary()?, "{name} was promoted");
            self.is_unready(name)?;
        }
        Ok(())
    }

    /// Waits until the host's own address answers.
    pub fn client(&self, name: &str) -> Result<Client> {
        let (cluster, mut client) = (&self.site.cluster, None);
        eventually(&format!("Redis answers on {name}"), || {
            client = Client::open(cluster.lab.switch(), cluster.host(name).address()).ok();
            Ok(client.is_some())
        })?;
        Ok(client.expect("it has answered"))
    }

    pub fn ask(&self, name: &str, command: &str) -> Result<String> {
        self.client(name)?.ask(command)
    }

    pub fn shows(&self, name: &str, line: &str) -> Result<()> {
        eventually(&format!("{name} shows {line}"), || {
            Ok(self.ask(name, "INFO").is_ok_and(|it| it.contains(line)))
        })
    }

    pub fn old_keys(&self, name: &str) -> Result<usize> {
        self.shows(name, "\nloading:0")?;
        Ok(self.ask(name, "KEYS old:*")?.lines().count())
    }

    /// Waits until the host is the primary, and a writer's numbers arrive there.
    pub fn serves(&self, name: &str) -> Result<()> {
        self.shows(name, "role:master")?;
        self.client(name)?.takes_writes()
    }

    /// Writes to the service address meanwhile.
    pub fn writing(&self, waits: bool, work: impl FnOnce() -> Result<()>) -> Result<Vec<Ack>> {
        let (from, server) = (self.site.cluster.lab.switch(), &Mutex::new(ADDRESS));
        (Writer {
            from,
            server,
            waits,
        })
        .during(work)
    }

    pub fn holds(&self, name: &str, writes: &[Ack]) -> Result<()> {
        assert!(!writes.is_empty());
        assert_eq!(self.old_keys(name)?, OLD_KEYS);
        assert_eq!(self.client(name)?.lacks(writes)?, 0, "lost on {name}");
        Ok(())
    }

    /// b can no longer reach a's Redis. Heartbeats and clients are not affected.
    pub fn cut_replication(&self) -> Result<()> {
        let b = self.site.cluster.host("b").address();
        let rules = format!(
            "add table ip cut; add chain ip cut in {{ type filter hook input priority 0; }}; \
             add rule ip cut in ip saddr {b} tcp dport 6379 drop"
        );
        self.site.sh("a", &format!("nft '{rules}'"))?;
        self.ask("a", "CLIENT KILL TYPE replica").map(drop)
    }

    pub fn mend_replication(&self) -> Result<()> {
        self.site.sh("a", "nft delete table ip cut").map(drop)
    }

    pub fn signal(&self, name: &str, signal: &str) -> Result<()> {
        let kill = format!("systemctl kill -s {signal} redis-server");
        self.site.sh(name, &kill).map(drop)
    }

    /// After a crash or a shutdown.
    pub fn boot(&mut self, name: &'static str) -> Result<()> {
        self.site.cluster.host(name).revive()?;
        self.site.boot(name)
    }
}
