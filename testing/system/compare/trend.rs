//! `safetimer trend`.

use super::*;

fn levels(stretches: &[(f64, usize)]) -> Vec<f64> {
    stretches.iter().flat_map(|it| around(it.0, it.1)).collect()
}

fn trend(text: String) -> (Value, i32) {
    let outcome = Desk::new().write("a", text).run("trend a --json");
    (outcome.json(), outcome.code)
}

fn indices(series: &Value) -> Vec<u64> {
    let changes = series["changes"].as_array().unwrap().iter();
    changes.map(|it| it["index"].as_u64().unwrap()).collect()
}

#[test]
fn shifts_have_a_place_a_size_and_a_confidence() {
    let values = levels(&[(100.0, 30), (110.0, 20), (88.0, 3)]);
    let (result, code) = trend(column("ms", values.into_iter()));
    let series = &result["series"][0];
    assert_eq!((indices(series), code), (vec![30, 50], 0));
    near(&series["changes"][0]["change"], 0.1, 0.005);
    near(&series["changes"][1]["change"], -0.2, 0.005);
    near(&series["changes"][0]["confidence"], 1.0, 0.001);
}

#[test]
fn only_a_shift_that_still_stands_fails() {
    for (header, last, recovered, code) in [
        ("ms", 100.0, Some(40), 0),
        ("ms", 80.0, Some(40), 0),
        ("ms", 120.0, None, 1),
        ("widgets", 100.0, Some(40), 0),
        ("widgets", 80.0, None, 1),
    ] {
        let values = levels(&[(100.0, 20), (150.0, 20), (last, 20)]);
        let (result, found) = trend(column(header, values.into_iter()));
        let first = &result["series"][0]["changes"][0];
        assert_eq!(
            (first["recovered"].as_u64(), found),
            (recovered, code),
            "{header} {last}"
        );
    }
}

#[test]
fn since_limits_the_verdict() {
    let values = levels(&[(100.0, 10), (150.0, 18)]).into_iter();
    let text = table("date,commit,ms", values, |at, it| {
        format!("2024-02-{:02},{at:02}abcdef99,{it}", at + 1)
    });
    let desk = Desk::new();
    desk.write("a", text);
    for (since, code) in [
        ("2024-02-11", 1),
        ("2024-02-12", 0),
        ("18d", 1),
        ("2w", 0),
        ("10abcde", 1),
        ("11abcde", 0),
        ("10", 1),
        ("11", 0),
        ("2024-03-01", 2),
    ] {
        let outcome = desk.run(&format!("trend a --json --since {since}"));
        assert_eq!(
            (indices(&outcome.json()["series"][0]), outcome.code),
            (vec![10], code),
            "{since}"
        );
    }
    desk.refuses("trend a --since yesterday", "is no date");
}

#[test]
fn runs_that_have_begun_to_fail_are_a_regression() {
    let passing = table("ms,status", around(100.0, 20), |_, it| format!("{it},ok"));
    let broken = format!("{passing}600,timeout\n600,timeout\n");
    let (result, code) = trend(broken.clone());
    assert_eq!(
        (result["failures"][0]["failed"].as_u64(), code),
        (Some(2), 1)
    );
    assert_eq!(trend(broken + "100,ok\n").1, 0);
}

#[test]
fn a_climb_that_sets_in_is_a_gradual_shift() {
    let mut random = fastrand::Rng::with_seed(1);
    let climb = (0..80).map(|at| 100.0 + 2.0 * random.f64() + f64::from((at - 50).max(0)));
    let (result, code) = trend(column("ms", climb));
    near(&result["series"][0]["changes"][0]["index"], 50.0, 2.0);
    assert_eq!(
        (result["series"][0]["changes"][0]["until"].as_u64(), code),
        (Some(79), 1)
    );
}

#[test]
fn spikes_are_no_shift_even_at_the_end() {
    let values = levels(&[(500.0, 1), (100.0, 20), (600.0, 2), (100.0, 20), (600.0, 1)]);
    let (result, code) = trend(column("ms", values.into_iter()));
    assert_eq!((indices(&result["series"][0]), code), (vec![], 0));
    assert_eq!(
        result["series"][0]["spikes"],
        serde_json::json!([0, 21, 22, 43])
    );
    assert_eq!(result["series"][0]["pending"], 1);
}

#[test]
fn a_steady_climb_is_a_drift() {
    let climb = around(1.0, 80)
        .zip(100..)
        .map(|(noise, level)| noise * f64::from(level));
    let (result, _) = trend(column("ms", climb));
    assert_eq!(indices(&result["series"][0]), [0; 0]);
    mentions(&result["series"][0]["drifts"], "change");
}

#[test]
fn an_index_counts_blank_rows_in_order_of_date() {
    let values = levels(&[(100.0, 15), (50.0, 13)]);
    let shuffled = (0..28).map(|it| it * 11 % 28).map(|day| {
        let value = if day == 4 {
            "NA".into()
        } else {
            values[day].to_string()
        };
        let kernel = if day < 15 { "6.1.0" } else { "6.2.0" };
        format!("{}.02.2024;{kernel};{};{value}\n", day + 1, 9000 + day * 7)
    });
    let (result, code) = trend(format!(
        "Date;Kernel;Build;Throughput\n{}",
        String::from_iter(shuffled)
    ));
    assert_eq!(names(&result["series"]), ["Throughput"]);
    assert_eq!((indices(&result["series"][0]), code), (vec![15], 1));
    assert_eq!(result["series"][0]["changes"][0]["date"], "2024-02-16");
    assert_eq!(result["series"][0]["changes"][0]["setting"], "Kernel 6.2.0");
}

#[test]
fn constant_zero_and_short_series_are_handled() {
    let text = table("steady,errors,rare", around(1.0, 20), |at, _| {
        format!(
            "5,{},{}",
            if at < 12 { 0 } else { 4 },
            if at < 2 { "3" } else { "" }
        )
    });
    let (result, _) = trend(text);
    assert_eq!(
        [0, 1, 2].map(|it| indices(&result["series"][it])),
        [vec![], vec![12], vec![]]
    );
    assert!(result["series"][1]["changes"][0]["change"].is_null());
    mentions(&result["warnings"], "Too short");
}

#[test]
fn a_folder_has_a_file_for_each_run() {
    let desk = Desk::new();
    for (run, latency) in levels(&[(200.0, 9), (260.0, 6)]).into_iter().enumerate() {
        desk.write(&format!("a/run{run}.txt"), tools::ycsb(latency, ""));
    }
    assert_eq!(indices(&desk.json("trend a")["series"][2]), [9]);
}
