//! MTU black holes and ICMP errors.

use safetimer_diagnose::Fault;

use crate::packets::{MSS, PLAIN, Packet, Talk};
use crate::tunnels::ipv4;
use crate::{assert_clean, causes, diagnose, diagnose_all, kinds_by_port, only, sample, shows};

pub const AT_THE_CLIENT: [&str; 12] = [
    "6001 mtu-black-hole/silent",
    "6002 mtu-black-hole/icmp-ignored",
    "6005 slow-server/late",
    "6008 connect-failing/prohibited",
    "6010 peer-silent/",
    "6011 loss/timeouts",
    "6012 mtu-black-hole/icmp-ignored",
    "6013 slow-server/late",
    "6016 mtu-black-hole/silent",
    "6017 zero-window/",
    "6019 peer-silent/unreachable",
    "6021 slow-server/unanswered",
];

#[test]
fn real_faults_of_a_path_are_named_from_either_end() {
    let [client, server] = ["path-client.pcap.xz", "path-server.pcap.xz"].map(sample);
    assert_eq!(kinds_by_port(&diagnose(&client)), AT_THE_CLIENT);
    assert_eq!(
        kinds_by_port(&diagnose_all(&[&server, &client])),
        AT_THE_CLIENT
    );
    let holes = |name| {
        let found = kinds_by_port(&diagnose(sample(name))).into_iter();
        Vec::from_iter(
            found.filter_map(|it| Some(it.strip_suffix(" mtu-black-hole/silent")?.to_owned())),
        )
    };
    assert_eq!(
        holes("path-server.pcap.xz"),
        ["6001", "6002", "6012", "6016"]
    );
    assert_eq!(holes("path-client-ss.txt"), ["6001", "6002", "6012"]);
    assert_eq!(holes("path-server-ss.txt"), ["6016"]);
    let probing = diagnose(sample("path-probing.pcap.xz"));
    assert_eq!(kinds_by_port(&probing), ["6004 mtu-black-hole/fallback"]);
}

fn resend(talk: &mut Talk, at: u32, sizes: &[u32]) {
    for (index, len) in sizes.iter().enumerate() {
        talk.wait(0.3 * 2f64.powi(index as i32)).send(at, at + len);
    }
}

#[test]
fn an_outage_is_not_taken_for_an_mtu() {
    let start = 20 * MSS;
    let outage = || {
        let mut talk = Talk::new();
        talk.connect()
            .deliver(0, start)
            .send(start, start + 4 * MSS);
        talk
    };
    let mut full_ones_arrive = outage();
    full_ones_arrive.packet(false, ".", start, 0, Some((start + MSS, start + 4 * MSS)));
    resend(&mut full_ones_arrive, start, &[MSS; 4]);
    assert_eq!(causes(&diagnose(full_ones_arrive.file())), ["peer-silent"]);

    for (resends, cause) in [(3, "peer-silent"), (5, "mtu-black-hole")] {
        let (mut tail_arrives, end) = (outage(), start + 4 * MSS);
        tail_arrives
            .send(end, end + 99)
            .packet(false, ".", start, 0, Some((end, end + 99)));
        resend(&mut tail_arrives, start, &vec![MSS; resends]);
        assert_eq!(causes(&diagnose(tail_arrives.file())), [cause]);
    }

    let mut probing = outage();
    resend(&mut probing, start, &[MSS, MSS, MSS, 1024]);
    assert_eq!(
        causes(&diagnose(probing.ack(start + 4 * MSS).file())),
        ["loss"]
    );
}

/// The error about the last packet, with the least that a router may quote.
fn error(talk: &Talk, from: [u8; 4], header: [u8; 8]) -> Packet {
    let last = talk.packets.last().unwrap();
    let ip = ipv4(from, [192, 0, 2, 7], 1, &[&header, &last.ip[..28]].concat());
    Packet {
        ip,
        time: talk.time,
        ..last.clone()
    }
}

#[test]
fn an_error_names_who_sent_it() {
    let cases = [
        ([192, 0, 2, 254], 1, "unreachable", Fault::Network),
        ([192, 0, 2, 254], 13, "prohibited", Fault::Network),
        ([198, 51, 100, 9], 10, "prohibited", Fault::Peer),
        ([192, 0, 2, 7], 3, "refused", Fault::ThisHost),
    ];
    for (from, code, kind, fault) in cases {
        let mut talk = Talk::new();
        let error = error(
            talk.packet(true, "S", 0, 0, None),
            from,
            [3, code, 0, 0, 0, 0, 0, 0],
        );
        talk.packets.push(error);
        let report = diagnose(talk.file());
        assert_eq!(
            (only(&report).kind, only(&report).fault),
            (Some(kind), fault)
        );
        shows(
            only(&report),
            &[&std::net::Ipv4Addr::from(from).to_string()],
        );
    }
}

#[test]
fn errors_alone_show_an_mtu_that_is_not_learnt() {
    let mut talk = Talk::new();
    let too_big = |_| {
        error(
            talk.wait(1.0).send(0, MSS),
            [192, 0, 2, 254],
            [3, 4, 0, 0, 0, 0, 5, 0],
        )
    };
    let errors = [(); 4].map(too_big);
    assert_clean(&diagnose(PLAIN.file(&errors[..1])));
    assert_eq!(
        only(&diagnose(PLAIN.file(&errors))).figures["mtu"],
        1280.into()
    );
}

#[test]
fn data_that_reaches_the_peers_host_is_not_the_networks_loss() {
    let mut talk = Talk::new();
    talk.packet(true, "S", 0, 0, None)
        .packet(false, "S.", 0, 0, None);
    talk.wait(0.03).packet(true, ".", 0, 0, None).send(0, 300);
    resend(&mut talk, 0, &[300; 4]);
    let report = diagnose(talk.file());
    assert_eq!(
        (only(&report).kind, only(&report).fault),
        (Some("ignored"), Fault::Peer)
    );
}
