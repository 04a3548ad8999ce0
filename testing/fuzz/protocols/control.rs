//! Any bytes as a line of the control protocol, in either direction.

#![no_main]

#[path = "../../../crates/agent/src/control/request.rs"]
mod request;

use safetimer_client::{Request, VERSION, Versioned, line};
use safetimer_protocol::{Incarnation, Name};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _reply = safetimer_client::parse(bytes);
    let Ok(request) = request::parse(bytes) else {
        return;
    };
    if let Request::IsDead {
        member,
        incarnation,
    } = &request
    {
        let _id = incarnation.as_deref().map(Incarnation::parse);
        // A name goes into logs, labels and the path of a cgroup.
        if let Ok(name) = member.parse::<Name>() {
            let plain = |byte: u8| byte.is_ascii_graphic() && !b"/\\\"".contains(&byte);
            assert!(name.as_str().bytes().all(plain));
        }
    }
    let written = line(&Versioned {
        version: VERSION,
        request: request.clone(),
    });
    assert_eq!(request::parse(&written).unwrap(), request);
});
