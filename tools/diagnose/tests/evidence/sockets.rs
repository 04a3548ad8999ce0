use safetimer_diagnose::Fault;

use crate::{by_port, causes, diagnose, diagnose_all, only, sample, sample_text, shows};

/// A socket with the figures of the 2019 field report.
pub const REPORTED: &str = "CLOSE-WAIT 816 99571 [::ffff:192.0.2.7]:40404 [::ffff:198.51.100.9]:https \
    timer:(on,1min37sec,13)\n\t skmem:(r9792,rb236184,t0,tb46080,f732,w103971,o0,bl0) rto:120000 \
    backoff:13 mss:1412 lastsnd:592672 lastrcv:552644 lastack:550640 unacked:80 sacked:56\n";

const CLIENT: &str = "5002 peer-silent, 5003 not-leaving-host, 5004 not-leaving-host, 5005 zero-window, \
    5006 peer-silent, 5007 not-leaving-host, 5009 connect-failing, 5010 connect-failing, \
    5011 connect-failing, 5013 loss, 5014 peer-silent, 5015 mtu-black-hole";

#[test]
fn the_reported_socket_is_explained() {
    let report = diagnose(REPORTED);
    let finding = only(&report);
    assert_eq!(finding.subject, "192.0.2.7:40404 -> 198.51.100.9:443");
    assert_eq!(
        (finding.cause.name(), finding.fault),
        ("not-leaving-host", Fault::ThisHost)
    );
    shows(
        finding,
        &[
            "13 retries, yet nothing has been sent for 593 s",
            "over twice the send buffer",
            "tcp_fragment()",
            "in about 337 s, after 924.6 s in all",
        ],
    );
}

#[test]
fn the_regression_is_blamed_only_with_an_overfull_queue() {
    let report = diagnose(REPORTED.replace("tb46080", "tb87040"));
    assert!(!only(&report).evidence.concat().contains("tcp_fragment"));
}

#[test]
fn each_choice_of_options_tells_what_it_can() {
    let found = |name| by_port(&diagnose(sample(name)));
    assert_eq!(found("ss-tanmoiep.txt"), CLIENT);
    assert_eq!(found("ss-aemoi.txt"), CLIENT);
    assert_eq!(
        found("ss-tin.txt"),
        CLIENT.replace("5006 peer-silent, ", "")
    );
    let established = CLIENT.split(", ").filter(|it| !it.contains("connect"));
    assert_eq!(
        found("ss-state-established.txt"),
        Vec::from_iter(established).join(", ")
    );
    assert_eq!(
        found("server-ss.txt"),
        "5005 unread, 5011 accept-queue-full"
    );

    let netstat = diagnose(sample("netstat-tanop.txt"));
    let vague = netstat
        .findings
        .iter()
        .filter(|it| it.kind == Some("retransmitting"));
    assert_eq!(vague.filter(|it| it.fault == Fault::Unknown).count(), 6);
    assert!(
        netstat.findings[0]
            .process
            .as_ref()
            .unwrap()
            .starts_with("python3 (pid ")
    );
}

#[test]
fn pasted_text_reads_like_a_clean_file() {
    let clean = sample_text("ss-tanmoiep.txt");
    let spaced = clean.replace('\t', "        ");
    let by_lines = |change: &dyn Fn(&str) -> String| String::from_iter(spaced.lines().map(change));
    let folded = |line: &str, ending: &str| {
        Vec::from_iter(line.as_bytes().chunks(75).map(String::from_utf8_lossy)).join(ending) + "\n"
    };
    let mailed = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        String::from_iter(words.chunks(3).map(|it| format!("> > {}\n", it.join(" "))))
    };
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(clean.encode_utf16())
        .flat_map(u16::to_le_bytes);
    let variants = [
        format!("It hangs, see below.\nroot@db1:~# ss -tanmoiep\n{clean}root@db1:~#\n")
            .into_bytes(),
        clean.replace('\n', "\r\n").into(),
        clean
            .replace("ESTAB", "\x1b[01;31m\x1b[KESTAB\x1b[m\x1b[K")
            .into(),
        by_lines(&mailed).into(),
        by_lines(&|line| folded(line, "\n")).into(),
        by_lines(&|line| folded(line, "=\n").replace("pid=7", "pid=3D7")).into(),
        utf16.collect(),
    ];
    for (index, variant) in variants.iter().enumerate() {
        let report = diagnose(variant);
        assert_eq!(
            (by_port(&report), report.connections),
            (CLIENT.into(), 17),
            "variant {index}"
        );
    }
}

#[test]
fn busy_and_idle_sockets_are_healthy() {
    let rows = [
        "ESTAB 0 3000000 10.0.0.1:40000 10.0.0.2:80 timer:(on,204ms,0) skmem:(r0,rb9,t0,tb46080,f0,w3100000) rto:204 lastsnd:4 lastrcv:90000 lastack:4 unacked:90 retrans:0/12 data_segs_out:90000",
        "ESTAB 0 500 10.0.0.1:40000 10.0.0.2:80 timer:(on,300ms,1) rto:408 backoff:1 lastsnd:100 lastrcv:600000 lastack:600000 unacked:1 retrans:1/1",
        "ESTAB 0 500 10.0.0.1:40000 10.0.0.2:80 rto:204 lastrcv:600000 lastack:600000 busy:90000ms unacked:1 retrans:0/40 data_segs_out:90000",
        "ESTAB 0 2000000 10.0.0.1:40000 10.0.0.2:80 timer:(persist,180ms,0) rto:204 lastsnd:20 lastrcv:9000 lastack:20 busy:9000ms rwnd_limited:4000ms(44%)",
        "ESTAB 2000000 0 10.0.0.2:80 10.0.0.1:40000 skmem:(r2100000,rb2200000,t0,tb9,f0,w0) rto:204 lastsnd:9000 lastrcv:4 lastack:4",
        "CLOSE-WAIT 32 0 10.0.0.1:40000 10.0.0.2:443 rto:204 lastsnd:900000 lastrcv:800000 lastack:800000",
        "SYN-SENT 0 1 10.0.0.1:40000 10.0.0.2:80 timer:(on,900ms,0) rto:1000 lastsnd:99999999 lastrcv:99999999 lastack:99999999 unacked:1",
        "tcp 0 36 web1.example.com:ssh 10.0.0.2:50000 ESTABLISHED on (0.20/0/0)",
        "tcp 3 0 0.0.0.0:80 0.0.0.0:* LISTEN",
        "LISTEN 128 128 *:80 *:*",
        "LAST-ACK 0 1 10.0.0.1:80 10.0.0.2:50000 timer:(on,40sec,7)",
        "Netid State Recv-Q Send-Q Local Peer\nudp ESTAB 900000 0 10.0.0.1:53 10.0.0.2:53",
        "Tcp:\n 900000 passive connection openings\n 90000000 segments sent out\n 9000 segments retransmitted\nTcpExt:\n 12 times the listen queue of a socket overflowed\n TCPRetransFail: 7",
    ];
    for row in rows {
        assert_eq!(causes(&diagnose(row)), [""; 0], "{row}");
    }
}

#[test]
fn an_old_timer_in_seconds_is_not_read_as_milliseconds() {
    let report = diagnose(
        "ESTAB 0 23 ::ffff:10.0.0.1:ssh ::ffff:10.0.0.2:3000 timer:(on,7.250ms,3)\n mem:(r0,w2240,f1856,t0) rto:9600",
    );
    shows(only(&report), &["3 retries", "due in 7.2 s"]);
}

#[test]
fn counters_read_alike_from_every_tool() {
    for tool in ["netstat-s", "nstat", "nstat-json", "proc"] {
        let report = diagnose(sample(&format!("server-{tool}.txt")));
        assert_eq!(only(&report).subject, "TcpExtListenOverflows", "{tool}");
    }
}

#[test]
fn tools_and_ends_are_joined() {
    let files = ["netstat-tanop.txt", "ss-tanmoiep.txt", "server-ss.txt"].map(sample);
    let both = diagnose_all(&[&files[0], &files[1]]);
    assert_eq!((by_port(&both), both.connections), (CLIENT.into(), 17));
    let ends = diagnose_all(&[&files[1], &files[2]]);
    let sender = ends
        .findings
        .iter()
        .find(|it| it.cause.name() == "zero-window");
    shows(
        sender.unwrap(),
        &["The receiver, python3", "123,392 bytes unread"],
    );

    let named = b"tcp6 816 99571 ip-192-0-2-7.e:40404 s3-us-west-2-r-w.:https CLOSE_WAIT";
    assert_eq!(causes(&diagnose(named)), ["send-queue-stuck"]);
    assert_eq!(
        causes(&diagnose_all(&[named, REPORTED.as_bytes()])),
        ["not-leaving-host"]
    );
}

#[test]
fn snapshots_in_one_file_are_one_connection() {
    let later = "CLOSE-WAIT 0 0 192.0.2.7:40404 198.51.100.9:443\n";
    let report = diagnose([REPORTED, REPORTED, later].concat());
    assert_eq!(report.connections, 1);
    shows(
        only(&report),
        &["since the snapshot before", "no longer shows"],
    );
}

#[test]
fn a_closed_window_whose_probes_go_unanswered_is_a_silent_peer() {
    for (heard, cause) in [(4736, "peer-silent"), (1700, "zero-window")] {
        let text = format!(
            "ESTAB 0 242776 192.0.2.1:37038 192.0.2.2:80\n\t rto:208 backoff:4 mss:1448 \
             lastsnd:4948 lastrcv:5224 lastack:{heard} busy:5212ms rwnd_limited:5180ms(99.4%)"
        );
        assert_eq!(only(&diagnose(text)).cause.name(), cause);
    }
}

#[test]
fn a_queue_that_cannot_be_judged_gives_no_verdict() {
    for (rest, is_conclusive) in [
        ("", false),
        ("timer:(on,128ms,1)", false),
        ("timer:(on,128ms,0)", true),
    ] {
        let report = diagnose(format!("ESTAB 0 40000 192.0.2.1:51516 192.0.2.2:80 {rest}"));
        assert_eq!(report.conclusive, is_conclusive, "{rest}");
    }
}
