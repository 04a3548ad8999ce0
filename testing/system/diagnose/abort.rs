use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

use anyhow::Result;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage};
use safetimer_diagnose::Settings;
use safetimer_diagnose::live::{Observer, Outcome, Stall};
use safetimer_lab::cluster::eventually;
use serde_json::json;

use crate::scene::{Scene, diagnose, fill, finding, subject};

#[test]
fn a_retrying_upload_finishes_and_nothing_else_is_touched() -> Result<()> {
    let scene = Scene::new()?;
    let [holed, unread, idle] = [scene.connect()?, scene.connect()?, scene.connect()?];
    scene.black_hole(&holed.0)?;
    fill(&unread.0)?;
    let tries = scene.upload(|stalled| {
        let run = |options: &[&str]| diagnose(scene.client(), options);
        eventually("all have stalled", || {
            Ok(run(&[])?["findings"][2].is_object())
        })?;
        let asked = run(&["--abort", stalled])?;
        assert_eq!(
            asked["aborts"],
            json!([{"subject": stalled, "outcome": "unconfirmed"}])
        );
        let spared = run(&[
            "--abort",
            &subject(&unread.0)?,
            "--abort",
            &subject(&idle.0)?,
            "--yes",
        ])?;
        assert_eq!(spared["aborts"], json!([]));
        assert!(
            finding(&spared, stalled).is_object(),
            "the upload hangs until it is reset"
        );
        let done = run(&["--abort", stalled, "--yes"])?;
        assert_eq!(
            done["aborts"],
            json!([{"subject": stalled, "outcome": "reset"}])
        );
        Ok(())
    })?;
    assert_eq!(tries, 2);
    for (client, _) in [holed, unread, idle] {
        assert!(client.take_error()?.is_none() && client.peer_addr().is_ok());
    }
    Ok(())
}

/// Begins a connect from a chosen port, and does not wait for it.
fn connect_from(from: SocketAddr, to: SocketAddr) -> Result<TcpStream> {
    let fd = socket::socket(
        AddressFamily::Inet,
        SockType::Stream,
        SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC,
        None,
    )?;
    socket::setsockopt(&fd, socket::sockopt::ReuseAddr, &true)?;
    socket::bind(fd.as_raw_fd(), &SockaddrStorage::from(from))?;
    let _in_progress = socket::connect(fd.as_raw_fd(), &SockaddrStorage::from(to));
    Ok(fd.into())
}

fn await_stuck(observer: &mut Observer) -> Result<Stall> {
    let mut found = None;
    eventually("a socket is stuck", || {
        found = observer
            .survey(Default::default())?
            .stalls
            .into_iter()
            .find(|it| it.finding.stuck);
        Ok(found.is_some())
    })?;
    Ok(found.unwrap())
}

fn observer() -> Result<Observer> {
    Observer::new(&Settings::default(), || Box::new(|_| None))
}

#[test]
fn a_socket_that_recovers_before_the_confirmation_is_spared() -> Result<()> {
    let scene = Scene::new()?;
    let (mut client, mut server) = scene.connect()?;
    let mut observer = scene.client().enter(observer)?;
    scene.lab.cut(&[("a", "b")])?;
    client.write_all(b"hello")?;
    let stall = scene.client().enter(|| await_stuck(&mut observer))?;
    scene.lab.heal()?;
    server.read_exact(&mut [0; 5])?;
    server.write_all(b"k")?;
    client.read_exact(&mut [0])?;
    assert_eq!(observer.abort(&stall)?, Outcome::Recovered);
    Ok(client.write_all(b"still here")?)
}

#[test]
fn another_socket_with_the_same_addresses_is_spared() -> Result<()> {
    let scene = Scene::new()?;
    scene.connect()?;
    scene.lab.cut(&[("a", "b")])?;
    scene.client().enter(|| {
        let (from, to) = ((scene.client().address(), 20_000).into(), scene.address()?);
        let mut observer = observer()?;
        let first = connect_from(from, to)?;
        let earlier = await_stuck(&mut observer)?;
        drop(first);
        let second = connect_from(from, to)?;
        let later = await_stuck(&mut observer)?;
        assert_eq!(earlier.finding.subject, later.finding.subject);
        assert_eq!(observer.abort(&earlier)?, Outcome::Gone);
        assert!(second.take_error()?.is_none());
        assert_eq!(observer.abort(&later)?, Outcome::Reset);
        assert!(second.take_error()?.is_some());
        Ok(())
    })
}
