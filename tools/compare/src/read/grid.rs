//! A table of text, held by columns so that a million rows need few allocations.

use anyhow::{Result, ensure};

use crate::data::Notes;

const MOST_COLUMNS: usize = 10_000;
const MOST_CELLS: usize = 200_000_000;

#[derive(Default)]
pub struct Column {
    pub name: String,
    text: String,
    ends: Vec<usize>,
}

impl Column {
    pub fn get(&self, row: usize) -> &str {
        let start = row.checked_sub(1).map_or(0, |it| self.ends[it]);
        &self.text[start..self.ends[row]]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.ends.len()).map(|row| self.get(row))
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells().filter(|it| !is_missing(it))
    }

    /// Up to 300 filled cells, from all over the column.
    pub fn sample(&self) -> Vec<&str> {
        let step = self.filled().count() / 150;
        self.filled().step_by(step | 1).collect()
    }
}

pub fn is_missing(cell: &str) -> bool {
    const MARKS: [&str; 14] = [
        "", "-", "--", "–", "—", "?", ".", "na", "n/a", "#n/a", "n.a.", "nan", "null", "\\n",
    ];
    cell.len() <= 4
        && !cell.starts_with(|it: char| it.is_ascii_digit())
        && MARKS.iter().any(|it| it.eq_ignore_ascii_case(cell))
}

#[derive(Default)]
pub struct Grid {
    pub columns: Vec<Column>,
    /// Each row's line in the file.
    pub lines: Vec<u32>,
    /// The format, for the user.
    pub format: String,
    pub semicolons: bool,
    /// Set where the format leaves no doubt.
    pub decimal_comma: Option<bool>,
    pub notes: Notes,
}

impl Grid {
    /// The earlier rows are blank in the new column.
    pub fn add_column(&mut self, name: &str) -> Result<()> {
        ensure!(
            self.columns.len() < MOST_COLUMNS,
            "it has more than the limit of {MOST_COLUMNS} columns"
        );
        self.columns.push(Column {
            name: name.into(),
            text: String::new(),
            ends: vec![0; self.lines.len()],
        });
        self.check_size()
    }

    pub fn add_row<'a>(
        &mut self,
        line: usize,
        cells: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let mut cells = cells.into_iter();
        for column in &mut self.columns {
            column.text.push_str(cells.next().unwrap_or(""));
            column.ends.push(column.text.len());
        }
        self.lines.push(line as u32);
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        ensure!(
            self.lines.len() * self.columns.len() <= MOST_CELLS,
            "it has more than the limit of {MOST_CELLS} cells"
        );
        Ok(())
    }
}
