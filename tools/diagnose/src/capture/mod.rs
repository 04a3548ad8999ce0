//! pcap and pcapng, read as a stream. Memory grows with connections, and not with packets.

mod file;
mod findings;
mod flow;
mod ranges;
mod segment;
mod stream;
mod trace;
mod waits;

use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use anyhow::{Result, ensure};

pub use file::is_capture;
use findings::Verdicts;
use flow::Flow;
use segment::Skipped;

use crate::endpoint::Port;
use crate::input::Stream;
use crate::words::count;
use crate::{Connection, Finding};

/// Microseconds since 1970.
type Time = i64;
const SECOND: Time = 1_000_000;
/// Each takes about 1.3 kB.
const MAX_FLOWS: usize = 4_000_000;

fn seconds(time: Time) -> f64 {
    time as f64 / SECOND as f64
}

/// Slow start alone can overshoot by several per cent.
pub fn is_heavy_loss(resent: u64, sent: u64) -> bool {
    resent >= 20 && sent > 0 && resent >= sent / 10
}

pub struct Capture {
    pub packets: u64,
    /// Ports that were used again are here again.
    pub connections: Vec<[SocketAddr; 2]>,
    pub findings: Vec<Finding>,
    pub hints: Vec<Finding>,
    pub warnings: Vec<String>,
}

pub fn read(stream: Stream<'_>, min_stall: f64, plots: bool) -> Result<Capture> {
    let min_stall = (min_stall * SECOND as f64) as Time;
    let mut flows = foldhash::HashMap::<[SocketAddr; 2], Box<Flow>>::default();
    let mut verdicts = Verdicts {
        findings: Vec::new(),
        hints: Vec::new(),
    };
    let (mut connections, mut accepted) = (Vec::new(), foldhash::HashSet::default());
    let mut finish = |flow: &mut Flow, end: Time| {
        findings::judge(flow, end, min_stall, &mut verdicts);
        connections.push(flow.ends);
        if flow.sides[0].answered_in.is_some() && flow.ends[1].is_ipv4() {
            accepted.insert(Port::Number(flow.ends[1].port()));
        }
    };
    let (mut packets, mut end, mut short, mut excess, mut foreign) = (0, 0, 0, 0, (0, 0));
    let flaw = file::read(stream, |record| {
        packets += 1;
        end = record.time;
        let segment = match segment::decode(&record) {
            Ok(segment) => segment,
            Err(Skipped::NotTcp) => return,
            Err(Skipped::TooShort) => return short += 1,
            Err(Skipped::UnknownLink) => return foreign = (foreign.0 + 1, record.link),
        };
        let has_room = flows.len() < MAX_FLOWS;
        let flow = match flows.entry([segment.from.min(segment.to), segment.from.max(segment.to)]) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if has_room => entry.insert(Box::new(Flow::new(&segment, plots))),
            Entry::Vacant(_) => return excess += 1,
        };
        if flow.is_replaced_by(&segment) {
            let last = flow.now;
            finish(flow, last);
            **flow = Flow::new(&segment, plots);
        }
        flow.take(&segment, min_stall);
    })?;
    let mut flows = Vec::from_iter(flows.into_values());
    flows.sort_by_key(|flow| (flow.start, flow.ends));
    flows
        .into_iter()
        .for_each(|mut flow| finish(&mut flow, end));

    ensure!(
        packets == 0 || foreign.0 < packets,
        "its link type, {}, is not one that can be read; capture with `tcpdump -i any`",
        foreign.1
    );
    let skipped = [
        (foreign.0, "have an unknown link type"),
        (
            short,
            "are cut before the end of their headers (use a snap length of 128)",
        ),
        (excess, "belong to connections past the first 4,000,000"),
    ];
    let skipped = skipped.iter().filter(|(packets, _)| *packets > 0);
    let mut warnings = Vec::from_iter(
        skipped.map(|(packets, why)| format!("skipped {} that {why}", count(*packets, "packet"))),
    );
    warnings.extend(flaw.map(|flaw| {
        format!(
            "the capture {flaw}; read the {} before that",
            count(packets, "packet")
        )
    }));

    // A client that is refused on one address of a name goes on to the next, as from ::1 to 127.0.0.1.
    let fell_back = |finding: &Finding| {
        let to = finding.connection.as_ref().map(|Connection { to, .. }| to);
        finding.kind == Some("refused")
            && to.is_some_and(|to| to.is_ipv6() && accepted.contains(&to.port))
    };
    let Verdicts {
        mut findings,
        hints,
    } = verdicts;
    findings.retain(|it| !fell_back(it));
    Ok(Capture {
        packets,
        connections,
        findings,
        hints,
        warnings,
    })
}
