//! Apache Otava, given the same series as `trend`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::simulation::{Noise, detect, history, near};

const SERIES: u64 = 200;

/// It ends when its input closes.
pub struct Otava(Child);

impl Otava {
    /// `python` has the package `apache-otava`.
    pub fn start(python: &Path) -> Result<Self> {
        let mut command = Command::new(python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/otava/detect.py"));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        Ok(Self(child.with_context(|| python.display().to_string())?))
    }

    pub fn changes(&mut self, values: &[f64]) -> Result<Vec<u64>> {
        let pipes = self.0.stdin.as_mut().zip(self.0.stdout.as_mut());
        let (input, output) = pipes.context("Otava has no pipes")?;
        writeln!(input, "{}", serde_json::to_string(values)?)?;
        let mut line = String::new();
        BufReader::new(output).read_line(&mut line)?;
        serde_json::from_str(&line).context("Otava gave no answer")
    }

    /// False alarms and power of both, on the same seeded series.
    pub fn simulate(&mut self) -> Result<()> {
        crate::header(
            "noise | false: `trend` | Otava | finds 2σ: `trend` | Otava | finds 4σ: `trend` | Otava",
        );
        for (name, noise) in [
            ("normal", Noise::Normal),
            ("heavy-tailed", Noise::Heavy),
            ("spiky", Noise::Spiky),
            ("bimodal, 10%", Noise::Bimodal(0.1)),
            ("bimodal, 40%", Noise::Bimodal(0.4)),
            ("wandering (0.5)", Noise::Wandering(0.5)),
            ("drifting by 20σ", Noise::Drifting(20.0)),
        ] {
            let mut shares = Vec::new();
            for shifts in [&[][..], &[(60, 2.0)], &[(60, 4.0)]] {
                let mut counts = [0.0; 2];
                for seed in 0..SERIES {
                    let values = history(seed, noise, 100, shifts);
                    let ours = Vec::from_iter(detect(&values).iter().map(|it| it.index));
                    for (count, places) in counts.iter_mut().zip([ours, self.changes(&values)?]) {
                        *count += f64::from(match shifts {
                            [] => !places.is_empty(),
                            [(at, _), ..] => places.into_iter().any(|it| near(it, *at)),
                        });
                    }
                }
                shares.extend(counts.map(|it| it / SERIES as f64));
            }
            crate::row(name, shares);
        }
        Ok(())
    }
}
