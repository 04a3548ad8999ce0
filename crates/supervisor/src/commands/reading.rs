//! The programs that a command line plainly runs. This is no shell: it sees through wrappers,
//! `sh -c` and lists, and misses whatever is computed.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;

use crate::program;

const MAX_SCRIPT: u64 = 64 << 10;

/// These run the rest of their arguments. With each are its options that take a value, and the
/// number of arguments that come before the program.
const WRAPPERS: [(&str, &str, usize); 16] = [
    ("env", "-u -C --unset --chdir", 0),
    ("sudo", "-u -g -C -D -h -p -R -T -U --user --group", 0),
    ("doas", "-u -C", 0),
    ("runuser", "-u -g -G --user --group", 0),
    ("setpriv", "--reuid --regid --groups --inh-caps", 0),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c -n", 0),
    ("stdbuf", "-i -o -e", 0),
    ("timeout", "-s -k --signal --kill-after", 1),
    ("flock", "-w -E --timeout", 1),
    ("taskset", "", 1),
    ("chrt", "", 1),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("exec", "-a", 0),
    ("time", "", 0),
];
/// The wrappers that stay, as the parent of what they run.
const WAITERS: [&str; 4] = ["sudo", "runuser", "timeout", "flock"];
const KEYWORDS: [&str; 9] = [
    "if", "then", "elif", "else", "while", "until", "do", "!", "{",
];

#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub path: String,
    pub arguments: Vec<String>,
    /// The command lines of the wrappers that wait for it.
    pub waiters: Vec<String>,
}

impl Call {
    pub fn name(&self) -> &str {
        name_of(&self.path)
    }

    pub fn line(&self) -> String {
        format!("{} {}", self.path, self.arguments.join(" "))
            .trim_end()
            .into()
    }

    pub fn has(&self, words: &[&str]) -> bool {
        self.arguments.iter().any(|it| words.contains(&it.as_str()))
    }
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn calls_in_command(command: &[OsString]) -> Vec<Call> {
    calls_in_words(&Vec::from_iter(
        command.iter().map(|it| it.to_string_lossy().into_owned()),
    ))
}

pub fn calls_in_script(script: &str) -> Vec<Call> {
    split(script)
        .iter()
        .flat_map(|it| calls_in_words(it))
        .collect()
}

fn calls_in_words(words: &[String]) -> Vec<Call> {
    let Some((first, mut rest)) = words.split_first() else {
        return Vec::new();
    };
    if first.contains('=') || KEYWORDS.contains(&first.as_str()) {
        return calls_in_words(rest);
    }
    let name = name_of(first);
    let behind = |mut calls: Vec<Call>, waits: bool| {
        for call in calls.iter_mut().filter(|_| waits) {
            call.waiters.push(words.join(" "));
        }
        calls
    };
    let takes_script = safetimer_member::is_shell(name)
        || name == "su"
        || (name == "runuser" && !rest.iter().any(|it| it == "-u" || it == "--user"));
    if takes_script {
        let is_c = |it: &str| it.starts_with('-') && !it.starts_with("--") && it.contains('c');
        if let Some(pair) = rest
            .windows(2)
            .find(|it| is_c(&it[0]) || it[0] == "--command")
        {
            let calls = calls_in_script(&pair[1]);
            // A shell may become its only command.
            let waits = calls.len() > 1 || !safetimer_member::is_shell(name);
            return behind(calls, waits);
        }
    } else if let Some((_, valued, leading)) = WRAPPERS.iter().find(|it| it.0 == name) {
        while let Some(option) = rest.first().filter(|it| it.starts_with('-')) {
            let length = 1 + usize::from(valued.split(' ').any(|it| it == option));
            rest = rest.get(length..).unwrap_or_default();
        }
        let calls = calls_in_words(rest.get(*leading..).unwrap_or_default());
        return behind(calls, WAITERS.contains(&name));
    }
    vec![Call {
        path: first.clone(),
        arguments: rest.into(),
        waiters: Vec::new(),
    }]
}

/// The text of the script that it runs, if it runs one.
pub fn script_of(call: &Call) -> Option<String> {
    let by_shell = safetimer_member::is_shell(call.name());
    let path = match by_shell {
        true => call
            .arguments
            .iter()
            .find(|it| !it.starts_with('-'))?
            .into(),
        false => (program::search(call.path.as_ref()).into_iter()).find(|it| it.is_file())?,
    };
    let mut file = File::open(Some(path).filter(|it| it.is_file())?).ok()?;
    let mut start = [0; 2];
    file.read_exact(&mut start).ok()?;
    let mut text = Vec::from(start);
    (by_shell || &start == b"#!")
        .then(|| file.take(MAX_SCRIPT).read_to_end(&mut text))?
        .ok()?;
    Some(String::from_utf8_lossy(&text).into())
}

/// The words of each simple command.
fn split(script: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut letters, mut quote) = (script.chars().chain(['\n']), None);
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (None | Some('"'), '\\') => word.extend(letters.next().filter(|it| *it != '\n')),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '&') if word.ends_with(['>', '<']) => word.push(letter),
            (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '`' | '#') => {
                if letter == '#' && !word.is_empty() {
                    word.push(letter);
                    continue;
                } else if letter == '#' {
                    letters.find(|it| *it == '\n');
                }
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if !matches!(letter, ' ' | '\t') {
                    commands.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(letter),
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_are_found_behind_wrappers_and_not_in_arguments() {
        for (script, programs) in [
            ("A=1 env -u B C=2 sudo -u docker /bin/x y", "x"),
            ("timeout -k 1 5 nice -n 3 x", "x"),
            ("bash -ec 'a && exec b 2>&1 | c; d'", "a b c d"),
            (r#"su - db -c "sh -c 'x'""#, "x"),
            ("runuser -u db -- x -c y", "x"),
            ("if a; then b; fi # ; c", "a b fi"),
            ("echo 'a; b' \\\n c", "echo"),
            ("sudo -u", ""),
        ] {
            let calls = calls_in_script(script);
            let names = Vec::from_iter(calls.iter().map(Call::name));
            assert_eq!(names.join(" "), programs, "{script}");
        }
    }
}
