//! Standing by, taking the lease, waiting out earlier holders, and renewing.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::clock;
use safetimer_protocol::{Instant, Millis};
use tokio::time::sleep;

use super::{Event, Line, RELEASING};
use crate::store::{Coordinator, Renewal, printable};
use crate::term::Term;
use crate::vigil::{State, Vigil};

/// A standby has nothing to lose by waiting for a slow login.
const STANDBY_PATIENCE: Duration = Duration::from_secs(2);
/// Each endpoint's troubles are reported once in an outage, up to this many in all.
const MAX_TROUBLES: usize = 32;

struct Tenure {
    epoch: u64,
    /// When every earlier holder's gate is closed.
    clear_at: Instant,
    /// The term that is recorded until then, so that a successor inherits the wait.
    covering: Duration,
    proven_until: Instant,
}

pub struct Campaign {
    coordinator: Coordinator,
    term: Term,
    line: Line,
    vigil: Vigil,
    /// Of the lease that was taken last, unless the member has gone back to standing by.
    clear_at: Option<Instant>,
    troubles: HashSet<String>,
}

impl Campaign {
    pub fn new(coordinator: Coordinator, term: Term, line: Line) -> Self {
        Self {
            term: coordinator.usable(term),
            coordinator,
            line,
            vigil: Vigil::new(term.whole()),
            clear_at: None,
            troubles: HashSet::new(),
        }
    }

    pub async fn run(&mut self, defers: bool) -> Infallible {
        if self.term.usable() < self.term.whole() {
            let (usable, whole) = (self.term.usable().as_secs(), self.term.whole().as_secs());
            self.note(format!(
                "a holder uses only {usable}s of its {whole}s term, because client-go up to 0.26 \
                 could take the Lease after that; if no such candidate competes for it, end \
                 --lease with ?client-go=none"
            ));
        }
        let mut courtesy = if defers { 3 } else { 0 };
        loop {
            self.clear_at = None;
            let tenure = self.stand_by(&mut courtesy).await;
            self.clear_at = Some(tenure.clear_at);
            if let Some(end) = self.hold(tenure).await {
                self.line.post(end);
                return std::future::pending().await;
            }
            self.note("lost the lease before using it; standing by again".into());
        }
    }

    /// `courtesy` is how many chances to take the lease are left to the other standbys.
    async fn stand_by(&mut self, courtesy: &mut u8) -> Tenure {
        let mut holder = None;
        loop {
            let patience = self.term.patience().max(STANDBY_PATIENCE);
            let reading = self.coordinator.read(patience).await;
            let now = clock::now();
            let mut pause = self.term.between_looks();
            if let Some(reading) = self.report(reading) {
                self.vigil.observe(&reading, now);
                if let State::Kept { by } | State::Renewed { by } = reading.state
                    && holder.replace(by.clone()).as_ref() != Some(&by)
                {
                    self.note(format!("the lease is held by {}", printable(&by)));
                }
                if now < self.vigil.free_from() {
                    pause = pause.min(self.vigil.free_from().since(now));
                } else if *courtesy > 0 {
                    *courtesy -= 1;
                } else if self.line.is_fit()
                    && let Some(tenure) = self.take().await
                {
                    return tenure;
                }
            }
            sleep(pause).await;
        }
    }

    async fn take(&mut self) -> Option<Tenure> {
        let before = clock::now();
        let debt = self.vigil.debt(before);
        let covering = Duration::from_secs(debt.as_secs_f64().ceil() as u64).max(self.term.whole());
        let taken = self.coordinator.take(covering, self.term.validity()).await;
        let clear_at = clock::now() + debt;
        let epoch = taken.map_err(|error| self.complain(&error)).ok()??;
        self.recover();
        if !debt.is_zero() {
            let debt = Millis(debt);
            self.note(format!(
                "took the lease; waiting {debt}, because no earlier holder has released it"
            ));
        }
        Some(Tenure {
            epoch,
            clear_at,
            covering,
            proven_until: before + self.term.validity(),
        })
    }

    /// Returns how it ended, unless the member was never told of it.
    async fn hold(&mut self, mut tenure: Tenure) -> Option<Event> {
        let mut used = false;
        let end = loop {
            let before = clock::now();
            if before > tenure.proven_until {
                break Event::Lapsed;
            }
            if !self.line.is_fit() {
                sleep(self.term.after_failure()).await;
                continue;
            }
            let clear = before >= tenure.clear_at;
            let recorded = if clear {
                self.term.whole()
            } else {
                tenure.covering
            };
            match self.coordinator.renew(recorded, self.term.patience()).await {
                // The lease may have been somebody else's in the gap, and then been put back.
                Ok(Renewal::Owned) if clock::now() > tenure.proven_until => break Event::Lapsed,
                Ok(Renewal::Owned) => self.recover(),
                Ok(Renewal::Lost(how)) => break Event::Lost(how),
                Err(error) => {
                    self.complain(&error);
                    sleep(self.term.after_failure()).await;
                    continue;
                }
            }
            let (usable, epoch) = (self.term.usable(), tenure.epoch);
            tenure.proven_until = before + self.term.validity();
            let mut next = before + self.term.between_renewals();
            if clear {
                used = true;
                self.line.post(Event::Proven {
                    before,
                    usable,
                    epoch,
                });
            } else {
                next = next.min(tenure.clear_at);
            }
            sleep(next.since(clock::now())).await;
        };
        used.then_some(end)
    }

    /// The gate is shut. A member that was still waiting out an earlier holder cannot vouch for
    /// that one's gate, and so leaves no mark.
    pub async fn release(&mut self) {
        const ATTEMPTS: u32 = 3;
        let Some(clear_at) = self.clear_at else {
            return;
        };
        for _ in 0..ATTEMPTS {
            let vouches = clock::now() >= clear_at;
            let released = self.coordinator.release(vouches, RELEASING / ATTEMPTS);
            if released.await.is_ok() {
                return;
            }
        }
    }

    /// For a reading. If only writes fail, as with too few rights, the outage is not over.
    fn report<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match &outcome {
            Ok(_) if clock::now() < self.vigil.free_from() => self.recover(),
            Ok(_) => {}
            Err(error) => self.complain(error),
        }
        outcome.ok()
    }

    fn complain(&mut self, error: &anyhow::Error) {
        let trouble = printable(&format!("{error:#}"));
        if self.troubles.len() < MAX_TROUBLES && self.troubles.insert(trouble.clone()) {
            self.note(format!("{trouble}; trying again"));
        }
        self.line.post(Event::Trouble(trouble));
    }

    fn recover(&mut self) {
        if !std::mem::take(&mut self.troubles).is_empty() {
            self.note(format!("{} answers", self.coordinator.endpoint()));
        }
    }

    fn note(&self, message: String) {
        self.line.post(Event::Note(message));
    }
}
