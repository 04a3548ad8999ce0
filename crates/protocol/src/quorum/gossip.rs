//! How hosts learn of members that they do not hear. Each watcher numbers its changes. The other
//! watchers follow it, and so do some of the hosts that are not watchers, which take its word that
//! a member is alive and so need not ask about every one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use safetimer_safety::Authentic;

use super::retries::unsettling;
use crate::view::View;
use crate::wire::{Builder, Packet, Record, Span, Standing};
use crate::{
    Cause, Cluster, Command, Death, Doubt, HostIndex, Incarnation, Instant, Member, Name, Verdict,
};

/// Past this many changes, those of incarnations that the directory has forgotten are dropped.
const MAX_LOG: usize = 65536;
/// Gossip counts if it answers one of the latest requests.
const NONCES_KEPT: u64 = 16;

/// A watcher that this host follows.
#[derive(Clone, Copy, Debug)]
struct Source {
    watcher: HostIndex,
    session: u64,
    cursor: u64,
    caught_up: bool,
    nonce: u64,
    next_ask: Instant,
    answered: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Follower {
    nonce: u64,
    cursor: u64,
    /// One that is not asks for the rest at its own pace.
    caught_up: bool,
    asked: Instant,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Gossip {
    serial: u64,
    pushed: u64,
    /// Each incarnation is in it once, at its latest change.
    log: BTreeMap<u64, Incarnation>,
    logged_at: BTreeMap<Incarnation, u64>,
    followers: BTreeMap<HostIndex, Follower>,
    sources: Vec<Source>,
    /// Whether this agent has ever caught up with a source.
    informed: bool,
    /// On a host that is not a watcher, those that its source calls alive.
    vouched: BTreeSet<Incarnation>,
}

impl Source {
    fn new(watcher: HostIndex, now: Instant, nonce: u64) -> Self {
        Self {
            watcher,
            session: 0,
            cursor: 0,
            caught_up: false,
            nonce,
            next_ask: now,
            answered: now,
        }
    }
}

impl Gossip {
    pub fn new(cluster: &Cluster, now: Instant, session: u64) -> Self {
        let watchers = if cluster.i_watch() {
            cluster.other_watchers().collect()
        } else {
            Vec::from_iter(
                cluster
                    .all_watchers()
                    .nth(cluster.me.0 % cluster.rules().watchers.count()),
            )
        };
        let sources = watchers.into_iter().map(|it| Source::new(it, now, session));
        Self {
            sources: sources.collect(),
            ..Self::default()
        }
    }

    /// The list of watchers has changed, and this host may have become one.
    pub fn follow_watchers(&mut self, view: &mut View, now: Instant) {
        self.sources = Self::new(&view.cluster, now, view.out.nonce()).sources;
        self.stop_vouching(view, now);
        for member in view.directory.present() {
            self.note_change(view, member.id);
        }
    }

    pub fn has_caught_up(&self) -> bool {
        self.informed
    }

    pub fn vouches_for(&self, id: Incarnation) -> bool {
        self.vouched.contains(&id)
    }

    pub fn forget(&mut self, id: Incarnation) {
        self.vouched.remove(&id);
    }

    pub fn note_change(&mut self, view: &View, id: Incarnation) {
        if !view.cluster.i_watch() {
            return;
        }
        if self.log.len() >= MAX_LOG {
            self.log.retain(|_, id| view.directory.get(*id).is_some());
            (self.logged_at).retain(|_, serial| self.log.contains_key(serial));
        }
        self.serial += 1;
        if let Some(earlier) = self.logged_at.insert(id, self.serial) {
            self.log.remove(&earlier);
        }
        self.log.insert(self.serial, id);
    }

    /// Sends the latest changes to the followers that have had all before them.
    pub fn flush(&mut self, view: &mut View) {
        if std::mem::replace(&mut self.pushed, self.serial) != self.serial {
            let behind = |it: &Follower| it.caught_up && it.cursor < self.serial;
            let followers = self.followers.iter().filter(|(_, it)| behind(it));
            for (host, follower) in Vec::from_iter(followers.map(|(host, it)| (*host, *it))) {
                self.send(view, host, follower);
            }
        }
    }

    pub fn handle_follow(
        &mut self,
        view: &mut View,
        now: Instant,
        (host, nonce): (HostIndex, u64),
        (session, cursor): (u64, u64),
    ) {
        let follower = Follower {
            nonce,
            cursor: if session == view.out.header.session {
                cursor
            } else {
                0
            },
            caught_up: false,
            asked: now,
        };
        self.send(view, host, follower);
    }

    fn send(&mut self, view: &mut View, to: HostIndex, mut follower: Follower) {
        let mut span = Span {
            nonce: follower.nonce,
            from: follower.cursor,
            to: self.serial,
            more: false,
        };
        let (mut records, mut fits) = (vec![Record::Span(span)], Builder::default());
        assert!(fits.push(None, &records));
        for (serial, id) in self.log.range(follower.cursor.saturating_add(1)..) {
            let about = records_about(view, *id);
            if !fits.push(None, &about) {
                (span.to, span.more) = (serial - 1, true);
                break;
            }
            records.extend(about);
        }
        records[0] = Record::Span(span);
        view.out.notify(to, &records);
        (follower.cursor, follower.caught_up) = (span.to, !span.more);
        self.followers.insert(to, follower);
    }

    /// Asks each source that is due, and leaves one that has gone quiet.
    pub fn advance(&mut self, view: &mut View, now: Instant) {
        let mut gap = longest_gap(&view.cluster);
        (self.followers).retain(|_, follower| now < follower.asked + gap * 2);
        if !view.cluster.i_watch() {
            gap = view.cluster.timing.interval();
            let (source, patience) = (self.sources[0], gap * 9 / 4);
            if now >= source.answered + patience {
                let later = view.cluster.all_watchers().find(|it| *it > source.watcher);
                let next = later
                    .or(view.cluster.all_watchers().next())
                    .unwrap_or(source.watcher);
                self.sources[0] = Source::new(next, now, source.nonce);
                self.stop_vouching(view, now);
            }
            view.out.wake_by(self.sources[0].answered + patience);
        }
        for source in &mut self.sources {
            if now >= source.next_ask {
                (source.next_ask, source.nonce) = (now + gap, source.nonce.wrapping_add(1));
                let (nonce, session, cursor) = (source.nonce, source.session, source.cursor);
                let follow = Record::Follow {
                    nonce,
                    session,
                    cursor,
                };
                view.out.notify(source.watcher, &[follow]);
            }
            view.out.wake_by(source.next_ask);
        }
    }

    /// The members are asked about at once, and stay `alive` if the answers are prompt.
    fn stop_vouching(&mut self, view: &mut View, now: Instant) {
        let lately = now.earlier_by(unsettling(&view.cluster));
        for id in std::mem::take(&mut self.vouched) {
            if let Some(&member) = view.directory.get(id).filter(|it| !it.verdict.is_dead()) {
                let heard = member.heard.max(lately);
                view.directory.put(Member { heard, ..member });
            }
        }
        view.out.wake_by(now);
    }

    pub fn handle_gossip(
        &mut self,
        view: &mut View,
        now: Instant,
        watcher: HostIndex,
        span: Span,
        packet: &Packet<'_>,
    ) {
        let recent = |it: &Source| it.nonce.wrapping_sub(span.nonce) < NONCES_KEPT;
        let mut sources = self.sources.iter_mut();
        let Some(source) = sources.find(|it| it.watcher == watcher && recent(it)) else {
            return;
        };
        let restarted = source.session != packet.header.session;
        if restarted {
            (source.session, source.cursor, source.caught_up) = (packet.header.session, 0, false);
        }
        let (gap, fresh) = (span.from > source.cursor, span.to > source.cursor);
        let quiet = !source.caught_up;
        if !gap {
            source.answered = now;
            source.cursor = source.cursor.max(span.to);
            source.caught_up |= !span.more;
        }
        self.informed |= source.caught_up;
        if gap || (fresh && span.more) {
            source.next_ask = now;
            view.out.wake_by(now);
        }
        if restarted {
            self.stop_vouching(view, now);
        }
        for record in packet.records().filter(|_| fresh && !gap) {
            match record {
                Record::Gossip {
                    id,
                    host,
                    standing,
                    name,
                } => {
                    let (who, word) =
                        ((id, name, view.host_of(host)), (standing, packet.authentic));
                    self.learn(view, now, who, word, quiet);
                }
                Record::Stand { id, stand } => view.handle_stand(now, id, stand),
                _ => {}
            }
        }
    }

    /// While `quiet`, this host is catching up, and deaths that it never knew of are no events.
    fn learn(
        &mut self,
        view: &mut View,
        now: Instant,
        (id, name, host): (Incarnation, Name, Option<HostIndex>),
        (standing, authentic): (Standing, Authentic),
        quiet: bool,
    ) {
        if view.locals.contains_key(&id) {
            if matches!(standing, Standing::Dead(_)) {
                view.out.command(Command::End(id, Cause::ToldDead));
            }
            return;
        }
        let known = view.directory.get(id).copied();
        let (verdict, heard) = (Verdict::Suspect(Doubt::Unheard), now);
        let mut member = known.unwrap_or(Member {
            id,
            name,
            host,
            verdict,
            heard,
        });
        member.host = member.host.or(host);
        match standing {
            _ if member.verdict.is_dead() => return,
            Standing::Dead(cause) => {
                let death = Death::reported(authentic, id, cause);
                if quiet && known.is_none() {
                    view.directory.put_dead(death, (name, host), Instant::ZERO);
                } else {
                    view.declare_dead(now, death, name, member.host);
                }
                return;
            }
            Standing::Suspect => self.forget(id),
            // Watchers that took each other's word could keep a member alive for ever.
            Standing::Alive if view.cluster.i_watch() && known.is_some() => {}
            Standing::Alive => {
                (member.verdict, member.heard) = (Verdict::Alive, now);
                (self.vouched).extend(Some(id).filter(|_| !view.cluster.i_watch()));
            }
        }
        view.record(now, member);
        view.out.wake_by(now);
    }
}

/// The longest time between a follower's requests.
fn longest_gap(cluster: &Cluster) -> Duration {
    cluster.timing.timeout * 2
}

fn records_about(view: &View, id: Incarnation) -> Vec<Record> {
    let verdict = view.directory.get(id).map(|member| Record::Gossip {
        id,
        host: (member.host).map_or(0, |host| view.cluster.name(host).fingerprint()),
        standing: match member.verdict {
            Verdict::Alive => Standing::Alive,
            Verdict::Suspect(_) => Standing::Suspect,
            Verdict::Dead(cause) => Standing::Dead(cause),
        },
        name: member.name,
    });
    let stand = (view.succession.stand_of(id)).map(|stand| Record::Stand { id, stand });
    verdict.into_iter().chain(stand).collect()
}
