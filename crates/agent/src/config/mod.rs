//! `safetimer.toml` and the key beside it.

mod allow;
mod file;
mod init;
mod text;

pub use allow::Allow;
pub use file::{Config, DEFAULT_TIMEOUT, Host, parse_duration, parse_host, parse_rule};
pub use init::{Plan, init};
