use super::*;

/// Each beacon is a host, an epoch, and when it began and was generated.
fn feed(holders: &mut Holders, beacons: &[(&str, u64, u64, u64)]) -> Vec<Kind> {
    for &(host, epoch, began, generated) in beacons {
        let [began, generated] = [began, generated].map(Duration::from_secs);
        holders.record(
            host,
            Beacon {
                began,
                generated,
                epoch: Some(epoch),
            },
        );
    }
    Vec::from_iter(holders.check(true).iter().map(|it| it.kind))
}

#[test]
fn only_a_change_of_host_is_a_failover() {
    let mut holders = Holders::default();
    let beacons = [
        ("a", 1, 1, 2),
        ("b", 2, 4, 5),
        ("a", 1, 1, 3),
        ("b", 7, 6, 7),
    ];
    assert_eq!(feed(&mut holders, &beacons), []);
    assert_eq!((holders.tenures, holders.failovers), (3, 1));
}

#[test]
fn an_overlap_counts_once() {
    let mut holders = Holders::default();
    assert_eq!(feed(&mut holders, &[("a", 1, 1, 2), ("b", 2, 3, 4)]), []);
    assert_eq!(feed(&mut holders, &[("a", 1, 1, 5)]), [Kind::Overlap]);
    assert_eq!(feed(&mut holders, &[("a", 1, 1, 6)]), []);
}

#[test]
fn a_forgotten_holder_that_wakes_is_an_overlap() {
    let mut holders = Holders::default();
    for number in 1..600 {
        assert_eq!(feed(&mut holders, &[("a", number, number, number)]), []);
    }
    assert_eq!(holders.kept.len(), TENURES_KEPT);
    assert_eq!(feed(&mut holders, &[("a", 1, 1, 700)]), [Kind::Overlap]);
}

#[test]
fn an_epoch_may_neither_repeat_nor_fall() {
    let beacons = [("a", 5, 1, 2), ("b", 5, 3, 4), ("c", 4, 5, 6)];
    assert_eq!(feed(&mut Holders::default(), &beacons), [Kind::Epoch; 2]);
}

#[test]
fn the_address_is_misused_only_within_another_hosts_tenure() {
    for (host, generated, seen, expected) in [
        ("b", 11, 12, &[Kind::Address][..]),
        ("a", 11, 12, &[]),
        ("b", 9, 12, &[]),
        ("b", 11, 21, &[]),
    ] {
        let mut holders = Holders::default();
        let [generated, seen] = [generated, seen].map(Duration::from_secs);
        holders.record_squat(Squat {
            host: host.into(),
            generated,
            seen,
        });
        assert_eq!(feed(&mut holders, &[("a", 1, 10, 10)]), []);
        assert_eq!(
            feed(&mut holders, &[("a", 1, 10, 20), ("b", 2, 30, 31)]),
            expected
        );
    }
}
