//! The `safetimer` command: arguments in, text out. `safetimer-tools` shares its global flags and
//! its way of ending.

pub mod arguments;
pub mod commands;
pub mod companion;
pub mod exit;
pub mod globals;
mod headlines;
mod history;
mod metrics;
mod render;
mod teardown;
