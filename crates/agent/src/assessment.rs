//! Whether each role could fail over now, and whether a host can be spared. It follows from one host's
//! status alone, so it is advice: a fault in the next instant makes it wrong.

use std::collections::BTreeMap;

use safetimer_client::{Host, Member, Overview, Status, Verdict, Warning};

pub fn assess(status: &mut Status) {
    let time = crate::log::timestamp();
    let warning = |message| Warning {
        message,
        time: time.clone(),
        current: true,
    };
    let mismatches = mismatches(status);
    status.warnings.extend(mismatches.into_iter().map(warning));
    let mut overview = std::mem::take(&mut status.overview);
    for role in &mut overview {
        let now = Outlook { status, gone: None };
        let holder = role.host.as_deref().and_then(|it| now.host(it));
        if role.state == "suspect" && holder.is_some_and(|it| now.only_others_hear(it)) {
            (role.state, role.since) = ("held".into(), None);
        }
        // A holder that is well may fail in any way. One that is not has done so already.
        let is_held = role.state == "held";
        let gone = (role.host.as_deref()).filter(|_| is_held || role.state == "starting");
        (role.successors, role.obstacles) = Outlook { status, gone }.succession(role);
        if role.paused {
            role.obstacles.push(format!(
                "it is paused, so no failed check moves it; `safetimer pause off {}` ends that",
                role.role
            ));
        }
        role.can_fail_over = is_held && !role.paused && !role.successors.is_empty();
    }
    status.overview = overview;
}

/// What is wrong on each host, be it that no role suffers yet. This host's own warnings are left out.
pub fn troubles(status: &Status) -> impl Iterator<Item = (&str, String)> {
    status.hosts.iter().flat_map(|host| {
        let is_reached = host
            .answers
            .unwrap_or(host.heard_by.as_ref().is_some_and(|it| !it.is_empty()));
        let stuck = (is_reached && host.agent_answers == Some(false)).then(|| {
            "its kernel answers, but its agent does not; it may be frozen or stuck".into()
        });
        let obstacle = (host.condition.iter().flat_map(|it| &it.obstacle))
            .map(|it| format!("it cannot help a standby to take a role: {it}"));
        let condition = host.condition.iter().filter(|_| host.host != status.host);
        let warnings = condition.flat_map(|it| {
            it.warnings
                .iter()
                .map(|it| format!("it has lately warned: {it}"))
        });
        stuck
            .into_iter()
            .chain(obstacle)
            .chain(warnings)
            .map(|it| (&*host.host, it))
    })
}

/// Roles whose members would not all serve the same addresses, which is most likely a typo.
fn mismatches(status: &Status) -> Vec<String> {
    let mut roles = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for member in &status.members {
        if let (Some(host), Some(it)) = (&member.subject.host, &member.candidacy)
            && let Some(digest) = it.addresses_digest
        {
            let hosts = roles.entry(&it.role).or_default().entry(digest);
            hosts.or_default().push(host.as_str());
        }
    }
    let describe = |(role, groups): (_, BTreeMap<_, Vec<&str>>)| {
        let mut hosts = Vec::from_iter(groups.values().map(|it| it[0]));
        hosts.sort_unstable();
        let hosts = hosts.join(" and ");
        format!(
            "the members of `{role}` on {hosts} have different addresses, so its clients may not find it after a failover; compare their --address"
        )
    };
    roles
        .into_iter()
        .filter(|(_, it)| it.len() > 1)
        .map(describe)
        .collect()
}

/// If this host has no majority, a sentence that says so.
pub fn lack_of_majority(status: &Status) -> Option<String> {
    let outlook = Outlook { status, gone: None };
    let answering = outlook
        .watchers()
        .filter(|it| it.answers == Some(true))
        .count();
    (outlook.is_quorum() && !outlook.is_majority(|it| it.answers == Some(true))).then(|| {
        let (host, all, needed) = (&status.host, outlook.watchers().count(), outlook.needed());
        format!("host {host} reaches {answering} of {all} watchers, and needs {needed}")
    })
}

/// What would go wrong if this host's agent stopped now.
pub fn harms_of_stopping(status: &Status, name: &str) -> Vec<String> {
    let (now, then) = (
        Outlook { status, gone: None },
        Outlook {
            status,
            gone: Some(name),
        },
    );
    let mut harms = Vec::new();
    if !now.is_quorum() && !now.host(&status.host).is_some_and(|it| it.watcher) {
        return vec!["only a watcher knows the roles under `sent`; ask on one".into()];
    }
    if let Some(lack) = lack_of_majority(status) {
        return vec![format!("{lack}, so it cannot tell; ask on another host")];
    }
    let held = status.overview.iter().filter(|it| it.state != "vacant");
    let (own, others): (Vec<_>, Vec<_>) = held.partition(|it| it.host.as_deref() == Some(name));
    let is_watcher = now.host(name).is_some_and(|it| it.watcher);
    if now.is_quorum() && is_watcher {
        // For that moment, a majority takes more than the list shows.
        let is_closing = status
            .change
            .as_ref()
            .is_some_and(|it| it.joint || it.waits_for.is_empty());
        let forced = status.forced.as_ref();
        let is_needed = forced.is_some_and(|it| it.survivor.as_deref() != Some(name));
        if (is_closing || is_needed) && now.host(name).is_some_and(|it| it.answers == Some(true)) {
            harms.push(
                "a change or a forced quorum is not over, and members could be muted; see `safetimer status`".into(),
            );
        }
        if !then.is_majority(|it| it.answers == Some(true)) {
            let roles = Vec::from_iter(others.iter().map(|it| format!("`{}`", it.role)));
            let roles = match roles.join(", ") {
                list if list.is_empty() => list,
                list => format!(", and with them {list}"),
            };
            harms.push(format!(
                "every member would be muted{roles}: {}",
                then.shortage()
            ));
            return harms;
        }
        if now.can_elect() && !then.can_elect() {
            harms.push(format!("no role could move any more: {}", then.shortage()));
        }
        for host in status.hosts.iter().filter(|it| it.host != name) {
            let mut members = status
                .members
                .iter()
                .filter(|it| it.verdict == Verdict::Alive);
            let has_members = members.any(|it| it.subject.host.as_ref() == Some(&host.host));
            if has_members && now.hears(host) && !then.hears(host) {
                harms.push(format!(
                    "the members on {} would be muted, since too few other watchers hear it",
                    host.host
                ));
            }
        }
    }
    for role in &status.overview {
        let (successors, obstacles) = then.succession(role);
        let needs_it = own.contains(&role) || (role.state != "held" && role.successors == [name]);
        if needs_it && successors.is_empty() {
            harms.push(format!(
                "`{}` would be left vacant: {}",
                role.role,
                obstacles.join("; ")
            ));
        }
    }
    harms
}

fn is_heard_by(host: &Host, watcher: &str) -> bool {
    host.heard_by.iter().flatten().any(|it| it == watcher)
}

/// The cluster as it would be with one more host gone.
#[derive(Clone, Copy)]
struct Outlook<'a> {
    status: &'a Status,
    gone: Option<&'a str>,
}

impl<'a> Outlook<'a> {
    fn is_quorum(self) -> bool {
        self.status.rule == "quorum"
    }

    fn host(self, name: &str) -> Option<&'a Host> {
        self.status.hosts.iter().find(|it| it.host == name)
    }

    /// Those whose votes count.
    fn watchers(self) -> impl Iterator<Item = &'a Host> {
        let survivor = self
            .status
            .forced
            .as_ref()
            .and_then(|it| it.survivor.as_ref());
        let counts = move |it: &&Host| it.watcher && survivor.is_none_or(|name| *name == it.host);
        self.status.hosts.iter().filter(counts)
    }

    fn needed(self) -> usize {
        self.watchers().count() / 2 + 1
    }

    fn is_majority(self, counts: impl Fn(&Host) -> bool) -> bool {
        let left = self.watchers().filter(|it| Some(&*it.host) != self.gone);
        left.filter(|it| counts(it)).count() >= self.needed()
    }

    fn hears(self, host: &Host) -> bool {
        self.is_majority(|it| is_heard_by(host, &it.host))
    }

    /// As when one link is broken, which costs the host's members nothing.
    fn only_others_hear(self, host: &Host) -> bool {
        let me = &self.status.host;
        let is_deaf = self.watchers().any(|it| it.host == *me) && !is_heard_by(host, me);
        // If it is a watcher, it cannot be asked from here whether it hears itself.
        self.is_quorum()
            && is_deaf
            && self.is_majority(|it| is_heard_by(host, &it.host) || it.host == host.host)
    }

    /// A lease needs only the watchers' kernels, but a new holder needs their agents and disks.
    fn why_no_vote(self, watcher: &Host) -> Option<String> {
        let name = &watcher.host;
        if watcher.answers == Some(false) {
            return Some(format!("watcher {name} does not answer"));
        }
        if watcher.agent_answers == Some(false) {
            return Some(format!("the agent on {name} is frozen or stuck"));
        }
        let obstacle = watcher.condition.as_ref()?.obstacle.as_ref()?;
        Some(format!("watcher {name} cannot vote ({obstacle})"))
    }

    fn can_elect(self) -> bool {
        self.is_majority(|it| self.why_no_vote(it).is_none())
    }

    fn shortage(self) -> String {
        let left = self.watchers().filter(|it| Some(&*it.host) != self.gone);
        let (able, unable): (Vec<_>, Vec<_>) = left
            .map(|it| self.why_no_vote(it))
            .partition(Option::is_none);
        let (able, all, needed) = (able.len(), self.watchers().count(), self.needed());
        let count = match self
            .gone
            .filter(|it| self.host(it).is_some_and(|it| it.watcher))
        {
            Some(gone) => {
                format!("without {gone}, {able} of {all} watchers could vote, and {needed} must")
            }
            None => format!("{able} of {all} watchers can vote, and {needed} must"),
        };
        match Vec::from_iter(unable.into_iter().flatten()).join(", and ") {
            causes if causes.is_empty() => count,
            causes => format!("{causes}, so {count}"),
        }
    }

    /// Under `sent`, the watchers that this one cannot tell from a host beyond a partition.
    fn unheard_rivals(self) -> impl Iterator<Item = &'a str> {
        let status = self.status;
        let hears_all = !self.is_quorum() && self.watchers().any(|it| it.host == status.host);
        let others = self
            .watchers()
            .filter(move |it| hears_all && it.host != status.host);
        let unheard =
            others.filter(|it| it.heard_ms_ago.is_some_and(|ago| ago > status.timeout_ms));
        unheard.map(|it| &*it.host)
    }

    /// The hosts that could take the role, or else why none could.
    fn succession(self, role: &Overview) -> (Vec<String>, Vec<String>) {
        let (mut successors, mut obstacles) = (Vec::new(), Vec::new());
        for member in &self.status.members {
            let (Some(host), Some(candidacy)) = (&member.subject.host, &member.candidacy) else {
                continue;
            };
            let stands_by = matches!(&*candidacy.state, "standby" | "unready");
            if candidacy.role == role.role && stands_by && Some(&**host) != self.gone {
                match self.why_unfit(member, host) {
                    Some(why) => obstacles.push(format!("the standby on {host} {why}")),
                    None => successors.push(host.clone()),
                }
            }
        }
        if !successors.is_empty() {
            obstacles.clear();
        } else if obstacles.is_empty() {
            obstacles.extend(self.unheard_rivals().map(|host| {
                format!("host {host} is not heard: it is down, or it is cut off and may hold the role too")
            }));
        }
        if successors.is_empty() && obstacles.is_empty() {
            let hosts = if self.gone.is_some() {
                "other host"
            } else {
                "host"
            };
            obstacles.push(format!("no {hosts} has a standby now: none has been started, or its service has failed and it is backing off, as its log says"));
        }
        if self.is_quorum() && !self.can_elect() {
            successors.clear();
            obstacles.push(self.shortage());
        }
        successors.sort();
        successors.dedup();
        (successors, obstacles)
    }

    fn why_unfit(self, member: &Member, name: &str) -> Option<String> {
        let (host, why) = (
            self.host(name)?,
            member.candidacy.as_ref()?.why_unready.as_deref(),
        );
        let obstacle = host.condition.as_ref().and_then(|it| it.obstacle.as_ref());
        Some(match why {
            _ if member.verdict != Verdict::Alive && member.lease.is_some() => "is muted".into(),
            _ if member.verdict != Verdict::Alive => "is not heard".into(),
            Some("maintenance") => "is in maintenance".into(),
            Some("check-failing") => "fails its check; its log has the output".into(),
            Some("backing-off") => "is backing off after a failure".into(),
            Some("stopping") => "is stopping".into(),
            Some("address-taken") => "waits for an address that another role has".into(),
            Some("cut-off") => "is cut off from the network of the role's address".into(),
            Some(_) => "is starting, and has yet to prove healthy".into(),
            None if !self.is_quorum() => format!("cannot be counted on: {}", obstacle?),
            // With too few watchers in all, the count says so better.
            None if self.can_elect() && !self.hears(host) => "is heard by too few watchers".into(),
            None => return None,
        })
    }
}
