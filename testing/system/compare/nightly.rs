//! `compare --at`.

use super::*;

const AT: &str = "compare a --at 2018-01-13 --window 7d";

/// January, with the time of each configuration, version, query and day. Rows come newest first.
fn history(versions: &[&str], factor: impl Fn(&str, &str, u32, usize) -> f64) -> String {
    let mut rows = Vec::new();
    for (day, weather) in (1..).zip(around(1.0, 25)) {
        for config in ["i3", "r3"] {
            for (version, query) in versions
                .iter()
                .flat_map(|it| (1..=12).map(move |query| (it, query)))
            {
                let time = f64::from(query) * weather * factor(config, version, query, day);
                rows.push(format!(
                    "{day:02}/01/2018,{config},{version},q{query},{time:.6}\n"
                ));
            }
        }
    }
    rows.retain(|it| !it.contains("NaN"));
    String::from("date,config,version,query,seconds\n") + &String::from_iter(rows.into_iter().rev())
}

#[test]
fn each_configuration_is_judged_on_the_nights_of_the_window() {
    let text = history(&["2.3"], |config, _, _, day| match day {
        13 | ..6 | 21.. => 9.0,
        14.. if config == "i3" => 1.05,
        _ => 1.0,
    });
    let result = Desk::new().write("a", text).json(AT);
    assert_eq!(names(&result["metrics"]), ["r3", "i3"]);
    near(&metric(&result, "i3")["change"], 0.05, 0.005);
    assert_eq!(metric(&result, "i3")["verdict"], "worse");
    assert_eq!(metric(&result, "i3")["runs"], serde_json::json!([7, 7]));
    assert_eq!(metric(&result, "r3")["verdict"], "same");
}

#[test]
fn a_slow_query_that_misses_nights_is_no_speed_up() {
    let text = history(&["2.3"], |_, _, query, day| match (query, day) {
        (9.., 15..) => f64::NAN,
        _ => 1.0,
    });
    let result = Desk::new().write("a", text).json(AT);
    assert_eq!(metric(&result, "i3")["verdict"], "same");
}

#[test]
fn one_query_that_collapses_is_named() {
    let text = history(&["2.3"], |config, _, query, day| {
        match (config, query, day) {
            ("i3", 7, 14..) => 6.0,
            _ => 1.0,
        }
    });
    let result = Desk::new().write("a", text).json(AT);
    assert_eq!(names(&result["metrics"]), ["r3", "i3", "i3 q7"]);
    near(&metric(&result, "i3 q7")["change"], 5.0, 0.05);
}

#[test]
fn a_control_tells_the_platform_from_the_software() {
    let text = history(&["master", "2.2"], |_, version, _, day| {
        match (version, day) {
            ("2.2", 14..) => 1.05,
            ("master", 14..) => 1.05 * 0.9,
            _ => 1.0,
        }
    });
    let desk = Desk::new();
    let result = desk.write("a", text).json(&format!("{AT} --control 2.2"));
    near(&metric(&result, "i3 master")["change"], -0.055, 0.005);
    near(
        &metric(&result, "i3 control=2.2 (platform)")["change"],
        0.05,
        0.005,
    );
    near(
        &metric(&result, "i3 master (software)")["change"],
        -0.1,
        1e-4,
    );
    desk.refuses(&format!("{AT} --control 1.6"), "The labels are");
    desk.refuses(
        "compare a --at 2019-01-13",
        "It runs from 2018-01-01 to 2018-01-25",
    );
}

#[test]
fn a_kernel_that_changes_on_the_day_does_not_split_the_series() {
    let text = table("day,kernel,ms", around(100.0, 25), |at, it| match at + 1 {
        day @ ..13 => format!("Jan {day} 2018,4.14.10,{it}"),
        day => format!("Jan {day} 2018,4.14.11,{}", it * 1.1),
    });
    let result = Desk::new().write("a", text).json(AT);
    assert_eq!(metric(&result, "ms")["verdict"], "worse");
}

#[test]
fn trend_follows_each_suite_as_well_as_its_queries() {
    let text = history(&["2.3"], |config, _, _, day| match (config, day) {
        ("i3", 14..) => 1.05,
        _ => 1.0,
    });
    let desk = Desk::new();
    let result = desk.write("a", text).json("trend a --by config");
    assert_eq!(names(&result["series"]), ["r3 geomean", "i3 geomean"]);
    assert_eq!(result["series"][1]["changes"][0]["date"], "2018-01-14");
    assert_eq!(names(&desk.json("trend a")["series"]).len(), 26);
}

#[test]
fn queries_may_be_columns_and_hosts_may_take_turns() {
    let text = table("date,host,q1,q2,q3,q4,q5", around(100.0, 25), |at, it| {
        let time = if at > 12 { it * 1.1 } else { it };
        format!(
            "2018-01-{},ci-{}{}",
            at + 1,
            at % 3,
            format!(",{time}").repeat(5)
        )
    });
    let result = Desk::new().write("a", text).json(AT);
    assert_eq!(names(&result["metrics"]), ["all queries"]);
    assert_eq!(result["metrics"][0]["runs"][0], 7);
}
