//! A client's outage and lost writes, beside Redis Sentinel. `make bench-redis` prints the table.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Lab, Process, Signal, poll};

use super::client::{Client, Finish, PASSWORD, Writer};
use super::pair::{ADDRESS, Pair};
use crate::guides::page::Page;
use crate::harness::*;

/// SafeTimer's default, and Sentinel's fast setting.
const FAST: Duration = Duration::from_millis(200);
const SENTINEL_DEFAULT: Duration = Duration::from_secs(30);
const TRIALS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Freeze,
    Partition,
    Switchover,
}

const FAULTS: [Fault; 4] = [
    Fault::Crash,
    Fault::Freeze,
    Fault::Partition,
    Fault::Switchover,
];

struct Trial {
    /// The longest time between two acknowledgements.
    outage: Duration,
    lost: usize,
}

/// A primary on a, and its replica on b.
trait Contender {
    fn lab(&self) -> &Lab;
    fn signal_primary(&self, signal: Signal) -> Result<()>;
    fn switch_over(&self) -> Result<()>;

    fn suffer(&self, fault: Fault, server: &Mutex<IpAddr>) -> Result<Trial> {
        let (lab, from, waits) = (self.lab(), self.lab().switch(), false);
        let mut b = Client::open(from, lab.host("b").address())?;
        let writer = Writer {
            from,
            server,
            waits,
        };
        let acks = writer.during(|| {
            b.takes_writes()?;
            // Sentinel's timers tick once a second, and the fault must not keep step with them.
            std::thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
            match fault {
                Fault::Crash => lab.host("a").crash().map(drop),
                Fault::Freeze => self.signal_primary(Signal::SIGSTOP),
                Fault::Partition => lab.partition(&["a"]),
                Fault::Switchover => self.switch_over(),
            }?;
            // Either contender may close this connection as it promotes.
            let connect = || Client::open(from, lab.host("b").address());
            poll("b is the primary", 3 * SENTINEL_DEFAULT, || {
                Ok(connect()
                    .and_then(|mut it| it.is_primary())
                    .is_ok_and(|it| it))
            })?;
            b = connect()?;
            b.takes_writes()?;
            match fault {
                Fault::Freeze => self.signal_primary(Signal::SIGCONT)?,
                Fault::Partition => lab.heal()?,
                Fault::Crash | Fault::Switchover => {}
            }
            b.takes_writes()
        })?;
        let gaps = acks.windows(2).map(|it| it[1].at - it[0].at);
        Ok(Trial {
            outage: gaps.max().unwrap_or_default(),
            lost: b.lacks(&acks)?,
        })
    }
}

impl Contender for Pair {
    fn lab(&self) -> &Lab {
        &self.site.cluster.lab
    }

    /// A frozen primary has been killed by the time it would resume.
    fn signal_primary(&self, signal: Signal) -> Result<()> {
        let kill = format!("pkill -{signal} -u redis -x redis-server || test $? = 1");
        self.site.sh("a", &kill).map(drop)
    }

    fn switch_over(&self) -> Result<()> {
        self.follow("a", "Move the primary", 0).map(drop)
    }
}

fn safetimer(fault: Fault) -> Result<Trial> {
    let pair = Pair::protect(Page::read("redis")?, "", FAST)?.begin()?;
    pair.suffer(fault, &Mutex::new(ADDRESS))
}

struct Sentinels {
    /// The primary comes first.
    processes: Vec<Process>,
    lab: Lab,
}

impl Sentinels {
    fn start(down_after: Duration) -> Result<Self> {
        let lab = Lab::builder().hosts(["a", "b", "c"]).build()?;
        let (a, processes) = (lab.host("a").address(), Vec::new());
        let mut this = Self { processes, lab };
        let server = format!(
            "requirepass {PASSWORD}\nmasterauth {PASSWORD}\nrepl-diskless-sync-delay 0\n\
             repl-ping-replica-period 1\n"
        );
        this.spawn("a", &server, None)?;
        this.spawn("b", &format!("{server}replicaof {a} 6379\n"), None)?;
        eventually("the replica is online", || {
            let info = Client::open(this.lab.switch(), a).and_then(|mut it| it.ask("INFO"));
            Ok(info.is_ok_and(|it| it.contains("state=online")))
        })?;
        let mut sentinel = format!(
            "sentinel monitor db {a} 6379 2\nsentinel auth-pass db {PASSWORD}\n\
             sentinel down-after-milliseconds db {}\n",
            down_after.as_millis()
        );
        if down_after == FAST {
            // By default, an election that fails is repeated only after six minutes.
            sentinel += "sentinel failover-timeout db 2000\n";
        }
        for name in ["a", "b", "c"] {
            this.spawn(name, &sentinel, Some("--sentinel"))?;
        }
        for name in ["a", "b", "c"] {
            eventually("the sentinels know each other and the replica", || {
                let ask = |it| this.sentinel(name)?.ask(it);
                Ok(
                    ask("INFO").is_ok_and(|it| it.contains("slaves=1,sentinels=3"))
                        && ask("SENTINEL REPLICAS db")?.contains("master-link-status\nok"),
                )
            })?;
        }
        Ok(this)
    }

    fn spawn(&mut self, name: &str, settings: &str, flag: Option<&str>) -> Result<()> {
        let host = self.lab.host(name);
        let file = host.dir().join(format!("{}.conf", self.processes.len()));
        std::fs::write(&file, format!("dir {}\n{settings}", host.dir().display()))?;
        let process = host.spawn(Command::new("redis-server").arg(file).args(flag))?;
        self.processes.push(process);
        Ok(())
    }

    fn sentinel(&self, name: &str) -> Result<Client> {
        let address = SocketAddr::new(self.lab.host(name).address(), 26379);
        (self.lab.switch()).enter(|| Client::connect(address, PATIENCE))
    }

    /// Sentinel's best case: the client keeps asking both of those that no fault touches, and
    /// follows the first to name a new primary.
    fn follow_primary(&self, server: &Mutex<IpAddr>, is_done: &AtomicBool) -> Result<()> {
        let mut sentinels = [self.sentinel("b")?, self.sentinel("c")?];
        let b = self.lab.host("b").address();
        while !is_done.load(Relaxed) {
            for sentinel in &mut sentinels {
                let answer = sentinel.ask("SENTINEL GET-MASTER-ADDR-BY-NAME db")?;
                if answer.starts_with(&format!("{b}\n")) {
                    *server.lock().unwrap() = b;
                }
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

impl Contender for Sentinels {
    fn lab(&self) -> &Lab {
        &self.lab
    }

    fn signal_primary(&self, signal: Signal) -> Result<()> {
        self.processes[0].signal(signal)
    }

    fn switch_over(&self) -> Result<()> {
        self.sentinel("c")?.ask("SENTINEL FAILOVER db").map(drop)
    }
}

fn sentinel(fault: Fault, down_after: Duration) -> Result<Trial> {
    let sentinels = Sentinels::start(down_after)?;
    let server = Mutex::new(sentinels.lab.host("a").address());
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let finish = Finish(&is_done);
        let follower = scope.spawn(|| sentinels.follow_primary(&server, &is_done));
        let trial = sentinels.suffer(fault, &server);
        drop(finish);
        follower.join().expect("the follower does not panic")?;
        trial
    })
}

/// Prints a row for each fault.
fn measure(name: &str, trials: usize, run: impl Fn(Fault) -> Result<Trial>) -> Result<()> {
    fn spread(mut values: Vec<u128>) -> String {
        values.sort_unstable();
        match values[..] {
            [least, .., most] => format!("{} ({least} to {most})", values[values.len() / 2]),
            _ => values[0].to_string(),
        }
    }
    for fault in FAULTS {
        let trials = (0..trials).map(|_| run(fault));
        let trials = trials.collect::<Result<Vec<_>>>()?;
        let outage = spread(trials.iter().map(|it| it.outage.as_millis()).collect());
        let lost = spread(trials.iter().map(|it| it.lost as u128).collect());
        println!("| {fault:?} | {name} | {outage} | {lost} |");
    }
    Ok(())
}

#[test]
#[ignore = "`make bench-redis` runs it"]
fn beside_sentinel() -> Result<()> {
    println!("\n| fault | failover by | outage, ms | writes lost |\n| --- | --- | --- | --- |");
    std::thread::scope(|scope| {
        // It only waits, so it runs beside the others.
        let slow =
            scope.spawn(|| measure("Sentinel, 30 s", 1, |it| sentinel(it, SENTINEL_DEFAULT)));
        let ours = measure("SafeTimer, 200 ms", TRIALS, safetimer);
        let fast = measure("Sentinel, 200 ms", TRIALS, |it| sentinel(it, FAST));
        ours.and(fast).and(slow.join().expect("no trial panics"))
    })
}
