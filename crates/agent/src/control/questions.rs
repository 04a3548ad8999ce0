//! `is-dead`.

use anyhow::Result;
use safetimer_client::{Member, Reply, Verdict};
use safetimer_kernel::clock;
use safetimer_protocol::{Incarnation, Name};

use super::{Client, parse_name};
use crate::engine::Message;

impl Client {
    pub(super) fn is_dead(&self, member: &str, incarnation: Option<&str>) -> Result<()> {
        let name = parse_name("member", member)?;
        let about = match incarnation.map(Incarnation::parse) {
            Some(None) => None,
            Some(id) => self.ask(name, id)?,
            None => match self.ask(name, None)? {
                None => self.ask_of_old_name(name)?,
                about => about,
            },
        };
        self.write(&Reply::Answer { about })
    }

    fn ask(&self, name: Name, id: Option<Incarnation>) -> Result<Option<Member>> {
        let millis = Some(2 * self.shared.cluster.timing.timeout.as_millis() as u64);
        self.write(&Reply::Wait { millis })?;
        self.ask_at_rest(|reply| Message::Ask(name, id, reply))
    }

    /// A name that is known only from the disk is judged like any other, which takes a silence.
    fn ask_of_old_name(&self, name: Name) -> Result<Option<Member>> {
        let cluster = &self.shared.cluster;
        let Some(member) = self.shared.names.recall(cluster, name) else {
            return Ok(None);
        };
        self.shared.engine.post(Message::Remember(member));
        let deadline = clock::now() + cluster.timing.hold() * 3;
        loop {
            let about = self.ask(name, None)?;
            let is_open = (about.as_ref()).is_some_and(|it| it.verdict == Verdict::Suspect);
            if !is_open || clock::now() >= deadline {
                return Ok(about);
            }
            let pause = cluster.timing.timeout / 8;
            self.busy.rest(|| std::thread::sleep(pause));
        }
    }
}
