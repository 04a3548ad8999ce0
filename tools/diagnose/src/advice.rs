//! What is said about a cause, whichever kind of evidence shows it.

pub const FRAGMENT_CAUSE: &str = "The likely cause is the tcp_fragment() regression: kernels with the \
    first fix for CVE-2019-11478 (June 2019) refuse to split a segment for retransmission while the \
    write queue is over twice the send buffer.";
pub const FRAGMENT: &str = "Upgrade to a kernel that has the fix of July 2019, \"tcp: be more careful \
    in tcp_fragment()\". Until then, give the socket a larger send buffer (SO_SNDBUF or \
    net.ipv4.tcp_wmem), and reset stuck connections with `safetimer diagnose --abort`, so that the \
    client retries now.";
pub const NOT_RESENT: &str = "Look at the sending host, not the network. Run `safetimer diagnose` \
    there, and check TcpExtTCPRetransFail and TcpExtTCPWqueueTooBig in `nstat -az`, its outgoing \
    firewall rules and its routes. `--abort` resets the connection, so that the client retries now.";
pub const DROPPED: &str = "Look for what drops this host's outgoing packets: `nft list ruleset`, \
    `iptables -vnL`, `tc -s filter show dev DEV egress`, `tc -s qdisc`, `bpftool cgroup tree`, or a \
    full conntrack table in `dmesg`. `safetimer diagnose --abort` makes the client retry now.";
pub const QUEUED: &str = "Look for a stuck or throttled queue with `tc -s qdisc` and `ethtool -S`, \
    and for a next hop that does not answer with `ip neigh`.";
pub const SILENT: &str = "The path is a black hole, or the peer is down or drops everything. Check \
    that the peer is up, then the firewalls, NAT timeouts, routes and MTU between; a capture at the \
    peer tells which. TCP_USER_TIMEOUT bounds such a wait, and `safetimer diagnose --abort` ends this one.";
pub const IGNORED: &str = "Look at the peer's host: its firewall (`nft list ruleset`), its conntrack \
    table, and the receiving socket's buffer. `safetimer diagnose` there shows a full one.";
pub const MTU_SUMMARY: &str =
    "An MTU black hole: the path drops large packets, and passes small ones.";
pub const MTU: &str = "Find the path's MTU with `tracepath` or `ping -M do -s SIZE`. Then lower the \
    MTU of the sender or the tunnel to it, or clamp the MSS at the router, and let ICMP \"fragmentation \
    needed\" and \"packet too big\" through. net.ipv4.tcp_mtu_probing = 1 on the sender works round it.";
pub const ONE_WAY: &str = "Check the path's MTU (`tracepath`, or set net.ipv4.tcp_mtu_probing = 1), \
    and any firewall that filters by size, content or direction.";
pub const LOSS: &str = "Find the hop that drops packets: `mtr` to the peer, and the error and drop \
    counters of the interfaces and switches on the way (`ip -s link`, `ethtool -S`).";
pub const LOOK_CLOSER: &str = "Run `safetimer diagnose` on that host, or save `ss -tanmoi` from a \
    recent version, or a capture. Each tells a local drop from a silent peer.";
pub const ZERO_WINDOW_SUMMARY: &str =
    "The peer's application is not reading, so its window closed.";
pub const ZERO_WINDOW: &str = "This is not the network's doing. Look at the receiving process: it is blocked, \
    paused or overloaded. `safetimer diagnose` on the peer names it.";
pub const CONNECT_SUMMARY: &str = "The connect gets no answer, so its SYN is sent again.";
pub const CONNECT: &str = "Check that the peer is up, that firewalls and security groups let this \
    port through, and that its listener's accept queue is not full (`safetimer diagnose` there).";
pub const ACCEPT: &str = "The server does not accept connections as fast as they come. Find what \
    blocks its accept loop. If it is only bursts, raise both its listen backlog and \
    net.core.somaxconn.";
pub const RETURN_PATH: &str = "Packets get through in one direction only. Check the routes and \
    firewalls on the way back, and reverse-path filtering (net.ipv4.conf.all.rp_filter).";
pub const SILENT_SUMMARY: &str = "Retransmissions leave this host, and nothing comes back.";
pub const REPEATED_SUMMARY: &str =
    "The peer is heard from, yet one segment is lost again and again.";
pub const ACKS_LOST_SUMMARY: &str = "The receiver's acknowledgements do not reach the sender.";
pub const REPLY_LOST_SUMMARY: &str = "The server answers the connect, but its answer is lost.";
pub const UNREAD: &str = "Find what the reading thread is waiting for, with a stack dump (jstack, \
    py-spy, gdb) or `strace -p`. A larger buffer only delays the stall.";
pub const HEAVY_SUMMARY: &str = "The path loses many packets.";
pub const UNTOLD: &str = "This output lacks the figures that tell whether they leave the host.";

/// For a silent peer that is not known to have had a full-sized segment.
pub fn mtu_hint(delivered: u64) -> String {
    format!(
        "No segment of over {} is known to have arrived, so check the path's MTU too.",
        crate::words::count(delivered, "byte")
    )
}
