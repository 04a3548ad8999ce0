//! Numbers for people.

use crate::units::{Dimension, Unit};

/// Four significant digits, or all of a whole number's.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size if !(1e-4..1e12).contains(&size) => format!("{value:.3e}"),
        _ if value.fract() == 0.0 => format!("{value:.0}"),
        size => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
    }
}

/// The unit to show values near `typical` in, and what to multiply them by. It is the user's own
/// unless that would need too many digits.
pub fn scale(typical: f64, unit: &Unit) -> (String, f64) {
    if unit.dimension != Dimension::Time || typical == 0.0 || (0.1..1e5).contains(&typical.abs()) {
        return (unit.symbol.clone(), 1.0);
    }
    let sizes = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)];
    let fitting = sizes
        .into_iter()
        .find(|it| typical.abs() * unit.scale >= it.1);
    let (symbol, size) = fitting.unwrap_or(("ns", 1e-9));
    let per = unit.symbol.find('/').map_or("", |it| &unit.symbol[it..]);
    (format!("{symbol}{per}"), unit.scale / size)
}

/// Two values in one unit.
pub fn both(values: [f64; 2], unit: &Unit) -> [String; 2] {
    let (symbol, factor) = scale(values[0], unit);
    let gap = if ["", "%", "×"].contains(&symbol.as_str()) {
        ""
    } else {
        " "
    };
    values.map(|it| format!("{}{gap}{symbol}", number(it * factor)))
}

/// A change, with enough digits that a bound beside zero keeps its side.
pub fn change(fraction: f64) -> String {
    let percent = fraction * 100.0;
    match percent.abs() {
        0.0 => "0%".into(),
        ..0.005 => format!("{percent:+.0e}%"),
        ..0.1 => format!("{percent:+.2}%"),
        ..1000.0 => format!("{percent:+.1}%"),
        ..1e7 => format!("{percent:+.0}%"),
        _ => format!("{percent:+.1e}%"),
    }
}

pub fn range((low, high): (f64, f64)) -> String {
    format!("{} to {}", change(low), change(high))
}

pub fn share(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

pub fn margin(fraction: f64) -> String {
    format!("±{}%", (fraction * 1e8).round() / 1e6)
}
