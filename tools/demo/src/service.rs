//! The service that is failed over: Redis, or a stand-in for it. Neither knows of any detector.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

/// The hidden subcommand of this program that calls [`serve`].
pub const COMMAND: &str = "demo-service";

pub(crate) const PORT: u16 = 6379;

type Counters = Mutex<HashMap<String, u64>>;

#[derive(Clone, Debug)]
pub enum Service {
    Redis(PathBuf),
    Builtin,
}

impl Service {
    /// Finds `redis-server` in PATH.
    pub fn redis() -> Result<Self> {
        let program = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|dir| dir.join("redis-server"))
            .find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
            .context("there is no `redis-server` in PATH; install it, or use --service builtin")?;
        Ok(Self::Redis(path::absolute(program)?))
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Redis(_) => "redis",
            Self::Builtin => "builtin",
        }
    }

    pub(crate) fn command_line(&self, binary: &Path, address: IpAddr) -> Vec<OsString> {
        match self {
            Self::Redis(program) => {
                let (address, port) = (address.to_string(), PORT.to_string());
                let settings = [
                    ["--bind", &address],
                    ["--port", &port],
                    ["--save", ""],
                    ["--protected-mode", "no"],
                ];
                let arguments = settings.into_iter().flatten().map(OsString::from);
                [program.into()].into_iter().chain(arguments).collect()
            }
            Self::Builtin => {
                let address = SocketAddr::new(address, PORT).to_string();
                vec![binary.into(), COMMAND.into(), address.into()]
            }
        }
    }
}

/// Answers Redis's `INCR` and `PING`, in their inline form, until it is killed.
pub fn serve(address: SocketAddr) -> Result<()> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let counters = Arc::<Counters>::default();
    loop {
        let (stream, _) = listener.accept()?;
        let counters = Arc::clone(&counters);
        thread::spawn(move || converse(&stream, &counters));
    }
}

fn converse(mut stream: &TcpStream, counters: &Counters) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        let reply = match Vec::from_iter(line?.split_whitespace())[..] {
            ["PING"] => "+PONG\r\n".into(),
            ["INCR", key] => {
                let mut counters = counters.lock().expect("no holder panics");
                let counter = counters.entry(key.into()).or_default();
                *counter += 1;
                format!(":{counter}\r\n")
            }
            _ => "-ERR unknown command\r\n".into(),
        };
        stream.write_all(reply.as_bytes())?;
    }
    Ok(())
}
