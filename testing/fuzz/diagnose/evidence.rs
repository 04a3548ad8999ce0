//! Any bytes as evidence. They are read twice, so that findings are joined too.

#![no_main]

use std::time::{Duration, UNIX_EPOCH};

use safetimer_diagnose::{Case, Origin, Settings};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut case = Case::new(Settings {
        plots: true,
        ..Settings::default()
    });
    let saved = || Some(UNIX_EPOCH + Duration::from_secs(1_600_000_000));
    let half = &bytes[..bytes.len() / 2];
    for (name, bytes) in [("whole", bytes), ("half", half)] {
        let saved = &saved;
        let _refused = case.read(&Origin { name, saved }, bytes);
    }
    if bytes.len() % 8 == 0 {
        let _refused = case.read_baseline("baseline", half);
    }
    case.finish();
});
