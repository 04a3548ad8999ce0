use safetimer_protocol::{MAX_LEDGER_ROLES, Rule, Timing};

use super::*;

fn cluster(millis: u64, hosts: [&str; 3]) -> Cluster {
    let timing = Timing::with_defaults(Rule::Quorum, Duration::from_millis(millis));
    let hosts = hosts.map(|name| name.parse().unwrap());
    Cluster::plain(timing, Key([1; 16]), hosts.into(), 3, 0)
}

fn open(dir: &Path) -> (LedgerFile, Ledger) {
    LedgerFile::open(dir, &cluster(200, ["a", "b", "c"])).unwrap()
}

fn ledger(number: u64) -> Ledger {
    let owner = Incarnation(0xab);
    Ledger {
        whole: true,
        floor: 3,
        roles: [("db".parse().unwrap(), Epoch { number, owner })].into(),
        position: Position {
            base: Some(cluster(200, ["a", "b", "c"]).file().id()),
            ..Position::default()
        },
    }
}

#[test]
fn a_file_of_version_1_is_read() {
    let dir = tempfile::tempdir().unwrap();
    let json = r#"{"serial":4,"host":"a","watchers":["a","b","c"],"generation":1,"hold_micros":240000,"whole":true,"floor":3,"roles":{"db":[7,"00000000000000ab"]}}"#;
    let text = format!("safetimer-epochs 1 6d6fb53f1646b2ab\n{json}\n");
    fs::write(dir.path().join("epochs"), text).unwrap();
    assert_eq!(open(dir.path()).1, ledger(7));
}

#[test]
fn a_write_that_stops_at_any_byte_leaves_the_old_ledger_or_the_new() {
    let dir = tempfile::tempdir().unwrap();
    let (path, (mut file, blank)) = (dir.path().join("epochs"), open(dir.path()));
    assert!(!blank.whole);
    let mut image = |number| {
        file.save(&ledger(number)).unwrap();
        fs::read(&path).unwrap()
    };
    let (old, new) = (image(9), image(10));
    for (copy, stop) in (0..800).flat_map(|stop| [(0, stop), (COPY, stop)]) {
        fs::write(&path, [&new[..copy + stop], &old[copy + stop..]].concat()).unwrap();
        let found = read(&path).unwrap().unwrap().1.ledger();
        assert!(
            found == ledger(10) || (copy == 0 && found == ledger(9)),
            "{copy} + {stop}"
        );
    }
}

#[test]
fn a_damaged_file_is_kept_and_a_later_one_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("epochs");
    fs::write(&path, "safetimer-epochs 2 x\n").unwrap();
    let refused = LedgerFile::open(dir.path(), &cluster(200, ["a", "b", "c"]));
    assert!(format!("{:#}", refused.err().unwrap()).contains("upgrade"));
    fs::write(&path, "junk").unwrap();
    assert_eq!(open(dir.path()).1, Ledger::default());
    assert_eq!(fs::read(path.with_extension("damaged")).unwrap(), b"junk");
}

#[test]
fn other_watchers_make_it_blank_and_a_shorter_timeout_waits_out_the_longer() {
    let dir = tempfile::tempdir().unwrap();
    open(dir.path()).0.save(&ledger(9)).unwrap();
    assert_eq!(open(dir.path()).0.longer_hold(), Duration::ZERO);
    for _restart in 0..2 {
        let (file, found) = LedgerFile::open(dir.path(), &cluster(100, ["a", "b", "d"])).unwrap();
        assert_eq!((found.whole, found.highest()), (false, 9));
        assert!(file.longer_hold() > Duration::from_millis(119));
    }
}

#[test]
fn the_most_roles_with_the_longest_names_fit() {
    let dir = tempfile::tempdir().unwrap();
    let epoch = Epoch {
        number: u64::MAX,
        owner: Incarnation(1),
    };
    let roles = (0..MAX_LEDGER_ROLES).map(|n| (format!("{n:063}").parse().unwrap(), epoch));
    let full = Ledger {
        roles: roles.collect(),
        ..ledger(0)
    };
    open(dir.path()).0.save(&full).unwrap();
    assert_eq!(open(dir.path()).1, full);
}
