//! `safetimer teardown`.

use anyhow::Result;
use safetimer_agent::log;
use safetimer_agent::teardown::{self, Outcome};

use crate::globals::Places;

#[derive(clap::Args)]
#[command(
    after_help = "It never lets a fenced host speak: it exits with 1 if this host is \
fenced or has a member with host scope, and with 2 if it fails."
)]
pub struct Options {
    /// Change nothing, and only ask the agent whether the teardown would be refused
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options, places: &Places) -> Result<u8> {
    let outcome = match options.check {
        true => teardown::check(&places.run_dir),
        false => teardown::run(&places.config, &places.run_dir)?,
    };
    let Outcome::Refused(reason) = outcome else {
        return Ok(0);
    };
    log::write_error(format!("safetimer: {reason}"));
    Ok(1)
}
