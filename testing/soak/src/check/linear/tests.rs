use super::*;

/// Times are in seconds. Only a write can lack a reply.
#[derive(Clone, Copy, Debug)]
struct Operation {
    value: Value,
    wrote: bool,
    invoked: u64,
    returned: Option<u64>,
}

fn write(value: Value, invoked: u64, returned: impl Into<Option<u64>>) -> Operation {
    Operation {
        value,
        wrote: true,
        invoked,
        returned: returned.into(),
    }
}

fn read(value: Value, invoked: u64, returned: u64) -> Operation {
    Operation {
        wrote: false,
        ..write(value, invoked, returned)
    }
}

fn feed(linear: &mut Linear, history: &[Operation]) -> usize {
    for it in history.iter().filter(|it| it.wrote) {
        let (value, invoked) = (it.value, Duration::from_secs(it.invoked));
        linear.record(Step::Offered { value, invoked });
    }
    let mut violations = 0;
    for it in history {
        if let Some(returned) = it.returned.map(Duration::from_secs) {
            let (value, wrote, invoked) = (it.value, it.wrote, Duration::from_secs(it.invoked));
            linear.record(Step::Returned {
                value,
                wrote,
                invoked,
                returned,
            });
            violations += linear.check().len();
        }
    }
    violations
}

fn violations(history: &[Operation]) -> usize {
    feed(&mut Linear::new(), history)
}

/// The definition: tries every order that respects real time.
fn has_an_order(value: Value, left: &[Operation]) -> bool {
    left.iter().all(|it| it.returned.is_none())
        || left.iter().enumerate().any(|(position, next)| {
            let rest = [&left[..position], &left[position + 1..]].concat();
            (next.wrote || next.value == value)
                && rest
                    .iter()
                    .all(|it| it.returned.is_none_or(|at| at >= next.invoked))
                && has_an_order(next.value, &rest)
        })
}

#[test]
fn it_agrees_with_a_search_of_every_order() {
    let (mut random, mut verdicts) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..5000 {
        let history = Vec::from_iter((1..=6).map(|number| {
            let invoked = random.u64(1..12);
            let returned = invoked + random.u64(..8);
            match number {
                ..=3 => write(number, invoked, (random.u8(..4) > 0).then_some(returned)),
                _ => read(random.u64(..=3), invoked, returned),
            }
        }));
        let expected = has_an_order(0, &history);
        assert_eq!(violations(&history) == 0, expected, "{history:?}");
        verdicts[usize::from(expected)] += 1;
    }
    assert!(verdicts.iter().all(|count| *count > 500), "{verdicts:?}");
}

#[test]
fn a_stale_value_counts_once() {
    let writes = [write(1, 1, 2), write(2, 3, 4), write(3, 5, 6)];
    assert_eq!(
        violations(&[&writes[..], &[read(1, 7, 8), read(1, 9, 10)]].concat()),
        1
    );
}

#[test]
fn a_value_outlasts_any_outage() {
    assert_eq!(
        violations(&[write(1, 1, 2), write(2, 900, 902), read(1, 901, 903)]),
        0
    );
}

#[test]
fn old_values_are_forgotten_and_still_stale() {
    let mut linear = Linear::new();
    for value in 1..1000 {
        assert_eq!(
            feed(&mut linear, &[write(value, value * 2, value * 2 + 1)]),
            0
        );
    }
    assert!(linear.groups.len() < 50);
    assert_eq!(feed(&mut linear, &[read(5, 2000, 2001)]), 1);
}
