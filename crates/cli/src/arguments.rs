//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use safetimer_agent::config;
use safetimer_protocol::{Name, Rule};

use crate::globals::{Logging, Places};
use crate::{metrics, teardown};

/// Failover in tens of milliseconds, with no split brain: the kernel mutes a service that misses
/// its heartbeat, and a watcher says `dead` only with proof.
#[derive(Parser)]
#[command(name = "safetimer", version, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub places: Places,
    #[command(flatten)]
    pub logging: Logging,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a new cluster's configuration and key, to be copied to every host
    Init {
        /// Each host, as in a=192.0.2.1, or with an address on each network, as in a=192.0.2.1,198.51.100.1
        #[arg(required = true, value_name = "NAME=ADDRESS", value_parser = host)]
        hosts: Vec<config::Host>,
        /// `quorum` (the default, for three hosts or more) or `sent`
        #[arg(long, value_parser = config::parse_rule)]
        rule: Option<Rule>,
        /// The silence after which a member is reported dead [default: 200ms]
        #[arg(long, value_name = "DUR", value_parser = span)]
        timeout: Option<Duration>,
        /// Where to write them
        #[arg(long, default_value = "/etc/safetimer")]
        dir: PathBuf,
    },
    /// Run this host's daemon, in the foreground
    Agent {
        /// Replace the agent that is running, if one is, with no failover
        #[arg(long)]
        takeover: bool,
    },
    /// Replace the running agent with its present binary and configuration, with no failover
    Reload,
    /// Run an unmodified program or systemd unit as a gated member
    #[command(after_help = RUN_EXITS)]
    Run(Box<Run>),
    /// Show how each role stands, and then the hosts, members and verdicts
    Status {
        #[command(flatten)]
        format: Format,
        /// Exit 1, with only the reasons, unless every role is held and could fail over
        #[arg(long)]
        check: bool,
    },
    /// Show the latest failovers and switchovers, with their causes and outages
    History {
        /// Only those of this role
        role: Option<Name>,
        #[command(flatten)]
        format: Format,
    },
    /// Exit 0 only if stopping a host's agent would cost no majority, and leave no role vacant
    OkToStop {
        /// [default: this host]
        host: Option<Name>,
    },
    /// On every host, let no check end a member and nothing preempt, or end that
    Pause {
        #[arg(value_parser = ["on", "off"])]
        state: String,
        /// Only for this role
        role: Option<Name>,
    },
    /// Stop showing a role that has been retired as vacant
    Forget { role: Name },
    /// Show the present state, then each change as it happens
    Watch(Format),
    /// Exit 0 only if a member is proven dead, 1 if it is alive, 3 if unproven or unknown
    IsDead {
        name: Name,
        /// Ask about this one life of the member, rather than its newest
        #[arg(long, value_name = "ID")]
        incarnation: Option<String>,
    },
    /// Move a role to a standby, and wait until that holds it and has run its --on-promote hook
    Switchover {
        role: Name,
        /// The host that is to take it [default: that of the best standby]
        #[arg(long, value_name = "HOST")]
        to: Option<Name>,
    },
    /// Move this host's roles away and take no more, or take them again
    Maintenance {
        #[arg(value_parser = ["on", "off"])]
        state: String,
    },
    /// Let this watcher serve without a majority, on your word that the other hosts are off
    ForceQuorum {
        /// Give that word. Without this, the command only says what it means
        #[arg(long, visible_alias = "yes")]
        others_are_off: bool,
    },
    /// Let a host that was fenced under `run --scope host` speak again
    Unfence,
    /// Let a unit that `run --unit` has protected start by itself again
    Unprotect(Unprotect),
    /// Say what this host, its NIC and its configuration can and cannot promise
    Doctor(Format),
    /// Print this host's metrics for Prometheus, or serve them
    Metrics(metrics::Options),
    /// Stop this host's agent and members, destroy their sockets, and remove their gates
    Teardown(teardown::Options),
    /// Becomes the command of `run`, once it is behind the gate
    #[command(hide = true, name = safetimer_supervisor::LAUNCH_COMMAND)]
    Launch {
        fd: i32,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

const RUN_EXITS: &str = "It exits with the command's code, or 75 if the member was fenced. With \
--role or --restart, it begins again in both cases, until it is told to stop. Its own failures \
are 125; a command that cannot be run gives 126, and one that is not found 127.";

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Unprotect {
    /// The service's unit
    pub unit: Option<String>,
    /// Every protected unit, even if its member is enabled
    #[arg(long)]
    pub all: bool,
    /// Those whose member has been stopped and disabled
    #[arg(long)]
    pub disabled: bool,
}

#[derive(Args)]
pub struct Run {
    /// The member's name, unique in the cluster [default: this host's name, or ROLE@HOST if
    /// another service has that]
    #[arg(long)]
    pub name: Option<Name>,
    /// Protect this systemd service as it is, in place of a command
    #[arg(long, value_name = "NAME", conflicts_with_all = ["lease", "watchdog"])]
    pub unit: Option<String>,
    /// Stand by, and run the command only while this host holds the role
    #[arg(long)]
    pub role: Option<Name>,
    /// A service address that goes with the role, as in 192.0.2.100/24, or with its interface, as
    /// in 192.0.2.100/24%eth1. Repeat it for more
    #[arg(long, value_name = "CIDR")]
    pub address: Vec<String>,
    /// The interface for the addresses that name none [default: the one whose subnet each is in]
    #[arg(long, value_name = "NAME", requires = "address")]
    pub interface: Option<String>,
    /// Do not reset the last holder's TCP connections on taking the addresses
    #[arg(long, requires = "address")]
    pub no_reset: bool,
    /// Of the standbys, the one with the highest takes a vacant role [default: 100]
    #[arg(long, value_name = "0-255")]
    pub priority: Option<u8>,
    /// Take the role from a holder of lower priority, by a switchover
    #[arg(long)]
    pub preempt: bool,
    /// Stand by for this long before that
    #[arg(long, value_name = "DUR", value_parser = span_or_zero, requires = "preempt")]
    pub preempt_delay: Option<Duration>,
    /// Run the command all along as a warm standby, and this shell command on taking the role
    #[arg(long, value_name = "CMD")]
    pub on_promote: Option<String>,
    /// Run this shell command after losing or handing over the role
    #[arg(long, value_name = "CMD")]
    pub on_demote: Option<String>,
    /// A hook that takes longer has failed
    #[arg(long, value_name = "DUR", value_parser = span, default_value = "60s")]
    pub hook_timeout: Duration,
    /// The longest pause after the service has failed
    #[arg(long, value_name = "DUR", value_parser = span, default_value = "30s")]
    pub max_backoff: Duration,
    /// In any planned stop, the time for the service to exit after SIGTERM, and for what it has
    /// written to TCP to be delivered, before it is fenced
    #[arg(long, value_name = "DUR", value_parser = span, default_value = "10s", overrides_with = "stop_timeout")]
    pub stop_timeout: Duration,
    /// Under `quorum`, end a member that has been muted for this long, though it might yet resume.
    /// With 0s, any lapse of its lease ends it. [default: no limit]
    #[arg(long, value_name = "DUR", value_parser = config::parse_duration, conflicts_with = "lease")]
    pub max_mute: Option<Duration>,
    /// Start the command again, as a new incarnation, whenever it exits or is fenced. --role
    /// implies it
    #[arg(long)]
    pub restart: bool,
    /// Once its gate is shut, the time for a command that uses a SafeTimer library to exit, before
    /// it is killed
    #[arg(long, value_name = "DUR", value_parser = span, default_value = "1s")]
    pub linger: Duration,
    /// What the gate mutes: the command's sockets, or all that this host sends
    #[arg(long, value_parser = ["process", "host"], default_value = "process")]
    pub scope: String,
    /// What host scope lets through: ssh, tcp:PORT, udp:PORT, to:CIDR or from:CIDR. Repeat it for
    /// more
    #[arg(long, value_name = "WHAT")]
    pub exempt: Vec<String>,
    /// Run the command, its check and its hooks as this user. A unit keeps its own
    #[arg(long)]
    pub user: Option<String>,
    /// Take CAP_NET_ADMIN from the command and its check. The hooks keep it
    #[arg(long)]
    pub no_net_admin: bool,
    /// Fence the member when this shell command fails --check-fall times in a row. With a role,
    /// its $SAFETIMER_STATE is standby, promoting or holder
    #[arg(long, value_name = "CMD")]
    pub check: Option<String>,
    /// The pause between checks
    #[arg(long, value_name = "DUR", value_parser = span, default_value = "250ms")]
    #[arg(requires = "check")]
    pub check_interval: Duration,
    /// A check that takes longer has failed
    #[arg(long, value_name = "DUR", value_parser = span, default_value = "1s")]
    #[arg(requires = "check")]
    pub check_timeout: Duration,
    /// The failures in a row that end the member
    #[arg(long, value_name = "N", value_parser = count, default_value = "3")]
    #[arg(requires = "check", allow_negative_numbers = true)]
    pub check_fall: u32,
    /// The passes in a row that make a warm or address-only standby ready after a failure
    #[arg(long, value_name = "N", value_parser = count, default_value = "2")]
    #[arg(requires = "check", allow_negative_numbers = true)]
    pub check_rise: u32,
    /// Fence the member unless it sends systemd's WATCHDOG=1 this often
    #[arg(long, value_name = "DUR", value_parser = span)]
    pub watchdog: Option<Duration>,
    /// Time for the command to start, before failed checks count or WATCHDOG=1 is due [default: 2s
    /// for the check, one period for the watchdog]
    #[arg(long, value_name = "DUR", value_parser = span)]
    pub grace: Option<Duration>,
    /// The program and its arguments. It must stay in the foreground. With --unit, --address,
    /// --on-promote or host scope it may be left out
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub outside: Lease,
}

#[derive(Args)]
#[command(next_help_heading = "Outside leases")]
pub struct Lease {
    /// Hold the role in etcd://HOST:PORT,HOST:PORT/PREFIX (etcds:// for TLS) or in
    /// kubernetes://NAMESPACE, with no agent
    #[arg(long, value_name = "URL", conflicts_with = "linger")]
    pub lease: Option<String>,
    /// How long the lease lasts without a heartbeat, in whole seconds up to 1h
    #[arg(long, value_name = "DUR", value_parser = span, default_value = "10s")]
    #[arg(requires = "lease")]
    pub lease_term: Duration,
    /// etcd: the authorities to trust, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "lease")]
    pub lease_ca: Option<PathBuf>,
    /// etcd: the client's certificate, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["lease", "lease_key"])]
    pub lease_cert: Option<PathBuf>,
    /// etcd: that certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "lease_cert")]
    pub lease_key: Option<PathBuf>,
    /// etcd: the user to log in as
    #[arg(long, value_name = "NAME", requires_all = ["lease", "lease_password_file"])]
    pub lease_user: Option<String>,
    /// etcd: a file with that user's password
    #[arg(long, value_name = "FILE", requires = "lease_user")]
    pub lease_password_file: Option<PathBuf>,
    /// Kubernetes: the kubeconfig [default: $KUBECONFIG, the pod's account, or ~/.kube/config]
    #[arg(long, value_name = "FILE", requires = "lease")]
    pub lease_kubeconfig: Option<PathBuf>,
    /// Kubernetes: the kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", requires = "lease")]
    pub lease_context: Option<String>,
    /// Kubernetes: an API server to use in place of the configured one. Repeat it for more
    #[arg(long, value_name = "URL", requires = "lease")]
    pub lease_server: Vec<String>,
}

fn host(text: &str) -> Result<config::Host, String> {
    let parts = text.split_once('=').context("a host is NAME=ADDRESS");
    let host =
        parts.and_then(|(name, list)| config::parse_host(name, &Vec::from_iter(list.split(','))));
    host.map_err(|error| format!("{error:#}"))
}

fn count(text: &str) -> Result<u32> {
    let count = text.parse().ok().filter(|it| (1..=1000).contains(it));
    count.context("it must be a whole number from 1 to 1000")
}

fn span_or_zero(text: &str) -> Result<Duration> {
    match config::parse_duration(text)? {
        Duration::ZERO => Ok(Duration::ZERO),
        _ => span(text),
    }
}

fn span(text: &str) -> Result<Duration> {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    let span = config::parse_duration(text)?;
    let sane = (Duration::from_millis(1)..=DAY).contains(&span);
    ensure!(sane, "it must be between 1ms and 24h");
    Ok(span)
}
