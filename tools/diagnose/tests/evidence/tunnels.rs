//! What is inside a tunnel, and what is said when that cannot be seen.

use crate::packets::{Format, PLAIN, Packet, Talk};
use crate::{assert_clean, causes, diagnose, diagnose_all, sockets};

const WHOLE: Format = Format { snap: 256, ..PLAIN };

pub fn ipv4(from: [u8; 4], to: [u8; 4], protocol: u8, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u16 + 20).to_be_bytes();
    [
        &[0x45, 0][..],
        &len,
        &[0, 0, 0, 0, 64, protocol, 0, 0],
        &from,
        &to,
        payload,
    ]
    .concat()
}

fn outer(protocol: u8, header: &[u8], inner: &[u8]) -> Vec<u8> {
    ipv4(
        [203, 0, 113, 1],
        [203, 0, 113, 2],
        protocol,
        &[header, inner].concat(),
    )
}

fn udp(port: u16, header: &[u8]) -> (u8, Vec<u8>) {
    (
        17,
        [&[0xc0, 0][..], &port.to_be_bytes(), &[0, 200, 0, 0], header].concat(),
    )
}

fn wrapped(talk: &Talk, (protocol, header): &(u8, Vec<u8>)) -> Vec<Packet> {
    let wrap = |it: &Packet| Packet {
        ip: outer(*protocol, header, &it.ip),
        ..it.clone()
    };
    talk.packets.iter().map(wrap).collect()
}

#[test]
fn a_stall_is_found_inside_every_tunnel() {
    let framed = |header: &[u8]| [header, &[2; 12], &[8, 0]].concat();
    let vxlan = framed(&[8, 0, 0, 0, 0, 0, 7, 0]);
    let tunnels = [
        ("IP in IP", (4, vec![])),
        ("GRE", (47, vec![0, 0, 8, 0])),
        (
            "GRE with every field",
            (47, [&[0xb0, 0, 8, 0][..], &[1; 12]].concat()),
        ),
        ("NVGRE", (47, framed(&[0x20, 0, 0x65, 0x58, 0, 0, 7, 0]))),
        ("ERSPAN I", (47, framed(&[0, 0, 0x88, 0xbe]))),
        (
            "ERSPAN II",
            (
                47,
                framed(&[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0]),
            ),
        ),
        (
            "ERSPAN III",
            (
                47,
                framed(
                    &[
                        &[0x10, 0, 0x22, 0xeb, 0, 0, 0, 1, 0x20][..],
                        &[0; 10],
                        &[1],
                        &[0; 8],
                    ]
                    .concat(),
                ),
            ),
        ),
        (
            "PPTP",
            (
                47,
                [&[0x30, 0x81, 0x88, 0x0b][..], &[1; 12], &[0x21]].concat(),
            ),
        ),
        (
            "MPLS in GRE",
            (47, vec![0, 0, 0x88, 0x47, 0, 1, 0, 64, 0, 2, 1, 64]),
        ),
        ("a pseudowire", (137, framed(&[0, 1, 1, 64, 0, 0, 0, 0]))),
        (
            "PPPoE in EtherIP",
            (
                97,
                [
                    &[0x30, 0][..],
                    &[2; 12],
                    &[0x88, 0x64, 0x11, 0, 0, 1, 0, 0, 0, 0x21],
                ]
                .concat(),
            ),
        ),
        ("AH", (51, [&[4, 4][..], &[0; 22]].concat())),
        (
            "Geneve with an option",
            udp(
                6081,
                &framed(&[2, 0, 0x65, 0x58, 0, 0, 7, 0, 1, 2, 3, 1, 0, 0, 0, 0]),
            ),
        ),
        (
            "Geneve with no Ethernet",
            udp(6081, &[0, 0, 8, 0, 0, 0, 7, 0]),
        ),
        ("VXLAN", udp(4789, &vxlan)),
        ("VXLAN on another port", udp(10_800, &vxlan)),
        ("VXLAN-GPE", udp(4790, &[12, 0, 0, 1, 0, 0, 7, 0])),
        ("GRE in UDP", udp(4754, &[0, 0, 8, 0])),
        ("MPLS in UDP", udp(6635, &[0, 1, 1, 64])),
        (
            "GTP-U",
            udp(
                2152,
                &[0x34, 0xff, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0x85, 1, 0, 9, 0],
            ),
        ),
        (
            "L2TP",
            udp(1701, &[0x40, 2, 0, 0, 0, 1, 0, 1, 0xff, 3, 0, 0x21]),
        ),
    ];
    let mut talk = Talk::new();
    talk.hole_never_resent(5000);
    for (name, tunnel) in &tunnels {
        let mut packets = wrapped(&talk, tunnel);
        for depth in 1..=2 {
            let report = diagnose(WHOLE.file(&packets));
            assert_eq!(
                causes(&report),
                ["not-leaving-host"],
                "{name}, {depth} deep"
            );
            assert_eq!(
                report.findings[0].subject,
                "192.0.2.7:40404 -> 198.51.100.9:443"
            );
            packets
                .iter_mut()
                .for_each(|it| it.ip = outer(47, &[0, 0, 8, 0], &it.ip));
        }
    }
}

#[test]
fn a_capture_that_cannot_be_seen_into_gets_no_verdict() {
    let mut talk = Talk::new();
    talk.connect().deliver(0, 30_000);
    let hidden = [
        ((50, vec![]), "encrypted"),
        (udp(51_820, &[4, 0, 0, 0]), "encrypted"),
        ((253, vec![]), "unknown IP protocol 253"),
        ((47, vec![0, 0, 0x12, 0x34]), "unknown EtherType 0x1234"),
        (udp(6081, &[63, 0, 8, 0]), "snap length"),
    ];
    for (tunnel, reason) in hidden {
        let inside = wrapped(&talk, &tunnel);
        for (seen, unseen, conclusive) in [(0, 9, false), (3, 9, false), (9, 1, true)] {
            let report =
                diagnose(WHOLE.file(&[&talk.packets[..seen], &inside[3..3 + unseen]].concat()));
            assert_eq!(report.conclusive, conclusive, "{reason}");
            assert!(report.warnings[0].contains(reason), "{:?}", report.warnings);
        }
    }
}

#[test]
fn a_capture_without_tcp_is_no_verdict_and_spoils_none() {
    let dns = WHOLE.file(&wrapped(Talk::new().connect(), &udp(53, &[])));
    for (file, warning) in [
        (&dns, "no TCP to judge in 3 packets: 3 UDP"),
        (&PLAIN.header(), "no packets"),
    ] {
        let report = diagnose(file);
        assert!(!report.conclusive && report.warnings[0].contains(warning));
        assert_clean(&diagnose_all(&[file, &Talk::new().connect().file()]));
        assert!(diagnose_all(&[file, sockets::REPORTED.as_bytes()]).conclusive);
    }
}
