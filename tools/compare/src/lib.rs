//! Samples in, verdicts out: did a change slow a workload, and when did a series shift?
//!
//! [`Dataset::read`] turns files into series. [`Comparison`] and [`Trend`] judge them, serialise as
//! the commands' JSON, and each make a [`Report`] for people.

pub mod command;
mod compare;
mod data;
mod failures;
mod gather;
mod grouping;
mod read;
mod reading;
mod report;
mod stats;
mod suite;
mod trend;
mod units;
mod words;

pub use compare::{Comparison, Load, Nights, Settings};
pub use data::Dataset;
pub use gather::{Gathering, Progress};
pub use reading::Reading;
pub use report::{Block, Report, Table};
pub use stats::Median;
pub use trend::Trend;

/// The version of the JSON that [`Comparison`] and [`Trend`] serialise as.
const JSON_VERSION: u32 = 1;
