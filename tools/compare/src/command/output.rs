//! How `compare` and `trend` write their results.

use std::fs;
use std::io::{ErrorKind, Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use comfy_table::{CellAlignment, presets};

use crate::report::{Block, Report, Table};

const WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Also write a dashboard with plots to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Show every row and note, however many
    #[arg(long)]
    all: bool,
}

impl Output {
    /// `--html old.csv new.csv` is an easy slip, and must not cost anybody their results.
    pub fn check<'a>(&self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let Some(page) = &self.html else {
            return Ok(());
        };
        let named = page
            .extension()
            .is_some_and(|it| it == "html" || it == "htm");
        let is_page = |it: &PathBuf| fs::canonicalize(it).ok() == fs::canonicalize(page).ok();
        ensure!(
            !page.is_file() || (named && !inputs.into_iter().any(is_page)),
            "--html would overwrite {}; give it a file such as report.html",
            page.display()
        );
        Ok(())
    }

    pub fn write(
        &self,
        json: impl FnOnce() -> serde_json::Result<String>,
        report: impl FnOnce(bool) -> Report,
        html: impl FnOnce(bool) -> Result<String>,
    ) -> Result<()> {
        let text = match (self.json, self.markdown) {
            (true, _) => json()? + "\n",
            (_, true) => report(self.all).markdown(),
            _ => terminal(&report(self.all)),
        };
        // A reader that has seen enough, such as `head`, must not hide a regression's exit code.
        match stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
            _ => {}
        }
        if let Some(page) = &self.html {
            fs::write(page, html(self.all)?)
                .with_context(|| format!("cannot write {}", page.display()))?;
        }
        Ok(())
    }
}

fn table(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING)
        .add_row(table.columns.iter().map(|it| it.0.to_uppercase()))
        .add_rows(&table.rows);
    for (column, (_, numeric)) in grid.column_iter_mut().zip(&table.columns) {
        column.set_padding((0, 2));
        if *numeric {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.trim_fmt() + "\n"
}

fn bullet(line: &str) -> String {
    let (mut text, mut width) = (String::from("  -"), 3);
    for word in line.split(' ') {
        let length = word.chars().count() + 1;
        if width + length > WIDTH && width > 3 {
            text += "\n   ";
            width = 3;
        }
        text += &format!(" {word}");
        width += length;
    }
    text + "\n"
}

fn terminal(report: &Report) -> String {
    let block = |block: &Block| match block {
        Block::Summary(line) => format!("{line}\n"),
        Block::Paragraph(line) => format!("\n{line}\n"),
        Block::Table(rows) => format!("\n{}", table(rows)),
        Block::List(title, lines) => {
            format!(
                "\n{title}:\n{}",
                String::from_iter(lines.iter().map(|it| bullet(it)))
            )
        }
    };
    format!(
        "{}\n{}",
        report.title,
        String::from_iter(report.blocks.iter().map(block))
    )
}
