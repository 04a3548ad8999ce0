//! A client and a server on two lab hosts, and ways to stall their connections.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use safetimer_lab::cluster::{PATIENCE, outcome};
use safetimer_lab::{Host, Lab, Node};
use serde_json::Value;

use crate::BINARY;

pub const UPLOAD: usize = 1 << 20;

pub fn sh(node: &Node, script: &str) -> Result<String> {
    let (code, text) = outcome(node.output(Command::new("sh").args(["-ec", script]))?);
    ensure!(code == 0, "{script}: {text}");
    Ok(text)
}

pub fn diagnose(node: &Node, options: &[&str]) -> Result<Value> {
    let output = node.output(
        Command::new(BINARY)
            .args(["diagnose", "--json"])
            .args(options),
    )?;
    let report: Value =
        serde_json::from_slice(&output.stdout).with_context(|| outcome(output.clone()).1)?;
    ensure!(output.status.code() == Some((report["findings"][0] != Value::Null).into()));
    Ok(report)
}

pub fn subject(stream: &TcpStream) -> Result<String> {
    Ok(format!(
        "{} -> {}",
        stream.local_addr()?,
        stream.peer_addr()?
    ))
}

/// Null if there is none.
pub fn finding<'a>(report: &'a Value, subject: &str) -> &'a Value {
    let mut findings = report["findings"].as_array().into_iter().flatten();
    findings
        .find(|it| it["subject"] == subject)
        .unwrap_or(&Value::Null)
}

/// Writes until the socket takes no more.
pub fn fill(mut stream: &TcpStream) -> Result<()> {
    stream.set_nonblocking(true)?;
    while stream.write(&[0; 1 << 16]).is_ok() {}
    Ok(stream.set_nonblocking(false)?)
}

pub struct Scene {
    pub lab: Lab,
    pub listener: TcpListener,
}

impl Scene {
    pub fn new() -> Result<Self> {
        let lab = Lab::builder()
            .build()
            .context("THE KERNEL TESTS CANNOT RUN")?;
        let server = lab.host("b");
        let listener = server.enter(|| Ok(TcpListener::bind((server.address(), 0))?))?;
        Ok(Self { lab, listener })
    }

    pub fn client(&self) -> &Host {
        self.lab.host("a")
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// The client's end and the server's.
    pub fn connect(&self) -> Result<(TcpStream, TcpStream)> {
        let client = self
            .client()
            .enter(|| Ok(TcpStream::connect(self.address()?)?))?;
        Ok((client, self.listener.accept()?.0))
    }

    fn drop_from(&self, node: &Node, device: &str, stream: &TcpStream) -> Result<()> {
        let port = stream.local_addr()?.port();
        // Classic BPF: drop the frame if this is its source port.
        let program = format!("4,40 0 0 34,21 0 1 {port},6 0 0 2,6 0 0 4294967295");
        let (device, hook) = device.split_once(' ').context("a device and a hook")?;
        let script = format!(
            "tc qdisc replace dev {device} clsact; tc filter add dev {device} {hook} prio 7 bpf da bytecode '{program}'"
        );
        sh(node, &script).map(drop)
    }

    /// What the client sends from now on leaves it, and never arrives.
    pub fn black_hole(&self, mut stream: &TcpStream) -> Result<()> {
        self.drop_from(self.lab.host("b"), "eth0 ingress", stream)?;
        Ok(stream.write_all(&[0; 4000])?)
    }

    /// Some data is lost on the way, and the client then drops its own retransmissions.
    pub fn drop_retransmissions(&self, stream: &TcpStream) -> Result<()> {
        self.black_hole(stream)?;
        self.drop_from(self.client(), "eth0 egress", stream)
    }

    /// An upload that tries again after an error, and whose first try stalls. Returns the number of
    /// tries. `operate` is called once the stall has begun.
    pub fn upload(&self, operate: impl FnOnce(&str) -> Result<()> + Send) -> Result<usize> {
        let attempt = |mut client: &TcpStream, server: &TcpStream| {
            client.set_write_timeout(Some(PATIENCE))?;
            client.set_read_timeout(Some(PATIENCE))?;
            thread::scope(|scope| {
                scope.spawn(move || {
                    let (mut server, wanted) = (server, UPLOAD as u64);
                    if io::copy(&mut server.take(wanted), &mut io::sink())
                        .is_ok_and(|it| it == wanted)
                    {
                        let _ = server.write_all(b"k");
                    }
                });
                let done = client
                    .write_all(&vec![0; UPLOAD])
                    .and_then(|()| client.read_exact(&mut [0]));
                server.shutdown(std::net::Shutdown::Read).ok();
                done
            })
        };
        let (client, server) = self.connect()?;
        self.drop_retransmissions(&client)?;
        let stalled = subject(&client)?;
        let (first, operated) = thread::scope(|scope| {
            let operator = scope.spawn(|| operate(&stalled));
            (attempt(&client, &server), operator.join())
        });
        operated.ok().context("the operator panicked")??;
        match first {
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {
                let (client, server) = self.connect()?;
                Ok(attempt(&client, &server).map(|()| 2)?)
            }
            outcome => outcome.map(|()| 1).context("the upload hung"),
        }
    }
}
