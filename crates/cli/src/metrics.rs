//! `safetimer metrics`.

use std::io::{Write, stdout};
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use safetimer_agent::log;
use safetimer_metrics::{exposition, serve};

use crate::globals::Places;

#[derive(clap::Args)]
pub struct Options {
    /// Serve /metrics over HTTP, on 127.0.0.1:7468 unless an address is given
    #[arg(long, value_name = "IP:PORT", num_args = 0..=1)]
    #[arg(default_missing_value = "127.0.0.1:7468")]
    listen: Option<SocketAddr>,
}

pub fn run(options: &Options, places: &Places) -> Result<()> {
    // An agent that does not answer is itself a reading, and must replace the last one.
    let scrape = || {
        let status = safetimer_client::status(&places.run_dir);
        let warn = |error: &_| log::write(format!("safetimer: warning: {error}"));
        exposition(status.inspect_err(warn).ok().as_ref())
    };
    let Some(address) = options.listen else {
        return Ok(stdout().write_all(scrape().as_bytes())?);
    };
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    log!("serving http://{}/metrics", listener.local_addr()?);
    serve(&listener, scrape)
}
