//! The general reader. It takes tables only, and infers what each column is for.

mod delimited;
mod derived;
mod grid;
mod header;

mod order;
mod records;
mod roles;
mod sentinels;
mod series;
mod shape;

use anyhow::Result;

use super::limits;
use crate::data::Dataset;
use crate::reading::Reading;
use grid::Grid;

fn finish(mut grid: Grid, reading: &Reading) -> Result<Dataset> {
    derived::remove(&mut grid);
    series::read(grid, reading)
}

pub fn from_text(text: &str, reading: &Reading) -> Result<Dataset> {
    let grid = Grid::new(limits::table_size(text.len()));
    finish(delimited::read(text, grid, reading)?, reading)
}

pub fn from_json(text: &str, reading: &Reading) -> Result<Dataset> {
    let grid = Grid::new(limits::table_size(text.len()));
    finish(records::read(text, grid)?, reading)
}

/// A workbook's sheet as tab-separated text. Its numbers have a point, unless some were typed as text.
pub fn from_sheet(text: &str, typed_commas: bool, reading: &Reading) -> Result<Dataset> {
    let tabs = Reading {
        delimiter: Some(b'\t'),
        ..reading.clone()
    };
    let mut grid = delimited::read(text, Grid::new(limits::table_size(text.len())), &tabs)?;
    grid.format = grid.format.replace("TSV", "a table");
    grid.decimal_comma = (!typed_commas).then_some(false);
    finish(grid, reading)
}
