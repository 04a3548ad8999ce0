//! Bad packets, and clients that are stuck or never stop, cost no member its lease.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};

use anyhow::{Result, ensure};
use rustix::thread::{Uid, set_thread_res_uid};
use safetimer_lab::{Lab, now, udp_frame};
use serde_json::json;

use crate::harness::*;
use crate::packets::recorded;

const HOSTS: [&str; 3] = ["a", "b", "c"];
const MIN_ROUNDS: usize = 100;
const MAX_ROUNDS: usize = 5_000;
const BURST: usize = 64;

/// Runs `flood` against a holder on `a` and a standby on `b`, under each rule.
fn costs_no_lease(flood: impl Fn(&Cluster) -> Result<()>) -> Result<()> {
    for rule in ["sent", "quorum"] {
        let lab = Lab::builder().hosts(HOSTS);
        let cluster = Cluster::under_on(rule, lab)?;
        let watches = [cluster.watch("a")?, cluster.watch("b")?];
        let _both = cluster.primary_and_standby()?;
        flood(&cluster)?;
        cluster.all_beat(1)?;
        for (watch, own) in watches.iter().zip(HOSTS) {
            cluster.catches_up(watch, own)?;
        }
        let unharmed =
            || (watches.iter().zip(HOSTS)).all(|(watch, own)| watch.verdicts(own) == ["alive"]);
        ensure!(unharmed(), "a lease was lost under {rule}");
        cluster.serves("a", now())?;
        assert_eq!(cluster.holders()?, ["a"]);

        // The check can fail.
        cluster.agent("a").freeze()?;
        cluster.serves("b", now())?;
        cluster.agent("a").thaw()?;
        eventually("a real lapse is seen", || Ok(!unharmed()))?;
    }
    Ok(())
}

/// Repeats `round` for three timeouts, or for longer on a machine that is too busy to make it a flood.
fn repeat(mut round: impl FnMut(&mut fastrand::Rng) -> Result<()>) -> Result<()> {
    let (mut rng, end) = (fastrand::Rng::with_seed(1), now() + TIMEOUT * 3);
    let mut rounds = (0..MAX_ROUNDS).take_while(|done| *done < MIN_ROUNDS || now() < end);
    rounds.try_for_each(|_| round(&mut rng))
}

#[test]
fn of_bad_packets() -> Result<()> {
    costs_no_lease(|cluster| {
        let genuine = [recorded(cluster, "a")?, recorded(cluster, "b")?];
        let switch = cluster.lab.switch();
        let stranger = SocketAddr::new(switch.address(), PORT);
        let mut sent = 0;
        repeat(|rng| {
            let from = rng.usize(..genuine.len());
            let mut packet = rng.choice(&genuine[from]).unwrap().clone();
            let at = rng.usize(..packet.len());
            match rng.u8(..4) {
                0 => packet[at] ^= 1 << rng.u8(..8),
                1 => packet.truncate(at),
                2 => packet = (0..rng.usize(..1400)).map(|_| rng.u8(..)).collect(),
                _replayed => {}
            }
            let peer = SocketAddr::new(cluster.host(HOSTS[from]).address(), PORT);
            let source = (switch.mac(), if rng.bool() { peer } else { stranger });
            for to in cluster.lab.hosts() {
                let frame = udp_frame(source, (to.mac(), (to.address(), PORT).into()), &packet)?;
                (0..BURST).try_for_each(|_| to.inject(&frame))?;
                sent += BURST;
            }
            Ok(())
        })?;
        eprintln!("sent {sent} packets");
        let noticed = |host| says(&cluster.agent(host), "rejected a packet").map(drop);
        HOSTS.into_iter().try_for_each(noticed)
    })
}

/// The agent takes a client's user from the thread that connects.
fn as_nobody<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> Result<T> + Send + 'scope,
) -> ScopedJoinHandle<'scope, Result<T>> {
    scope.spawn(|| {
        let nobody = Uid::from_raw(NOBODY.parse()?);
        set_thread_res_uid(nobody, nobody, nobody)?;
        work()
    })
}

#[test]
fn of_requests_and_stuck_connections_from_an_unprivileged_user() -> Result<()> {
    costs_no_lease(|cluster| {
        let socket = cluster.run_dir("a").join("control.sock");
        let open = |request: &str| {
            let mut stream = UnixStream::connect(&socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let _already_refused = stream.write_all(request.as_bytes());
            anyhow::Ok(stream)
        };
        let first_reply = |request: &str| {
            let mut reply = String::new();
            let _reset = BufReader::new(open(request)?).read_line(&mut reply);
            anyhow::Ok(reply)
        };
        let line = |mut request: serde_json::Value| {
            request["version"] = 1.into();
            format!("{request}\n")
        };
        let watch = line(json!({"request": "watch"}));
        let answered = AtomicUsize::new(0);
        let ask = |rng: &mut fastrand::Rng| {
            let requests = [
                line(json!({"request": "status"})),
                line(json!({"request": "is_dead", "member": rng.u64(..).to_string()})),
                line(json!({"request": "join", "pid": i32::MAX})),
                line(json!({"request": "switchover", "role": "db"})),
                line(json!({"request": "extend", "from_us": u64::MAX, "millis": 1})),
                watch.clone(),
                "[".repeat(5000),
            ];
            let reply = first_reply(rng.choice(&requests).unwrap())?;
            answered.fetch_add(usize::from(!reply.is_empty()), Relaxed);
            Ok(())
        };
        let stick = || {
            let requests = ["", "{\"version\":1", &watch].repeat(50);
            let stuck: Result<Vec<_>> = requests.into_iter().map(open).collect();
            let refusal = first_reply(&watch)?;
            ensure!(refusal.contains("limit of 128 connections"), "{refusal}");
            stuck
        };
        let table = format!("/proc/{}/fd", cluster.agent("a").pid());
        let descriptors = || std::fs::read_dir(&table).map(Iterator::count);
        let idle = descriptors()?;
        thread::scope(|scope| {
            for client in [(); 4].map(|()| as_nobody(scope, || repeat(ask))) {
                client.join().unwrap()?;
            }
            eprintln!("{answered:?} requests were answered");
            ensure!(answered.load(Relaxed) > 0);
            // Those that the flood left waiting must not make room once the limit is reached.
            eventually("the flood's connections are closed", || {
                Ok(descriptors()? <= idle)
            })?;
            let _stuck = as_nobody(scope, stick).join().unwrap()?;
            assert_eq!(cluster.output("a", &["run", "--name", "job", "true"])?.0, 0);
            cluster.beats("a", 1)?;
            Ok(())
        })
    })
}
