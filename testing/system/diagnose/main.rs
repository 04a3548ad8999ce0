//! `safetimer diagnose` as a user runs it. The tests of live sockets need root, and stay inside a lab.

mod abort;
mod files;
mod gates;
mod live;
mod scene;

const BINARY: &str = env!("CARGO_BIN_EXE_safetimer");
