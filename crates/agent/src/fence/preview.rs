//! Tells the operator what host scope will cut off, before it can.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use safetimer_kernel::fence::Exemption;
use safetimer_kernel::sockets::{self, Socket};

const MAX_SHOWN: usize = 12;
const SSH: u16 = 22;

pub fn preview(exemptions: &[Exemption], agent: SocketAddr) -> String {
    let tcp_is_cut = |socket: &Socket| !exemptions.iter().any(|it| it.covers_tcp(socket));
    let udp_is_cut = |socket: &Socket| {
        socket.local != agent && !exemptions.iter().any(|it| it.covers_udp(socket))
    };
    let local = |socket: &Socket| socket.local.to_string();
    let session = |socket: &Socket| format!("{} -> {}", socket.local, socket.remote);

    let links = nix::net::if_::if_nameindex().map_err(io::Error::from);
    let links = links.map(|all| {
        let names = all.iter().map(|it| it.name().to_string_lossy().into());
        names.collect()
    });
    let sessions = sockets::tcp_sessions();
    let ssh: Vec<&Socket> = (sessions.iter().flatten())
        .filter(|it| it.local.port() == SSH)
        .collect();
    let mut advice = String::new();
    if let Some(cut) = ssh.iter().find(|it| tcp_is_cut(it)) {
        let peer = cut.remote;
        advice +=
            &format!("\n  warning: that includes SSH from {peer}; add --exempt ssh to keep it");
    }
    let lacks_arp = |socket: &Socket| {
        let address = socket.local.ip();
        let exempt =
            |it: &Exemption| matches!(it, Exemption::From(range) if range.contains(&address));
        address != agent.ip() && !address.is_loopback() && !exemptions.iter().any(exempt)
    };
    if let Some(socket) = ssh.iter().find(|it| !tcp_is_cut(it) && lacks_arp(it)) {
        let address = socket.local.ip();
        advice += &format!(
            "\n  warning: SSH to {address} will fail once neighbours forget that address; add \
             --exempt from:{address}, or connect to {}",
            agent.ip()
        );
    }
    let exempt = exemptions.iter().map(Exemption::to_string);
    format!(
        "host scope: when this member ends, for any reason, this host is muted until `safetimer \
         unfence`\
         \n  interfaces: {}\
         \n  TCP services cut off: {}\
         \n  UDP services cut off: {}\
         \n  connections cut off: {}\
         \n  exempt: {}{advice}",
        list(links),
        list(describe(sockets::tcp_listeners(), tcp_is_cut, local)),
        list(describe(sockets::udp_listeners(), udp_is_cut, local)),
        list(describe(sessions, tcp_is_cut, session)),
        Vec::from_iter(exempt.chain([format!("the agent ({agent})")])).join(", "),
    )
}

fn describe(
    sockets: io::Result<Vec<Socket>>,
    is_cut: impl Fn(&Socket) -> bool,
    show: impl Fn(&Socket) -> String,
) -> io::Result<BTreeSet<String>> {
    Ok(sockets?.iter().filter(|it| is_cut(it)).map(show).collect())
}

fn list(items: io::Result<BTreeSet<String>>) -> String {
    let items = match items {
        Ok(items) => Vec::from_iter(items),
        Err(error) => return format!("all; cannot list them: {error}"),
    };
    match items.len() {
        0 => "none".into(),
        1..=MAX_SHOWN => items.join(", "),
        all => format!(
            "{} and {} more",
            items[..MAX_SHOWN].join(", "),
            all - MAX_SHOWN
        ),
    }
}
