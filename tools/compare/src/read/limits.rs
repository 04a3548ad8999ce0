//! How much an input may hold. A small file can name a long text many times over, so what it grows
//! into is limited as well as its size.

use anyhow::{Result, ensure};

use crate::data::{Label, Series};

const MIB: usize = 1 << 20;

pub const MOST_BYTES: u64 = 1 << 30;
pub const MOST_FILES: usize = 20_000;
pub const MOST_DEPTH: usize = 8;
pub const MOST_COLUMNS: usize = 10_000;
pub const MOST_LABELS: usize = 256;
pub const MOST_SERIES: usize = 200_000;
/// Of a column, a JSON key with those around it, or a metric.
pub const LONGEST_NAME: usize = 500;
/// Of all that names one benchmark.
pub const LONGEST_SUBJECT: usize = 16_384;
pub const MOST_UNPACKED: usize = 128 * MIB;

/// The most memory that the table in so many bytes may take.
pub fn table_size(input: usize) -> usize {
    (32 * MIB + 64 * input).min(2048 * MIB)
}

/// Counts the series of one file, and the bytes of their names.
#[derive(Default)]
pub struct Names {
    series: usize,
    bytes: usize,
}

impl Names {
    pub fn admit(&mut self, series: &Series) -> Result<()> {
        self.series += 1;
        self.bytes += series.measure.len() + series.unit.symbol.len();
        self.bytes += series.labels.iter().map(Label::size).sum::<usize>();
        ensure!(
            self.series <= MOST_SERIES,
            "it makes more than the limit of {MOST_SERIES} series"
        );
        ensure!(
            self.bytes <= 64 * MIB,
            "the names of its series take more than the limit of 64 MiB"
        );
        Ok(())
    }
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!(
        name.len() <= LONGEST_NAME,
        "the name {:?} is longer than the limit of {LONGEST_NAME} bytes",
        crate::words::excerpt(name)
    );
    Ok(())
}
