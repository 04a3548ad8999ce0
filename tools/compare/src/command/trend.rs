//! `safetimer trend`.

use std::path::PathBuf;

use super::input::{Input, fraction};
use super::output::Output;
use crate::data::Dataset;
use crate::trend::Trend;

#[derive(clap::Args)]
#[command(after_help = super::FORMATS)]
pub struct Options {
    /// A file of results over time, or a folder with a file for each run
    file: PathBuf,
    /// A shift that is shown to be within this is listed, but is no regression
    #[arg(long, default_value = "2%", value_name = "PERCENT", value_parser = fraction)]
    margin: f64,
    /// Only shifts from here on count: a date, a length such as 14d, a commit, a run or an index
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

pub fn run(options: &Options) -> anyhow::Result<u8> {
    options.output.check([&options.file])?;
    let history = Dataset::read(&options.file, &options.input.reading())?;
    let trend = Trend::of(history, options.margin, options.since.as_deref())?;
    options.output.write(
        || serde_json::to_string(&trend),
        |all| trend.report(all),
        |all| trend.html(all),
    )?;
    Ok(super::exit_code(trend.regressed(), trend.judged()))
}
