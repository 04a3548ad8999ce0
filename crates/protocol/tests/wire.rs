//! The packet format: what is pinned, what is refused, and what is skipped.

use std::time::Duration;

use safetimer_protocol::wire::{
    AddressGroup, Builder, Entry, Header, Kind, MAX_PACKET, Op, Packet, Record, SlotKey, Span,
    Stage, Standing,
};
use safetimer_protocol::{
    Cause, Claim, ClaimId, Epoch, Force, ForceStage, GenerationId, Incarnation, Key, Position,
    Rejection, Rest, Stance, Stand, Trust, Word,
};

const KEY: Key = Key([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
const ID: Incarnation = Incarnation(0x5152_5354_5556_5758);
const HEADER: Header = Header {
    kind: Kind::SentHeartbeat,
    generation: 3,
    timeout_micros: 200_000,
    digest: 0x1112_1314_1516_1718,
    sender: 0x2122_2324_2526_2728,
    session: 0x3132_3334_3536_3738,
    sequence: 9,
    hardware_address: [2, 0, 0, 0, 0, 0xaa],
};
/// Where the records of [`sample`] start: after the header and one id.
const RECORDS: usize = 64;

fn records() -> [Record; 6] {
    let (id, name, cause) = (ID, "db".parse().unwrap(), Cause::Exited);
    let claim = Claim {
        role: "lead".parse().unwrap(),
        id: ClaimId(0x6162_6364_6566_6768),
        holding: true,
        term: 0,
    };
    let age_millis = 1000;
    [
        Record::Member {
            id,
            age_millis,
            name,
        },
        Record::Claim { id, claim },
        Record::Goodbye { id, cause, name },
        Record::Yield { claim: claim.id },
        Record::Addresses(
            AddressGroup::split(&[SlotKey(0x7172_7374_7576_7778)])
                .next()
                .unwrap(),
        ),
        Record::Stop {
            id,
            cause: Cause::ToldDead,
        },
    ]
}

fn sample() -> Vec<u8> {
    let mut builder = Builder::default();
    assert!(builder.push(Some(ID), &records()));
    builder.finish(&HEADER, &KEY).to_vec()
}

fn quorum_records() -> [Record; 9] {
    let (id, role, nonce, host) = (ID, "db".parse().unwrap(), 0x71, HEADER.sender);
    let epoch = Epoch {
        number: 5,
        owner: id,
    };
    let stand = Stand {
        may_preempt: false,
        addresses: 0,
        rest: Rest::default(),
        promoting: false,
        cut_off: false,
        role,
        version: 2,
        priority: 150,
        stance: Stance::Holding,
        preempts: true,
        epoch: 5,
        successor: host,
    };
    let (session, standing) = (HEADER.session, Standing::Dead(Cause::Unheard));
    [
        Record::Stand { id, stand },
        Record::Switchover { id, to: host },
        Record::Follow {
            nonce,
            session,
            cursor: 6,
        },
        Record::Span(Span {
            nonce,
            from: 6,
            to: 7,
            more: true,
        }),
        Record::Gossip {
            id,
            host,
            standing,
            name: role,
        },
        Record::EpochAsk { nonce, epoch, role },
        Record::EpochTell { nonce, epoch, role },
        Record::FloorAsk { nonce },
        Record::FloorTell {
            nonce,
            highest: 5,
            trust: Trust::FoundedWithYou,
        },
    ]
}

fn entries() -> [Entry; 4] {
    let key = SlotKey(0x4142_4344_4546_4748);
    let answer = Entry {
        granted: Some(0x0304_0000_0102),
        cookie: 9,
        ..Entry::ask(Op::Take, key, ID.0)
    };
    [
        Entry {
            silence: Duration::from_micros(5),
            others: Duration::from_micros(6),
            sealed: true,
            ..Entry::ask(Op::Seal, key, 0)
        },
        answer,
        Entry::release(key, ID.0, Cause::Left),
        Entry::ask(Op::Retire, key, 0),
    ]
}

fn quorum_sample(kind: Kind) -> Vec<u8> {
    let mut builder = Builder::default();
    assert!(builder.push_entries(&entries(), &quorum_records()));
    builder.finish(&Header { kind, ..HEADER }, &KEY).to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Pads the bytes, and gives them a true length and tag.
fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let length = bytes.len() as u16 + 8;
    bytes[6..8].copy_from_slice(&length.to_le_bytes());
    bytes.extend(KEY.tag(&bytes).to_le_bytes());
    bytes
}

fn unsealed() -> Vec<u8> {
    let mut bytes = sample();
    bytes.truncate(bytes.len() - 8);
    bytes
}

#[test]
fn the_tag_is_siphash_2_4() {
    // From the appendix of the SipHash paper, and the first of its reference vectors.
    let message: Vec<u8> = (0..15).collect();
    assert_eq!(KEY.tag(&message), 0xa129_ca61_49be_45e5);
    assert_eq!(KEY.tag(&[]), 0x726f_db47_dd0e_0e31);
}

#[test]
fn a_packet_survives_the_round_trip() {
    let bytes = sample();
    let packet = Packet::decode(&bytes, &KEY).unwrap();
    assert_eq!(packet.header, HEADER);
    assert_eq!(packet.ids().collect::<Vec<_>>(), [ID]);
    assert_eq!(packet.records().collect::<Vec<_>>(), records());
}

#[test]
fn version_2_is_pinned_byte_for_byte() {
    #[rustfmt::skip]
    let expected = [
        "53544d52 02 01 a000",                                    // magic, version, kind, length
        "03000000 400d0300",                                      // generation, timeout
        "1817161514131211 2827262524232221",                      // digest, sender
        "3837363534333231 0900000000000000",                      // session, sequence
        "0200000000aa 0100 5857565554535251",                     // address, one id
        "01 13 5857565554535251 e803000000000000 02 6462",        // member
        "02 16 5857565554535251 6867666564636261 01 04 6c656164", // claim
        "03 0c 5857565554535251 01 02 6462",                      // goodbye
        "04 08 6867666564636261",                                 // yield
        "0f 05 7877767574",                                 // address
        "05 09 5857565554535251 0c",                              // stop
        "00",                                           // padding
        "69270baf52d24585",                                       // tag
    ];
    assert_eq!(hex(&sample()), expected.concat().replace(' ', ""));
}

#[test]
fn each_kind_of_quorum_packet_survives_the_round_trip() {
    for (code, kind) in (4..).zip([
        Kind::QuorumHeartbeat,
        Kind::Ack,
        Kind::Question,
        Kind::Reply,
    ]) {
        let bytes = quorum_sample(kind);
        let packet = Packet::decode(&bytes, &KEY).unwrap();
        assert_eq!((bytes[5], packet.header.kind), (code, kind));
        assert_eq!(Vec::from_iter(packet.entries()), entries());
        assert_eq!(Vec::from_iter(packet.records()), quorum_records());
    }
}

#[test]
fn version_2_of_quorum_is_pinned_byte_for_byte() {
    #[rustfmt::skip]
    let expected = [
        "53544d52 02 04 a001 03000000 400d0300",                         // as above, but a heartbeat
        "1817161514131211 2827262524232221",
        "3837363534333231 0900000000000000",
        "0200000000aa 1000",                                             // 16 words of entries
        "4847464544434241 0000000000000000 05000000 06000000",           // seal: key, id, silences
        "04 04 00 00 00000000",                                          // op, flags, cause, cookie
        "4847464544434241 5857565554535251 02010000 04030000",           // a grant and its token
        "01 01 00 00 09000000",
        "4847464544434241 5857565554535251 00000000 00000000",           // release
        "02 02 02 00 00000000",
        "4847464544434241 0000000000000000 00000000 00000000",           // retire
        "03 00 00 00 00000000",
        "06 22 5857565554535251 0500000000000000 2827262524232221",      // stand
        "02000000 96 03 01 02 6462",
        "07 10 5857565554535251 2827262524232221",                       // switchover
        "08 18 7100000000000000 3837363534333231 0600000000000000",      // follow
        "09 19 7100000000000000 0600000000000000 0700000000000000 01",   // span
        "0a 15 5857565554535251 2827262524232221 02 10 02 6462",         // gossip
        "0b 1b 7100000000000000 0500000000000000 5857565554535251 02 6462", // epoch ask
        "0c 1b 7100000000000000 0500000000000000 5857565554535251 02 6462", // epoch tell
        "0d 08 7100000000000000",                                        // floor ask
        "0e 11 7100000000000000 0500000000000000 02",                    // floor tell
        "00000000000000",                                                // padding
        "f52428fd9fb2c38e",                                              // tag
    ];
    assert_eq!(
        hex(&quorum_sample(Kind::QuorumHeartbeat)),
        expected.concat().replace(' ', "")
    );
}

#[test]
fn slot_keys_are_pinned_and_differ_by_kind() {
    let keys =
        [SlotKey::member, SlotKey::role, SlotKey::host].map(|of| of("db".parse().unwrap()).0);
    assert_eq!(
        keys,
        [
            0xc90c_e0c3_ee61_c67d,
            0x6d42_af1b_495e_73e0,
            0xc907_e965_6ebb_1f4b
        ]
    );
}

#[test]
fn a_silence_is_never_rounded_up_or_wrapped() {
    let mut entry = entries()[0];
    (entry.silence, entry.others) = (Duration::from_nanos(1999), Duration::from_secs(5000));
    let mut builder = Builder::default();
    assert!(builder.push_entries(&[entry], &[]));
    let packet = Packet::decode(builder.finish(&HEADER, &KEY), &KEY).unwrap();
    let read = packet.entries().next().unwrap();
    assert_eq!(
        [read.silence, read.others].map(|it| it.as_micros()),
        [1, u32::MAX.into()]
    );
}

#[test]
fn every_truncation_extension_and_bit_flip_is_rejected() {
    let bytes = sample();
    for length in 0..bytes.len() {
        let outcome = Packet::decode(&bytes[..length], &KEY);
        assert_eq!(outcome.err(), Some(Rejection::Malformed), "{length} bytes");
    }
    let longer = [&bytes[..], &[0; 8]].concat();
    assert_eq!(
        Packet::decode(&longer, &KEY).err(),
        Some(Rejection::Malformed)
    );
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Packet::decode(&damaged, &KEY).is_err(), "bit {bit}");
    }
}

#[test]
fn a_rejection_says_what_is_wrong() {
    let with = |place: usize, byte: u8| {
        let mut bytes = unsealed();
        bytes[place] = byte;
        Packet::decode(&seal(bytes), &KEY).err()
    };
    assert_eq!(with(4, 1), Some(Rejection::Version));
    assert_eq!(with(5, 9), Some(Rejection::Version), "an unknown kind");
    assert_eq!(with(54, 200), Some(Rejection::Malformed), "too many ids");
    let wrong_key = Packet::decode(&sample(), &Key([1; 16])).err();
    assert_eq!(wrong_key, Some(Rejection::Unauthentic));
}

#[test]
fn unknown_records_fields_and_causes_are_tolerated() {
    let mut bytes = unsealed();
    let unknown = [&[200, 12][..], &[0xee; 12]].concat();
    let longer_stop = [&[5, 11][..], &ID.0.to_le_bytes(), &[250, 0xee, 0xee]].concat();
    bytes.splice(RECORDS..RECORDS, [unknown, longer_stop].concat());
    let bytes = seal(bytes);
    let read: Vec<Record> = Packet::decode(&bytes, &KEY).unwrap().records().collect();
    let (id, cause) = (ID, Cause::Unknown);
    assert_eq!(read[0], Record::Stop { id, cause });
    assert_eq!(read[1..], records());
}

#[test]
fn a_full_packet_refuses_more_and_keeps_what_it_has() {
    let mut builder = Builder::default();
    let fitted = (0..)
        .take_while(|_| builder.push(Some(ID), &records()))
        .count();
    let bytes = builder.finish(&HEADER, &KEY);
    assert!((MAX_PACKET - 100..=MAX_PACKET).contains(&bytes.len()));
    let packet = Packet::decode(bytes, &KEY).unwrap();
    assert_eq!(packet.ids().count(), fitted);
    assert_eq!(packet.records().count(), fitted * records().len());
}

#[test]
fn random_bytes_never_panic_even_under_a_true_tag() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut records = 0;
    for _ in 0..5000 {
        let mut noise = vec![0; rng.usize(..MAX_PACKET + 64)];
        rng.fill(&mut noise);
        assert!(Packet::decode(&noise, &KEY).is_err());
        let mut bytes = if rng.bool() {
            sample()
        } else {
            quorum_sample(Kind::QuorumHeartbeat)
        };
        let known = bytes.len() - 8;
        bytes.splice(known.., noise);
        for _ in 0..rng.u8(..8) {
            bytes[rng.usize(4..known)] = rng.u8(..);
        }
        if let Ok(packet) = Packet::decode(&seal(bytes), &KEY) {
            assert!(packet.ids().count() * 8 < MAX_PACKET);
            assert!(packet.entries().count() * 32 < MAX_PACKET);
            records += packet.records().count();
        }
    }
    assert!(records > 5000, "the noise must get past the tag");
}

#[test]
fn a_stands_optional_parts_leave_its_other_fields_in_place() {
    let Record::Stand { id, mut stand } = quorum_records()[0] else {
        unreachable!()
    };
    (stand.may_preempt, stand.rest, stand.addresses) = (true, Rest::AddressTaken, 0x1234);
    let (record, mut builder) = (Record::Stand { id, stand }, Builder::default());
    assert!(builder.push(None, &[record]));
    let bytes = builder.finish(&HEADER, &KEY);
    assert!(hex(bytes).contains(&format!("5902{}3412", hex(b"db"))));
    let records = Packet::decode(bytes, &KEY).unwrap().records();
    assert_eq!(Vec::from_iter(records), [record]);
}

#[test]
fn a_stopping_agents_record_reads_back() {
    let (record, mut builder) = (Record::Stopping { members: 2 }, Builder::default());
    assert!(builder.push(None, &[record]));
    let bytes = builder.finish(&HEADER, &KEY);
    assert!(hex(bytes).contains("10080200000000000000"));
    let records = Packet::decode(bytes, &KEY).unwrap().records();
    assert_eq!(Vec::from_iter(records), [record]);
}

#[test]
fn a_stage_comes_back_as_it_was_sent() {
    let id = |number| GenerationId {
        number,
        digest: u64::MAX - u64::from(number),
    };
    for (flags, stage) in (0..16).zip([ForceStage::Alone, ForceStage::Over].repeat(8)) {
        let [asks, whole, closed, warm] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
        let position = Position {
            base: whole.then_some(id(0)),
            next: closed.then_some(id(2)),
            closed,
            force: Force {
                stamp: 7,
                stage,
                survivor: 8,
            },
            ..Position::default()
        };
        let word = Word {
            position,
            whole,
            highest: 9,
        };
        let (nonce, file, mut builder) = (5, id(3), Builder::default());
        let stage = Stage { word, file, warm };
        let record = Record::Stage { nonce, asks, stage };
        assert!(builder.push(None, &[record]));
        let packet = Packet::decode(builder.finish(&HEADER, &KEY), &KEY).unwrap();
        assert_eq!(Vec::from_iter(packet.records()), [record]);
    }
}
