//! Drives `integrations/ceph/tests/lab/client.py`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail};
use safetimer_lab::{Line, Process, Stream};
use serde_json::{Value, json};

use crate::{PATIENCE, eventually};

pub struct Client {
    process: Process,
    serial: AtomicU64,
}

impl Client {
    pub(crate) fn new(process: Process) -> Self {
        let serial = AtomicU64::new(0);
        Self { process, serial }
    }

    pub fn ask(&self, verb: &str, arguments: Value) -> Result<()> {
        let serial = self.serial.fetch_add(1, Relaxed) + 1;
        let request = json!([serial, verb, arguments]);
        self.process.write_stdin(format!("{request}\n").as_bytes())
    }

    /// The answer to the last request.
    pub fn answer(&self, within: Duration) -> Result<Value> {
        let start = format!("{{\"serial\": {},", self.serial.load(Relaxed));
        let wanted = |line: &Line| line.stream == Stream::Stdout && line.text.starts_with(&start);
        let line = self.process.wait_for_line(wanted, within)?;
        let mut answer: Value = serde_json::from_str(&line.text)?;
        if let Some(error) = answer.get("error") {
            bail!("Ceph answered {error}");
        }
        Ok(answer["value"].take())
    }

    pub fn call(&self, verb: &str, arguments: Value) -> Result<Value> {
        self.ask(verb, arguments)?;
        self.answer(PATIENCE)
    }

    pub fn mon(&self, command: Value) -> Result<Value> {
        self.call("mon", command)
    }

    /// Writes one record after another while `fault` plays, and until every placement group has
    /// taken writes again. Returns the longest write.
    pub fn write_through(&self, fault: impl FnOnce() -> Result<()>) -> Result<Duration> {
        self.call("start_writing", json!({}))?;
        self.await_writes()?;
        fault()?;
        self.await_writes()?;
        let longest = self.call("stop_writing", json!({}))?;
        Ok(Duration::from_secs_f64(serde_json::from_value(longest)?))
    }

    fn await_writes(&self) -> Result<()> {
        let count = || {
            anyhow::Ok(serde_json::from_value::<u64>(
                self.call("writes", json!({}))?,
            )?)
        };
        let enough = count()? + 40;
        eventually("writes are acknowledged", || Ok(count()? >= enough))
    }
}
