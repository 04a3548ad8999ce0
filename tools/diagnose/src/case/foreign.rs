//! Text that has times or addresses, and would pass for a log with no errors in it.

use super::Unrecognised;

/// Says what the text is, if it is known and cannot be read.
pub fn name(head: &str) -> Option<Unrecognised> {
    let lines = || head.lines().take(200);
    let most = |test: fn(&str) -> bool| lines().filter(|it| test(it)).count() * 4 > lines().count();
    let has = |words: &[&str]| lines().any(|line| words.iter().all(|it| line.contains(it)));
    let is_json = head.trim_start().starts_with(['[', '{']);
    Some(Unrecognised(
        if is_json && head.contains("\"SparkListenerLogStart\"") {
            "it has Spark's events, but not one to a line; undo that with `jq -c`"
        } else if most(|it| it.contains(" Seq=") && it.contains(" Len="))
            || has(&["No.", "Time", "Source", "Destination", "Protocol"])
            || has(&["Frame 1: ", " bytes on wire"])
            || is_json && head.contains("\"frame.time")
        {
            "it is a list of packets from Wireshark or tshark; give the capture file itself"
        } else if has(&["local_address", "rem_address", "tx_queue"]) {
            "it is /proc/net/tcp; save `ss -tanmoi` instead"
        } else if has(&["listening on ", ", link-type "]) && lines().count() < 10 {
            "it is tcpdump's text, with no packet in it"
        } else if lines()
            .next()
            .is_some_and(|it| matches!(it.trim(), "{" | "["))
            && !["\"msg\"", "\"message\"", "\"log\""]
                .iter()
                .any(|it| head.contains(it))
        {
            "it is JSON, but no log; for a benchmark's results, see `safetimer compare`"
        } else {
            return None;
        },
    ))
}
