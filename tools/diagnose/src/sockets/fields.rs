//! What follows a row's addresses: timer, memory, TCP's own figures and the process.

use super::{Info, Memory, Socket, Timer, TimerKind};

pub fn read(socket: &mut Socket, words: &[&str]) {
    for (at, word) in words.iter().enumerate() {
        if let Some(timer) = inside(word, "timer:(") {
            socket.timer = ss_timer(timer);
        } else if let Some(memory) = inside(word, "mem:(") {
            socket.memory = Some(skmem(memory));
        } else if word.contains("users:((") {
            let list = words[at..words.len().min(at + 4)].join(" ");
            socket.process = inside(&list, "users:((").and_then(ss_process);
        } else if let Some((pid, name)) = word.split_once('/')
            && (at < 6 && whole(pid).is_some())
        {
            socket.process = Some(format!("{} (pid {pid})", name.trim_end_matches(':')));
        } else if let Some((key, value)) = word.split_once(':') {
            let mut info = socket.info.unwrap_or_default();
            if info_field(&mut info, key, value).is_some() {
                socket.info = Some(info);
            }
        } else if let Some(timer) = words.get(at + 1).and_then(|next| netstat_timer(word, next)) {
            socket.timer = Some(timer);
        }
    }
}

fn inside<'a>(word: &'a str, opening: &str) -> Option<&'a str> {
    word.split_once(opening)?.1.split(')').next()
}

fn real(text: &str) -> Option<f64> {
    text.parse().ok().filter(|it| (0.0..1e13).contains(it))
}

fn whole(text: &str) -> Option<u64> {
    text.parse().ok().filter(|it| *it < 1 << 56)
}

fn timer_kind(name: &str) -> Option<TimerKind> {
    match name {
        "on" => Some(TimerKind::Retransmit),
        "keepalive" => Some(TimerKind::KeepAlive),
        "persist" | "probe" | "unkn-4" => Some(TimerKind::Persist),
        _ => None,
    }
}

/// `on,1min37sec,13`
fn ss_timer(text: &str) -> Option<Timer> {
    let mut parts = text.split(',');
    let (kind, left) = (timer_kind(parts.next()?)?, parts.next()?);
    let (minutes, rest) = left.split_once("min").unwrap_or(("0", left));
    let seconds = match rest.strip_suffix("ms") {
        // `ss` prints 8 s and 574 ms as `8.574ms`.
        Some(both) if both.contains('.') => real(both)?,
        Some(millis) => real(millis)? / 1e3,
        None => real(rest.trim_end_matches("sec")).unwrap_or(0.0),
    };
    let (left, tries) = (real(minutes)? * 60.0 + seconds, whole(parts.next()?)?);
    Some(Timer { kind, left, tries })
}

/// `on (2.88/5/0)`: seconds left, retransmissions, and probes.
fn netstat_timer(name: &str, figures: &str) -> Option<Timer> {
    let kind = timer_kind(name)?;
    let mut parts = figures.strip_prefix('(')?.strip_suffix(')')?.split('/');
    let left = real(&parts.next()?.replace(',', "."))?;
    let tries = whole(parts.nth(usize::from(kind != TimerKind::Retransmit))?)?;
    Some(Timer { kind, left, tries })
}

fn skmem(text: &str) -> Memory {
    let field = |name: &str| {
        let mut values = text.split(',').filter_map(|it| it.strip_prefix(name));
        values.find_map(whole).unwrap_or(0)
    };
    Memory {
        received: field("r"),
        receive_buffer: field("rb"),
        in_device_queue: field("t"),
        send_buffer: field("tb"),
        write_queue: field("w"),
        drops: field("d"),
    }
}

/// `"java",pid=812,fd=4`, or in old versions `"java",812,4`.
fn ss_process(text: &str) -> Option<String> {
    let (name, rest) = text.strip_prefix('"')?.split_once("\",")?;
    let pid = whole(rest.trim_start_matches("pid=").split(',').next()?)?;
    Some(format!("{name} (pid {pid})"))
}

fn info_field(info: &mut Info, key: &str, value: &str) -> Option<()> {
    let seconds = || Some(real(value.split(['/', 'm']).next()?)? / 1e3);
    match key {
        "rto" => info.rto = seconds()?,
        "rtt" => info.rtt = seconds()?,
        "lastsnd" => info.last_send = seconds()?,
        "lastrcv" => info.last_receive = seconds()?,
        "lastack" => info.last_ack = seconds()?,
        "busy" => info.busy = seconds()?,
        "rwnd_limited" => info.window_limited = seconds()?,
        "backoff" => info.backoff = whole(value)?,
        "mss" => info.mss = whole(value)?,
        "unacked" => info.unacked = whole(value)?,
        "lost" => info.lost = whole(value)?,
        "sacked" => info.sacked = whole(value)?,
        "dsack_dups" => info.needless = whole(value)?,
        "segs_out" => info.segments_out = whole(value)?,
        "data_segs_out" => info.data_segments_out = whole(value)?,
        "bytes_acked" => info.bytes_acked = whole(value)?,
        "bytes_received" => info.bytes_received = whole(value)?,
        "snd_wnd" => info.peer_window = Some(whole(value)?),
        "retrans" => {
            let (now, total) = value.split_once('/')?;
            (info.resent_in_flight, info.resent) = (whole(now)?, whole(total)?);
        }
        _ => return None,
    }
    Some(())
}
