//! A NIC with a transmit ring, which a veth lacks. A tap keeps each frame until it is read.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, bind, socket};
use safetimer_lab::Host;

use super::pump::{Pump, open_device};
use super::tools::{move_address, shell};

pub const NAME: &str = "tap0";

pub struct Tap {
    pub transmitter: Pump,
    _receiver: Pump,
}

impl Tap {
    /// The host's `eth0` becomes a mere cable between the tap and the switch.
    pub fn install(host: &Host) -> Result<Self> {
        let (tap, cable) = host.enter(|| Ok((open_tap()?, open_cable()?)))?;
        // With a qdisc, a full ring could push back on it instead of dropping.
        shell(host, &format!("tc qdisc replace dev {NAME} root noqueue"))?;
        move_address(host, NAME)?;
        let forward = |from: &File, to: &File| {
            let mut to = to.try_clone()?;
            let send = move |frame: &[u8]| drop(to.write(frame));
            anyhow::Ok(Pump::start(from.try_clone()?, send))
        };
        Ok(Self {
            transmitter: forward(&tap, &cable)?,
            _receiver: forward(&cable, &tap)?,
        })
    }
}

#[allow(unsafe_code)]
fn open_tap() -> Result<File> {
    let tap = open_device("/dev/net/tun")?;
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI) as u16;
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..NAME.len()].copy_from_slice(NAME.as_bytes());
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the kernel reads and writes one `ifreq`, which is the size of `request`.
    Errno::result(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) })?;
    Ok(tap)
}

fn open_cable() -> Result<File> {
    let eth0 = (getifaddrs()?.filter(|it| it.interface_name == "eth0"))
        .find_map(|it| it.address?.as_link_addr().copied())
        .context("no eth0")?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let all = SockProtocol::EthAll;
    let cable = socket(AddressFamily::Packet, SockType::Raw, flags, all)?;
    bind(cable.as_raw_fd(), &eth0)?;
    Ok(cable.into())
}
