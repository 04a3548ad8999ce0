//! The requests of an application about the member that it runs in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_client::{MAX_EXTENSION_MS, Reply};
use safetimer_kernel::clock;
use safetimer_protocol::Instant;

use super::client::{Client, REQUEST_GAP};
use crate::inbox::Message;
use crate::member::LocalMember;
use crate::threads::lock;

pub fn as_member(
    client: &Client,
    serve: impl FnOnce(&Client, &LocalMember) -> Result<()>,
) -> Result<()> {
    let member = client.handles.roster.find(client.connection.peer);
    let Some(member) = member.filter(|it| it.is_admitted()) else {
        let also = match client.pid().as_raw() {
            0 => ", in the agent's PID namespace or one below it",
            _ => "",
        };
        let message = format!(
            "this process is not behind a gate of this agent, so nothing could fence it; start it \
             with `safetimer run --name NAME -- PROGRAM`{also}"
        );
        return client.write(&Reply::Ungated { message });
    };
    match member.ended() {
        Some(ended) => client.write(&ended),
        None => serve(client, &member),
    }
}

pub fn attach(client: &Client, member: &LocalMember) -> Result<()> {
    let cluster = client.cluster();
    let attached = || Reply::Attached {
        member: member.join.name.to_string(),
        host: cluster.name(cluster.me).to_string(),
        incarnation: member.id().to_string(),
        timeout_ms: client.timing().timeout.as_millis() as u64,
        clock_us: clock_us(),
    };
    if member.note_attached() {
        member.tell(attached());
    }
    client.write(&attached())
}

pub fn heartbeat(client: &Client, member: &LocalMember) -> Result<()> {
    let asked = clock::now();
    // The answer waits for a member that is muted to resume.
    let (cluster, most) = (client.cluster(), Duration::from_millis(MAX_EXTENSION_MS));
    client.write_wait(Some(
        client.timing().timeout + member.join.patience(cluster).min(most),
    ))?;
    let _turn = lock(&member.proving);
    let proven = (client.engine()).ask(|done| Message::Prove(member.id(), asked, done));
    let clock_us = clock_us();
    client.write(&unless_ended(member, proven, Reply::Proven { clock_us })?)
}

pub fn extend(client: &Client, member: &LocalMember, from_us: u64, millis: u64) -> Result<()> {
    ensure!(
        (1..=MAX_EXTENSION_MS).contains(&millis),
        "an extension must be between 1 ms and 24 hours"
    );
    let from = (Instant::ZERO + Duration::from_micros(from_us)).min(clock::now());
    let _turn = lock(&member.extending);
    let until = member.extend(from, Duration::from_millis(millis));
    let obeyed = (client.engine()).ask(|done| Message::Limit(member.id(), until, done));
    let clock_us = clock_us();
    let answered = client.write(&unless_ended(member, obeyed, Reply::Extended { clock_us })?);
    // The member's next extension waits, so that no application can flood the heartbeat thread.
    std::thread::sleep(REQUEST_GAP);
    answered
}

/// The engine notes a member's end before it drops those who wait for an answer.
fn unless_ended(member: &LocalMember, answer: Result<()>, reply: Reply) -> Result<Reply> {
    match answer {
        Ok(()) => Ok(reply),
        Err(_) => member.ended().context("the agent is stopping"),
    }
}

fn clock_us() -> u64 {
    clock::now().as_nanos() / 1000
}
