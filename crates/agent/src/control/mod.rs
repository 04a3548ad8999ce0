//! The control socket. Each connection has a thread, so a stuck client holds up only itself.

mod account;
mod application;
mod client;
mod connection;
mod naming;
mod orders;
mod pausing;
mod questions;
mod request;
mod role;
mod roster;
mod server;
mod session;
mod stillness;

pub use client::Handles;
pub use connection::{Connection, Phase};
pub use orders::LONGEST_RELOAD;
pub use server::{Task, resume, serve};
