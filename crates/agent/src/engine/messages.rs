//! What the other threads ask of the engine.

use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use safetimer_client as client;
use safetimer_kernel::clock;
use safetimer_kernel::topology::Way;
use safetimer_protocol::{
    Candidacy, Cause, Command, Event, Handover, HandoverRefusal, HostIndex, Incarnation, Instant,
    LossCause, Member, Name, RoleView,
};

use super::{Applicant, Engine};
use crate::fence;
use crate::heartbeat::Order;
use crate::mailbox::Mailbox;
use crate::takeover::{Channel, Setback};

/// Lines for one watch. `None` ends it.
pub type Feed = Mailbox<Option<Arc<[u8]>>>;

pub enum Message {
    Status(mpsc::Sender<Box<client::Status>>),
    Watch(Weak<Feed>, mpsc::Sender<()>),
    Ask(
        Name,
        Option<Incarnation>,
        mpsc::Sender<Option<client::Member>>,
    ),
    /// An incarnation from the disk, which is to be judged.
    Remember(Member),
    Join(
        Applicant,
        mpsc::Sender<Result<Incarnation, client::Refusal>>,
    ),
    Ready(Incarnation),
    /// Sets the application's deadline. There is no answer if the member ends first.
    Limit(Incarnation, Instant, mpsc::Sender<()>),
    /// Proves a heartbeat that is built after this time. The same holds.
    Prove(Incarnation, Instant, mpsc::Sender<()>),
    Stand(
        Incarnation,
        Candidacy,
        mpsc::Sender<Result<(), client::Refusal>>,
    ),
    Withdraw(Incarnation),
    Command(Command),
    /// Ends every member of this host.
    EndAll(Cause),
    PlanSwitchover(
        Name,
        Option<HostIndex>,
        mpsc::Sender<Result<Handover, HandoverRefusal>>,
    ),
    /// Asks for the handover unless it has begun. Returns the role as it is, and whether it has.
    Switchover(Name, Handover, mpsc::Sender<(Option<RoleView>, bool)>),
    Maintenance(bool, mpsc::Sender<()>),
    /// Asks how long the agent can pause at no cost to a member, or unless choosy to one of root's.
    Leeway(bool, mpsc::Sender<Duration>),
    /// Hands over, during a lull. While `choosy`, it waits for a moment that costs nobody anything.
    HandOver {
        channel: Arc<Channel>,
        choosy: bool,
        outcome: mpsc::Sender<Result<(), Setback>>,
    },
    /// The ledger is on the disk.
    Stored,
    Warn(String),
    Counters(Option<LossCause>),
    Ways(Vec<Way>),
}

impl Engine {
    pub(super) fn handle_message(&mut self, message: Message) {
        let now = clock::now();
        match message {
            Message::Status(reply) if self.shared.cluster.is_quorum() => {
                self.surveyors.push(reply);
                self.node.survey(now);
            }
            Message::Status(reply) => drop(reply.send(Box::new(self.status(None)))),
            Message::Watch(feed, done) => {
                let members = self.node.members().into_iter().map(Event::Member);
                let present = members.chain(self.node.roles().into_iter().map(Event::Role));
                if let Some(mailbox) = feed.upgrade() {
                    for event in present {
                        mailbox.post(Some(self.event_line(event)));
                    }
                }
                self.feeds.retain(|feed| feed.strong_count() > 0);
                self.feeds.push(feed);
                let _gave_up = done.send(());
            }
            Message::Ask(name, id, reply) => {
                self.last_question += 1;
                self.questions.insert(self.last_question, reply);
                self.node.ask(now, self.last_question, name, id);
            }
            Message::Remember(member) => self.node.remember(now, member),
            Message::Join(_, reply) if self.stopping.has_begun() => {
                drop(reply.send(Err(stopping())))
            }
            Message::Stand(.., reply) if self.stopping.has_begun() => {
                drop(reply.send(Err(stopping())))
            }
            Message::Ready(_) if self.stopping.has_begun() => {}
            Message::Join(applicant, reply) => drop(reply.send(self.admit(now, applicant))),
            Message::Ready(id) => self.node.set_ready(now, id),
            Message::Limit(id, until, done) => {
                self.locals.await_limit(id, done);
                self.locals.note(Command::Limit(id, until));
                (self.orders).push_back(Order::Command(Command::Limit(id, until)));
            }
            Message::Prove(id, after, done) => {
                self.locals.await_proof(id, done);
                (self.orders).push_back(Order::Command(Command::Prove(id, after)));
            }
            Message::Stand(id, candidacy, reply) => {
                let stands = self.node.stand(now, id, candidacy);
                drop(reply.send(stands.map_err(|why| self.refusal(candidacy.role, why))));
            }
            Message::Withdraw(id) => self.node.withdraw(now, id),
            Message::PlanSwitchover(role, to, reply) => {
                let _gave_up = reply.send(self.node.plan_switchover(role, to));
            }
            Message::Switchover(role, plan, reply) => {
                let present = self.node.plan_switchover(role, None);
                let begun = present.is_ok_and(|present| present.begun);
                if !begun {
                    self.node.switch_over(plan);
                }
                let view = self.node.roles().into_iter().find(|view| view.role == role);
                let _gave_up = reply.send((view, begun));
            }
            Message::Maintenance(on, done) => {
                self.node.set_maintenance(now, on);
                let _gave_up = done.send(());
            }
            Message::Stored => self.node.handle_stored(),
            Message::Warn(warning) => self.warnings.raise(warning),
            Message::EndAll(cause) => self.end_all(cause),
            Message::Command(command) if self.locals.must_wait(command) => {}
            Message::Command(command) => {
                self.locals.note(command);
                self.orders.push_back(Order::Command(command));
            }
            Message::Leeway(choosy, reply) => {
                let _gave_up = reply.send(self.leeway(choosy));
            }
            Message::HandOver {
                channel,
                choosy,
                outcome,
            } => self.hand_over(&channel, choosy, &outcome),
            Message::Counters(loss) => self.node.handle_counters(now, &self.locals, loss),
            Message::Ways(ways) => {
                self.node.set_ways(now, ways.len());
                self.ways = ways;
            }
        }
    }

    fn admit(
        &mut self,
        now: Instant,
        applicant: Applicant,
    ) -> Result<Incarnation, client::Refusal> {
        let cluster = &self.shared.cluster;
        let backers = self.shared.backers.count(cluster);
        if cluster.is_quorum() && backers < cluster.majority() {
            return Err(self.lack_of_majority(backers));
        }
        let addresses =
            fence::claimed_addresses(&applicant.terms).map_err(|error| client::Refusal {
                message: format!("{error:#}"),
                ..Default::default()
            })?;
        let candidacy = applicant
            .candidacy()
            .map(|it| Candidacy { addresses, ..it });
        let birth = self.node.join(now, applicant.name, candidacy);
        let birth = birth.map_err(|refusal| self.refusal(applicant.name, refusal))?;
        (self.orders).push_back(Order::Admit(birth, Arc::clone(&applicant.lease)));
        self.locals.admit(birth.id, applicant);
        Ok(birth.id)
    }
}

fn stopping() -> client::Refusal {
    client::Refusal {
        message: "the agent is stopping, and takes no new member; start it again when it has"
            .into(),
        retry_ms: Some(1000),
        lasting: true,
    }
}
