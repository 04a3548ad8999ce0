//! What a member has written to TCP is still in its kernel until the peer acknowledges it, even
//! after the socket is closed and the process gone. Shutting the gate would cut it off.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::io;
use std::net::IpAddr;

use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::sock_diag::{Id, Socket, Table};

/// A peer has vanished if it leaves this many retransmissions or probes in a row unanswered, which
/// takes 1.4 s on a local network.
const UNANSWERED: u8 = 3;

pub struct Drain {
    table: Table,
    queues: Vec<Queue>,
    abandoned: u64,
}

struct Queue {
    id: Id,
    /// The count of acknowledged bytes to wait for. A service outside the member may go on writing.
    target: u64,
    left: u64,
}

impl Drain {
    /// Covers what is queued now by the sockets of this gated cgroup, and from these addresses.
    pub fn begin(gated: &Cgroup, addresses: &[IpAddr]) -> io::Result<Self> {
        let cgroups = HashSet::<u64>::from_iter(gated.ids());
        // A container's runtime removes its cgroup before its sockets have drained. Nothing shows
        // any more where that was, but it was made after the gated one.
        let existing = LazyCell::new(|| HashSet::<u64>::from_iter(gated.ids_in_hierarchy()));
        let has_remains = gated.has_remains();
        let is_left_behind = |socket: &Socket| {
            let may_be = has_remains && socket.inode == 0 && socket.cgroup > gated.id();
            may_be && !existing.contains(&socket.cgroup)
        };
        let (mut table, mut queues) = (Table::open()?, Vec::new());
        table.each(|socket: Socket| {
            let ours =
                || cgroups.contains(&socket.cgroup) || addresses.contains(&socket.id.local().ip());
            let left = socket.undelivered();
            if left > 0 && (ours() || is_left_behind(&socket)) {
                let (id, target) = (socket.id, socket.info.bytes_acked + left);
                queues.push(Queue { id, target, left });
            }
        })?;
        Ok(Self {
            table,
            queues,
            abandoned: 0,
        })
    }

    /// Returns whether nothing is left to wait for.
    pub fn poll(&mut self) -> bool {
        self.queues.retain_mut(|queue| {
            let socket = match self.table.find(&queue.id) {
                Ok(Some(socket)) => socket,
                // It has finished, or its peer has reset it.
                Ok(None) => return false,
                Err(_) => return true,
            };
            // A closed socket that only waits for its peer's FIN has no counters any more.
            let unacknowledged = queue.target.saturating_sub(socket.info.bytes_acked);
            queue.left = unacknowledged.min(socket.undelivered());
            let vanished = socket.retrans >= UNANSWERED;
            self.abandoned += if vanished { queue.left } else { 0 };
            queue.left > 0 && !vanished
        });
        self.queues.is_empty()
    }

    /// The bytes that no peer had acknowledged at the last look.
    pub fn undelivered(&self) -> u64 {
        self.abandoned + self.queues.iter().map(|it| it.left).sum::<u64>()
    }
}
