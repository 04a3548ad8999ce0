//! pcap, pcapng and tcpdump's text, read as a stream. Memory grows with connections, and not with
//! packets.

mod census;
mod exchange;
mod file;
mod findings;
mod flow;
mod frame;
mod legend;
mod notices;
mod payload;
pub mod printed;
mod ranges;
mod segment;
mod sizes;
mod stream;
mod table;
mod trace;
mod waits;

use anyhow::{Result, bail, ensure};

pub use file::is_capture;
pub use table::Capture;
use table::Table;

use crate::finding::Grasp;
use crate::input::Stream;
use crate::words::count;

/// Microseconds since 1970.
type Time = i64;
const SECOND: Time = 1_000_000;

fn seconds(time: Time) -> f64 {
    time as f64 / SECOND as f64
}

/// Slow start alone can overshoot by several per cent.
pub fn is_heavy_loss(resent: u64, sent: u64) -> bool {
    resent >= 20 && sent > 0 && resent >= sent / 10
}

pub fn read(stream: Stream<'_>, min_stall: f64, plots: bool) -> Result<Capture> {
    let mut table = Table::new(min_stall, plots);
    let flaw = file::read(stream, |record| {
        table.take(record.time, &frame::decode(&record))
    })?;
    if let Some(link) = table.census.foreign_link() {
        bail!("its link type, {link}, is not one that can be read; capture with `tcpdump -i any`");
    }
    let mut capture = table.finish();
    if let Some(flaw) = flaw {
        ensure!(
            capture.packets > 0,
            "the capture {flaw}, and no packet comes before that"
        );
        let read = count(capture.packets, "packet");
        let warning = format!("the capture {flaw}; read the {read} before that");
        capture.warnings.insert(0, warning);
        // A capture that is cut loses one packet. Behind a corrupt record there may be any number.
        if flaw != file::CUT {
            capture.grasp = Grasp::Doubtful;
        }
    }
    Ok(capture)
}
