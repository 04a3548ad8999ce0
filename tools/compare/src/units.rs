//! Units of measure, and which way is better.

use serde::Serialize;

use crate::words;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dimension {
    #[default]
    Unknown,
    Time,
    Rate,
    Bytes,
    ByteRate,
    Percent,
    /// Comparable only with the same symbol.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub symbol: String,
    pub dimension: Dimension,
    /// One of this unit in seconds, bytes, or either's rate a second.
    pub scale: f64,
}

impl Default for Unit {
    fn default() -> Self {
        Self::named("")
    }
}

fn seconds(symbol: &str) -> Option<f64> {
    Some(match symbol.trim_end_matches('.') {
        "ps" => 1e-12,
        "ns" | "nsec" | "nanos" | "nanosecond" | "nanoseconds" => 1e-9,
        "us" | "µs" | "μs" | "usec" | "usecs" | "micros" | "microsecond" | "microseconds" => 1e-6,
        "ms" | "msec" | "msecs" | "millis" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        _ => return None,
    })
}

fn bytes(symbol: &str) -> Option<f64> {
    let sizes = [
        ("bytes", 1.0),
        ("byte", 1.0),
        ("b", 1.0),
        ("bits", 0.125),
        ("bit", 0.125),
    ];
    let strip = |(name, size): &(&str, f64)| Some((symbol.strip_suffix(name)?, *size));
    let (prefix, size) = sizes.iter().find_map(strip)?;
    let (letter, base) = prefix
        .strip_suffix('i')
        .map_or((prefix, 1000f64), |letter| (letter, 1024.0));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|it| *it == letter)?;
    Some(size * base.powi(power as i32))
}

/// Spells out the rates in which only the case of a letter tells bits from bytes.
fn unambiguous(text: &str) -> String {
    let mut text = text.to_owned();
    if text.contains("b/s") || text.contains("Bps") {
        for prefix in ["K", "M", "G", "T"] {
            text = text.replace(&format!("{prefix}b/s"), &format!("{prefix}bit/s"));
        }
        text = text.replace("Bps", "B/s");
    }
    text
}

fn known(symbol: &str) -> Option<(Dimension, f64)> {
    let lower = unambiguous(symbol).to_lowercase().replace(" per ", "/");
    if let Some((top, bottom)) = lower.split_once('/') {
        let (top, bottom) = (top.trim(), bottom.trim());
        // As in `bytes/cycle` and `ns/day`, which are speeds.
        if words::SPENT.is(bottom) {
            return None;
        }
        return match (seconds(top), bytes(top), seconds(bottom)) {
            (Some(time), _, None) => Some((Dimension::Time, time)),
            (_, Some(size), None) => Some((Dimension::Bytes, size)),
            (_, Some(size), Some(time)) => Some((Dimension::ByteRate, size / time)),
            (None, None, Some(time)) => {
                let many = match top {
                    "k" | "kops" | "kreq" | "k ops" => 1e3,
                    "m" | "mops" | "m ops" => 1e6,
                    _ => 1.0,
                };
                Some((Dimension::Rate, many / time))
            }
            _ => None,
        };
    }
    Some(match lower.as_str() {
        "%" | "pct" | "percent" => (Dimension::Percent, 1.0),
        "qps" | "rps" | "tps" | "iops" | "fps" | "pps" | "hz" => (Dimension::Rate, 1.0),
        "kqps" | "krps" | "kiops" | "kpps" => (Dimension::Rate, 1e3),
        "kbps" => (Dimension::ByteRate, 125.0),
        "mbps" => (Dimension::ByteRate, 125e3),
        "gbps" => (Dimension::ByteRate, 125e6),
        other => match seconds(other) {
            Some(time) => (Dimension::Time, time),
            None => (Dimension::Bytes, bytes(other)?),
        },
    })
}

impl Unit {
    /// Any text is a unit here, if only one that converts to no other.
    pub fn named(symbol: &str) -> Self {
        let symbol = symbol.trim();
        let (dimension, scale) = match symbol {
            "" => (Dimension::Unknown, 1.0),
            _ => known(symbol).unwrap_or((Dimension::Other, 1.0)),
        };
        Self {
            symbol: symbol.into(),
            dimension,
            scale,
        }
    }

    pub fn known(symbol: &str) -> Option<Self> {
        known(symbol.trim()).map(|_| Self::named(symbol))
    }

    /// Splits a name such as `latency (ms)`, `latency_ms` or `ops_per_sec` into a stem and a unit.
    pub fn split_name(name: &str) -> (String, Self) {
        if let Some(open) = name.rfind(['(', '['])
            && let Some((inside, rest)) = name[open + 1..].split_once([')', ']'])
            && let Some(unit) = Self::known(inside.trim_start_matches("in "))
        {
            return (format!("{}{rest}", name[..open].trim_end()), unit);
        }
        if let Some(stem) = name.strip_suffix('%').or(name.strip_prefix('%'))
            && stem.parse::<f64>().is_err()
        {
            return (stem.trim().into(), Self::named("%"));
        }
        let words = words::split(&unambiguous(name).replace('/', " per "));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let found = match words[..] {
            [ref stem @ .., top, "per", bottom] => {
                Self::known(&format!("{top}/{bottom}")).map(|unit| (stem, unit))
            }
            [ref stem @ .., top, bottom @ ("s" | "sec")]
                if ["ops", "req", "kb", "mb", "gb", "mib"].contains(&top) =>
            {
                Self::known(&format!("{top}/{bottom}")).map(|unit| (stem, unit))
            }
            // As in `ops per cpu second` and `latency at 1000 qps`.
            [.., "per", _, _] | [.., "at", _, "qps" | "rps" | "tps"] => None,
            // These more often mean a minimum, or the second of two variants.
            [.., "min" | "b" | "h" | "bit" | "ps"] | [] => None,
            [ref stem @ .., last] => Self::known(last).map(|unit| (stem, unit)),
        };
        match found {
            Some(([], unit)) => (name.into(), unit),
            Some((stem, unit)) => (stem.join(" "), unit),
            None => (name.into(), Self::default()),
        }
    }

    pub fn is_stated(&self) -> bool {
        self.dimension != Dimension::Unknown
    }

    /// What to multiply by to get to `other`. A missing unit is taken to be the other one.
    pub fn factor_to(&self, other: &Self) -> Option<f64> {
        if !self.is_stated() || !other.is_stated() {
            return Some(1.0);
        }
        let alike = self.dimension != Dimension::Other || words::same(&self.symbol, &other.symbol);
        (self.dimension == other.dimension && alike).then_some(self.scale / other.scale)
    }
}

/// Converts without the last-digit error that would make 0.007 s differ from 7 ms.
pub fn convert(value: f64, factor: f64) -> f64 {
    let product = value * factor;
    if factor == 1.0 || !product.is_normal() {
        return product;
    }
    format!("{product:.13e}").parse().unwrap_or(product)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Lower,
    Higher,
}

impl Better {
    /// Which way a metric is better, if its unit and name leave no doubt.
    pub fn of(name: &str, unit: &Unit) -> Option<Self> {
        // In `requests per cpu`, only the requests count, and in `p99 at peak throughput` the p99.
        let top = |text: &str| {
            let words = words::split(&text.replace('/', " per "));
            let end = words.iter().position(|it| it == "per" || it == "at");
            let each = words.iter().any(|it| it == "per");
            (words[..end.unwrap_or(words.len())].join(" "), each)
        };
        let ((subject, each), (counted, _)) = (top(name), top(&unit.symbol));
        let said = format!("{subject} {counted}");
        let has = |list: &words::Vocabulary| list.within(&said);
        let timed = words::split(&said)
            .iter()
            .any(|it| words::TIME.is(it) && !it.starts_with('p'));
        let (cost, gain) = (has(&words::COST), has(&words::GAIN));
        let rate = unit.dimension == Dimension::Rate || words::split(name).contains(&"rate".into());
        match unit.dimension {
            _ if words::fold(name).starts_with("instructionspercycle") => Some(Self::Higher),
            // The unit names a statistic, whatever the benchmark before it is called.
            Dimension::Time if unit.symbol.contains('/') => Some(Self::Lower),
            _ if has(&words::CONTRARY) => None,
            Dimension::Time => Some(Self::Lower),
            _ if has(&words::RATING)
                || [" in time", " on time"].iter().any(|it| said.contains(it)) =>
            {
                gain.then_some(Self::Higher)
            }
            _ if timed && !rate => (!gain).then_some(Self::Lower),
            _ if cost && gain => None,
            _ if cost => Some(Self::Lower),
            Dimension::ByteRate => Some(Self::Higher),
            _ if gain || (rate && has(&words::WORK)) || counted == "hz" => Some(Self::Higher),
            Dimension::Bytes if each || unit.symbol.contains('/') => Some(Self::Lower),
            _ => (has(&words::TIME) && !rate).then_some(Self::Lower),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_not_bytes() {
        let scales = [
            "rate (MB/s)",
            "rate MBps",
            "rate (Mb/s)",
            "rate Mb/s",
            "rate (Mbps)",
        ];
        let scales = scales.map(|it| Unit::split_name(it).1.scale);
        assert_eq!(scales, [1e6, 1e6, 125e3, 125e3, 125e3]);
    }

    #[test]
    fn a_direction_is_right_or_unknown() {
        let lower = "latency_ms,p99,wall time,retrans/s,errors per second,error_rate,cache_miss_rate,\
                     alloc rate (MB/s),peak_rss_mb,bytes/op,cycles per op,cpu %,packet loss,\
                     context switches/s,replication lag,time to first token (ms),energy per query,\
                     latency at 1000 qps,p99_at_max_throughput,slow queries/s,leak MB/s";
        let higher = "NOPM,tpmC,ops_per_sec,rows/s,tokens per second,hit rate,read MB/s,p99 throughput,\
                      GFLOPS,instructions per cycle,ops per cpu,request rate,speedup,ops_per_cpu_second";
        let unknown = "value,score,widgets/s,rate,io_bytes,total_ios,cpu idle %,free memory (MB),\
                       time saved (s),uptime_s,failed ops,compression ratio,swap in (MB/s),count,\
                       missed ops/s,bandwidth used (MB/s),bytes_per_cycle,ns/day,frames in time,\
                       runtime_score,cpu MHz";
        for (names, better) in [
            (lower, Some(Better::Lower)),
            (higher, Some(Better::Higher)),
            (unknown, None),
        ] {
            for name in names.split(',') {
                assert_eq!(
                    Better::of(name, &Unit::split_name(name).1),
                    better,
                    "{name}"
                );
            }
        }
    }
}
