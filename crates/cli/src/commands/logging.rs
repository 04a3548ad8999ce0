//! `--log-format`.

use clap::ValueEnum;
use safetimer_agent::log;

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
#[group(id = "logging")]
pub struct Options {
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

impl Options {
    pub fn apply(&self) {
        log::init(self.log_format == Format::Json);
    }
}
