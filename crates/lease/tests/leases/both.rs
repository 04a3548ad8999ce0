//! What must hold with either coordinator.

use anyhow::Result;
use nix::sys::signal::{Signal, kill};

use crate::candidate::{Contest, is_running};
use crate::{PATIENCE, eventually, has_said, says};

/// What an operator can do to a role behind its holder's back.
pub struct Meddler {
    pub delete: fn(&Contest) -> Result<()>,
    pub overwrite: fn(&Contest) -> Result<()>,
}

macro_rules! with_each_coordinator {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            #[ignore = "run by `make test-leases`"]
            fn etcd() -> anyhow::Result<()> {
                let contest = crate::etcd::contest(concat!("e-", stringify!($story)))?;
                super::$story(&contest, &crate::etcd::MEDDLER)
            }

            #[test]
            #[ignore = "run by `make test-leases`"]
            fn kubernetes() -> anyhow::Result<()> {
                let contest = crate::kubernetes::contest(concat!("k-", stringify!($story)))?;
                super::$story(&contest, &crate::kubernetes::MEDDLER)
            }
        }
    )*};
}

with_each_coordinator!(
    a_release_spares_the_successor_the_wait,
    frozen_supervision_lets_no_write_out,
    a_frozen_run_loses_the_role,
    a_frozen_command_loses_the_role,
    killed_supervision_is_muted_and_swept,
    a_deleted_lease_is_waited_out_in_full,
    an_overwritten_lease_is_waited_out_in_full,
    a_holder_notices_a_deletion,
    an_unfinished_wait_is_inherited,
);

const WAITING: &str = "took the lease; waiting";

fn a_release_spares_the_successor_the_wait(contest: &Contest, _: &Meddler) -> Result<()> {
    let a = contest.holder("a", "")?;
    assert!(has_said(&a, WAITING));
    let b = contest.standby("b", "")?;
    // As systemd stops a service.
    kill(a.keeper()?, Signal::SIGTERM)?;
    a.signal(Signal::SIGTERM)?;
    assert_eq!(a.wait(PATIENCE)?.code(), Some(128 + 15));
    assert_eq!(a.traces(), 0);
    says(&a, "demoted: left")?;
    contest.succeeds(&a, &b)?;
    assert!(!has_said(&b, WAITING));
    Ok(())
}

fn frozen_supervision_lets_no_write_out(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    a.freeze_supervision()?;
    contest.succeeds(&a, &b)?;
    assert!(is_running(a.command()?));
    a.thaw_supervision()?;
    says(&a, "demoted: lease-lapsed")?;
    says(&a, "the lease is held by")?;
    assert_eq!(contest.writes.stale(), 0);
    Ok(())
}

fn a_frozen_run_loses_the_role(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    a.freeze()?;
    contest.succeeds(&a, &b)?;
    a.thaw()?;
    says(&a, "`safetimer run` was stopped or frozen").map(drop)
}

fn a_frozen_command_loses_the_role(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    kill(a.command()?, Signal::SIGSTOP)?;
    says(&a, "demoted: frozen")?;
    contest.succeeds(&a, &b)
}

fn killed_supervision_is_muted_and_swept(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    let (keeper, command) = (a.keeper()?, a.command()?);
    a.freeze()?;
    kill(keeper, Signal::SIGKILL)?;
    a.kill()?;
    contest.succeeds(&a, &b)?;
    assert!(is_running(command));
    assert_eq!(a.traces(), 2);

    let again = contest.standby("a", "")?;
    eventually("the old command to be killed", || !is_running(command))?;
    // Either process clears up after the other.
    kill(b.keeper()?, Signal::SIGKILL)?;
    says(&b, "safetimer-lease went away")?;
    for candidate in [again, b] {
        candidate.kill()?;
        candidate.leaves_nothing()?;
    }
    assert_eq!(contest.writes.stale(), 0);
    Ok(())
}

/// The holder cannot notice, and its gate stays open for longer than the successor's own term.
fn waited_out_in_full(contest: &Contest, meddle: fn(&Contest) -> Result<()>) -> Result<()> {
    let a = contest.holder("a", "--lease-term 12s")?;
    let b = contest.standby("b", "--lease-term 3s")?;
    a.freeze_supervision()?;
    meddle(contest)?;
    contest.succeeds(&a, &b)?;
    a.thaw_supervision()
}

fn a_deleted_lease_is_waited_out_in_full(contest: &Contest, meddler: &Meddler) -> Result<()> {
    waited_out_in_full(contest, meddler.delete)
}

fn an_overwritten_lease_is_waited_out_in_full(contest: &Contest, meddler: &Meddler) -> Result<()> {
    waited_out_in_full(contest, meddler.overwrite)
}

fn a_holder_notices_a_deletion(contest: &Contest, meddler: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    (meddler.delete)(contest)?;
    says(&a, "demoted: lease-lost")?;
    a.signal(Signal::SIGTERM)?;
    contest.succeeds(&a, &b)
}

/// The third member never saw the first, and the second is stopped before its wait is over.
fn an_unfinished_wait_is_inherited(contest: &Contest, meddler: &Meddler) -> Result<()> {
    let a = contest.holder("a", "--lease-term 15s")?;
    let b = contest.standby("b", "--lease-term 3s")?;
    a.freeze_supervision()?;
    (meddler.delete)(contest)?;
    says(&b, WAITING)?;
    b.signal(Signal::SIGTERM)?;
    assert_eq!(b.wait(PATIENCE)?.code(), Some(0));
    contest.succeeds(&a, &contest.enter("b", "--lease-term 3s")?)?;
    a.thaw_supervision()
}
