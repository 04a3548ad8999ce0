//! The flags that every command takes, in both programs.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use safetimer_agent::log;

#[derive(Args)]
// The man pages list flags by this order, whatever their heading.
#[command(next_help_heading = "Places", next_display_order = 100)]
pub struct Places {
    /// The configuration file
    #[arg(long, global = true, env = "SAFETIMER_CONFIG", value_name = "FILE")]
    #[arg(default_value = "/etc/safetimer/safetimer.toml")]
    pub config: PathBuf,
    /// Holds the control socket, and the agent's record of its gates
    #[arg(long, global = true, env = "SAFETIMER_RUN_DIR", value_name = "DIR")]
    #[arg(default_value = "/run/safetimer")]
    pub run_dir: PathBuf,
    /// Holds a watcher's epochs, and the mark of maintenance
    #[arg(long, global = true, env = "SAFETIMER_STATE_DIR", value_name = "DIR")]
    #[arg(default_value = "/var/lib/safetimer")]
    pub state_dir: PathBuf,
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// The form of the lines on standard error
    #[arg(
        long,
        global = true,
        env = "SAFETIMER_LOG_FORMAT",
        value_name = "FORMAT"
    )]
    #[arg(value_enum, default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn apply(&self) {
        if self.log_format == Format::Json {
            log::use_json();
        }
    }
}
