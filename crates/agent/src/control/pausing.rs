//! `pause` and `forget`: orders for the whole cluster, which go by the board.

use anyhow::{Result, bail, ensure};
use safetimer_protocol::HostIndex;

use super::client::{Client, parse_name};
use super::questions::check_known;
use crate::board::Delivery;

pub fn pause(client: &Client, on: bool, role: Option<&str>) -> Result<String> {
    let role = role.map(|it| parse_name("role", it)).transpose()?;
    let board = &client.handles.board;
    // A pause can outlast all that is known of its role.
    if let Some(role) = role.filter(|it| !board.pauses().exceptions.contains(it)) {
        check_known(&*client.status()?, role)?;
    }
    let subject = role.map_or("every member".into(), |it| it.to_string());
    let done = match on {
        true => format!(
            "{subject} is paused: no check ends a member, and nothing preempts. A lost host still fails over. End it with `safetimer pause off`"
        ),
        false => format!("{subject} is no longer paused"),
    };
    report(client, board.pause(role, on), done)
}

pub fn forget(client: &Client, role: &str) -> Result<String> {
    let (role, status) = (parse_name("role", role)?, client.status()?);
    check_known(&status, role)?;
    for member in &status.members {
        ensure!(
            (member.candidacy.as_ref()).is_none_or(|it| it.role != role.as_str()),
            "{role} still has the member {}; stop its members first",
            member.subject.member
        );
    }
    let done = format!("{role} is forgotten, until it has a member again. Its history stays");
    report(client, client.handles.board.forget(role), done)
}

fn report(client: &Client, delivery: Delivery, done: String) -> Result<String> {
    let cluster = client.cluster();
    let names = |hosts: &[HostIndex]| {
        Vec::from_iter(hosts.iter().map(|it| cluster.name(*it).to_string())).join(", ")
    };
    let Delivery {
        is_stored,
        reached,
        missed,
    } = delivery;
    if reached.is_empty() && !missed.is_empty() {
        bail!(
            "only this host has the order so far, because no other answers. {} get it as soon as they do",
            names(&missed)
        );
    }
    ensure!(
        is_stored || !reached.is_empty(),
        "the order holds, but this host cannot store it, so a restart of the agent would undo it"
    );
    Ok(match missed.is_empty() {
        true => done,
        false => format!(
            "{done}\nNo answer came from {}, which will get the order later",
            names(&missed)
        ),
    })
}
