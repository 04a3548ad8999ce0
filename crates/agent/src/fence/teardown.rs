//! Taking the gate off the links, when no agent runs.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Result, ensure};
use safetimer_kernel::fence::{Fence, Owner};

use super::state::State;
use crate::resets::Resets;

/// Does what an agent does as it starts and stops. Returns false, with the gate left, if the host
/// is fenced.
pub fn remove(run_dir: &Path) -> Result<bool> {
    let owner = Owner {
        run_dir: run_dir.canonicalize()?,
        // The configuration may be gone, and the run directory finds the gate too.
        socket: (Ipv4Addr::UNSPECIFIED, 0).into(),
        addresses: Vec::new(),
    };
    let mut state = State::new(owner.clone(), Resets::new()?.into())?;
    state.recover();
    state.wind_up();
    if state.status().host_fenced {
        return Ok(false);
    }
    ensure!(
        Fence::adopt(&owner)?.is_none(),
        "a service address could not be cleared, so its gate stays"
    );
    Ok(true)
}
