//! Goes on serving the connections that an earlier agent has handed over.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::Result;
use nix::unistd::Pid;
use safetimer_client::Reply;
use safetimer_protocol::Incarnation;

use super::application::Own;
use super::membership::Tenant;
use super::{Client, Seat};
use crate::engine::Feed;
use crate::fence::Claim;
use crate::heartbeat::Lease;
use crate::mailbox::Mailbox;
use crate::start::Shared;

/// Where a connection's thread takes up its work. Dropping one changes nothing.
pub enum Duty {
    Answer,
    Watch(Arc<Feed>),
    Supervise(Incarnation, Tenant, Arc<Lease>),
    Stand(Incarnation, Arc<Seat>, Arc<Mailbox<Reply>>),
}

/// Only once the takeover is committed. An error leaves a member unsupervised, if it is a member's.
pub fn resume(shared: &Arc<Shared>, stream: UnixStream, unread: Vec<u8>, duty: Duty) -> Result<()> {
    let client = Client::new(shared, stream, unread, shared.activity.begin())?;
    shared.clients.open_anyway(client.peer.uid());
    Ok(match duty {
        Duty::Answer => client.spawn(Client::serve),
        Duty::Watch(feed) => client.spawn(move |client| client.send_events(&feed)),
        Duty::Stand(id, seat, feed) => client.spawn(move |client| {
            let own = Own { id, seat: &seat };
            let parting = client.follow_role(id, &feed);
            client.part(own, &feed, parting)
        }),
        Duty::Supervise(id, tenant, lease) => {
            let claim = Claim::resume(shared, &lease, Pid::from_raw(client.peer.pid()));
            client.spawn(move |client| client.resume_member(id, tenant, &lease, claim))
        }
    }?)
}
