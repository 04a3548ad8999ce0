use std::collections::HashSet;
use std::net::IpAddr;

use safetimer_kernel::connections::Connection;
use safetimer_protocol::{HostIndex, Name};

use super::*;
use crate::asides::{Aside, Update};
use crate::resets::archive::Archive;
use crate::resets::list::MAX_CONNECTIONS;

const TICK: Duration = Duration::from_millis(10);

fn connection(number: u32) -> Connection {
    let address = |it: u32| match number % 2 {
        0 => IpAddr::from(it.to_be_bytes()),
        _ => IpAddr::from(u128::from(it).to_be_bytes()),
    };
    Connection {
        local: address(1),
        remote: address(number),
        local_port: u16::from(number.is_multiple_of(5)),
        remote_port: u16::MAX,
    }
}

fn contents(list: &List) -> HashSet<Connection> {
    (0..list.extent()).filter_map(|it| list.get(it)).collect()
}

#[test]
fn a_copy_catches_up_after_loss_reordering_replays_and_restarts() {
    let role: Name = "r".repeat(MAX_NAME).parse().unwrap();
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut list, mut stream, mut archive) =
            (List::default(), Stream::default(), Archive::default());
        let (mut now, mut sequence, mut network) = (Instant::ZERO, u64::MAX / 2, Vec::new());
        for tick in 0..400 {
            let is_rough = tick < 150;
            now = now + TICK;
            for _ in 0..if is_rough { 40 } else { 0 } {
                list.open(connection(random.u32(..3000)), true);
                list.close(connection(random.u32(..3000)), now + TICK * 5);
            }
            list.forget_closed(now);
            stream.note_changes(&list.take_changes());
            while let Some(places) = stream.poll(now, &list, (sequence, TICK * 4)) {
                let update = Update {
                    list: u64::MAX,
                    role,
                    sequence,
                    places,
                };
                let bytes = postcard::to_stdvec(&Aside::Update(update.clone())).unwrap();
                assert!(bytes.len() <= MAX_BODY);
                network.push(update);
                sequence += 1;
            }
            if is_rough {
                random.shuffle(&mut network);
                network.retain(|_| random.u8(..4) > 0);
            }
            if is_rough && random.u8(..50) == 0 {
                archive = Archive::default();
            }
            network
                .iter()
                .for_each(|it| archive.update(now, HostIndex(1), it));
            network.retain(|_| is_rough && random.u8(..4) == 0);
            for (_, receipt) in archive.take_receipts() {
                if !is_rough || random.bool() {
                    stream.handle_receipt(&receipt);
                }
            }
        }
        assert!(list.len() > 500);
        assert_eq!(archive.len(), list.len(), "seed {seed}");
        assert_eq!(
            HashSet::from_iter(archive.connections()),
            contents(&list),
            "seed {seed}"
        );
    }
}

#[test]
fn a_short_connection_is_never_sent_and_a_closed_one_lingers() {
    let (mut list, later) = (List::default(), Instant::ZERO + TICK);
    (1..=3).for_each(|it| list.open(connection(it), true));
    list.close(connection(1), later);
    assert_eq!(list.take_changes().len(), 2);
    list.close(connection(2), later);
    assert_eq!((list.forget_closed(Instant::ZERO), list.len()), (later, 2));
    list.forget_closed(later);
    list.close(connection(3), later);
    list.freeze();
    list.forget_closed(later);
    assert_eq!(contents(&list), HashSet::from([connection(3)]));
}

#[test]
fn a_census_adds_at_once_and_removes_only_what_it_misses_twice() {
    let mut list = List::default();
    list.open(connection(1), true);
    list.open(connection(2), false);
    list.compare([connection(3)].into_iter());
    assert_eq!(list.len(), 3);
    list.compare([connection(3)].into_iter());
    assert_eq!(contents(&list), HashSet::from([2, 3].map(connection)));
}

#[test]
fn a_full_list_gives_up_only_what_it_cannot_vouch_for() {
    let (mut list, most) = (List::default(), MAX_CONNECTIONS as u32);
    (0..most + 2).for_each(|it| list.open(connection(it), it != 5));
    assert_eq!(list.len(), MAX_CONNECTIONS);
    assert_eq!(
        [4, 5].map(|it| list.get(it)),
        [4, most].map(|it| Some(connection(it)))
    );
}
