//! Loading the gate's programs, and recognising those that are loaded already.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{ErrorKind, MapCore, MapHandle, OpenObject, ProgramHandle, libbpf_sys};

use super::skeleton::{FenceSkel, FenceSkelBuilder};
use super::{Tables, checked};

const NAMES: [&str; 3] = ["safetimer_fence", "safetimer_twin", "safetimer_stop"];
const MAX_MAPS: usize = 16;

/// With `earlier`, the new programs share its maps, so old and new judge every packet alike.
pub fn load<'a>(
    object: &'a mut MaybeUninit<OpenObject>,
    earlier: Option<&Tables>,
    netfilter: bool,
) -> Result<FenceSkel<'a>> {
    let mut open = FenceSkelBuilder::default().open(object)?;
    open.progs.safetimer_stop.set_autoload(netfilter);
    if let Some(tables) = earlier {
        tables.lend(&mut open.maps)?;
    }
    Ok(open.load()?)
}

/// The maps of any agent's gate. Empty for other programs, and for one that has just gone.
pub fn maps_of(id: u32) -> Result<Vec<MapHandle>> {
    maps_if_named(id, &NAMES)
}

pub fn maps_if_named(id: u32, names: &[&str]) -> Result<Vec<MapHandle>> {
    let program = match ProgramHandle::from_prog_id(id) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    if !names.iter().any(|name| program.name() == *name) {
        return Ok(Vec::new());
    }
    let mut ids = [0u32; MAX_MAPS];
    let mut info = libbpf_sys::bpf_prog_info {
        nr_map_ids: MAX_MAPS as u32,
        map_ids: ids.as_mut_ptr() as u64,
        ..Default::default()
    };
    let (fd, mut len) = (program.as_fd().as_raw_fd(), size_of_val(&info) as u32);
    // SAFETY: `info` is writable for `len` bytes, and its one pointer for as many ids as it says.
    checked(unsafe { libbpf_sys::bpf_prog_get_info_by_fd(fd, &mut info, &mut len) })?;
    let ids = ids.into_iter().take(info.nr_map_ids as usize);
    Ok(ids.map(MapHandle::from_map_id).collect::<Result<_, _>>()?)
}

pub fn take(maps: &mut Vec<MapHandle>, name: &str) -> Option<MapHandle> {
    let index = maps.iter().position(|map| map.name() == name)?;
    Some(maps.swap_remove(index))
}
