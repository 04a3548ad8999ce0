//! Under `quorum`, an address has one holder, whatever the roles are called.

use std::net::IpAddr;

use safetimer_weakened::*;

use crate::cast::name;
use crate::fleet::{A, B, C, D, Fleet};

/// The member's name is as long as can be, so that its slots take several packets.
fn stand(
    fleet: &mut Fleet,
    host: usize,
    role: &str,
    numbers: impl Iterator<Item = u8>,
) -> Incarnation {
    let addresses = Addresses::new(numbers.map(|it| IpAddr::from([192, 0, 2, it]))).unwrap();
    let candidacy = Candidacy {
        addresses,
        ..Candidacy::new(name(&format!("{role:x<63}")))
    };
    fleet.join(host, &format!("{host:063}"), Some(candidacy))
}

fn holders(fleet: &Fleet) -> Vec<usize> {
    fleet.grants().iter().map(|(_, host, _)| *host).collect()
}

#[test]
fn a_standby_of_another_role_waits_for_the_address_and_says_which() {
    for removed in [None, Some(Safeguard::AddressesExclude)] {
        let mut fleet = Fleet::without(removed);
        let holder = stand(&mut fleet, A, "web", 0..32);
        fleet.run_until(600);
        let id = stand(&mut fleet, D, "other", [99, 31].into_iter());
        fleet.run_until(3000);
        if removed.is_some() {
            return assert_eq!(holders(&fleet), [A, D]);
        }
        assert_eq!(holders(&fleet), [A]);
        let taken = Output::AddressTaken { id, address: 1 };
        assert_eq!(fleet.outputs.iter().filter(|it| it.2 == taken).count(), 1);

        fleet.exit(A, holder);
        fleet.run_until(3070);
        assert_eq!(holders(&fleet), [A, D]);
    }
}

#[test]
fn a_goodbye_frees_all_of_the_most_addresses_at_once() {
    let mut fleet = Fleet::start();
    let holder = stand(&mut fleet, A, "web", 0..32);
    fleet.run_until(600);
    stand(&mut fleet, B, "web", (0..32).rev());
    fleet.run_until(2000);
    fleet.exit(A, holder);
    fleet.run_until(2010);
    assert_eq!(holders(&fleet), [A, B]);
}

#[test]
fn a_standby_that_waited_for_an_address_stands_by_once_its_own_role_has_it() {
    let mut fleet = Fleet::start();
    let old = stand(&mut fleet, A, "old", 0..1);
    fleet.run_until(600);
    let ids = [B, C].map(|host| stand(&mut fleet, host, "web", 0..1));
    fleet.run_until(2000);
    fleet.exit(A, old);
    fleet.run_until(3000);
    let mut stances = ids.map(|id| fleet.agents[A].node.stand_of(id).unwrap().stance as u8);
    stances.sort();
    assert_eq!(stances, [Stance::Ready as u8, Stance::Holding as u8]);
}
