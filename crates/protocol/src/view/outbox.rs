//! What a node has decided and not yet handed out, and when it wants to be called again.

use std::collections::VecDeque;

use crate::wire::{Builder, Header, Kind, Record};
use crate::{Cluster, Command, HostIndex, Instant, Key, Output};

#[derive(Clone)]
pub(crate) struct Outbox {
    pub header: Header,
    key: Key,
    pub outputs: VecDeque<Output>,
    pub wake: Instant,
    /// Starts from the session, so that no answer to an earlier agent fits a question of this one.
    last_nonce: u64,
}

impl Outbox {
    pub fn new(cluster: &Cluster, now: Instant, session: u64) -> Self {
        Self {
            header: Header::template(cluster, session),
            key: cluster.key.clone(),
            outputs: VecDeque::new(),
            wake: now,
            last_nonce: session,
        }
    }

    pub fn push(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn command(&mut self, command: Command) {
        self.push(Output::Command(command));
    }

    pub fn wake_by(&mut self, time: Instant) {
        self.wake = self.wake.min(time);
    }

    pub fn nonce(&mut self) -> u64 {
        self.last_nonce = self.last_nonce.wrapping_add(1);
        self.last_nonce
    }

    pub fn notify(&mut self, to: HostIndex, records: &[Record]) {
        let mut builder = Builder::default();
        // The kernel there shuts the gate of a listed id by itself.
        let listed = match records {
            [Record::Stop { id, .. }] => Some(*id),
            _ => None,
        };
        assert!(builder.push(listed, records));
        let packet = self.seal(Kind::Notice, 0, &mut builder);
        self.push(Output::Send { to, packet });
    }

    pub fn seal(&self, kind: Kind, sequence: u64, builder: &mut Builder) -> Vec<u8> {
        let header = Header {
            kind,
            sequence,
            ..self.header
        };
        builder.finish(&header, &self.key).to_vec()
    }
}
