//! The header's types. Their layout is part of the ABI.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use safetimer_client::{self as client, Change, Error, Verdict};

thread_local! {
    /// It has no destructor, so it works in `atexit` handlers and lets the library be unloaded.
    pub static MESSAGE: Cell<Field<1024>> = const { Cell::new(Field([0; 1024])) };
}

pub fn set_message(text: &str) {
    MESSAGE.set(text.into());
}

#[repr(C)]
pub enum Status {
    Ok,
    Unavailable,
    Timeout,
    NotGated,
    Refused,
    Ended,
    Protocol,
    Invalid,
}

pub struct Failure(pub Status, pub String);

impl Failure {
    pub fn report(self) -> Status {
        set_message(&self.1);
        self.0
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Slow | Error::NotGranted(_) => Status::Timeout,
            Error::NotGated(_) => Status::NotGated,
            Error::Refused(_) => Status::Refused,
            Error::Ended { .. } => Status::Ended,
            Error::Garbled(_) => Status::Protocol,
            _ => Status::Unavailable,
        };
        Self(status, error.to_string())
    }
}

pub fn given<T>(argument: Option<T>) -> Result<T, Failure> {
    argument.ok_or_else(|| Failure(Status::Invalid, "a required argument is NULL".into()))
}

/// A caller's string, or NULL.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: only C makes these, and a string that it passes is terminated and outlives the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn text(&self) -> Option<Cow<'_, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }
}

/// A string of ours, cut between characters if it does not fit.
#[repr(transparent)]
pub struct Field<const N: usize>([u8; N]);

impl<const N: usize> Default for Field<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> From<&str> for Field<N> {
    fn from(text: &str) -> Self {
        let len = (0..N).rfind(|len| text.is_char_boundary(*len)).unwrap_or(0);
        let mut field = Self::default();
        field.0[..len].copy_from_slice(&text.as_bytes()[..len]);
        field
    }
}

fn field<const N: usize>(text: impl Into<Option<String>>) -> Field<N> {
    text.into().unwrap_or_default().as_str().into()
}

#[repr(C)]
pub struct Agent {
    run_dir: Text,
    patience_ms: u32,
}

impl Agent {
    pub fn resolve(settings: Option<&Self>) -> client::Agent {
        let agent = match settings.and_then(|it| it.run_dir.bytes()) {
            Some(run_dir) => client::Agent::at(OsStr::from_bytes(run_dir)),
            None => client::Agent::local(),
        };
        match settings.map_or(0, |it| it.patience_ms) {
            0 => agent,
            millis => agent.with_patience(Duration::from_millis(millis.into())),
        }
    }
}

#[repr(C)]
#[derive(Default)]
pub struct Report {
    verdict: c_int,
    member: Field<64>,
    host: Field<64>,
    incarnation: Field<64>,
    cause: Field<64>,
    reason: Field<512>,
}

impl From<client::Report> for Report {
    fn from(report: client::Report) -> Self {
        Self {
            verdict: match report.verdict {
                Verdict::Suspect => 0,
                Verdict::Alive => 1,
                Verdict::Dead => 2,
            },
            member: field(report.member),
            host: field(report.host),
            incarnation: field(report.incarnation),
            cause: field(report.cause),
            reason: field(report.reason),
        }
    }
}

#[repr(C)]
#[derive(Default)]
struct Holder {
    role: Field<64>,
    host: Field<64>,
    incarnation: Field<64>,
    epoch: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct Event {
    kind: c_int,
    report: Report,
    holder: Holder,
}

impl Event {
    /// `None` for a kind that this version does not know.
    pub fn of(change: Change) -> Option<Self> {
        let mut event = Self::default();
        if let Change::Role(role) = change {
            event.kind = 2;
            event.holder = Holder {
                role: field(role.role),
                host: field(role.host),
                incarnation: field(role.incarnation),
                epoch: role.epoch.unwrap_or(0),
            };
        } else {
            (event.kind, event.report) = (1, change.report()?.into());
        }
        Some(event)
    }
}
