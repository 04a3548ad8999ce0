//! The outage of a client that has default settings, and reconnects when its connection fails.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::cluster::{exit_code, says};
use safetimer_lab::{Family, Host, Lab, now};
use safetimer_protocol::Rule;

use super::site::{Site, listen};
use crate::report::Report;
use crate::rivals::tools::{ADDRESS, keepalived};
use crate::stats::Estimate;

const PORT: u16 = 7000;
const PACE: Duration = Duration::from_millis(2);
/// The benchmark's own. The client would wait for hours.
const PATIENCE: Duration = Duration::from_secs(5);

/// That of a client that keeps asking, and of one that waits to be told. `None` if it still waits.
type Outages = [Option<Duration>; 2];

pub fn measure(report: &Report) -> Result<()> {
    let ours = |site: Site, fault| play(&site.hosts.lab, site.address, fault);
    let cases: [(&str, &dyn Fn() -> Result<Outages>); 5] = [
        ("SafeTimer at 200 ms: a silent crash", &|| {
            ours(Site::start(Rule::Quorum, Family::V4, &[])?, Host::isolate)
        }),
        (
            "the same just after `reload`, with 200 idle interfaces",
            &|| ours(crowded()?, Host::isolate),
        ),
        ("keepalived at `advert_int 0.08`: a silent crash", &|| {
            theirs(80)
        }),
        ("keepalived at `advert_int 0.01`: the same", &|| theirs(10)),
        ("SafeTimer at 200 ms: a dead service network", &|| {
            ours(Site::on_second_network()?, Host::isolate_eth1)
        }),
    ];
    let (trials, mut samples) = (report.size(7, 1), vec![Vec::new(); cases.len()]);
    for trial in 1..=trials {
        eprintln!("outages: trial {trial} of {trials}");
        for ((_, play), samples) in cases.iter().zip(&mut samples) {
            samples.push(play()?);
        }
    }
    let row = |((label, _), samples): (&(&str, _), &Vec<Outages>)| {
        let cell = |client: usize| match Option::<Vec<_>>::from_iter(
            samples.iter().map(|it| it[client]),
        ) {
            Some(all) => Estimate::in_millis(&all).to_string(),
            None => {
                let waiting = samples.iter().filter(|it| it[client].is_none()).count();
                format!("still waits after {PATIENCE:?}, in {waiting} of {trials}")
            }
        };
        vec![label.to_string(), cell(0), cell(1)]
    };
    let header = [
        "case",
        "a client that keeps sending, ms",
        "one that waits, ms",
    ];
    report.table(
        "outages",
        &header,
        &Vec::from_iter(cases.iter().zip(&samples).map(row)),
    )
}

fn crowded() -> Result<Site> {
    let site = Site::start(Rule::Quorum, Family::V4, &[])?;
    let script = "seq -f 'link add idle%g type veth' 100 | ip -batch -";
    ensure!(
        exit_code(&site.hosts.shell("b", script)?)? == 0,
        "cannot add the interfaces"
    );
    ensure!(site.hosts.output("b", &["reload"])?.0 == 0, "cannot reload");
    Ok(site)
}

fn theirs(advert_ms: u64) -> Result<Outages> {
    let lab = Lab::builder().build()?;
    let start = |host, ready| {
        let daemon = lab.host(host).spawn(&keepalived::front(
            lab.host(host),
            Duration::from_millis(advert_ms),
        )?)?;
        says(&daemon, ready).map(|_| daemon)
    };
    let _daemons = [
        start("a", keepalived::WORDS.up)?,
        start("b", keepalived::WORDS.standby[0])?,
    ];
    play(&lab, ADDRESS, Host::isolate)
}

fn play(lab: &Lab, address: IpAddr, fault: fn(&Host) -> Result<()>) -> Result<Outages> {
    let over = &AtomicBool::new(false);
    let listeners = [
        listen(lab.host("a"), address, PORT)?,
        listen(lab.host("b"), address, PORT)?,
    ];
    thread::scope(|scope| {
        for (listener, name) in listeners.iter().zip(*b"ab") {
            scope.spawn(move || serve(listener, name, over));
        }
        let clients = [true, false]
            .map(|sends| scope.spawn(move || lab.switch().enter(|| client(address, sends))));
        sleep(Duration::from_millis(fastrand::u64(500..700)));
        let faulted = fault(lab.host("a"));
        let [sender, waiter] = clients.map(|it| it.join().expect("it does not panic"));
        over.store(true, Relaxed);
        faulted.and(Ok([sender?, waiter?]))
    })
}

/// Tells each client its name, again and again.
fn serve(listener: &TcpListener, name: u8, over: &AtomicBool) -> Result<()> {
    listener.set_nonblocking(true)?;
    let mut clients = Vec::new();
    while !over.load(Relaxed) {
        for (client, _) in std::iter::from_fn(|| listener.accept().ok()) {
            client.set_nodelay(true).and(client.set_nonblocking(true))?;
            clients.push(client);
        }
        clients.retain(|mut it| it.write(&[name]).is_ok());
        sleep(PACE);
    }
    Ok(())
}

/// Returns the time from the last word of `a` to the first of `b`.
fn client(address: IpAddr, sends: bool) -> Result<Option<Duration>> {
    let mut last = now();
    loop {
        let mut stream = TcpStream::connect((address, PORT))?;
        stream.set_read_timeout(Some(if sends { PACE } else { PATIENCE }))?;
        stream.set_nodelay(true)?;
        let mut word = [0];
        while !sends || stream.write(b"?").is_ok() {
            match stream.read(&mut word) {
                Ok(1) if word == *b"a" => last = now(),
                Ok(1) => return Ok(Some(now() - last)),
                _ if now() >= last + PATIENCE => return Ok(None),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
    }
}
