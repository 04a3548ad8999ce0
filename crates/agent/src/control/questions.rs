//! `is-dead` and `history`.

use anyhow::{Result, bail};
use safetimer_client::{Member, Reply, Status, Verdict};
use safetimer_kernel::clock;
use safetimer_protocol::{Incarnation, Name};

use super::client::{Client, parse_name};
use crate::inbox::Message;

pub fn history(client: &Client, role: Option<&str>) -> Result<()> {
    let (role, status) = (
        role.map(|it| parse_name("role", it)).transpose()?,
        client.status()?,
    );
    let mut failovers = client.handles.board.history(&status, role);
    if let (Some(role), []) = (role, &failovers[..]) {
        check_known(&status, role)?;
    }
    for failover in failovers.iter_mut().filter(|_| client.uid() != 0) {
        failover.check_output = None;
    }
    client.write(&Reply::History { failovers })
}

/// A mistyped role must not pass for one with nothing to say.
pub fn check_known(status: &Status, role: Name) -> Result<()> {
    let known = Vec::from_iter(status.overview.iter().map(|it| it.role.as_str()));
    match known.join(", ") {
        _ if known.contains(&role.as_str()) => Ok(()),
        list if list.is_empty() => bail!("this host knows no role {role}, nor any other"),
        list => bail!("this host knows no role {role}; it knows {list}"),
    }
}

pub fn is_dead(client: &Client, member: &str, incarnation: Option<&str>) -> Result<()> {
    let name = parse_name("member", member)?;
    let about = match incarnation.map(Incarnation::parse) {
        Some(None) => None,
        Some(id) => ask(client, name, id)?,
        None => match ask(client, name, None)? {
            None => ask_of_old_name(client, name)?,
            about => about,
        },
    };
    client.write(&Reply::Answer { about })
}

fn ask(client: &Client, name: Name, id: Option<Incarnation>) -> Result<Option<Member>> {
    client.write_wait(Some(client.timing().timeout * 2))?;
    client.ask_at_rest(|answer| Message::Ask(name, id, answer))
}

/// A name that is known only from the disk is judged like any other, which takes a silence.
fn ask_of_old_name(client: &Client, name: Name) -> Result<Option<Member>> {
    let cluster = client.cluster();
    let Some(member) = client.handles.names.recall(cluster, name) else {
        return Ok(None);
    };
    client.engine().post(Message::Remember(member));
    let deadline = clock::now() + client.timing().hold() * 3;
    loop {
        let about = ask(client, name, None)?;
        let is_open = (about.as_ref()).is_some_and(|it| it.verdict == Verdict::Suspect);
        if !is_open || clock::now() >= deadline {
            return Ok(about);
        }
        let pause = client.timing().timeout / 8;
        client.busy.rest(|| std::thread::sleep(pause));
    }
}
