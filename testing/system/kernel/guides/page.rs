//! The files and commands in a page of the guide.

use std::fs;

use anyhow::{Context, Result, ensure};

const GUIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guide");

pub struct Page(String);

impl Page {
    /// Its hosts are moved to the lab's subnet.
    pub fn read(name: &str) -> Result<Self> {
        let text = fs::read_to_string(format!("{GUIDE}/{name}.md"))?;
        Ok(Self(text.replace("192.0.2.", "198.51.100.")))
    }

    /// The page with a text replaced, which it must have.
    pub fn with(&self, from: &str, to: &str) -> Result<Self> {
        ensure!(self.0.contains(from), "the page no longer has {from:?}");
        Ok(Self(self.0.replace(from, to)))
    }

    /// The indented lines from a comment with this title to the next file's, or to the prose.
    pub fn file(&self, title: &str) -> Result<String> {
        let (_, rest) = (self.0.split_once(&format!("\n    # {title}\n")))
            .with_context(|| format!("the page has no file {title}"))?;
        let is_inside =
            |it: &&str| it.is_empty() || it.starts_with("    ") && !it.starts_with("    # /");
        let lines = rest.lines().take_while(is_inside);
        Ok(lines
            .map(|it| format!("{}\n", it.get(4..).unwrap_or_default()))
            .collect())
    }

    /// The lines of a section's indented block. They are counted from 0.
    pub fn commands(&self, heading: &str, block: usize) -> Result<Vec<&str>> {
        let (_, rest) = (self.0.split_once(&format!("\n## {heading}\n")))
            .with_context(|| format!("the page has no section {heading:?}"))?;
        let paragraphs = rest
            .trim_start_matches('\n')
            .split("\n\n")
            .take_while(|it| !it.starts_with('#'));
        let found = paragraphs.filter(|it| it.starts_with("    ")).nth(block);
        let found = found.with_context(|| format!("{heading:?} has no block {block}"))?;
        Ok(found.lines().map(str::trim).collect())
    }
}
