//! Runs commands, and records their times with the state of the machine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::data::Dataset;
use crate::read::runs::{self, Record, VERSION};
use crate::reading::Reading;
use crate::{stats, words};

const SIDES: [&str; 2] = ["before", "after"];
const MOST_OUTPUT: u64 = 16 << 20;

fn line_of(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).map_or_else(|_| String::new(), |it| it.trim().into())
}

fn boot() -> String {
    line_of("/proc/sys/kernel/random/boot_id")
}

fn machine() -> BTreeMap<String, String> {
    let governor = line_of("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor");
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let mut facts = BTreeMap::from([
        ("kernel".into(), line_of("/proc/sys/kernel/osrelease")),
        ("cores".into(), cores.to_string()),
        ("governor".into(), governor),
    ]);
    let flaws = fs::read_dir("/sys/devices/system/cpu/vulnerabilities");
    for flaw in flaws.into_iter().flatten().flatten() {
        facts.insert(flaw.file_name().display().to_string(), line_of(flaw.path()));
    }
    facts.retain(|_, value| !value.is_empty());
    facts
}

/// The machine's busy and total clock ticks.
fn ticks() -> Option<(f64, f64)> {
    let stat = line_of("/proc/stat");
    let fields = stat.split_whitespace().skip(1).take(8);
    let ticks = Vec::from_iter(fields.map_while(|it| it.parse::<f64>().ok()));
    let total: f64 = ticks.iter().sum();
    Some((total - ticks.get(3)? - ticks.get(4)?, total))
}

fn children_cpu() -> Result<i64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds())
}

fn contents(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MOST_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Returns the record, and what the command complained of.
fn run(command: &str) -> Result<(Record, String)> {
    // Files and not pipes, so that a server which the command leaves running cannot hold us up.
    let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::null());
    shell
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?);
    let (cpu, earlier, start) = (children_cpu()?, ticks(), Instant::now());
    let status = shell.status().context("cannot start sh")?;
    let wall_s = start.elapsed().as_secs_f64();
    let spent = ticks().zip(earlier).filter(|(now, then)| now.1 > then.1);
    let record = Record {
        safetimer_run: VERSION,
        command: command.into(),
        exit_code: status.code(),
        wall_s,
        cpu_s: (children_cpu()? - cpu) as f64 / 1e6,
        machine_cpu: spent.map(|(now, then)| (now.0 - then.0) / (now.1 - then.1)),
        boot: boot(),
        machine: machine(),
        output: Some(contents(output)?).filter(|it| matches!(runs::tool_output(it), Ok(Some(_)))),
    };
    Ok((record, contents(errors)?))
}

/// The run that is about to start.
pub struct Progress {
    pub done: usize,
    pub total: usize,
    pub side: &'static str,
}

#[derive(Clone, Debug)]
pub struct Gathering {
    /// How many of each side.
    pub runs: usize,
    /// Runs of each side that come first, and do not count.
    pub warmup: usize,
    /// A folder for `before.jsonl` and `after.jsonl`.
    pub save: Option<PathBuf>,
    pub reading: Reading,
}

impl Gathering {
    /// Runs two commands in the order ABBA, so that a steady drift favours neither.
    pub fn interleaved(
        &self,
        commands: [&str; 2],
        progress: impl FnMut(Progress),
    ) -> Result<[Dataset; 2]> {
        self.refuse_to_overwrite(0)?;
        let texts = self.gather(&[(0, commands[0]), (1, commands[1])], progress)?;
        let parse = |side: usize| Dataset::parse(SIDES[side], &texts[side], &self.reading);
        Ok([with_cpu(parse(0)?), with_cpu(parse(1)?)])
    }

    /// Saves the side before and returns nothing; called again, saves the side after and returns both.
    pub fn in_turn(
        &self,
        command: &str,
        progress: impl FnMut(Progress),
    ) -> Result<Option<[Dataset; 2]>> {
        let paths = self.path(0).zip(self.path(1));
        let (first, second) = paths.context("one command needs a folder to save its runs in")?;
        if !first.exists() {
            self.refuse_to_overwrite(0)?;
            return self.gather(&[(0, command)], progress).map(|_| None);
        }
        self.refuse_to_overwrite(1)?;
        let before = Dataset::read(&first, &self.reading)?;
        self.gather(&[(1, command)], progress)?;
        let mut after = with_cpu(Dataset::read(&second, &self.reading)?);
        let earlier = line_of(&first);
        let earlier = serde_json::from_str::<Record>(earlier.lines().next().unwrap_or(""));
        if let Ok(earlier) = earlier {
            if earlier.boot == boot() {
                (after.notes).warn("The machine was not rebooted between the sides.".into());
            }
            if earlier.command != command {
                (after.notes).warn("The two sides ran different commands.".into());
            }
        }
        (after.notes).say(
            "The sides were not interleaved, so whatever else changed between them counts too."
                .into(),
        );
        Ok(Some([with_cpu(before), after]))
    }

    fn path(&self, side: usize) -> Option<PathBuf> {
        Some(self.save.as_ref()?.join(format!("{}.jsonl", SIDES[side])))
    }

    fn refuse_to_overwrite(&self, from: usize) -> Result<()> {
        match (from..2)
            .filter_map(|it| self.path(it))
            .find(|it| it.exists())
        {
            Some(path) => bail!(
                "{} exists already. Give the saved files to `safetimer compare`, or save elsewhere",
                path.display()
            ),
            None => Ok(()),
        }
    }

    fn gather(
        &self,
        commands: &[(usize, &str)],
        mut progress: impl FnMut(Progress),
    ) -> Result<[String; 2]> {
        // A side gets its name only when whole, so an interrupted one is kept but never mistaken for it.
        let mut files = BTreeMap::new();
        for (side, path) in commands
            .iter()
            .filter_map(|it| Some((it.0, self.path(it.0)?)))
        {
            let partial = path.with_extension("partial");
            let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
            let file = (folder.and_then(|()| File::create(&partial)))
                .with_context(|| format!("cannot write {}", partial.display()))?;
            files.insert(side, (file, partial, path));
        }
        let (mut texts, rounds) = (<[String; 2]>::default(), self.warmup + self.runs);
        for done in 0..rounds * commands.len() {
            let round = done / commands.len();
            let (side, command) = commands[(done + round) % commands.len()];
            progress(Progress {
                done,
                total: rounds * commands.len(),
                side: SIDES[side],
            });
            let (record, errors) = run(command)?;
            ensure!(
                round > 0 || record.exit_code == Some(0),
                "`{command}` failed on its first run: {}",
                (errors.trim().lines().last()).map_or("it printed no error".into(), words::excerpt)
            );
            if round >= self.warmup {
                let line = serde_json::to_string(&record)? + "\n";
                if let Some((file, ..)) = files.get_mut(&side) {
                    file.write_all(line.as_bytes())?;
                }
                texts[side] += &line;
            }
        }
        for (file, partial, path) in files.into_values() {
            // A reboot is likely to follow.
            file.sync_all()?;
            fs::rename(partial, path)?;
        }
        Ok(texts)
    }
}

fn with_cpu(mut set: Dataset) -> Dataset {
    let busy = 100.0 * stats::median(set.machine_cpu.iter().copied());
    if busy.is_finite() {
        (set.notes).say(format!("{}: the machine was {busy:.0}% busy.", set.source));
    }
    set
}
