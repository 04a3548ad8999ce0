//! The flags of `compare` and `trend` that overrule how a file is read.

use crate::reading::Reading;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading files (all of this is otherwise inferred)")]
pub struct Input {
    /// The columns that hold measurements
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    value: Vec<String>,
    /// The columns that tell series apart, or `file`
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    by: Vec<String>,
    /// Columns to leave out
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    ignore: Vec<String>,
    /// The column of dates, or `none`
    #[arg(long, value_name = "COLUMN")]
    date: Option<String>,
    /// What counts as one run: `row`, `file`, `day` or a column
    #[arg(long, value_name = "WHAT")]
    per: Option<String>,
    /// The unit of values that state none, as in ms or ops/s
    #[arg(long)]
    unit: Option<String>,
    /// Higher is better for the metrics with this in their names, or for `all`
    #[arg(long, value_name = "NAME")]
    higher_is_better: Vec<String>,
    /// The same for lower
    #[arg(long, value_name = "NAME")]
    lower_is_better: Vec<String>,
    /// One character, `tab`, `space`, or `none` for a single column
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The decimal mark
    #[arg(long, value_name = "MARK", value_parser = ["point", "comma"])]
    decimal: Option<String>,
    /// Whether the day or the month comes first
    #[arg(long, value_name = "ORDER", value_parser = ["dmy", "mdy"])]
    date_order: Option<String>,
    /// Whether the table has a header
    #[arg(long, value_name = "ANSWER", value_parser = ["yes", "no"])]
    header: Option<String>,
}

fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        b"none" => Ok(0),
        [one] => Ok(*one),
        _ => Err("expected one character, `tab`, `space` or `none`".into()),
    }
}

/// `5%`, `5` and `0.05` are all the same.
pub fn fraction(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(fraction @ 0.0..1.0) if !text.ends_with('%') => Ok(fraction),
        Ok(percent @ 0.0..=1000.0) => Ok(percent / 100.0),
        _ => Err("expected a percentage, as in 5%".into()),
    }
}

impl Input {
    pub fn reading(&self) -> Reading {
        Reading {
            values: self.value.clone(),
            by: self.by.clone(),
            ignore: self.ignore.clone(),
            date: self.date.clone(),
            per: self.per.clone(),
            unit: self.unit.clone(),
            higher: self.higher_is_better.clone(),
            lower: self.lower_is_better.clone(),
            delimiter: self.delimiter,
            decimal_comma: self.decimal.as_ref().map(|it| it == "comma"),
            day_first: self.date_order.as_ref().map(|it| it == "dmy"),
            both_sides: false,
            header: self.header.as_ref().map(|it| it == "yes"),
        }
    }
}
