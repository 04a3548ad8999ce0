use safetimer_protocol::{Cause, ClaimId, Doubt, Stance, Verdict};

use super::*;

/// Once agents of a release send it, it must never be edited.
const VERSION_2: &str = r#"{"lost_at":5,"fence":7,"later":"is ignored",
  "hosts":[["a","192.0.2.1"],["b","192.0.2.2"]],
  "node":{"maintenance":true,
    "ledger":{"whole":true,"floor":3,"roles":{"db":{"number":9,"owner":18446744073709551615}}},
    "known":[
      [{"id":18446744073709551615,"name":"a","host":0,"verdict":"Alive","heard":4},
       {"role":"db","version":2,"priority":100,"stance":"Holding","preempts":false,"epoch":9,"successor":0}],
      [{"id":2,"name":"b","host":1,"verdict":{"Dead":"exited"},"heard":3},null],
      [{"id":3,"name":"c","host":null,"verdict":"Suspect","heard":3},null]],
    "locals":[{"birth":{"id":18446744073709551615,"name":"a","born":1,
                        "patience":{"secs":5,"nanos":0}},
      "candidacy":{"role":"db","priority":100,"preempt_after":{"secs":1,"nanos":0},"ready":true},
      "claim":{"role":"db","id":77,"holding":true}}]},
  "members":[{"join":{"name":"a","role":"db","terms":{"addresses":["192.0.2.100/24"]},"uid":0},
    "state":{"attached":true,"extension":[1,12],"role":"db","yielding":null,
             "granted":{"reply":"granted","role":"db","epoch":9}},
    "deadlines":{"beat":[11,"watchdog"],"limit":12},"pid":10,"links":[2],"tokens":[],
    "gate":{"token":1,"member":"a","map_id":4,"cgroup":"/x","cgroup_id":9}}],
  "connections":[["asking",[123]],["watch",[]],
    [{"member":18446744073709551615},[]],[{"role":18446744073709551615},[]]]}"#;

fn read(address_of_b: &str) -> NodeSnapshot {
    let mut snapshot: Snapshot = serde_json::from_str(VERSION_2).unwrap();
    let hosts = [
        ("a", "192.0.2.1"),
        ("new", "192.0.2.9"),
        ("b", address_of_b),
    ];
    let hosts = hosts.map(|(name, address)| (name.parse().unwrap(), address.parse().unwrap()));
    snapshot.adapt(hosts.into()).unwrap();
    snapshot.node
}

#[test]
fn version_2_is_read() {
    let node = read("192.0.2.2");
    let [(holder, stand), (dead, _), (suspect, _)] = node.known[..] else {
        panic!("{node:?}")
    };
    let local = node.locals[0];
    assert_eq!(
        (holder.id, holder.verdict),
        (local.birth.id, Verdict::Alive)
    );
    assert_eq!(
        stand.map(|it| (it.stance, it.epoch)),
        Some((Stance::Holding, 9))
    );
    assert_eq!(local.claim.map(|it| it.id), Some(ClaimId(77)));
    assert_eq!(
        (dead.host, dead.verdict),
        (Some(HostIndex(2)), Verdict::Dead(Cause::Exited))
    );
    assert_eq!(suspect.verdict, Verdict::Suspect(Doubt::Unheard));
    assert_eq!((node.ledger.whole, node.ledger.highest()), (true, 9));
}

#[test]
fn a_claim_still_covers_its_addresses() {
    let local = read("192.0.2.2").locals[0];
    let covered = safetimer_protocol::Addresses::new(["192.0.2.100".parse().unwrap()]);
    assert_eq!(Some(local.birth.addresses), covered);
    assert_eq!(local.candidacy.map(|it| it.addresses), covered);
}

#[test]
fn the_members_of_a_host_that_has_moved_are_of_no_known_host() {
    assert_eq!(read("192.0.2.3").known[1].0.host, None);
}
