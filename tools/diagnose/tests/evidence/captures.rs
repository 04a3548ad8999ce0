use safetimer_diagnose::Fault;

use crate::packets::{Format, MSS, PLAIN, Packet, Talk};
use crate::{by_port, causes, diagnose, diagnose_all, only, sample, shows, sockets};

const SUM: &str =
    "22,138 bytes were never resent and 77,433 were SACKed, which add up to the 99,571";

#[test]
fn a_hole_that_is_never_resent_is_found_in_every_format() {
    let formats = [
        PLAIN,
        Format {
            vlan: true,
            big_endian: true,
            ..PLAIN
        },
        Format {
            link: 113,
            nanoseconds: true,
            ..PLAIN
        },
        Format {
            link: 276,
            pcapng: true,
            ..PLAIN
        },
        Format {
            link: 101,
            snap: 72,
            ..PLAIN
        },
        Format {
            pcapng: true,
            big_endian: true,
            nanoseconds: true,
            snap: 65_535,
            ..PLAIN
        },
    ];
    // The second wraps its sequence numbers inside the hole.
    let wrapping = Talk::between(
        "[2001:db8::1]:40404",
        "[2001:db8::2]:443",
        u32::MAX - 20_000,
    );
    for mut talk in [Talk::new(), wrapping] {
        talk.hole_never_resent(10_000);
        for format in formats {
            let report = diagnose(format.file(&talk.packets));
            assert_eq!(causes(&report), ["not-leaving-host"], "{format:?}");
            shows(only(&report), &[SUM, "40.0 s"]);
        }
    }
}

#[test]
fn a_capture_a_socket_and_a_counter_make_one_finding() {
    let capture = Talk::new().hole_never_resent(1_398_837).file();
    let report = diagnose_all(&[
        &capture,
        sockets::REPORTED.as_bytes(),
        b"TcpExtTCPWqueueTooBig 179 0.0",
    ]);
    assert_eq!(report.connections, 1);
    let finding = only(&report);
    shows(
        finding,
        &[SUM, "13 retries", "179 times", "agree on those 99,571"],
    );
    assert_eq!(finding.sources.len(), 3);
    let plot = finding.plot.as_ref().unwrap();
    assert!(!plot.estimated && plot.points.len() < 600);
}

#[test]
fn a_hole_is_not_blamed_on_the_sender_from_behind_the_loss() {
    let mut talk = Talk::new();
    talk.deliver(0, 5000).send(6000, 9000);
    talk.packet(false, ".", 5000, 0, Some((6000, 9000)))
        .wait(30.0);
    let report = diagnose(talk.packet(false, "F.", 5000, 0, Some((6000, 9000))).file());
    assert_eq!(
        (causes(&report), only(&report).fault),
        (vec!["loss"], Fault::Unknown)
    );
}

#[test]
fn a_capture_that_ends_at_the_hole_only_warns() {
    let mut talk = Talk::new();
    talk.hole_never_resent(5000).packets.pop();
    let report = diagnose(talk.file());
    assert!(report.findings.is_empty() && report.warnings[0].contains("22,138"));
}

#[test]
fn real_captures_agree_from_every_side() {
    let expected = [
        (
            "sender.pcap.xz",
            "5002 peer-silent, 5005 zero-window, 5006 peer-silent, 5009 connect-failing, 5011 connect-failing, 5013 loss, 5014 peer-silent, 5015 mtu-black-hole, 5016 loss",
        ),
        (
            "router-any.pcapng.zst",
            "5002 peer-silent, 5005 zero-window, 5006 peer-silent, 5009 connect-failing, 5011 connect-failing, 5013 loss, 5014 loss, 5015 mtu-black-hole, 5016 loss",
        ),
        (
            "receiver.pcap.bz2",
            "5005 zero-window, 5011 connect-failing, 5013 loss, 5014 loss, 5015 mtu-black-hole",
        ),
        (
            "one-direction.pcap.gz",
            "5002 peer-silent, 5005 zero-window, 5009 connect-failing, 5011 connect-failing, 5013 loss, 5014 peer-silent, 5015 peer-silent, 5016 loss",
        ),
    ];
    for (name, findings) in expected {
        assert_eq!(by_port(&diagnose(sample(name))), findings, "{name}");
    }
}

/// Pauses, keep-alives of both kinds, a brief zero window, reordering and one quick repair.
fn healthy() -> Talk {
    let mut talk = Talk::new();
    talk.connect().deliver(0, 60_000).wait(30.0);
    for len in [0, 0, 0, 1, 1, 1] {
        talk.packet(true, ".", 59_999, len, None)
            .ack(60_000)
            .wait(75.0);
    }
    talk.send(60_000, 70_000)
        .packet(false, ".", 60_000, 0, Some((61_412, 70_000)));
    talk.send(60_000, 61_412).window = 0;
    talk.ack(70_000).wait(0.1).window = 512;
    talk.ack(70_000)
        .wait(5.0)
        .send(71_000, 72_000)
        .send(70_000, 71_000)
        .ack(72_000);
    talk.wait(9.0)
        .packet(true, ".", 72_000, 60_000, None)
        .ack(132_000);
    talk.packet(true, "F.", 132_000, 0, None)
        .packet(false, "F.", 132_001, 0, None);
    talk
}

#[test]
fn a_healthy_connection_is_healthy_however_it_was_captured() {
    let all = healthy().packets;
    let keep =
        |wanted: fn(&Packet) -> bool| Vec::from_iter(all.iter().filter(|it| wanted(it)).cloned());
    let copy = |it: &Packet, interface| {
        [
            it.clone(),
            Packet {
                interface,
                time: it.time + 1e-5,
                ..it.clone()
            },
        ]
    };
    let mut views = vec![keep(|it| it.from_client), keep(|it| !it.from_client)];
    views.extend([0, 1].map(|interface| all.iter().flat_map(|it| copy(it, interface)).collect()));
    for index in 0..all.len() {
        views.extend([
            all[index..].to_vec(),
            all[..=index].to_vec(),
            [&all[..index], &all[index + 1..]].concat(),
        ]);
    }
    for (index, view) in views.iter().enumerate() {
        let report = diagnose(
            Format {
                pcapng: true,
                ..PLAIN
            }
            .file(view),
        );
        assert!(
            report.findings.is_empty(),
            "view {index}: {:?}",
            report.findings[0].evidence
        );
        assert_eq!(report.connections, 1, "view {index}");
    }
}

#[test]
fn offload_seen_before_and_after_segmentation_is_no_loss() {
    let mut talk = Talk::new();
    talk.connect();
    for at in (0..20).map(|it| it * 10 * MSS) {
        let whole = talk.packet(true, ".", at, 10 * MSS, None).packets.len();
        talk.send(at, at + 10 * MSS).packets[whole..]
            .iter_mut()
            .for_each(|it| it.interface = 1);
        talk.ack(at + 10 * MSS).wait(0.5);
    }
    for link in [1, 276] {
        assert!(
            diagnose(Format { link, ..PLAIN }.file(&talk.packets))
                .findings
                .is_empty()
        );
    }
}

#[test]
fn ports_that_are_used_again_are_another_connection() {
    let mut packets = healthy().packets;
    let mut again = Talk::between("192.0.2.7:40404", "198.51.100.9:443", 500);
    packets.append(&mut again.wait(900.0).hole_never_resent(3000).packets);
    let report = diagnose(PLAIN.file(&packets));
    assert_eq!(report.connections, 2);
    shows(only(&report), &[SUM]);
}

#[test]
fn a_capture_appended_to_itself_is_still_healthy() {
    let packets = healthy().packets;
    let report = diagnose(PLAIN.file(&[packets.clone(), packets].concat()));
    assert_eq!((causes(&report), report.connections), (vec![], 2));
}

#[test]
fn stalls_that_ended_are_measured() {
    let mut talk = Talk::new();
    talk.connect().send(0, 1000).wait(6.0).send(0, 1000).window = 0;
    talk.ack(1000)
        .wait(2.0)
        .packet(true, ".", 1000, 1, None)
        .ack(1000)
        .wait(20.0)
        .window = 9;
    let report = diagnose(talk.ack(1000).deliver(1000, 2000).file());
    assert_eq!(causes(&report), ["zero-window", "loss"]);
    shows(&report.findings[0], &["22.00 s", "probed it 1 time"]);
    shows(&report.findings[1], &["1 stall of 6.0 s"]);
}

#[test]
fn connects_fail_in_three_ways() {
    let syn = |talk: &mut Talk| talk.packet(true, "S", 0, 0, None).wait(1.0).packets.len();
    let [mut late, mut never, mut refused] = [(); 3].map(|()| Talk::new());
    assert_eq!(
        [
            syn(&mut late),
            syn(&mut refused),
            syn(&mut never),
            syn(&mut never)
        ],
        [1, 1, 1, 2]
    );
    late.connect().deliver(0, 100);
    refused.packet(false, "R.", 0, 0, None);
    for (talk, kind) in [
        (late, "delayed"),
        (never, "unanswered"),
        (refused, "refused"),
    ] {
        let report = diagnose(talk.file());
        assert_eq!(
            (causes(&report), only(&report).kind),
            (vec!["connect-failing"], Some(kind))
        );
        assert_eq!(report.connections, 1);
    }
}
