//! Clients that know both addresses, and write wherever they get an answer.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, sleep};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::Lab;

use crate::service::PORT;
use crate::{PRIMARY, STANDBY};

const CONNECTIONS_PER_HOST: usize = 4;
const PAUSE: Duration = Duration::from_millis(4);
/// Short, because TCP would wait a second before it repeated a lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(50);
const WRITE: &[u8] = b"INCR counter\r\n";

/// They write until this is dropped.
pub struct Clients {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Clients {
    /// A write that has no answer after `patience` is tried again on a new connection.
    pub fn start(lab: &Lab, patience: Duration) -> Result<Self> {
        let stop = Arc::<AtomicBool>::default();
        let addresses = [PRIMARY, STANDBY].map(|name| (lab.host(name).address(), PORT).into());
        // A thread inherits the namespaces of the one that starts it.
        let threads = lab.switch().enter(|| {
            let spawn = |address| {
                let stop = Arc::clone(&stop);
                thread::spawn(move || keep_writing(address, patience, &stop))
            };
            let connections = addresses.repeat(CONNECTIONS_PER_HOST);
            Ok(connections.into_iter().map(spawn).collect())
        })?;
        Ok(Self { stop, threads })
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn keep_writing(address: SocketAddr, patience: Duration, stop: &AtomicBool) {
    // These stay open, so that a late acknowledgement still has a client to reach.
    let mut unanswered = Vec::new();
    while !stop.load(Ordering::Relaxed) {
        if let Ok(stream) = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
            && let Err(error) = converse(&stream, patience, stop)
            && error.kind() == ErrorKind::WouldBlock
        {
            unanswered.push(stream);
        }
        sleep(PAUSE);
    }
}

fn converse(mut stream: &TcpStream, patience: Duration, stop: &AtomicBool) -> std::io::Result<()> {
    stream.set_read_timeout(Some(patience))?;
    while !stop.load(Ordering::Relaxed) {
        stream.write_all(WRITE)?;
        if stream.read(&mut [0; 64])? == 0 {
            break;
        }
        sleep(PAUSE);
    }
    Ok(())
}
