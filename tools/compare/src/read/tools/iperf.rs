//! iperf3's text and `--json`. A test's bitrate is what its receiver got, over all streams.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::load::Run;
use super::results::{Measure, Results, higher, lower};
use super::scan::{float, groups, items, lines, moment, number, string};

/// The other way's figures, under `--bidir`, have this before their names.
const BACK: &str = "reverse ";
const JITTER: Measure = lower("Jitter", "ms");
const LOST: Measure = lower("Lost datagrams", "%");

/// `[  5]   0.00-1.00   sec  1.10 GBytes  9.46 Gbits/sec    0   1.51 MBytes`
struct Row<'a> {
    stream: &'a str,
    way: &'static str,
    start: f64,
    end: f64,
    rate: f64,
    unit: String,
    rest: &'a str,
}

fn row(line: &str) -> Option<Row<'_>> {
    let [stream, role, start, end, rate, prefix, kind, rest] = groups!(
        line,
        r"^\[ *(\d+|SUM)\](?:\[(..-.)\])? +([\d.]+) ?- *([\d.]+) +sec +[\d.]+ \w?Bytes",
        r" +([\d.]+) ([KMGT]?)(bits|Bytes)/sec(.*)"
    )?;
    Some(Row {
        stream,
        way: if ["RX-C", "TX-S"].contains(&role) {
            BACK
        } else {
            ""
        },
        start: number(start),
        end: number(end),
        rate: number(rate),
        unit: match (prefix, kind) {
            (_, "bits") => format!("{prefix}bit/s"),
            ("", _) => "B/s".into(),
            _ => format!("{prefix}iB/s"),
        },
        rest: rest.trim(),
    })
}

#[derive(Default)]
struct Test<'a> {
    run: Run,
    rows: Vec<Row<'a>>,
    udp: bool,
    reverse: bool,
}

impl Test<'_> {
    fn add(&mut self, rows: &[Row], way: &str) {
        let rows = || rows.iter().filter(|it| it.way == way);
        let streams = BTreeSet::from_iter(rows().map(|it| it.stream));
        let summed = streams.contains("SUM");
        if way.is_empty() {
            self.run.set(
                "streams",
                &(streams.len() - usize::from(summed)).to_string(),
            );
        }
        let rows = Vec::from_iter(rows().filter(|it| !summed || it.stream == "SUM"));
        let [bitrate, retransmits] = ["Bitrate", "Retransmits"].map(|it| format!("{way}{it}"));
        for (place, it) in rows.iter().enumerate() {
            let measure = higher(&bitrate, &it.unit);
            let tagged = it.rest.ends_with("sender") || it.rest.ends_with("receiver");
            if !tagged && (place == 0 || it.start > 0.0) {
                // A UDP sender keeps its rate, whatever arrives. The last interval may be a stub.
                let arrived = !self.udp || it.rest.contains(" ms ");
                if arrived && it.end - it.start >= (rows[0].end - rows[0].start) / 2.0 {
                    self.run.interval(measure, it.end, it.rate);
                }
            } else if it.rate > 0.0
                || !self.run.has(measure)
                || it.rest.ends_with("receiver") && it.end > 0.0 && self.udp
            {
                // The receiver's line comes last. A server prints zero for the end that it is not.
                self.run.total(measure, it.rate);
                if let Some([count]) = groups!(it.rest, r"^(\d+) +sender") {
                    self.run.total(lower(&retransmits, ""), number(count));
                }
                if let Some([jitter, lost, all]) = groups!(it.rest, r"^([\d.]+) ms +(\d+)/ *(\d+)")
                {
                    self.run.total(JITTER, number(jitter));
                    self.run.total(LOST, 100.0 * number(lost) / number(all));
                }
            }
        }
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        let mut test = std::mem::take(self);
        let rows = std::mem::take(&mut test.rows);
        for way in ["", BACK] {
            test.add(&rows, way);
        }
        kind(&mut test.run, test.udp, test.reverse);
        test.run.finish(results)
    }
}

fn kind(run: &mut Run, udp: bool, reverse: bool) {
    let protocol = if udp { "UDP" } else { "TCP" };
    run.set(
        "mode",
        &format!("{}{protocol}", if reverse { BACK } else { "" }),
    );
}

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut test, mut echoed) = (Test::default(), false);
    for (place, line) in lines(text) {
        let opens = [
            "Connecting to host",
            "Accepted connection",
            "Client connecting to",
        ];
        if line.starts_with("Server output:") || line.starts_with("iperf Done") {
            echoed = line.starts_with("Server");
        } else if echoed {
        } else if opens.iter().any(|it| line.starts_with(it)) {
            test.finish(results)?;
        } else if let Some(why) = line.strip_prefix("iperf3: error - ") {
            if test
                .rows
                .last()
                .is_some_and(|it| it.rest.ends_with("receiver"))
            {
                test.finish(results)?;
            }
            test.run.failure = Some(why.into());
            test.finish(results)?;
        } else if let Some(row) = row(line).filter(|it| !it.rest.contains("omitted")) {
            let ended = test
                .rows
                .last()
                .is_some_and(|it| it.rest.ends_with("receiver"));
            let seen = |it: &Row| (it.stream, it.way) == (row.stream, row.way);
            let mut summary = test
                .rows
                .iter()
                .rev()
                .take(300)
                .take_while(|it| it.start == 0.0);
            if ended
                && (!row.rest.ends_with("er")
                    || summary.any(|it| seen(it) && it.rest.ends_with("receiver")))
            {
                test.finish(results)?;
            }
            results.stamp.line = place;
            test.rows.push(row);
        } else {
            test.udp |= line.contains("Datagrams");
            test.reverse |= line.starts_with("Reverse mode");
        }
    }
    test.finish(results)
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    let (start, end) = (&document["start"], &document["end"]);
    if !end.is_object() || !(start.is_object() || document["intervals"].is_array()) {
        return Ok(());
    }
    let (mut run, options) = (Run::default(), &start["test_start"]);
    let udp = options["protocol"] == "UDP";
    results.made(moment(&start["timestamp"]["timesecs"]), "");
    run.failure = document["error"].as_str().map(String::from);
    if options.is_object() {
        kind(&mut run, udp, options["reverse"] == 1);
        run.set("streams", &string(&options["num_streams"]));
    }
    for (way, suffix) in [("", ""), (BACK, "_bidir_reverse")] {
        let [sum, sent, received] =
            ["sum", "sum_sent", "sum_received"].map(|it| format!("{it}{suffix}"));
        let rate = |it: &Value| float(&it["bits_per_second"]);
        // Before 3.11, a UDP test has only the sender's rate, and the share that was lost.
        let arrived = rate(&end[&sum]) * (1.0 - float(&end[&sum]["lost_percent"]) / 100.0);
        let rates = [rate(&end[&received]), arrived, rate(&end[&sent])];
        let total = rates.into_iter().find(|it| *it > 0.0).unwrap_or(rates[0]);
        let (unit, size) = if total >= 1e9 {
            ("Gbit/s", 1e9)
        } else {
            ("Mbit/s", 1e6)
        };
        let [bitrate, retransmits] = ["Bitrate", "Retransmits"].map(|it| format!("{way}{it}"));
        run.total(higher(&bitrate, unit), total / size);
        run.total(lower(&retransmits, ""), float(&end[&sent]["retransmits"]));
        let usual = float(&document["intervals"][0][&sum]["seconds"]);
        for it in items(&document["intervals"]).iter().map(|it| &it[&sum]) {
            let stub = float(&it["seconds"]) < usual / 2.0;
            if it["omitted"] != true
                && !stub
                && !rate(it).is_nan()
                && (!udp || it["jitter_ms"].is_number())
            {
                run.interval(higher(&bitrate, unit), float(&it["end"]), rate(it) / size);
            }
        }
    }
    run.total(JITTER, float(&end["sum"]["jitter_ms"]));
    run.total(LOST, float(&end["sum"]["lost_percent"]));
    run.finish(results)
}
