//! The gate of the whole host.
//!
//! Every end of a member that has engaged it fences the host, a clean one too: `dead` is reported
//! either way, and the host's other processes run on.

use anyhow::{Context, Result, ensure};
use safetimer_kernel::fence::{Exemption, Tables, addresses};
use safetimer_kernel::gate::Gate;
use safetimer_kernel::sockets;

pub const FENCED: &str = "this host is fenced, because its member with host scope has ended; stop \
    or demote whatever must not speak again, then run `safetimer unfence`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Free,
    /// It obeys the gate that has this token.
    Engaged(u64),
    Fenced,
}

impl Host {
    /// `gates` are the earlier agent's, all shut.
    pub fn adopt(tables: &Tables, gates: &[Gate]) -> Result<Self> {
        let Some(token) = tables.host()? else {
            return Ok(Self::Free);
        };
        let Some(gate) = gates.iter().find(|gate| gate.token() == token) else {
            return Ok(Self::Fenced);
        };
        let mut host = Self::Engaged(token);
        host.release(tables, gate);
        Ok(host)
    }

    pub fn engage(&mut self, tables: &Tables, gate: &Gate, exemptions: &[Exemption]) -> Result<()> {
        ensure!(*self == Self::Free, FENCED);
        tables.engage_host(gate, exemptions)?;
        *self = Self::Engaged(gate.token());
        Ok(())
    }

    /// Returns whether the end of this gate, which is shut, has fenced the host.
    pub fn release(&mut self, tables: &Tables, gate: &Gate) -> bool {
        if *self != Self::Engaged(gate.token()) {
            return false;
        }
        let spared = !gate.has_opened() && tables.free_host().is_ok();
        *self = if spared { Self::Free } else { Self::Fenced };
        !spared
    }

    /// The gate opens last, so that not even the resets of the old connections get out.
    pub fn unfence(&mut self, tables: &Tables) -> Result<String> {
        let exemptions = tables.exemptions()?;
        let count = sockets::destroy_connections(|it| !exemptions.iter().any(|e| e.covers_tcp(it)))
            .context(
                "the host stays fenced, and needs a reboot: cannot destroy its old connections, \
                 which takes CONFIG_INET_DIAG_DESTROY",
            )?;
        addresses::drop_unresolved()
            .context("the host stays fenced: cannot drop the packets that wait for ARP")?;
        tables.free_host()?;
        *self = Self::Free;
        let plural = if count == 1 { "" } else { "s" };
        let account = format!("destroyed {count} stale connection{plural}; this host speaks again");
        log::info!("{account}");
        Ok(account)
    }
}
