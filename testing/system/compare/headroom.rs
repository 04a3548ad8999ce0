//! Forecasts of CPU use.

use super::*;

#[test]
fn one_patch_fits_a_quiet_cluster_and_saturates_a_busy_one() {
    let forecast = |load: &str| {
        let flags = "--cpu-before 40% --cpu-after 52% --nodes 10 --json --load";
        let outcome = Desk::new().run(&format!("compare {flags} {load}"));
        (outcome.json()["headroom"][0].clone(), outcome.code)
    };
    let (quiet, code) = forecast("50%");
    near(&quiet["predicted"], 0.65, 1e-9);
    assert_eq!((quiet["outlook"].as_str(), code), (Some("fits"), 0));

    let (busy, code) = forecast("85%");
    near(&busy["add_capacity"], 0.85 * 1.3 / 0.8 - 1.0, 1e-9);
    assert_eq!(busy["add_nodes"], 4);
    assert_eq!((busy["outlook"].as_str(), code), (Some("saturated"), 1));
}

#[test]
fn the_cost_of_an_operation_allows_for_lost_throughput() {
    let side = |cpu, rate| {
        table("CPU %,ops/s", around(cpu, 5), move |_, it| {
            format!("{it},{rate}")
        })
    };
    let desk = Desk::new();
    desk.write("a", side(90.0, 9000))
        .write("b", side(99.0, 6600));
    let forecast = &desk.json("compare a b --cores 4")["headroom"][0];
    near(&forecast["cost"][0], 400e-6, 1e-9);
    near(&forecast["cost_change"], 0.5, 1e-9);
    near(&forecast["predicted"], 1.35, 1e-9);
}

#[test]
fn a_forecast_needs_cpu_use() {
    let desk = Desk::new();
    desk.write("a", column("ms", around(1.0, 5)));
    desk.refuses("compare a a --load 70%", "--cpu-before");
    desk.refuses("compare --cpu-before 0 --cpu-after 50", "above 0");
}
