//! Small runs of the simulations. `make compare-simulations` prints the full tables.

mod simulation;

use safetimer_compare::Median;
use simulation::{Noise, nightly, runs, series};

#[test]
fn false_alarms_are_rare_however_few_or_tied_the_runs() {
    for noise in [Noise::Heavy, Noise::Spiky, Noise::Tied] {
        for (sizes, metrics) in [([3, 3], 1), ([3, 12], 8), ([10, 10], 8)] {
            let rates = runs(100, noise, sizes, metrics, 0.0);
            assert!(rates.alarms <= 0.07, "{noise:?} {sizes:?}: {rates:?}");
        }
    }
}

#[test]
fn intervals_hold_the_true_change() {
    let rates = runs(300, Noise::Heavy, [10, 10], 1, 0.05);
    assert!((0.92..0.99).contains(&rates.covered), "{rates:?}");
}

#[test]
fn a_night_is_the_unit_of_noise() {
    let [by_night, by_row] = [true, false].map(|it| nightly(100, Noise::Heavy, 0.02, 0.0, it));
    assert!(by_night.alarms <= 0.07, "{by_night:?}");
    assert!(by_row.alarms > 0.2, "{by_row:?}");
}

#[test]
fn seven_nights_a_side_find_five_percent() {
    let rates = nightly(50, Noise::Heavy, 0.01, 0.05, true);
    assert!(rates.found > 0.8, "{rates:?}");
}

#[test]
fn noise_alone_seldom_looks_like_a_shift() {
    for noise in [
        Noise::Normal,
        Noise::Heavy,
        Noise::Spiky,
        Noise::Tied,
        Noise::Bimodal(0.2),
        Noise::Wandering(0.7),
        Noise::Drifting(10.0),
        Noise::Weekly,
        Noise::Growing,
    ] {
        let shifts = series(40, noise, 100, &[]);
        assert!(shifts.alarms <= 0.08, "{noise:?}: {shifts:?}");
    }
}

#[test]
fn several_shifts_are_found_among_spikes() {
    let shifts = series(30, Noise::Spiky, 150, &[(40, 4.0), (70, -4.0), (110, 5.0)]);
    assert!(shifts.found > 0.9 && shifts.covered > 0.85, "{shifts:?}");
}

#[test]
fn quiet_weekends_do_not_hide_a_shift() {
    let shifts = series(20, Noise::Weekly, 100, &[(60, 3.0)]);
    assert!(shifts.found > 0.8, "{shifts:?}");
}

#[test]
fn two_modes_do_not_hide_a_shift_smaller_than_their_gap() {
    let shifts = series(20, Noise::Bimodal(0.4), 100, &[(60, 4.0)]);
    assert!(shifts.found > 0.9 && shifts.alarms < 0.1, "{shifts:?}");
}

#[test]
fn a_daily_cycle_does_not_hide_a_shift() {
    let shifts = series(10, Noise::Cycle(24.0), 240, &[(150, 3.0)]);
    assert!(shifts.found > 0.8, "{shifts:?}");
}

#[test]
fn a_median_has_the_interval_of_the_sign_test() {
    let ends = |n: u32| {
        let it = Median::of((1..=n).map(f64::from));
        [it.low, it.median, it.high]
    };
    assert_eq!(ends(5), [1.0, 3.0, 5.0]);
    assert_eq!(ends(10), [2.0, 5.5, 9.0]);
    assert_eq!(ends(100), [40.0, 50.5, 61.0]);
    assert!(ends(0).iter().all(|it| it.is_nan()));
}
