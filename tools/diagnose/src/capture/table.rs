//! The connections of a capture, each judged when it is over.

use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use super::census::Census;
use super::findings::{self, Verdicts};
use super::flow::Flow;
use super::legend::Legend;
use super::segment::{Packet, Skipped};
use super::{SECOND, Time};
use crate::endpoint::Port;
use crate::finding::Grasp;
use crate::{Connection, Finding};

/// Each takes about 1.3 kB.
const MAX_FLOWS: usize = 4_000_000;

pub struct Capture {
    pub packets: u64,
    /// Ports that were used again are here again.
    pub connections: Vec<[SocketAddr; 2]>,
    pub legend: Legend,
    pub findings: Vec<Finding>,
    pub hints: Vec<Finding>,
    pub warnings: Vec<String>,
    pub grasp: Grasp,
}

/// What is kept of the flows that are over.
#[derive(Default)]
struct Finished {
    verdicts: Verdicts,
    connections: Vec<[SocketAddr; 2]>,
    accepted: foldhash::HashSet<Port>,
}

impl Finished {
    fn add(&mut self, flow: &mut Flow, end: Time, min_stall: Time, legend: &Legend) {
        findings::judge(flow, end, min_stall, legend, &mut self.verdicts);
        self.connections.push(flow.ends);
        let server = legend.end(flow.ends[1]);
        if flow.sides[0].answered_in.is_some() && !server.is_ipv6() {
            self.accepted.insert(server.port);
        }
    }
}

#[derive(Default)]
pub struct Table {
    pub legend: Legend,
    pub census: Census,
    flows: foldhash::HashMap<[SocketAddr; 2], Box<Flow>>,
    finished: Finished,
    min_stall: Time,
    plots: bool,
    /// The time of the last packet of any kind.
    pub end: Time,
}

impl Table {
    pub fn new(min_stall: f64, plots: bool) -> Self {
        let min_stall = (min_stall * SECOND as f64) as Time;
        Self {
            min_stall,
            plots,
            ..Self::default()
        }
    }

    #[inline]
    pub fn take(&mut self, time: Time, packet: &Result<Packet, Skipped>) {
        self.end = time;
        let (packet, ends) = match packet {
            Ok(packet @ Packet::Tcp(it)) => (packet, [it.from, it.to]),
            Ok(packet @ Packet::Icmp(it)) => (packet, [it.from, it.to]),
            Err(why) => return self.census.skip(*why),
        };
        let has_room = self.flows.len() < MAX_FLOWS;
        let flow = match self
            .flows
            .entry([ends[0].min(ends[1]), ends[0].max(ends[1])])
        {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if has_room => {
                entry.insert(Box::new(Flow::new(ends, time, self.plots)))
            }
            Entry::Vacant(_) => return self.census.skip(Skipped::Excess),
        };
        self.census.judged += 1;
        match packet {
            Packet::Tcp(segment) => {
                if flow.is_replaced_by(segment) {
                    let last = flow.now;
                    self.finished.add(flow, last, self.min_stall, &self.legend);
                    **flow = Flow::new(ends, time, self.plots);
                }
                flow.take(segment, self.min_stall);
            }
            Packet::Icmp(notice) => flow.hear(notice),
        }
    }

    pub fn finish(mut self) -> Capture {
        let mut flows = Vec::from_iter(self.flows.into_values());
        flows.sort_by_key(|flow| (flow.start, flow.ends));
        for mut flow in flows {
            (self.finished).add(&mut flow, self.end, self.min_stall, &self.legend);
        }
        let Finished {
            mut verdicts,
            connections,
            accepted,
        } = self.finished;
        // A client that is refused on one address of a name goes on to the next, as from ::1 to 127.0.0.1.
        let fell_back = |finding: &Finding| {
            let to = finding.connection.as_ref().map(|Connection { to, .. }| to);
            matches!(finding.kind, Some("refused" | "unreachable"))
                && to.is_some_and(|to| to.is_ipv6() && accepted.contains(&to.port))
        };
        verdicts.findings.retain(|it| !fell_back(it));
        let polls = verdicts.polls_warning();
        Capture {
            packets: self.census.packets(),
            connections,
            legend: self.legend,
            findings: verdicts.findings,
            hints: verdicts.hints,
            warnings: self.census.warning().into_iter().chain(polls).collect(),
            grasp: self.census.grasp(),
        }
    }
}
