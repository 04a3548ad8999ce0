//! Everything that touches the kernel: the programs in `bpf/`, cgroups, netlink and counters.
//! All of the project's unsafe code lives here.

mod address;
pub mod cgroup;
pub mod changes;
pub mod clock;
mod clsact;
pub mod counters;
pub mod ethtool;
pub mod fence;
pub mod frames;
pub mod gate;
pub mod hooks;
pub mod lineage;
pub mod muted;
pub mod nesting;
mod netlink;
mod plain;
pub mod port;
pub mod privileges;
pub mod process;
pub mod realtime;
pub mod routing;
pub mod sockets;
pub mod tcp;
pub mod topology;
pub mod voter;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    pub mod gate {
        include!(concat!(env!("OUT_DIR"), "/gate.rs"));
    }
    pub mod lineage {
        include!(concat!(env!("OUT_DIR"), "/lineage.rs"));
    }
    pub mod voter {
        include!(concat!(env!("OUT_DIR"), "/voter.rs"));
    }
    pub mod hooks {
        include!(concat!(env!("OUT_DIR"), "/hooks.rs"));
    }
}
