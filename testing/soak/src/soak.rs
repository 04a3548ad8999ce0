//! One run: rounds of faults until the limit, then proof that the register still serves.

use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, path, thread};

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Deployment, Lab, now};

use crate::check::{Checker, Kind, Violation};
use crate::clients::{Clients, Progress};
use crate::cluster::{Cluster, Setup};
use crate::faults::{Plan, Round, Upgrade};
use crate::report::Report;
use crate::{HOSTS, Options, PATIENCE};

const DEFAULT_DURATION: Duration = Duration::from_secs(60);
/// After so many rounds, the faults are left to heal, and the cluster is examined.
const ROUNDS_PER_HEALING: u64 = 200;
const TICK: Duration = Duration::from_millis(2);

struct Soak<'a> {
    cluster: Cluster<'a>,
    clients: Clients,
    checker: Checker,
    report: Report,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let rule = if options.unprotected {
        "sent"
    } else {
        "quorum"
    };
    let soak = env::current_exe()?;
    let safetimer = options.safetimer.as_ref().map(path::absolute).transpose()?;
    let safetimer = safetimer.unwrap_or_else(|| soak.with_file_name("safetimer"));
    let logs = (options.logs.clone()).unwrap_or_else(|| soak.with_file_name(""));
    fs::create_dir_all(&logs).with_context(|| format!("cannot make {}", logs.display()))?;
    ensure!(
        safetimer.exists(),
        "there is no {}; build it, or give --safetimer",
        safetimer.display()
    );

    let lab = Lab::builder().hosts(HOSTS).rings(false).queues(1).build()?;
    let hosts = &Deployment::new(lab, safetimer);
    hosts.init(rule, options.timeout)?;
    let (lab, setup) = (
        &hosts.lab,
        Setup {
            hosts,
            soak,
            timeout: options.timeout,
        },
    );
    println!("seed {seed}, rule {rule}, timeout {:?}", options.timeout);
    let (steps, history) = mpsc::channel();
    let mut soak = Soak {
        checker: Checker::start(lab.switch(), history, !options.unprotected)?,
        clients: Clients::start(lab, &steps)?,
        cluster: Cluster::new(&setup),
        report: Report::new(logs, seed),
    };
    let played = soak.play(options, Plan::new(seed, options.timeout));
    drop(soak.clients);
    let stopped = soak.cluster.stop();
    soak.report.add(soak.checker.finish()?, &mut soak.cluster);
    // The counts of a long run are worth having, even if the lab gave out.
    let code = soak.report.conclude(soak.checker.counts, &soak.cluster);
    played.and(stopped).map(|()| code)
}

impl Soak<'_> {
    fn play(&mut self, options: &Options, mut plan: Plan) -> Result<()> {
        let fallback = options
            .failovers
            .map_or(DEFAULT_DURATION, |_| Duration::MAX);
        let duration = options.duration.unwrap_or(fallback);
        let failovers = options.failovers.unwrap_or(u64::MAX);

        let mut serving = self.await_full_service()?;
        self.report.longest_wait = Duration::ZERO;
        let (began, mut rounds) = (now(), 0);
        while serving && now() - began < duration && self.checker.counts.failovers < failovers {
            let mut round = plan.round();
            round.edit.take_if(|_| options.unprotected);
            rounds += 1;
            serving =
                self.round(round)? && (rounds % ROUNDS_PER_HEALING != 0 || self.heal(options)?);
        }
        if serving {
            self.heal(options)?;
        }
        Ok(())
    }

    /// With no fault left, the role must be held, every host must know by whom, and the last change
    /// must go through.
    fn heal(&mut self, options: &Options) -> Result<bool> {
        if !self.await_full_service()? {
            return Ok(false);
        }
        let give_up = now() + PATIENCE;
        while let Some(violation) = self.cluster.examine()?.filter(|_| !options.unprotected) {
            if now() > give_up {
                self.report.add(vec![violation], &mut self.cluster);
                return Ok(false);
            }
            self.pass(options.timeout * 2)?;
        }
        self.report.healings += 1;
        Ok(true)
    }

    /// Ends as soon as a new holder serves, so its faults may last into the next rounds.
    fn round(&mut self, round: Round) -> Result<bool> {
        (round.edit.iter()).try_for_each(|it| self.cluster.change(it))?;
        if let Some(upgrade) = round.upgrade {
            self.upgrade(upgrade)?;
        }
        let before = self.clients.progress();
        self.cluster.strike(round.aimed.aimed_at(before.holder))?;
        let ended = now() + round.aimed.length;
        for (delay, fault) in round.strays {
            self.pass(delay)?;
            self.cluster.strike(fault)?;
        }
        let serving = self.await_service("a write", |it| {
            it.tenure > before.tenure || it.written > ended
        })?;
        self.pass(round.rest)?;
        Ok(serving)
    }

    fn upgrade(&mut self, mut upgrade: Upgrade) -> Result<()> {
        if upgrade.of_holder {
            upgrade.fault = upgrade.fault.aimed_at(self.clients.progress().holder);
        }
        self.cluster.strike(upgrade.fault)?;
        let give_up = now() + PATIENCE;
        while upgrade.awaited && self.cluster.is_upgrading() && now() < give_up {
            self.pass(TICK)?;
        }
        Ok(())
    }

    fn await_full_service(&mut self) -> Result<bool> {
        while !self.cluster.is_healed() {
            self.pass(TICK)?;
        }
        let healed = now();
        self.await_service(
            "writes to both the service address and the holder's own",
            |it| it.written.min(it.written_by_address) > healed,
        )
    }

    fn await_service(&mut self, what: &str, done: impl Fn(Progress) -> bool) -> Result<bool> {
        let mut healed = now();
        while !done(self.clients.progress()) {
            if !self.cluster.is_healed() {
                healed = now();
            } else if now() - healed > PATIENCE {
                let text = format!("waited {PATIENCE:?} for {what}, with no fault left");
                let stall = Violation {
                    kind: Kind::Stall,
                    text,
                };
                self.report.add(vec![stall], &mut self.cluster);
                return Ok(false);
            }
            self.pass(TICK)?;
        }
        self.report.longest_wait = self.report.longest_wait.max(now() - healed);
        Ok(true)
    }

    fn pass(&mut self, time: Duration) -> Result<()> {
        let end = now() + time;
        loop {
            let violations = [self.cluster.tend()?, self.checker.poll()?].concat();
            self.report.add(violations, &mut self.cluster);
            self.report.show_progress(self.checker.counts);
            thread::sleep(TICK.min(end.saturating_sub(now())));
            if now() >= end {
                return Ok(());
            }
        }
    }
}
