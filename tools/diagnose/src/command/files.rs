//! The files that the user named, with a progress bar over them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::options::Options;
use crate::case::{Case, Origin, Unrecognised};
use crate::live::is_being_written;
use crate::words::printable;

const STDIN: &str = "-";
const MAX_DEPTH: usize = 16;
/// Less than this is read before a bar could be seen.
const WORTH_A_BAR: u64 = 8 << 20;

/// Those named, or else standard input if something is piped in.
pub fn chosen(options: &Options) -> Vec<PathBuf> {
    let is_live = options.live || options.netns.is_some() || !options.abort.is_empty();
    match options.files.is_empty() && !is_live && super::piped::has_evidence().unwrap_or(false) {
        true => vec![STDIN.into()],
        false => options.files.clone(),
    }
}

struct Entry {
    path: PathBuf,
    len: u64,
    /// It was found in a folder, so it may well be something else.
    found: bool,
}

fn name(path: &Path) -> String {
    match path == Path::new(STDIN) {
        true => "standard input".into(),
        false => printable(&path.to_string_lossy()),
    }
}

fn list(path: &Path, depth: usize, entries: &mut Vec<Entry>) -> Result<()> {
    let (path, found) = (path.to_owned(), depth > 0);
    if path == Path::new(STDIN) {
        entries.push(Entry {
            path,
            len: 0,
            found,
        });
        return Ok(());
    }
    let unreadable = || format!("cannot read {}", name(&path));
    let metadata = match fs::metadata(&path) {
        Err(_) if found => return Ok(()),
        outcome => outcome.with_context(unreadable)?,
    };
    if !metadata.is_dir() {
        // Spark marks a rolling log's state with an empty file.
        let len = metadata.len();
        let is_marker = path
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"appstatus_"));
        entries.extend((len > 0 || !found && !is_marker).then_some(Entry { path, len, found }));
        return Ok(());
    }
    ensure!(
        depth < MAX_DEPTH,
        "{} is more than {MAX_DEPTH} folders deep",
        name(&path)
    );
    let inside = fs::read_dir(&path).with_context(unreadable)?.flatten();
    let shown = inside.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths = Vec::from_iter(
        shown
            .map(|it| it.path())
            .filter(|it| !(it.is_symlink() && it.is_dir())),
    );
    paths.sort();
    paths.iter().try_for_each(|it| list(it, depth + 1, entries))
}

fn saved(path: &Path) -> Option<SystemTime> {
    match fs::metadata(path) {
        Ok(file) if file.is_file() && !is_being_written(path) => file.modified().ok(),
        _ => Some(SystemTime::now()),
    }
}

pub fn read(case: &mut Case, files: &[PathBuf], baselines: &[PathBuf]) -> Result<()> {
    let mut entries = Vec::new();
    baselines
        .iter()
        .try_for_each(|it| list(it, 0, &mut entries))?;
    let baselines = entries.len();
    files.iter().try_for_each(|it| list(it, 0, &mut entries))?;

    let total = entries.iter().map(|it| it.len).sum();
    let bar = if total < WORTH_A_BAR {
        ProgressBar::hidden()
    } else {
        ProgressBar::new(total)
    };
    let style =
        ProgressStyle::with_template("{msg:24!} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    for (index, Entry { path, found, .. }) in entries.iter().enumerate() {
        let name = name(path);
        bar.set_message(name.rsplit('/').next().unwrap_or_default().to_owned());
        let source: Box<dyn Read> = match path == Path::new(STDIN) {
            true => Box::new(io::stdin().lock()),
            false => Box::new(File::open(path).with_context(|| format!("cannot read {name}"))?),
        };
        let outcome = match index < baselines {
            true => case.read_baseline(&name, bar.wrap_read(source)),
            false => case.read(
                &Origin {
                    name: &name,
                    saved: &|| saved(path),
                },
                bar.wrap_read(source),
            ),
        };
        match outcome {
            Err(error)
                if *found
                    || entries.len() > baselines + 1
                        && error.downcast_ref() == Some(&Unrecognised::EMPTY) =>
            {
                case.skip(&name, &error);
            }
            outcome => outcome.with_context(|| format!("cannot read {name}"))?,
        }
    }
    ensure!(
        files.is_empty() || !case.is_empty(),
        "found no evidence in {}",
        name(&files[0])
    );
    Ok(())
}
