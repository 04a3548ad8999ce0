//! Replays one seed with its trace, or sweeps a range of seeds.

use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use safetimer_sim::{Options, Removal, Rule, Tally, catches, run};

/// Runs SafeTimer's protocol core through seeded faults. Exits 1 if a check fails.
#[derive(Parser)]
struct Arguments {
    /// The cluster's rule: quorum or sent
    #[arg(long, default_value = "quorum", value_parser = parse_rule)]
    rule: Rule,
    /// Replay this seed and print its trace
    #[arg(long, required_unless_present = "seeds", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run these seeds, the last excluded, and print only the violations
    #[arg(long, value_name = "A..B", value_parser = parse_range)]
    seeds: Option<Range<u64>>,
    /// Remove this safeguard; an unknown name lists them all
    #[arg(long, value_name = "SAFEGUARD")]
    without: Option<Removal>,
    /// Print only the first of the seeds that shows the harm of that removal, and exit 1 if none does
    #[arg(long, requires = "without", requires = "seeds")]
    catch: bool,
}

fn parse_rule(text: &str) -> Result<Rule, &'static str> {
    let mut rules = [Rule::Quorum, Rule::Sent].into_iter();
    (rules.find(|rule| rule.to_string() == text)).ok_or("expected quorum or sent")
}

fn parse_range(text: &str) -> Result<Range<u64>, &'static str> {
    let bounds = text.split_once("..");
    let range = bounds.and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    (range.filter(|range| !range.is_empty())).ok_or("expected a range such as 0..1000")
}

/// Returns whether every check held.
fn simulate(arguments: Arguments, out: &mut impl Write) -> io::Result<bool> {
    if let (true, Some(removal), Some(mut seeds)) =
        (arguments.catch, arguments.without, arguments.seeds.clone())
    {
        let found = seeds.find(|seed| catches(*seed, arguments.rule, removal));
        (found.iter()).try_for_each(|seed| writeln!(out, "{seed}"))?;
        return Ok(found.is_some());
    }
    let options = Options {
        rule: arguments.rule,
        without: arguments.without,
        trace: arguments.seed.is_some(),
    };
    let (mut seeds, mut failed, mut tally) = (0, 0, Tally::default());
    for seed in arguments.seeds.into_iter().flatten().chain(arguments.seed) {
        let outcome = run(seed, options);
        for line in &outcome.trace {
            writeln!(out, "{line}")?;
        }
        for violation in &outcome.violations {
            writeln!(out, "seed {seed}: {violation}")?;
        }
        seeds += 1;
        failed += u64::from(!outcome.violations.is_empty());
        tally += outcome.tally;
    }
    writeln!(out, "{failed} of {seeds} seeds failed; {tally:?}")?;
    Ok(failed == 0)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let rule = arguments.rule;
    if let Some(removal) = arguments.without
        && !Removal::under(rule).contains(&removal)
    {
        let text = format!("{removal} plays no part under {rule}; give the other --rule");
        Arguments::command()
            .error(ErrorKind::ArgumentConflict, text)
            .exit();
    }
    match simulate(arguments, &mut io::stdout().lock()) {
        Ok(held) => ExitCode::from(u8::from(!held)),
        Err(error) => {
            if error.kind() != io::ErrorKind::BrokenPipe {
                eprintln!("cannot write the output: {error}");
            }
            ExitCode::from(2)
        }
    }
}
