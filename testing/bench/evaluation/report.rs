//! Where the results go.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub struct Report {
    quick: bool,
    write: bool,
}

impl Report {
    pub fn new(quick: bool, write: bool) -> Result<Self> {
        ensure!(
            !(write && (quick || cfg!(debug_assertions))),
            "only a full run of a release build may write the docs"
        );
        Ok(Self { quick, write })
    }

    /// Chooses a size for a full run or a quick one.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// In the docs, the table replaces what is between the two comments that have its name.
    pub fn table(&self, name: &str, header: &[&str], rows: &[Vec<String>]) -> Result<()> {
        let mut lines = vec![header.join(" | "), vec!["---"; header.len()].join(" | ")];
        lines.extend(rows.iter().map(|row| row.join(" | ")));
        let table = format!("\n| {} |\n\n", lines.join(" |\n| "));
        print!("{table}");
        if self.write {
            let (path, mark) = (
                root().join("docs/internals/performance.md"),
                format!("<!-- {name} -->\n"),
            );
            let text = fs::read_to_string(&path)?;
            let parts = text.split(&mark).collect::<Vec<_>>().try_into().ok();
            let [before, _, after]: [&str; 3] =
                parts.with_context(|| format!("the docs lack two of {mark}"))?;
            fs::write(path, [before, &table, after].join(&mark))?;
        }
        Ok(())
    }

    /// Where to draw the plot of this name.
    pub fn plot(&self, name: &str) -> Result<PathBuf> {
        let dir = root().join(if self.write {
            "docs/internals/plots"
        } else {
            "target/plots"
        });
        fs::create_dir_all(&dir)?;
        Ok(dir.join(format!("{name}.svg")))
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}
