//! Everything that touches the kernel: the programs in `bpf/`, cgroups, netlink and counters.
//! All of the project's unsafe code lives here.

mod address;
mod bpf;
pub mod cgroup;
pub mod changes;
pub mod clock;
pub mod connections;
mod conntrack;
pub mod counters;
pub mod ethtool;
pub mod fence;
pub mod frames;
pub mod gate;
pub mod hooks;
pub mod lineage;
pub mod link_probe;
pub mod muted;
pub mod nesting;
mod netlink;
pub mod port;
pub mod privileges;
pub mod process;
pub mod realtime;
pub mod routing;
mod skeleton;
pub mod sock_diag;
pub mod sockets;
pub mod stack;
pub mod tc;
pub mod topology;
pub mod voter;
