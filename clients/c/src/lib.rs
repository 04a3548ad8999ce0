//! The functions of `clients/c/safetimer.h`, which documents them.
//!
//! Pointers are taken as optional references and boxes, which have the same ABI. So NULL is always
//! an error and never a crash, and only strings need unsafe code.

#![allow(unsafe_code, reason = "exporting a symbol is unsafe")]

mod types;

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::null;
use std::time::Duration;

use safetimer_client::{Error, Membership, Standing, Tenure, Watch};

use types::{Agent, Event, Failure, MESSAGE, Report, Status, Text, given, set_message};

/// Where a result goes.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

struct Member {
    membership: Membership,
    name: CString,
    host: CString,
    incarnation: CString,
}

fn attempt(call: impl FnOnce() -> Result<(), Failure>) -> Status {
    call().map_or_else(Failure::report, |()| Status::Ok)
}

/// After a failure the result is the default: NULL, or `suspect`.
fn produce<T: Default>(out: Out<'_, T>, call: impl FnOnce() -> Result<T, Failure>) -> Status {
    attempt(|| {
        let out = given(out)?.write(T::default());
        *out = call()?;
        Ok(())
    })
}

fn limit(millis: i64) -> Duration {
    u64::try_from(millis).map_or(Duration::MAX, Duration::from_millis)
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_message() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_check(
    agent: Option<&Agent>,
    member: Text,
    incarnation: Text,
    report: Out<'_, Report>,
) -> Status {
    produce(report, || {
        let (member, id) = (given(member.text())?, incarnation.text());
        Ok(Agent::resolve(agent).check(&member, id.as_deref())?.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_watch_open(
    agent: Option<&Agent>,
    watch: Out<'_, Option<Box<Watch>>>,
) -> Status {
    produce(watch, || Ok(Some(Agent::resolve(agent).watch()?.into())))
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_watch_next(
    watch: Option<&mut Watch>,
    limit_ms: i64,
    event: Out<'_, Event>,
) -> Status {
    produce(event, || {
        let watch = given(watch)?;
        loop {
            let next = watch.next_event_within(limit(limit_ms))?;
            let next = next.ok_or(Failure(Status::Timeout, "no event came in time".into()))?;
            if let Some(known) = Event::of(next.change) {
                return Ok(known);
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_watch_close(_watch: Option<Box<Watch>>) {}

#[unsafe(no_mangle)]
extern "C" fn safetimer_attach(
    agent: Option<&Agent>,
    member: Out<'_, Option<Box<Member>>>,
) -> Status {
    produce(member, || {
        let membership = Agent::resolve(agent).attach()?;
        let copy = |text: &str| CString::new(text).map_err(|why| Error::Garbled(why.to_string()));
        Ok(Some(Box::new(Member {
            name: copy(membership.name())?,
            host: copy(membership.host())?,
            incarnation: copy(membership.incarnation())?,
            membership,
        })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_member_free(_member: Option<Box<Member>>) {}

#[unsafe(no_mangle)]
extern "C" fn safetimer_name(member: Option<&Member>) -> *const c_char {
    member.map_or(null(), |member| member.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_host(member: Option<&Member>) -> *const c_char {
    member.map_or(null(), |member| member.host.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_incarnation(member: Option<&Member>) -> *const c_char {
    member.map_or(null(), |member| member.incarnation.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_timeout_ms(member: Option<&Member>) -> u64 {
    member.map_or(0, |member| member.membership.timeout().as_millis() as u64)
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_heartbeat(member: Option<&Member>) -> Status {
    attempt(|| {
        let proven = given(member)?.membership.heartbeat()?;
        let lapsed = || Failure(Status::Ended, "this member has ended".into());
        proven.then_some(()).ok_or_else(lapsed)
    })
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_extend(member: Option<&Member>, millis: u64) -> Status {
    attempt(|| Ok((given(member)?.membership).extend(Duration::from_millis(millis))?))
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_acquire(
    member: Option<&Member>,
    name: Text,
    priority: u8,
    limit_ms: i64,
    role: Out<'_, Option<Box<Tenure>>>,
) -> Status {
    produce(role, || {
        let (me, name) = (&given(member)?.membership, given(name.text())?);
        Ok(Some(
            me.acquire_within(&name, priority, limit(limit_ms))?.into(),
        ))
    })
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_epoch(role: Option<&Tenure>) -> u64 {
    role.and_then(Tenure::epoch).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_role_wait(role: Option<&mut Tenure>, limit_ms: i64) -> c_int {
    let (standing, reason) = match role.map(|role| role.wait(limit(limit_ms))) {
        Some(Standing::Holding) => return 0,
        Some(Standing::Yielding(reason)) => (1, reason.as_str()),
        Some(Standing::Ended(reason)) => (2, reason.as_str()),
        None => (2, "the role is NULL"),
    };
    set_message(reason);
    standing
}

#[unsafe(no_mangle)]
extern "C" fn safetimer_release(role: Option<Box<Tenure>>) -> Status {
    attempt(|| Ok(role.map_or(Ok(()), |role| role.release())?))
}
