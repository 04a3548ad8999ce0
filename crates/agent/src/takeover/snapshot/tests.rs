use safetimer_protocol::{HostIndex, Key, Rule, Timing};

use super::*;

/// Agents of this release send it, so it must never be edited.
const VERSION_1: &str = r#"{"lost_at":5,"fence":7,"later":"is ignored",
  "knowledge":{"maintenance":true,"whole":true,"floor":3,"epochs":{"db":[9,18446744073709551615]},
    "known":[
      {"member":"a","host":["a","192.0.2.1"],"incarnation":18446744073709551615,"alive":true,"dead":null,
       "stand":{"role":"db","version":2,"priority":100,"stance":3,"preempts":false,"epoch":9,"successor":0}},
      {"member":"b","host":["b","192.0.2.2"],"incarnation":2,"alive":false,"dead":"exited","stand":null}]},
  "members":[{"gate":{"token":1,"member":"a","map_id":4,"cgroup":"/x","cgroup_id":9},"pid":10,"role":"db",
    "terms":{"addresses":["192.0.2.100/24"]},"links":[2],"deadline":[11,"watchdog"],"limit":12,
    "seat":{"attached":true,"extending":[1,12],"role":"db","yielding":null,
            "granted":{"reply":"granted","role":"db","epoch":9}},
    "life":{"incarnation":18446744073709551615,"born":1,"claim":77,
            "candidacy":{"role":"db","priority":100,"preempt_ms":null,"ready":true}}}],
  "connections":[{"kind":"asking","unread":[123]},{"kind":"watch","unread":[]},
    {"kind":{"member":18446744073709551615},"unread":[]},{"kind":{"role":18446744073709551615},"unread":[]}]}"#;

fn read(address_of_b: &str) -> (Bequest, Resident) {
    let snapshot: Snapshot = serde_json::from_str(VERSION_1).unwrap();
    let cluster = Cluster {
        timing: Timing::with_defaults(Rule::Sent, Duration::from_millis(200)),
        generation: 1,
        key: Key([1; 16]),
        second_key: None,
        hosts: ["a", "new", "b"].map(|it| it.parse().unwrap()).into(),
        watchers: 1,
        me: HostIndex(0),
    };
    let addresses = ["192.0.2.1", "192.0.2.9", address_of_b].map(|it| it.parse().unwrap());
    let resident = snapshot.members[0]
        .life
        .read(cluster.hosts[0], Addresses::NONE)
        .unwrap();
    (
        snapshot.knowledge.read(&cluster, &addresses).unwrap(),
        resident,
    )
}

#[test]
fn version_1_is_read() {
    let (bequest, resident) = read("192.0.2.2");
    let [(holder, stand), (dead, _)] = bequest.known[..] else {
        panic!("{bequest:?}")
    };
    assert_eq!(
        (holder.id, holder.verdict),
        (resident.birth.id, Verdict::Alive)
    );
    assert_eq!(
        stand.map(|it| (it.stance, it.epoch)),
        Some((Stance::Holding, 9))
    );
    assert_eq!(resident.claim.map(|it| it.id), Some(ClaimId(77)));
    assert_eq!(
        (dead.host, dead.verdict),
        (Some(HostIndex(2)), Verdict::Dead(Cause::Exited))
    );
    assert_eq!((bequest.ledger.whole, bequest.ledger.highest()), (true, 9));
}

#[test]
fn the_members_of_a_host_that_has_moved_are_of_no_known_host() {
    assert_eq!(read("192.0.2.3").0.known[1].0.host, None);
}

#[test]
fn what_a_later_version_relies_on_is_refused() {
    let needs = |text: &str| {
        serde_json::from_str::<Snapshot>(text)
            .unwrap()
            .needs
            .check()
    };
    assert!(needs(VERSION_1).is_ok());
    assert!(needs(&VERSION_1.replacen('{', r#"{"needs":["scope"],"#, 1)).is_err());
}
