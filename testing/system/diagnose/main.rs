//! `safetimer diagnose` as a user runs it. The tests of live sockets need root, and stay inside a lab.

mod abort;
mod files;
mod gates;
#[path = "../kernel/harness.rs"]
#[allow(dead_code)]
mod harness;
mod live;
mod scene;
