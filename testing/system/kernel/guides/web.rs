//! The servers behind HAProxy, and its clients. All are on the switch.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::Node;

use crate::addresses::scene::sh;
use crate::harness::*;

/// Answers with the address of the proxy that asks, but leaves `/wait` unanswered.
pub struct Servers {
    /// The listener, as a type that can be shut down.
    listener: TcpStream,
    unanswered: Receiver<TcpStream>,
}

/// A client whose request has reached a server.
pub struct Waiting {
    client: TcpStream,
    server: TcpStream,
}

impl Servers {
    pub fn start(switch: &Node) -> Result<Self> {
        let add = "for it in 11 12; do ip address add 198.51.100.$it/24 dev br0; done";
        sh(switch, add)?;
        let listener = switch.enter(|| Ok(TcpListener::bind((Ipv4Addr::UNSPECIFIED, 8080))?))?;
        let (keep, unanswered) = mpsc::channel();
        let this = Self {
            listener: listener.as_fd().try_clone_to_owned()?.into(),
            unanswered,
        };
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let keep = keep.clone();
                std::thread::spawn(move || answer(stream, &keep));
            }
        });
        Ok(this)
    }

    pub fn keep_waiting(&self, switch: &Node, address: IpAddr) -> Result<Waiting> {
        Ok(Waiting {
            client: request(switch, address, "/wait", PATIENCE)?,
            server: self.unanswered.recv_timeout(PATIENCE)?,
        })
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        let _ends_the_thread = self.listener.shutdown(std::net::Shutdown::Both);
    }
}

fn answer(mut stream: TcpStream, keep: &Sender<TcpStream>) -> Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|it| !it.is_empty()).collect();
    match head.first().context("a health check")?.contains("/wait") {
        true => Ok(keep.send(stream)?),
        false => reply(&mut stream),
    }
}

fn reply(stream: &mut TcpStream) -> Result<()> {
    let reply = format!("HTTP/1.0 200 OK\r\n\r\n{}", stream.peer_addr()?.ip());
    Ok(stream.write_all(reply.as_bytes())?)
}

fn request(switch: &Node, address: IpAddr, path: &str, patience: Duration) -> Result<TcpStream> {
    let to = (address, 80).into();
    let mut client = switch.enter(|| Ok(TcpStream::connect_timeout(&to, patience)?))?;
    client.set_read_timeout(Some(PATIENCE))?;
    client.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    Ok(client)
}

fn proxy_of(mut client: TcpStream) -> Result<IpAddr> {
    let mut reply = String::new();
    client.read_to_string(&mut reply)?;
    Ok(reply.lines().last().context("no reply")?.parse()?)
}

/// The host that serves a new client. It gives up on connecting long before TCP would try again.
pub fn proxy_at(switch: &Node, address: IpAddr) -> Result<IpAddr> {
    proxy_of(request(switch, address, "/", Duration::from_millis(50))?)
}

impl Waiting {
    pub fn gets_reset(mut self) -> Result<()> {
        let read = self.client.read(&mut [0]).map_err(|it| it.kind());
        ensure!(read == Err(ErrorKind::ConnectionReset), "it got {read:?}");
        Ok(())
    }

    pub fn can_still_be_answered(mut self) -> Result<()> {
        reply(&mut self.server)?;
        drop(self.server);
        proxy_of(self.client).map(drop)
    }
}
