//! Faults after which `send` succeeds, yet nothing leaves the host.

use anyhow::Result;

use crate::Host;
use crate::clock::{PATIENCE, wait_until};
use crate::port::Port;

/// A bucket that one frame of any size empties, and that takes 200 s to refill.
const SHUT: &str = "tbf rate 80bit burst 2000 mpu 2000 limit 16mb";
const OPEN: &str = "tbf rate 10gbit burst 16mb limit 16mb";

impl Host {
    /// Holds all that is sent on `eth0` in its qdisc, and lets it out when the guard is dropped.
    /// Held frames count against their socket's send buffer.
    pub fn delay_egress(&self) -> Result<EgressFault<'_>> {
        self.shut_egress(true)
    }

    /// Discards all that is sent on `eth0` until the guard is dropped.
    pub fn drop_egress(&self) -> Result<EgressFault<'_>> {
        let fault = self.shut_egress(false)?;
        // A queue that drops at its tail would tell packet sockets so, with ENOBUFS.
        self.tool("tc qdisc add dev eth0 parent 1:1 pfifo_head_drop limit 1")?;
        Ok(fault)
    }

    fn shut_egress(&self, deliver: bool) -> Result<EgressFault<'_>> {
        let eth0 = Port::open(self, "eth0")?;
        self.tool(&format!("tc qdisc add dev eth0 root handle 1: {SHUT}"))?;
        let fault = EgressFault {
            host: self,
            eth0,
            deliver,
            ended: false,
        };
        // The bucket starts full.
        fault.eth0.send_to_self(&[])?;
        Ok(fault)
    }
}

/// A blocked way out. Dropping it ends the fault.
#[derive(Debug)]
#[must_use = "dropping an EgressFault ends it"]
pub struct EgressFault<'a> {
    host: &'a Host,
    eth0: Port,
    deliver: bool,
    ended: bool,
}

impl EgressFault<'_> {
    /// Ends the fault, and waits until any delayed frames have left.
    pub fn release(mut self) -> Result<()> {
        self.ended = true;
        self.end()
    }

    fn end(&self) -> Result<()> {
        let flushed = if self.deliver { self.flush() } else { Ok(()) };
        self.host.tool("tc qdisc del dev eth0 root").and(flushed)
    }

    fn flush(&self) -> Result<()> {
        self.host
            .tool(&format!("tc qdisc change dev eth0 root handle 1: {OPEN}"))?;
        wait_until("delayed frames to leave", PATIENCE, || {
            // A qdisc notices its new rate only when it is next given a frame.
            self.eth0.send_to_self(&[])?;
            Ok(self
                .host
                .tool("tc -s qdisc show dev eth0 root")?
                .contains("backlog 0b"))
        })
    }
}

impl Drop for EgressFault<'_> {
    fn drop(&mut self) {
        if !self.ended {
            let _ = self.end();
        }
    }
}
