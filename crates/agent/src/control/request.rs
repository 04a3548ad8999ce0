//! The parser of requests. The fuzzer compiles this file alone, so it uses nothing of this crate.

use anyhow::{Context, Result, ensure};
use safetimer_client::{Request, VERSION};

pub fn parse(line: &[u8]) -> Result<Request> {
    let request: serde_json::Value =
        serde_json::from_slice(line).context("a request is one line of JSON")?;
    ensure!(
        request["version"] == VERSION,
        "this agent speaks version {VERSION} of the control protocol, and the request has {}",
        request["version"]
    );
    serde_json::from_value(request).context("bad request")
}
