//! What the supervisor tells the operator.

use std::collections::VecDeque;

const REMEMBERED: usize = 64;

/// Writes a line to standard error without ever waiting for it.
macro_rules! say {
    ($($arguments:tt)*) => {
        safetimer_agent::log::write(format!("safetimer: {}", format_args!($($arguments)*)))
    };
}
pub(crate) use say;

/// What has been said since a gate last opened, so that a standby that retries several times a
/// second does not fill the log.
#[derive(Default)]
pub struct Notices(VecDeque<String>);

impl Notices {
    pub fn say_once(&mut self, line: String) {
        if !self.0.contains(&line) {
            say!("{line}");
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front(line);
        }
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
