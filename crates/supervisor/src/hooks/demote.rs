//! `--on-demote`. It runs outside the gate, which is shut by then.

use std::os::fd::AsFd;
use std::time::Duration;

use safetimer_kernel::clock;
use safetimer_kernel::process::Account;
use safetimer_protocol::Millis;

use crate::notices::say;
use crate::script::{self, Script};
use crate::signals::Signals;
use crate::variables::Variables;

/// A request to stop does not cut the hook short: stopping is one of its occasions.
pub fn demote(
    hook: &str,
    timeout: Duration,
    account: Option<&Account>,
    variables: &Variables,
    signals: &Signals,
) {
    let deadline = clock::now() + timeout;
    let failure = match Script::spawn(&mut script::shell(hook), account, variables) {
        Err(error) => format!("cannot start it: {error}"),
        Ok(mut script) => loop {
            signals.discard();
            match script.status() {
                Some(status) if status.success() => return,
                Some(status) => break status.to_string(),
                None if clock::now() >= deadline => break format!("no end in {}", Millis(timeout)),
                None => clock::wait([signals.as_fd()], deadline),
            };
        },
    };
    say!("the --on-demote hook failed: {failure}");
}
