//! Prints the tables in docs/internals/statistics.md:
//! `nights`, `compare`, `trend`, `speed` or `turing DIR`. After `otava PYTHON`, which prints a table of
//! its own, `turing` scores Apache Otava too.

mod otava;
#[path = "../../tests/simulation/mod.rs"]
mod simulation;
mod speed;
mod turing;

use simulation::{Noise, nightly, runs, series};

const TRIALS: u64 = 1000;
const SERIES: u64 = 500;

fn row(name: &str, shares: impl IntoIterator<Item = f64>) {
    let cells = shares
        .into_iter()
        .map(|it| format!(" {:.1}% |", 100.0 * it));
    println!("| {name} |{}", String::from_iter(cells));
}

fn header(titles: &str) {
    println!(
        "\n| {titles} |\n|{}",
        " --- |".repeat(titles.split('|').count())
    );
}

fn nights() {
    header(
        "night-to-night noise | false alarms | if each row were a run | coverage | finds 3% | finds 5% | finds sixfold",
    );
    for (name, noise, scale) in [
        ("normal, 1%", Noise::Normal, 0.01),
        ("heavy-tailed, 0.5%", Noise::Heavy, 0.005),
        ("heavy-tailed, 1%", Noise::Heavy, 0.01),
        ("heavy-tailed, 2%", Noise::Heavy, 0.02),
        ("spiky, 1%", Noise::Spiky, 0.01),
        ("wandering (0.3), 1%", Noise::Wandering(0.3), 0.01),
    ] {
        let [none, three, five, sixfold] =
            [0.0, 0.03, 0.05, 5.0].map(|it| nightly(TRIALS, noise, scale, it, true));
        let by_row = nightly(TRIALS, noise, scale, 0.0, false).alarms;
        row(
            name,
            [
                none.alarms,
                by_row,
                five.covered,
                three.found,
                five.found,
                sixfold.found,
            ],
        );
    }
}

fn compare() {
    header(
        "runs, metrics | normal | heavy-tailed | spiky | bimodal | tied | coverage, heavy-tailed | coverage, tied",
    );
    for (sizes, metrics) in [
        ([3, 3], 1),
        ([3, 3], 10),
        ([3, 12], 20),
        ([5, 5], 10),
        ([10, 10], 1),
        ([10, 10], 20),
        ([100, 100], 1),
    ] {
        let noises = [
            Noise::Normal,
            Noise::Heavy,
            Noise::Spiky,
            Noise::Bimodal(0.2),
            Noise::Tied,
        ];
        let alarms = noises.map(|it| runs(TRIALS, it, sizes, metrics, 0.0).alarms);
        let covered =
            [Noise::Heavy, Noise::Tied].map(|it| runs(TRIALS, it, sizes, metrics, 0.05).covered);
        let name = format!("{} + {}, {metrics}", sizes[0], sizes[1]);
        row(&name, alarms.into_iter().chain(covered));
    }
}

fn trend() {
    header(
        "noise | false, 30 points | false, 200 | false, 1000 | finds 2σ | finds 4σ | finds four shifts | finds 10σ after 3 points | coverage",
    );
    for (name, noise) in [
        ("normal", Noise::Normal),
        ("heavy-tailed", Noise::Heavy),
        ("spiky", Noise::Spiky),
        ("tied", Noise::Tied),
        ("bimodal, 10%", Noise::Bimodal(0.1)),
        ("bimodal, 40%", Noise::Bimodal(0.4)),
        ("wandering (0.5)", Noise::Wandering(0.5)),
        ("wandering (0.9)", Noise::Wandering(0.9)),
        ("weekly, 5σ", Noise::Weekly),
        ("a cycle of 12, 5σ", Noise::Cycle(12.0)),
        ("fivefold from halfway", Noise::Growing),
        ("drifting by 2σ", Noise::Drifting(2.0)),
        ("drifting by 20σ", Noise::Drifting(20.0)),
    ] {
        let alarms = [30, 200, 1000].map(|n| series(SERIES, noise, n, &[]).alarms);
        let four = [(40, 4.0), (80, 4.0), (100, -4.0), (160, -6.0)];
        let cases = [
            (100, &[(60, 2.0)][..]),
            (100, &[(60, 4.0)]),
            (200, &four),
            (100, &[(97, 10.0)]),
        ];
        let cases = cases.map(|(n, shifts)| series(SERIES, noise, n, shifts));
        let found = cases.iter().map(|it| it.found);
        row(
            name,
            alarms.into_iter().chain(found).chain([cases[1].covered]),
        );
    }
}

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let mut peer = None;
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "nights" => nights(),
            "compare" => compare(),
            "trend" => trend(),
            "speed" => speed::run()?,
            "otava" => {
                let python = arguments.next().unwrap_or_default();
                peer.insert(otava::Otava::start(python.as_ref())?)
                    .simulate()?;
            }
            "turing" => turing::run(arguments.next().unwrap_or_default().as_ref(), peer.as_mut())?,
            _ => {}
        }
    }
    Ok(())
}
