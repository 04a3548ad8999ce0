//! Private hosts on a bridge, faults to play on them, and a checker that judges from the wire.
//!
//! A [`Lab`] lives in anonymous namespaces and a cgroup of its own, so it touches none of the
//! machine's interfaces, and many can run at once. It is removed when it is dropped, and also when
//! the process that owns it is killed.
//!
//! ```no_run
//! use safetimer_lab::{Lab, checker::History, witness::Sink};
//! use std::process::Command;
//!
//! let lab = Lab::builder().hosts(["a", "b"]).build()?;
//! let sink = Sink::open(lab.switch())?;
//! let wire = lab.wire()?;
//!
//! let a = lab.host("a");
//! let _service = a.spawn(Command::new("my-witness").arg(sink.address().to_string()))?;
//! a.crash()?;
//!
//! assert!(History::from_frames(&wire.frames()?).overlaps().is_empty());
//! # anyhow::Ok(())
//! ```
//!
//! A [`Deployment`] configures SafeTimer on the hosts and runs its agents, and [`cluster`] adds what
//! tests need.
//!
//! Every point in time is a [`Duration`](std::time::Duration) on CLOCK_BOOTTIME; see [`now`].

pub mod checker;
pub mod cluster;
pub mod witness;

mod clock;
mod container;
mod delay;
mod deployment;
mod egress;
mod frame;
mod host;
mod janitor;
mod lab;
mod namespace;
mod node;
mod partition;
mod port;
mod preflight;
mod process;
mod stall;
mod topology;
mod wire;

pub use clock::{now, poll};
pub use container::Container;
pub use deployment::Deployment;
pub use egress::EgressFault;
pub use frame::{Frame, Mac, Packet, Protocol, udp_frame};
pub use host::{Host, Interface};
pub use lab::{Builder, Family, Lab, SecondPort};
pub use nix::sys::signal::Signal;
pub use node::Node;
pub use preflight::preflight;
pub use process::{Line, Process, Stream};
pub use stall::Stall;
pub use wire::Wire;
