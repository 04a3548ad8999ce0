//! Evidence from both ends of a connection.

use safetimer_diagnose::{Fault, Finding, Report};

use crate::{
    causes, diagnose, diagnose_all, kinds_by_port, only, port, sample, sample_text, shows,
};

fn on<'a>(report: &'a Report, wanted: &str, cause: &str) -> &'a Finding {
    let mut findings = report.findings.iter();
    findings
        .find(|it| port(it) == wanted && it.cause.name() == cause)
        .unwrap()
}

#[test]
fn the_servers_sockets_tell_which_way_is_broken() {
    let report = diagnose_all(&[&sample("ss-tanmoiep.txt"), &sample("server-ss.txt")]);
    shows(on(&report, "5002", "peer-silent"), &["The peer is up"]);
    assert_eq!(on(&report, "5014", "loss").kind, Some("acks-lost"));
    let dropped = on(&report, "5011", "connect-failing");
    assert_eq!((dropped.fault, dropped.sources.len()), (Fault::Peer, 2));
    assert_eq!(on(&report, "5009", "connect-failing").fault, Fault::Network);
}

#[test]
fn the_receivers_capture_does_too() {
    let [sender, receiver] = ["sender.pcap.xz", "receiver.pcap.bz2"].map(sample);
    for files in [[&sender[..], &receiver], [&receiver, &sender]] {
        let found = kinds_by_port(&diagnose_all(&files));
        assert_eq!(
            Vec::from_iter(found.iter().filter(|it| it.starts_with("5014"))),
            ["5014 loss/acks-lost"]
        );
    }
}

#[test]
fn a_full_receiver_is_one_finding_however_the_ends_are_given() {
    let text = sample_text("both-ends-ss.txt");
    let [sender, receiver] = [0, 1].map(|it| text.lines().nth(it).unwrap().as_bytes());
    assert_eq!(causes(&diagnose(sender)), ["peer-silent"]);
    for files in [[sender, receiver], [receiver, sender]] {
        let report = diagnose_all(&files);
        assert_eq!(
            (only(&report).kind, only(&report).sources.len()),
            (Some("dropping"), 2)
        );
    }
}

#[test]
fn a_window_that_is_taken_back_is_no_loss() {
    let report = diagnose(sample("path-client-ss.txt"));
    assert_eq!(on(&report, "6017", "zero-window").fault, Fault::Peer);
}

#[test]
fn a_peer_whose_packets_do_not_leave_is_not_the_network() {
    let silent = "ESTAB 0 300 198.51.100.9:443 192.0.2.7:40404 timer:(on,3sec,5) rto:6528 backoff:5 \
        lastsnd:3500 lastrcv:10000 lastack:10000 unacked:1 retrans:1/5\n";
    let report = diagnose_all(&[silent.as_bytes(), crate::sockets::REPORTED.as_bytes()]);
    assert_eq!(causes(&report), ["not-leaving-host", "peer-silent"]);
    assert_eq!(report.findings[1].fault, Fault::Peer);
}

#[test]
fn a_syn_that_arrived_is_not_unanswered() {
    let report = diagnose(
        "SYN-SENT 0 1 192.0.2.1:40404 192.0.2.2:80 timer:(on,3sec,3)\nSYN-RECV 0 0 192.0.2.2:80 192.0.2.1:40404",
    );
    assert_eq!(only(&report).kind, Some("reply-lost"));
}

#[test]
fn a_full_receiver_is_not_blamed_for_more_than_it_dropped() {
    let sender = "ESTAB 0 0 192.0.2.1:37048 192.0.2.2:80\n\t rto:208 rtt:4.7/8.5 mss:1448 unacked:3 \
                  bytes_acked:120665 data_segs_out:120 lastsnd:10 lastack:12 retrans:0/36";
    for (drops, is_loss) in [(3, true), (30, false)] {
        let receiver = format!(
            "ESTAB 120664 0 192.0.2.2:80 192.0.2.1:37048\n\t \
             skmem:(r128152,rb131072,t0,tb69120,f2920,w0,o0,bl0,d{drops})"
        );
        let report = diagnose_all(&[sender.as_bytes(), receiver.as_bytes()]);
        assert_eq!(causes(&report).contains(&"loss"), is_loss);
    }
}
