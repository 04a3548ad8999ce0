//! A table of text, held by columns so that a million rows need few allocations.

use anyhow::{Result, ensure};

use crate::data::Notes;
use crate::read::limits::{MOST_COLUMNS, check_name};
use crate::words;

#[derive(Default)]
pub struct Column {
    pub name: String,
    text: String,
    ends: Vec<usize>,
}

impl Column {
    fn push(&mut self, cell: &str) {
        self.text.push_str(cell);
        self.ends.push(self.text.len());
    }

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

/// Whether the cell stands where a run that did not finish would have had its figure.
pub fn is_unfinished(cell: &str) -> bool {
    let endless = ["inf", "infinity", "∞"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(cell));
    endless || cell.starts_with(['>', '≥']) || words::FAILURE.within(cell)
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
    /// The bytes that its cells take, and may take.
    size: usize,
    most: usize,
}

impl Grid {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            ..Self::default()
        }
    }

    /// The earlier rows are blank in the new column.
    pub fn add_column(&mut self, name: &str) -> Result<()> {
        check_name(name)?;
        ensure!(
            self.columns.len() < MOST_COLUMNS,
            "it has more than the limit of {MOST_COLUMNS} columns"
        );
        self.columns.push(Column {
            name: name.into(),
            text: String::new(),
            ends: vec![0; self.lines.len()],
        });
        self.grow(self.lines.len() * size_of::<usize>())
    }

    pub fn add_row<'a>(
        &mut self,
        line: usize,
        cells: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let (mut cells, mut size) = (cells.into_iter(), 0);
        for column in &mut self.columns {
            let cell = cells.next().unwrap_or("");
            column.push(cell);
            size += cell.len() + size_of::<usize>();
        }
        self.lines.push(line as u32);
        self.grow(size)
    }

    pub fn remove_rows(&mut self, unwanted: &[bool]) {
        for column in &mut self.columns {
            let mut kept = Column {
                name: column.name.clone(),
                ..Column::default()
            };
            (column.cells().zip(unwanted).filter(|it| !it.1)).for_each(|it| kept.push(it.0));
            *column = kept;
        }
        let mut unwanted = unwanted.iter();
        self.lines.retain(|_| unwanted.next() == Some(&false));
    }

    /// Refuses at once so many more cells as could never fit.
    pub fn expect(&self, rows: usize, columns: usize) -> Result<()> {
        self.check(self.size + rows * columns * size_of::<usize>())
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.size += bytes;
        self.check(self.size)
    }

    fn check(&self, size: usize) -> Result<()> {
        ensure!(
            size <= self.most,
            "as a table, it takes more than the limit of {} MiB for a file of its size: its rows \
             have few columns in common, or repeat a long text",
            self.most >> 20
        );
        Ok(())
    }
}
