//! Tools' output that was cut short, jumbled or given absurd numbers.

use std::fs;

use fastrand::Rng;
use safetimer_compare::{Comparison, Dataset, Reading, Settings, Trend};

const SAMPLES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../testing/system/compare/samples"
);
const TRIALS: u64 = 6;

fn damage(text: &str, random: &mut Rng) -> String {
    const NUMBERS: [&str; 6] = ["0", "-1", "1e308", "99999999999999999999", "NaN", ""];
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    for _ in 0..random.usize(1..6) {
        let [at, other] = [(); 2].map(|()| random.usize(..lines.len()));
        match random.u8(..5) {
            0 => lines.swap(at, other),
            1 => lines.truncate(at + 1),
            2 => lines.insert(at, lines[other].clone()),
            _ => {
                let numeric = |it: char| it.is_ascii_digit() || it == '.';
                let change = |piece: &str| match piece.starts_with(numeric) && random.u8(..8) == 0 {
                    true => {
                        NUMBERS[random.usize(..NUMBERS.len())].to_owned()
                            + piece.trim_start_matches(numeric)
                    }
                    false => piece.to_owned(),
                };
                lines[at] = lines[at]
                    .split_inclusive([' ', ',', ':', '[', '='])
                    .map(change)
                    .collect();
            }
        }
    }
    lines.join("\n")
}

#[test]
fn damaged_output_is_refused_or_gives_finite_figures() {
    let mut judged = 0;
    for entry in fs::read_dir(SAMPLES).unwrap() {
        let path = entry.unwrap().path();
        let Ok(text) = fs::read_to_string(&path) else {
            continue;
        };
        for seed in 0..TRIALS {
            println!("{} {seed}", path.display());
            let damaged = damage(&text, &mut Rng::with_seed(seed));
            let Ok(set) = Dataset::parse("damaged", &damaged, &Reading::default()) else {
                continue;
            };
            if let Ok(trend) = Trend::of(set.clone(), 0.02, None) {
                assert!(!trend.report(false).markdown().contains("NaN%"));
            }
            let Ok(result) = Comparison::of(set.clone(), set, &Settings::default()) else {
                continue;
            };
            assert!(!result.regressed(), "it differs from itself:\n{damaged}");
            for metric in serde_json::to_value(result).unwrap()["metrics"]
                .as_array()
                .unwrap()
            {
                assert!(metric["before"].is_number(), "{metric}");
                judged += 1;
            }
        }
    }
    assert!(judged > 100);
}
