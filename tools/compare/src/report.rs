//! Results for people, in blocks that a terminal, Markdown and HTML each lay out in their own way.

mod comparison;
mod format;
mod html;
mod markdown;
mod plot;
mod trend;

use crate::compare::Verdict;
use crate::data::Notes;

/// Text has no control characters, but may hold markup of the user's, which a renderer must escape.
pub struct Report {
    pub title: String,
    pub blocks: Vec<Block>,
    /// The worst verdict, which colours the dashboard.
    verdict: Verdict,
}

pub enum Block {
    /// The answer in a sentence.
    Summary(String),
    Paragraph(String),
    List(&'static str, Vec<String>),
    Table(Table),
}

pub struct Table {
    /// Each column's title, and whether it holds numbers.
    pub columns: Vec<(&'static str, bool)>,
    pub rows: Vec<Vec<String>>,
    /// Each row's verdict, and its interval as fractions: low, change and high.
    marks: Vec<(Verdict, Option<[f64; 3]>)>,
}

/// Unless all are asked for, a list shows this many lines, and a table this many rows.
const MOST_LINES: usize = 15;
const MOST_ROWS: usize = 60;

/// Keeps a name from moving the cursor, starting a line, or turning the text round.
fn printable(text: &str) -> String {
    let hidden = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace(hidden, " ")
}

impl Table {
    fn new(columns: &[(&'static str, bool)]) -> Self {
        Self {
            columns: columns.into(),
            rows: Vec::new(),
            marks: Vec::new(),
        }
    }

    fn add(&mut self, cells: &[String], verdict: Verdict, interval: Option<[f64; 3]>) {
        self.rows
            .push(cells.iter().map(|it| printable(it)).collect());
        self.marks.push((verdict, interval));
    }

    fn without_empty_columns(mut self) -> Self {
        for place in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|it| it[place].is_empty()) {
                self.columns.remove(place);
                self.rows.iter_mut().for_each(|it| drop(it.remove(place)));
            }
        }
        self
    }
}

impl Report {
    fn new(title: &str, verdict: Verdict) -> Self {
        Self {
            title: printable(title),
            blocks: Vec::new(),
            verdict,
        }
    }

    fn summary(&mut self, text: &str) {
        self.blocks.push(Block::Summary(printable(text)));
    }

    fn paragraph(&mut self, text: &str) {
        self.blocks.push(Block::Paragraph(printable(text)));
    }

    fn table(&mut self, table: Table) {
        if !table.rows.is_empty() {
            self.blocks
                .push(Block::Table(table.without_empty_columns()));
        }
    }

    fn list(&mut self, title: &'static str, lines: &[String], all: bool) {
        let most = if all { usize::MAX } else { MOST_LINES };
        let mut shown = Vec::from_iter(lines.iter().take(most).map(|it| printable(it)));
        if lines.len() > most {
            shown.push(format!(
                "And {} more; --all shows them.",
                lines.len() - most
            ));
        }
        if !shown.is_empty() {
            self.blocks.push(Block::List(title, shown));
        }
    }

    fn notes(&mut self, notes: &Notes, all: bool) {
        self.list("Warnings", &notes.warnings, all);
        self.list("Read as", &notes.read, all);
    }
}
