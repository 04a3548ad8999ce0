//! A file may hold several snapshots of a socket.

use super::{Judge, Socket, State};
use crate::{Connection, Finding};

const RECOVERED: &str = "A later snapshot in the file no longer shows the stall.";

/// Each socket once, with its latest stall.
pub fn judge<'a>(judge: &Judge, sockets: &'a [Socket]) -> Vec<(&'a Socket, Option<Finding>)> {
    let mut places = foldhash::HashMap::<&Connection, usize>::default();
    let mut latest = Vec::<(&Socket, Option<Finding>)>::new();
    for socket in sockets {
        let place = *places.entry(&socket.connection).or_insert(latest.len());
        let Some((earlier, finding)) = latest.get_mut(place) else {
            latest.push((socket, judge.socket(socket, None)));
            continue;
        };
        match (judge.socket(socket, Some((earlier, None))), &mut *finding) {
            (Some(new), _) => *finding = Some(new),
            // Listeners that share a port are in one snapshot.
            (None, Some(old))
                if socket.state != State::Listen
                    && !old.evidence.iter().any(|it| it == RECOVERED) =>
            {
                (old.stuck, old.is_over) = (false, true);
                old.evidence.push(RECOVERED.into());
            }
            _ => {}
        }
        *earlier = socket;
    }
    latest
}
