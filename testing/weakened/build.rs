//! Copies the two crates into modules of this one, with the edits.

mod edits;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use edits::{Edit, HASTE, SAFEGUARDS};

const CRATES: [&str; 2] = ["safety", "protocol"];

fn main() {
    let out = PathBuf::from(env::var("OUT_DIR").unwrap());
    let mut modules = String::new();
    for name in CRATES {
        let source = format!("../../crates/{name}/src");
        println!("cargo::rerun-if-changed={source}");
        copy(name, Path::new(&source), &out.join(name));
        let root = out.join(name).join("lib.rs");
        let allow = "#[allow(clippy::all, unused)]";
        writeln!(modules, "{allow} #[path = {root:?}] mod {name};").unwrap();
    }
    let (mut variants, mut all) = (String::new(), String::new());
    for safeguard in SAFEGUARDS {
        let (name, rules) = (safeguard.name, safeguard.rules);
        writeln!(variants, "#[doc = {:?}] {name},", safeguard.without).unwrap();
        let rules = String::from_iter(rules.iter().map(|it| format!("Rule::{it},")));
        writeln!(all, "(Self::{name}, &[{rules}]),").unwrap();
        let switch = format!("crate::is_removed(crate::Safeguard::{name})");
        safeguard
            .edits
            .iter()
            .for_each(|it| apply(&out, &switch, it));
    }
    apply(&out, "crate::IS_HASTY.get()", &HASTE);
    let safeguard = format!(
        "#[derive(Clone, Copy, Debug, PartialEq, Eq)] pub enum Safeguard {{ {variants} }}
         impl Safeguard {{
             /// Each, with the rules that it serves.
             pub const ALL: &[(Self, &[Rule])] = &[{all}];
         }}"
    );
    fs::write(out.join("modules.rs"), modules + &safeguard).unwrap();
}

fn copy(name: &str, from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(name, &from, &to);
        } else {
            let text = fs::read_to_string(from).unwrap();
            let text = text.replace("crate::", &format!("crate::{name}::"));
            fs::write(to, text.replace("safetimer_safety::", "crate::safety::")).unwrap();
        }
    }
}

fn apply(out: &Path, switch: &str, &Edit(file, place, wrong): &Edit) {
    let path = out.join(file);
    let (before, rest) = place.split_once('«').unwrap();
    let (right, after) = rest.split_once('»').unwrap();
    let (text, original) = (
        fs::read_to_string(&path).unwrap(),
        [before, right, after].concat(),
    );
    assert!(
        text.matches(&original).count() == 1,
        "{file} must have `{original}` just once, for {switch}; bring edits.rs up to date"
    );
    let edited = format!("{before}(if {switch} {{ {wrong} }} else {{ {right} }}){after}");
    fs::write(path, text.replace(&original, &edited)).unwrap();
}
