//! Input that would read as good news if it were taken at its word.

use super::*;

/// Ten runs at 100 ms, of which the last six are written as `odd`.
fn runs(header: &str, good: &str, odd: Option<&str>) -> String {
    table(header, around(100.5, 10), |at, it| match odd {
        Some(odd) if at > 3 => format!("{at},{odd}"),
        _ => format!("{at},{it}{good}"),
    })
}

#[test]
fn runs_that_did_not_finish_are_never_good_news() {
    for (extra, good, odd, code) in [
        ("", "", "-1", 1),
        ("", "", "0", 1),
        ("", "", ">5000", 1),
        ("", "", "inf", 1),
        (",timed_out", ",False", "5,True", 1),
        (",status", ",✅", "5,❌", 1),
        (",notes", ",", "5,crashed", 1),
        (",outcome", ",success", "5,cancelled", 2),
        ("", "", "NaN", 2),
        ("", "", "", 2),
    ] {
        let (desk, header) = (Desk::new(), format!("run,time_ms{extra}"));
        desk.write("a", runs(&header, good, None));
        desk.write("b", runs(&header, good, Some(odd)));
        let outcome = desk.run("compare a b");
        assert_eq!(outcome.code, code, "{odd}: {}", outcome.headline());
        assert_eq!(desk.run("compare a a").code, 0, "{odd}");
    }
}

#[test]
fn a_tools_run_that_never_reports_has_failed() {
    let folder = format!("{}/samples", formats::HERE);
    for (name, last) in [
        ("wrk.txt", "threads and"),
        ("sysbench-cpu.txt", "Threads started!"),
        ("fio.txt", "Starting "),
    ] {
        let whole = fs::read_to_string(format!("{folder}/{name}")).unwrap();
        let start = whole.find(last).unwrap();
        let cut = &whole[..start + whole[start..].find('\n').unwrap()];
        let desk = Desk::new();
        desk.write("a", whole.repeat(3));
        desk.write("b", format!("{whole}{cut}\nKilled\n{whole}{whole}"));
        let headline = desk.run("compare a b").headline().to_owned();
        assert!(headline.contains("1 of 4 runs"), "{name}: {headline}");
    }
}

#[test]
fn a_thousandfold_gain_in_a_table_needs_confirming() {
    let desk = Desk::new();
    desk.write("a", column("time", around(950.0, 7)));
    desk.write("b", column("time", around(1.25, 7)));
    let outcome = desk.run("compare a b");
    assert_eq!(outcome.code, 2);
    assert!(outcome.headline().contains("thousandfold"));
    assert_eq!(desk.run("compare a b --unit ms").code, 0);
}

#[test]
fn rows_that_may_run_backwards_give_no_good_news() {
    type Cell = fn(usize) -> String;
    let cells: [(&str, Cell); 3] = [
        ("date", |it| format!("{}", 260_428 - it)),
        ("date", |it| format!("{} Apr", 28 - it)),
        ("version", |it| format!("v1.{}", 28 - it)),
    ];
    for (name, cell) in cells {
        let values = around(130.0, 12).chain(around(100.0, 12));
        let text = table(&format!("{name},time_ms"), values, |at, it| {
            format!("{},{it}", cell(at))
        });
        let desk = Desk::new();
        assert_eq!(desk.write("a", text).run("trend a").code, 2, "{}", cell(0));
        assert_eq!(desk.run("trend a --date none").code, 0);
    }
}

#[test]
fn a_series_that_has_stopped_is_in_the_headline() {
    let text = table("run,time_ms", around(100.0, 20), |at, it| match at {
        0..12 => format!("{at},{it}"),
        _ => format!("{at},"),
    });
    let outcome = Desk::new().write("a", text).run("trend a");
    assert!(outcome.headline().contains("no result in the last 8"));
}

#[test]
fn a_benchmark_may_be_named_like_a_summary() {
    let long = |level| {
        table("test,time_ms", around(1.0, 5), |_, it| {
            format!("groupby,{}\ngroupby_mean,{}", it * 50.0, it * level)
        })
    };
    let wide = |level| {
        table("parse_ms,diff_ms", around(1.0, 5), |_, it| {
            format!("{},{}", it * 50.0, it * level)
        })
    };
    for text in [&long as &dyn Fn(f64) -> String, &wide] {
        let desk = Desk::new();
        desk.write("a", text(100.0)).write("b", text(200.0));
        assert_eq!(desk.run("compare a b").code, 1);
    }
}
