//! Checks that search the command lines of processes, as `pgrep -f` does. One that finds the
//! service's name in some other process's arguments passes for ever.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use nix::unistd::Pid;
use safetimer_kernel::process::Status;

use crate::commands::reading::{self, Call};
use crate::job::Job;
use crate::title;

const TITLE: &str = "safetimer run";
const SEARCHERS: [&str; 5] = ["pgrep", "pkill", "ps", "cmdline", "psutil"];
/// A script with one of these sorts out its matches itself.
const FILTERS: [&str; 3] = ["grep -v", "$$", "$PPID"];
/// With these, `ps` shows every process with its arguments.
const FULL_LISTINGS: [&str; 8] = ["ax", "aux", "axu", "auxf", "ef", "eaf", "aef", "Af"];

struct Search {
    pattern: String,
    /// Those that make `grep` read the pattern as the search does.
    flags: String,
    /// The command lines of the check's own processes that it would see.
    own: Vec<String>,
}

/// Takes the supervisor's arguments out of a search's sight, and refuses one that would still find
/// something other than the service.
pub fn make_truthful(job: &Job) -> Result<()> {
    let Some(check) = &job.check else {
        return Ok(());
    };
    let calls = reading::calls_in_script(&check.command);
    let mut scripts = vec![(check.command.clone(), None)];
    scripts.extend((calls.iter()).filter_map(|it| Some((reading::script_of(it)?, Some(it)))));
    let is_searcher = |word: &str| SEARCHERS.contains(&word);
    let words = |text: &str| {
        text.split(|it: char| !it.is_alphanumeric())
            .any(is_searcher)
    };
    if !scripts.iter().any(|(text, _)| words(text)) {
        return Ok(());
    }
    let mut outer = launchers(&check.command);
    title::set(TITLE).context(
        "the check searches for processes, and `run` cannot hide its own arguments from it; check \
         the service through its port instead",
    )?;
    outer.push(TITLE.into());
    for (text, caller) in &scripts {
        if FILTERS.iter().any(|it| text.contains(it)) {
            continue;
        }
        for search in searches_in(text, *caller) {
            refuse(&search, &outer)?;
        }
    }
    Ok(())
}

fn refuse(search: &Search, outer: &[String]) -> Result<()> {
    let lines = || outer.iter().chain(&search.own);
    let Some(line) = lines().find(|line| matches(&search.pattern, &search.flags, line)) else {
        return Ok(());
    };
    let pattern = &search.pattern;
    // `[h]aproxy` matches `haproxy`, but not itself.
    let disguised = (pattern.split_at_checked(1))
        .filter(|(first, _)| first.chars().all(char::is_alphanumeric))
        .map(|(first, rest)| format!("[{first}]{rest}"))
        .filter(|new| !lines().any(|it| matches(new, &search.flags, &rewritten(it, pattern, new))));
    let instead = match disguised {
        Some(new) => format!("write the pattern as '{new}'"),
        None => {
            "begin the pattern with ^ and the service's program, as `ps -eo args` shows it".into()
        }
    };
    bail!(
        "the check would pass even with the service down, because its search for {pattern:?} finds \
         the process {line:?}; {instead}, or use `pgrep -x PROGRAM`, which matches only a \
         program's name"
    )
}

/// The line as it would be with a new pattern. Other mentions of the service would stay.
fn rewritten(line: &str, old: &str, new: &str) -> String {
    let searcher = ["grep ", "pkill "]
        .iter()
        .filter_map(|it| line.find(it))
        .min();
    match searcher.map(|at| line.split_at(at)) {
        Some((before, after)) => before.to_owned() + &after.replacen(old, new, 1),
        None => line.into(),
    }
}

/// The command lines of the ancestors that repeat this one's, as those of `sudo` and `sh -c` do.
fn launchers(check: &str) -> Vec<String> {
    let parent = |pid: &Pid| Status::of(*pid).ok()?.parent;
    let ancestors = std::iter::successors(parent(&Pid::this()), parent);
    let lines = ancestors.filter_map(|pid| std::fs::read(format!("/proc/{pid}/cmdline")).ok());
    lines
        .map(|it| String::from_utf8_lossy(&it).replace('\0', " "))
        .filter(|it| it.contains("--check") || it.contains(check))
        .map(|it| it.trim_end().into())
        .collect()
}

/// Only those whose outcome is plain to see, since a wrong refusal would be an outage.
fn searches_in(script: &str, caller: Option<&Call>) -> Vec<Search> {
    // The reader does not look for commands inside quotes.
    let script = script.replace("\"$(", "$(").replace(")\"", ")");
    let calls = reading::calls_in_script(&script);
    let mut searches = Vec::new();
    for (index, call) in calls.iter().enumerate() {
        let words = call.arguments.iter().map(String::as_str);
        let words = words.take_while(|it| !it.contains('>'));
        let (options, operands): (Vec<_>, Vec<_>) = words.partition(|it| it.starts_with('-'));
        let [pattern] = operands[..] else {
            continue;
        };
        let letters = String::from_iter(options.iter().map(|it| match *it {
            "--full" => "f",
            "--" => "",
            short => &short[1..],
        }));
        let has_only = |known: &str| letters.chars().all(|it| known.contains(it));
        let mut own = call.waiters.clone();
        let flags = match call.name() {
            "pgrep" | "pkill" if letters.contains('f') && has_only("facilnoq0") => "E",
            "grep" if has_only("cEFiqw") && calls[..index].last().is_some_and(lists_all) => {
                own.push(call.line());
                ""
            }
            _ => continue,
        };
        let next = calls.get(index + 1).map(Call::name);
        if matches!(next, Some("grep" | "egrep" | "awk" | "sed")) {
            continue;
        }
        // A count may allow for the check's own processes.
        if letters.contains('c') || next == Some("wc") {
            own.clear();
        } else {
            own.extend(caller.map(Call::line));
        }
        let kept = letters.chars().filter(|it| "EFiw".contains(*it));
        searches.push(Search {
            pattern: pattern.into(),
            flags: flags.chars().chain(kept).collect(),
            own,
        });
    }
    searches
}

fn lists_all(call: &Call) -> bool {
    let is_full = |it: &str| FULL_LISTINGS.contains(&it.replace(['-', 'w'], "").as_str());
    call.name() == "ps" && matches!(&call.arguments[..], [only] if is_full(only))
}

/// `grep` knows the same dialect of patterns as the search.
fn matches(pattern: &str, flags: &str, line: &str) -> bool {
    let ask = || {
        let mut grep = Command::new("grep");
        grep.args([&format!("-qz{flags}e"), pattern]);
        let mut grep = grep.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let _it_may_have_seen_enough = grep.stdin.take().map(|mut it| it.write(line.as_bytes()));
        grep.wait()
    };
    ask().map_or_else(|_| line.contains(pattern), |status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(check: &str, outer: &[&str]) -> String {
        let outer = Vec::from_iter(outer.iter().map(|it| it.to_string()));
        let result = (searches_in(check, None).iter()).try_for_each(|it| refuse(it, &outer));
        result.map_or_else(|error| error.to_string(), |()| "sound".into())
    }

    #[test]
    fn a_search_that_finds_the_check_itself_is_refused() {
        for (check, expected) in [
            ("pgrep -f web >/dev/null 2>&1", "sound"),
            ("nice pgrep -f web", "sound"),
            ("timeout 1 pgrep -f web", "'[w]eb'"),
            ("sudo pkill -0 --full 'web.*d'", "'[w]eb.*d'"),
            ("timeout 1 pgrep -f '[w]eb'", "sound"),
            ("timeout 1 pgrep -f '^web'", "sound"),
            ("timeout 1 pgrep -xf web", "sound"),
            ("timeout 1 pgrep -u www -f web", "sound"),
            ("ps auxww | grep -q web", "'[w]eb'"),
            ("ps -ef | grep '[w]eb'", "sound"),
            ("ps -e | grep web", "sound"),
            ("ps aux | grep web | grep master", "sound"),
            (r#"test -n "$(timeout 1 pgrep -f web)""#, "'[w]eb'"),
            ("[ $(ps ax | grep -c web) -gt 1 ]", "sound"),
        ] {
            let verdict = verdict(check, &[]);
            assert!(verdict.contains(expected), "{check}: {verdict}");
        }
    }

    #[test]
    fn brackets_are_advised_only_where_they_would_help() {
        let sudo = "sudo safetimer run --check pgrep -f web";
        assert!(verdict("pgrep -f web", &[sudo]).contains("'[w]eb'"));
        assert!(verdict("pgrep -f web", &[&format!("{sudo} -- web")]).contains("with ^"));
    }
}
