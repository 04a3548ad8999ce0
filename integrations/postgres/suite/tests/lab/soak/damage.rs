//! Inflicts a wave's harms, and undoes them. Undoing never gives the recipe an order.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Process, Signal};

use super::disk;
use super::plan::Harm;
use crate::PATIENCE;
use crate::cluster::Cluster;
use crate::faults::{Fault, POSTMASTER};
use crate::host::recipe;

const TYPO: &str = "work_mem = = 4MB\n";

pub struct Damage<'a> {
    cluster: &'a Cluster,
    done: Vec<(Harm, &'a str)>,
    /// An operator's commands, which the other faults may hold up or make fail.
    commands: Vec<Process>,
}

impl<'a> Damage<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            done: Vec::new(),
            commands: Vec::new(),
        }
    }

    /// A harm to the network comes between `hosts` and `peers`.
    pub fn inflict(&mut self, harm: Harm, hosts: &[&'a str], peers: &[&str]) -> Result<()> {
        let cluster = self.cluster;
        let pairs = (hosts.iter()).flat_map(|from| peers.iter().map(move |to| (*from, *to)));
        let both_ways = pairs
            .clone()
            .flat_map(|(from, to)| [(from, to), (to, from)]);
        match harm {
            Harm::Partition => self.cut(both_ways),
            Harm::OneWayPartition => self.cut(pairs),
            Harm::Blip(millis) => {
                let earlier = cluster.cuts.borrow().len();
                self.cut(both_ways)?;
                sleep(Duration::from_millis(millis));
                cluster.cuts.borrow_mut().truncate(earlier);
                cluster.cut_off_crashed()
            }
            Harm::Crash => {
                self.done.extend(hosts.iter().map(|name| (harm, *name)));
                cluster.crash(hosts)
            }
            _ => hosts.iter().try_for_each(|name| self.strike(harm, name)),
        }
    }

    fn cut<'b>(&self, links: impl Iterator<Item = (&'b str, &'b str)>) -> Result<()> {
        let links = links.map(|(from, to)| (from.into(), to.into()));
        self.cluster.cuts.borrow_mut().extend(links);
        self.cluster.cut_off_crashed()
    }

    fn strike(&mut self, harm: Harm, name: &'a str) -> Result<()> {
        let (cluster, on) = (self.cluster, self.cluster.on(name));
        self.done.push((harm, name));
        // A signal fails when an earlier fault has left no process to take it.
        match harm {
            Harm::FreezeHost => cluster.inflict(Fault::FrozenHost, name)?,
            Harm::FreezeServer | Harm::FreezePostmaster => {
                _ = match harm {
                    Harm::FreezeServer => cluster.inflict(Fault::FrozenServer, name),
                    _ => cluster.inflict(Fault::FrozenPostmaster, name),
                };
                // Nothing notices before the watchdog does.
                sleep(
                    Duration::from_millis(cluster.timing.stall_ms.into()) - cluster.timing.timeout,
                );
            }
            Harm::KillPostmaster => _ = cluster.inflict(Fault::KilledPostmaster, name),
            Harm::StopUnit => _ = cluster.with_service(name, |it| it.signal(Signal::SIGTERM)),
            Harm::StopAgent => _ = cluster.agent(name).signal(Signal::SIGTERM),
            Harm::KillAgent => _ = cluster.agent(name).signal(Signal::SIGKILL),
            Harm::SlowLink(rate) => {
                self.queue(
                    name,
                    &format!("tbf rate {rate}kbit burst 70kb latency 300ms"),
                )?;
            }
            Harm::FullDisk => disk::fill(on)?,
            Harm::Typo => {
                let path = on.path(&on.config_dir()).join("postgresql.conf");
                // The disk may be full.
                _ = (OpenOptions::new().append(true).open(path)?).write_all(TYPO.as_bytes());
                self.pg_ctl(name, "reload")?;
            }
            Harm::PgCtl(arguments) => self.pg_ctl(name, arguments)?,
            Harm::Maintenance => self.command(name, "safetimer maintenance on")?,
            Harm::Switchover => {
                let from = cluster.bystander(name).unwrap_or(name);
                self.command(from, "safetimer switchover postgres")?;
            }
            Harm::WalBurst(megabytes) => {
                let message = "pg_logical_emit_message(false, '', repeat('x', 1 << 20))";
                let burst = format!("select count({message}) from generate_series(1, {megabytes})");
                self.sql(name, &[&burst, "checkpoint"])?;
            }
            Harm::AlterSystem(setting) => {
                let alter = format!("alter system set {setting}");
                self.sql(name, &[&alter, "select pg_reload_conf()"])?;
            }
            Harm::TerminateSenders => {
                let terminate = "select pg_terminate_backend(pid) from pg_stat_replication";
                self.sql(name, &[terminate])?;
            }
            Harm::CancelBackends => {
                let cancel = "select pg_cancel_backend(pid) from pg_stat_activity \
                              where backend_type = 'client backend' and pid <> pg_backend_pid()";
                self.sql(name, &[cancel])?;
            }
            Harm::Refused(order) => {
                let arguments = match order {
                    "init" => cluster.init_arguments(),
                    "force" => "force --accept-data-loss".into(),
                    _ => order.into(),
                };
                let status = on.attempt(&recipe(&arguments))?.status;
                ensure!(
                    status.code() == Some(2),
                    "`{order}` on {name} gave {status}"
                );
            }
            Harm::Crash | Harm::Partition | Harm::OneWayPartition | Harm::Blip(_) => {
                unreachable!("{harm:?} strikes its hosts together")
            }
        }
        Ok(())
    }

    fn command(&mut self, name: &str, command: &str) -> Result<()> {
        if self.cluster.is_up(name)? {
            let on = self.cluster.on(name);
            let bounded = on.command(&format!("exec timeout --signal KILL 4 {command}"));
            self.commands.push(on.host.spawn(&bounded)?);
        }
        Ok(())
    }

    fn sql(&mut self, name: &str, statements: &[&str]) -> Result<()> {
        let flags = String::from_iter(statements.iter().map(|it| format!(" -c \"{it}\"")));
        self.command(
            name,
            &format!("runuser -u postgres -- psql -X -h /mnt{flags}"),
        )
    }

    fn pg_ctl(&mut self, name: &str, arguments: &str) -> Result<()> {
        let config = self.cluster.on(name).config_dir();
        let pg_ctl = format!("pg_ctl -D /mnt/{config} -l /mnt/log {arguments}");
        self.command(name, &format!("runuser -u postgres -- {pg_ctl}"))
    }

    /// Sets the queue of the switch's port towards the host.
    fn queue(&self, name: &str, kind: &str) -> Result<()> {
        let line = format!(
            "qdisc replace dev {} root {kind}",
            self.cluster.host(name).port()
        );
        let switch = self.cluster.lab.switch();
        let output = switch.output(Command::new("tc").args(line.split(' ')))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`tc {line}` failed: {complaint}");
        Ok(())
    }

    /// Leaves the units that have ended to [`super::recovery`].
    pub fn heal(self) -> Result<()> {
        let cluster = self.cluster;
        cluster.cuts.borrow_mut().clear();
        cluster.crashed.borrow_mut().clear();
        cluster.cut_off_crashed()?;
        for &(harm, name) in &self.done {
            let on = cluster.on(name);
            match harm {
                Harm::FreezeHost => cluster.mend(Fault::FrozenHost, name)?,
                Harm::FreezeServer | Harm::FreezePostmaster => {
                    _ = on.signal(POSTMASTER, Signal::SIGCONT);
                    _ = on.signal("postgres: ", Signal::SIGCONT);
                }
                Harm::SlowLink(_) => self.queue(name, "pfifo limit 10000")?,
                Harm::FullDisk => disk::free(on)?,
                _ => {}
            }
        }
        self.start_agents()?;
        for &(harm, name) in &self.done {
            self.take_back(harm, name)?;
        }
        self.await_commands()
    }

    /// Starts those that a fault has ended. One that has ended by itself fails the recovery.
    fn start_agents(&self) -> Result<()> {
        let cluster = self.cluster;
        let mut ended = Vec::new();
        for name in cluster.names() {
            let harms = [Harm::Crash, Harm::StopAgent, Harm::KillAgent];
            if harms.iter().any(|harm| self.done.contains(&(*harm, name))) {
                cluster.agent(name).wait(PATIENCE)?;
                ended.push(name);
            }
        }
        cluster.start_agents_on(&ended)
    }

    fn take_back(&self, harm: Harm, name: &str) -> Result<()> {
        let on = self.cluster.on(name);
        match harm {
            Harm::Typo => {
                let path = on.path(&on.config_dir()).join("postgresql.conf");
                if let Some(end) = fs::read_to_string(&path)?.find(TYPO) {
                    (OpenOptions::new().write(true).open(path)?).set_len(end as u64)?;
                }
            }
            Harm::Maintenance => {
                self.await_commands()?;
                on.shell("safetimer maintenance off")?;
            }
            _ => {}
        }
        Ok(())
    }

    fn await_commands(&self) -> Result<()> {
        (self.commands.iter()).try_for_each(|command| command.wait(PATIENCE).map(drop))
    }
}
