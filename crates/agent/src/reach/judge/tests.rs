use super::*;

const GATEWAY: usize = 10;
const CLIENT: usize = 11;

fn address(node: usize) -> IpAddr {
    [192, 0, 2, node as u8].into()
}

/// Members 0 and up, on a link whose faults are given round by round.
struct Link {
    judges: Vec<Judge>,
    questions: Vec<usize>,
}

impl Link {
    /// Only the holder, 0, has dealt with the client.
    fn new(members: usize, has_gateway: bool) -> Self {
        let target = |node, level| Target {
            address: address(node),
            level,
        };
        let mut judges = Vec::from_iter((0..members).map(|_| Judge::default()));
        for (me, judge) in judges.iter_mut().enumerate() {
            judge.own_addresses = vec![address(me)];
            judge
                .own_targets
                .extend(has_gateway.then(|| target(GATEWAY, Level::Gateway)));
            judge
                .own_targets
                .push(target(if me == 0 { CLIENT } else { 0 }, Level::Neighbour));
        }
        let mut link = Self {
            judges,
            questions: vec![0; members],
        };
        link.run(5, |_, _| true, |_, _| true);
        link
    }

    /// Returns the first round after which each member would give way, if any.
    fn run(
        &mut self,
        rounds: u32,
        mut carries: impl FnMut(usize, usize) -> bool,
        carries_beacons: impl Fn(usize, usize) -> bool,
    ) -> Vec<Option<u32>> {
        let all = 0..self.judges.len();
        let mut yields = vec![None; all.len()];
        for round in 1..=rounds {
            for me in all.clone() {
                for target in self.judges[me].advance() {
                    self.questions[me] += 1;
                    let node = (0..=CLIENT).find(|it| address(*it) == target).unwrap();
                    if carries(me, node) && carries(node, me) {
                        self.judges[me].handle_answer(target);
                    }
                }
                for peer in all.clone().filter(|it| *it != me) {
                    let report = self.judges[me].report(HostIndex(peer));
                    self.judges[peer].handle_report(HostIndex(me), report);
                    if carries(me, peer) && carries_beacons(me, peer) {
                        self.judges[peer].handle_beacon(HostIndex(me));
                    }
                    if self.judges[me].should_yield_to(HostIndex(peer)) {
                        yields[me].get_or_insert(round);
                    }
                }
            }
        }
        yields
    }

    fn cut_off(&mut self, carries: impl FnMut(usize, usize) -> bool) -> Vec<bool> {
        (self
            .run(200, carries, |_, _| true)
            .iter()
            .map(Option::is_some))
        .collect()
    }
}

#[test]
fn the_member_that_is_cut_off_is_found_soon_and_cleared_when_it_is_back() {
    for (has_gateway, victim) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
        for (sends, hears) in [(false, false), (true, false), (false, true)] {
            let mut link = Link::new(2, has_gateway);
            let carries = |from, to| (from != victim || sends) && (to != victim || hears);
            let yields = link.run(20, carries, |_, _| true);
            assert!(yields[victim].is_some_and(|it| it <= 10), "{yields:?}");
            assert_eq!(yields[1 - victim], None);
            assert!(link.questions[1 - victim] < 15, "{:?}", link.questions);
            link.run(4, |_, _| true, |_, _| true);
            assert!(!link.judges[victim].is_beaten_by(HostIndex(1 - victim)));
        }
    }
}

#[test]
fn the_side_with_the_gateway_wins_a_split_and_a_third_member_is_a_witness() {
    let side = |it| it == 0 || it == CLIENT;
    assert_eq!(
        Link::new(2, true).cut_off(|a, b| side(a) == side(b)),
        [true, false]
    );
    let pair = |it| it == 1 || it == 2;
    assert_eq!(
        Link::new(3, false).cut_off(|a, b| pair(a) && pair(b)),
        [true, false, false]
    );
}

#[test]
fn nobody_is_blamed_for_what_befalls_both() {
    let mut link = Link::new(2, true);
    assert_eq!(
        link.cut_off(|a, b| a != GATEWAY && b != GATEWAY),
        [false; 2]
    );
    assert_eq!(
        link.questions,
        [0, 0],
        "members that hear each other ask nobody"
    );
    assert_eq!(link.cut_off(|_, _| false), [false; 2]);
    assert_eq!(link.judges[0].undecided().count(), 1);
    assert_eq!(link.cut_off(|a, b| a.max(b) >= GATEWAY), [false; 2]);
}

#[test]
fn a_network_that_filters_beacons_moves_nothing_when_others_come_and_go() {
    for seed in 0..200 {
        let (mut link, mut random) = (Link::new(2, seed % 2 == 0), fastrand::Rng::with_seed(seed));
        for _ in 0..20 {
            let down = [GATEWAY, CLIENT].map(|it| random.bool().then_some(it));
            let carries = |a, b| !down.contains(&Some(a)) && !down.contains(&Some(b));
            assert_eq!(
                link.run(random.u32(1..40), carries, |_, _| false),
                [None; 2],
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_lasting_split_does_not_slow_the_next_finding_down() {
    for phase in 0..LEISURE {
        let (mut link, carries) = (Link::new(2, true), |a, b| a != 0 && b != 0);
        link.run(100 + phase, carries, |_, _| true);
        // This is an upgrade, after which it may preempt in 16 rounds.
        link.judges[0] = Link::new(2, true).judges.remove(0);
        assert!(link.run(12, carries, |_, _| true)[0].is_some());

        let mut link = Link::new(2, true);
        link.run(100 + phase, |_, _| true, |_, _| false);
        assert!(link.run(10 + LEISURE, carries, |_, _| false)[0].is_some());
    }
}

#[test]
fn light_loss_convicts_nobody() {
    let (mut link, mut random) = (Link::new(2, true), fastrand::Rng::with_seed(1));
    assert_eq!(
        link.run(50_000, |_, _| random.u8(..10) > 0, |_, _| true),
        [None; 2]
    );
}

#[test]
fn heavy_loss_never_looks_sound_but_a_mended_link_soon_does() {
    for has_gateway in [true, false] {
        let (mut link, mut random) = (Link::new(2, has_gateway), fastrand::Rng::with_seed(1));
        let mut carries = |_, to| to != 0 || random.u8(..100) >= 85;
        link.run(CALM, &mut carries, |_, _| true);
        for round in 0..5000 {
            link.run(1, &mut carries, |_, _| true);
            assert!(link.judges[0].is_troubled(), "round {round}");
        }
        link.run(CALM + MISSED, |_, _| true, |_, _| true);
        assert!(!link.judges[0].is_troubled());
    }
}

#[test]
fn a_network_that_filters_beacons_is_no_lasting_trouble() {
    let mut link = Link::new(2, true);
    link.run(3 * CALM, |_, _| true, |_, _| false);
    assert!(!link.judges[0].is_troubled());
}
