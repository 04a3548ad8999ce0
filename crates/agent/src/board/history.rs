//! Puts the notes of different hosts together, into each role's failovers.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use safetimer_client::{Failover, Phases};
use safetimer_protocol::{Cause, Incarnation, Name};

use super::notes::{Began, Body, Ended, Lost, Notes, Tenure};

const UNSEEN: &str = "no agent that still runs saw its end, as when every host loses power";

/// All that is known of one tenure.
#[derive(Default)]
pub struct Story<'a> {
    pub began: Option<&'a Began>,
    ended: Option<&'a Ended>,
    lost: Option<&'a Lost>,
}

impl Story<'_> {
    /// As of its earliest note.
    pub fn tenure(&self) -> Tenure {
        let first = self.began.map(|it| it.tenure).or(self.end());
        first.expect("a story has a note")
    }

    /// Its own host may have learned of its end much later than the others.
    pub fn end(&self) -> Option<Tenure> {
        let ends = [
            self.lost.map(|it| it.tenure),
            self.ended.map(|it| it.tenure),
        ];
        ends.into_iter().flatten().min_by_key(|it| it.at)
    }

    /// Whether its service is known not to have become healthy, so far.
    pub fn is_unproven(&self) -> bool {
        self.began.is_some_and(|it| it.starting_ms.is_none())
    }

    /// When its service stopped serving.
    pub fn outage_began(&self) -> Option<u64> {
        let stopping = self.ended.and_then(|it| it.stopping_ms).unwrap_or(0.0);
        let before = stopping + self.lost.map_or(0.0, |it| it.detecting_ms);
        Some(self.end()?.at.saturating_sub(before as u64))
    }

    /// A member that was cut off is later told that it is dead, which explains nothing.
    fn cause(&self) -> Option<Cause> {
        let own = self.ended.map(|it| Cause::from_key(&it.cause));
        let seen = self.lost.map(|it| Cause::from_key(&it.cause));
        own.filter(|it| *it != Cause::ToldDead).or(seen).or(own)
    }
}

pub fn timestamp(unix_millis: u64) -> String {
    // The format ends with the year 9999.
    let since = Duration::from_millis(unix_millis.min(253_402_300_799_999));
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since).to_string()
}

/// Each role's tenures, the oldest first.
pub fn stories(notes: &Notes) -> BTreeMap<Name, Vec<Story<'_>>> {
    let mut by_id = BTreeMap::<Incarnation, Story>::new();
    for note in notes.all() {
        match &note.body {
            Body::Began(it) => by_id.entry(it.tenure.id).or_default().began = Some(it),
            Body::Ended(it) => by_id.entry(it.tenure.id).or_default().ended = Some(it),
            Body::Lost(it) => by_id.entry(it.tenure.id).or_default().lost = Some(it),
            _ => {}
        }
    }
    let mut roles = BTreeMap::<Name, Vec<Story>>::new();
    for story in by_id.into_values() {
        roles.entry(story.tenure().role).or_default().push(story);
    }
    for stories in roles.values_mut() {
        stories.sort_by_key(|it| it.tenure().at);
        // Hosts' clocks differ, and epochs do not. Those that have none keep their places.
        let epoch = |it: &Story| it.began.and_then(|it| it.epoch);
        let places = Vec::from_iter((0..stories.len()).filter(|it| epoch(&stories[*it]).is_some()));
        let mut ordered = Vec::from_iter(places.iter().map(|it| std::mem::take(&mut stories[*it])));
        ordered.sort_by_key(epoch);
        places
            .into_iter()
            .zip(ordered)
            .for_each(|(place, it)| stories[place] = it);
    }
    roles
}

/// When the role was last served, which starts that fail do not change.
pub fn unserved_since(stories: &[Story]) -> Option<u64> {
    match stories.iter().rfind(|it| !it.is_unproven()) {
        Some(served) => served.outage_began(),
        None => stories.first().map(|it| it.tenure().at),
    }
}

/// Of one role, the oldest first. `is_held` says whether the last tenure still lasts, or a later one.
pub fn failovers(stories: &[Story], is_held: bool) -> Vec<Failover> {
    let mut found = Vec::new();
    for (place, story) in stories.iter().enumerate() {
        match stories.get(place + 1) {
            Some(next) => found.push(between(story, Some(next))),
            None if story.end().is_some() && !is_held => found.push(between(story, None)),
            None => {}
        }
    }
    found
}

fn between(old: &Story, new: Option<&Story>) -> Failover {
    let (tenure, began, cause) = (old.tenure(), new.and_then(|it| it.began), old.cause());
    let mut phases = Phases {
        stopping_ms: old.ended.and_then(|it| it.stopping_ms),
        detecting_ms: old.lost.map(|it| it.detecting_ms),
        electing_ms: (old.end().zip(began))
            .map(|(end, it)| it.tenure.at.saturating_sub(end.at) as f64),
        starting_ms: began.and_then(|it| it.starting_ms),
    };
    // The successor's figures are all from one clock.
    if let Some(began) = began.filter(|it| it.predecessor == Some(tenure.id)) {
        (phases.detecting_ms, phases.electing_ms) = (began.detecting_ms, began.electing_ms);
    }
    let spans = [
        phases.stopping_ms,
        phases.detecting_ms,
        phases.electing_ms,
        phases.starting_ms,
    ];
    let micros = spans
        .into_iter()
        .flatten()
        .map(|it| (it * 1e3).round())
        .sum::<f64>();
    let is_planned = matches!(
        cause,
        Some(Cause::HandedOver | Cause::Left | Cause::AgentStopped | Cause::Released)
    );
    let served = new.is_some_and(|it| !it.is_unproven());
    let time = old.outage_began().or(new.map(|it| it.tenure().at));
    Failover {
        role: tenure.role.to_string(),
        kind: if is_planned { "switchover" } else { "failover" }.into(),
        time: timestamp(time.unwrap_or(tenure.at)),
        from: Some(tenure.host.to_string()),
        to: new.map(|it| it.tenure().host.to_string()),
        epoch: began.and_then(|it| it.epoch),
        cause: cause.unwrap_or(Cause::Unknown).key().into(),
        reason: cause.map_or(UNSEEN, Cause::text).into(),
        detail: old.ended.and_then(|it| it.detail.clone()),
        check_output: old.ended.and_then(|it| it.check_output.clone()),
        heartbeat_delay: old.ended.map(|it| it.delay),
        phases,
        outage_ms: (phases.electing_ms.filter(|_| served)).map(|_| micros / 1e3),
        overlap_ms: began.and_then(|it| overlap(old.ended?, it)),
        served,
    }
}

/// Under `sent`, which has no epochs, a holder that was taken for silent may have served on. It has if
/// its lease had not lapsed when it ended.
fn overlap(old: &Ended, new: &Began) -> Option<f64> {
    use Cause::{AgentLate, AgentRestarted, Deadline, NotSent, Unknown, Watchdog};
    let may_have_lapsed = matches!(
        Cause::from_key(&old.cause),
        AgentLate | AgentRestarted | Deadline | NotSent | Unknown | Watchdog
    );
    let was_silent = new.predecessor == Some(old.tenure.id) && new.detecting_ms > Some(0.0);
    let span = old.tenure.at.checked_sub(new.tenure.at)?;
    (new.epoch.is_none() && was_silent && !may_have_lapsed).then_some(span as f64)
}
