//! The few events and fields of Spark's event log that tell of slow tasks.

use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct TaskEvent {
    #[serde(rename = "Stage ID")]
    pub stage: u32,
    #[serde(rename = "Stage Attempt ID", default)]
    pub stage_attempt: u32,
    #[serde(rename = "Task Info")]
    pub info: TaskInfo,
    #[serde(rename = "Task End Reason")]
    pub reason: Option<Reason>,
    #[serde(rename = "Task Metrics")]
    pub metrics: Option<Metrics>,
}

#[derive(Clone, Deserialize)]
pub struct TaskInfo {
    #[serde(rename = "Task ID")]
    pub id: u64,
    #[serde(rename = "Index")]
    pub index: Option<u64>,
    #[serde(rename = "Launch Time")]
    pub launched: f64,
    #[serde(rename = "Finish Time", default)]
    pub finished: f64,
    #[serde(rename = "Executor ID", default)]
    pub executor: String,
    #[serde(rename = "Host", default)]
    pub host: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Reason {
    pub reason: String,
    #[serde(rename = "Class Name")]
    pub class: Option<String>,
    #[serde(alias = "Kill Reason", alias = "Message", alias = "Loss Reason")]
    pub description: Option<String>,
}

/// Times are in milliseconds, but for the processor's, which are in nanoseconds.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Metrics {
    #[serde(rename = "Executor Deserialize Time")]
    pub deserialize: f64,
    #[serde(rename = "Executor Run Time")]
    pub run: Option<f64>,
    #[serde(rename = "Executor CPU Time")]
    pub cpu: Option<f64>,
    #[serde(rename = "JVM GC Time")]
    pub gc: f64,
    #[serde(rename = "Disk Bytes Spilled")]
    pub spilled: f64,
    #[serde(rename = "Input Metrics")]
    pub input: Flow,
    #[serde(rename = "Output Metrics")]
    pub output: Flow,
    #[serde(rename = "Shuffle Read Metrics")]
    pub shuffle_read: Flow,
    #[serde(rename = "Shuffle Write Metrics")]
    pub shuffle_write: Flow,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Flow {
    #[serde(
        rename = "Bytes Read",
        alias = "Bytes Written",
        alias = "Shuffle Bytes Written",
        alias = "Remote Bytes Read"
    )]
    pub bytes: f64,
    #[serde(rename = "Local Bytes Read")]
    pub local_bytes: f64,
    #[serde(
        rename = "Records Read",
        alias = "Records Written",
        alias = "Shuffle Records Written",
        alias = "Total Records Read"
    )]
    pub records: f64,
    #[serde(rename = "Fetch Wait Time")]
    pub fetch_wait: f64,
}

/// The fields of all other events.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Other {
    #[serde(
        rename = "Timestamp",
        alias = "time",
        alias = "Completion Time",
        alias = "Submission Time"
    )]
    pub time: f64,
    #[serde(rename = "Spark Properties")]
    pub properties: Properties,
    #[serde(rename = "Stage Info")]
    pub stage: Option<StageInfo>,
}

#[derive(Default, Deserialize)]
pub struct Properties {
    #[serde(rename = "spark.speculation")]
    pub speculation: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StageInfo {
    #[serde(rename = "Stage ID")]
    pub id: u32,
    #[serde(rename = "Stage Attempt ID")]
    pub attempt: u32,
    #[serde(rename = "Number of Tasks")]
    pub tasks: u64,
    #[serde(rename = "Submission Time")]
    pub submitted: f64,
    #[serde(rename = "Completion Time")]
    pub completed: Option<f64>,
}

/// Found without parsing the line, since most lines are long and of no use here.
pub fn name(line: &str) -> Option<&str> {
    let value = line
        .split_once("\"Event\"")?
        .1
        .trim_start()
        .strip_prefix(':')?;
    value.trim_start().strip_prefix('"')?.split('"').next()
}
