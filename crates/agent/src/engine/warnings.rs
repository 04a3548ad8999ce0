//! Trouble that repeats: logged now and then, and shown by `status` for a while.

use std::time::Duration;

use safetimer_client::Warning;
use safetimer_kernel::clock;
use safetimer_protocol::Instant;

const MAX_KEPT: usize = 32;
const LOG_GAP: Duration = Duration::from_secs(10);
const SHOWN_FOR: Duration = Duration::from_secs(600);

struct Entry {
    warning: Warning,
    raised: Instant,
    logged: Instant,
}

#[derive(Default)]
pub struct Warnings(Vec<Entry>);

impl Warnings {
    pub fn raise(&mut self, message: String) {
        let (now, time) = (clock::now(), crate::log::timestamp());
        let place = self.0.iter().position(|it| it.warning.message == message);
        let mut logged = place.map(|place| self.0.remove(place).logged);
        if logged.is_none_or(|logged| now >= logged + LOG_GAP) {
            // Packets from ever new addresses must not flood the log.
            self.0.retain(|entry| now < entry.raised + SHOWN_FOR);
            if self.0.len() >= MAX_KEPT {
                if now < self.0[0].logged + LOG_GAP {
                    return;
                }
                self.0.remove(0);
            }
            log::warn!("{message}");
            logged = Some(now);
        }
        self.0.push(Entry {
            warning: Warning {
                message,
                time,
                current: false,
            },
            raised: now,
            logged: logged.unwrap_or(now),
        });
    }

    pub fn recent(&self) -> Vec<Warning> {
        let now = clock::now();
        let recent = self.0.iter().filter(|entry| now < entry.raised + SHOWN_FOR);
        recent.map(|entry| entry.warning.clone()).collect()
    }
}
