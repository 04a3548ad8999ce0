//! The length of a lease, and every span that follows from it.

use std::time::Duration;

use anyhow::{Result, ensure};

const LONGEST: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Term {
    whole: Duration,
    /// The part of it that a holder counts on.
    usable: Duration,
}

impl Term {
    pub fn new(span: Duration) -> Result<Self> {
        ensure!(
            span.subsec_nanos() == 0 && !span.is_zero() && span <= LONGEST,
            "--lease-term must be whole seconds, from 1s to 1h: etcd and Kubernetes count no finer"
        );
        Ok(Self {
            whole: span,
            usable: span,
        })
    }

    /// For a lease that a rival may take after `limit`, whatever term is recorded.
    pub fn usable_for(self, limit: Duration) -> Self {
        let usable = self.usable.min(limit);
        Self { usable, ..self }
    }

    /// What is recorded, and what a standby waits out.
    pub fn whole(self) -> Duration {
        self.whole
    }

    pub fn usable(self) -> Duration {
        self.usable
    }

    /// How long a renewal opens the gate for, from before it was sent.
    pub fn validity(self) -> Duration {
        safetimer_safety::outside::validity(self.usable)
    }

    pub fn between_renewals(self) -> Duration {
        self.usable / 8
    }

    /// For one of a holder's requests. It leaves time to get past two silent endpoints.
    pub fn patience(self) -> Duration {
        self.usable / 5
    }

    /// Between a standby's readings, and between looks at whether a process is frozen.
    pub fn between_looks(self) -> Duration {
        (self.usable / 10).min(Duration::from_secs(1))
    }

    pub fn after_failure(self) -> Duration {
        self.between_looks() / 4
    }
}
