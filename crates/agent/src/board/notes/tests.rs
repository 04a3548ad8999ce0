use super::*;

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn tenure(role: &str, at: u64) -> Tenure {
    let (role, host, id) = (name(role), name(&"h".repeat(63)), Incarnation(at));
    Tenure { role, host, id, at }
}

#[test]
fn the_latest_order_for_a_role_or_for_all_counts_even_if_the_clock_goes_back() {
    let (mut notes, mut clock) = (Notes::default(), 1000);
    for (role, on, paused) in [
        (Some("web"), true, [true, false, false]),
        (None, true, [true, true, true]),
        (Some("db"), false, [true, false, true]),
        (None, false, [false, false, false]),
    ] {
        clock -= 100;
        notes.write(
            Body::Pause {
                role: role.map(name),
                on,
            },
            clock,
        );
        let covered =
            [Some(name("web")), Some(name("db")), None].map(|it| notes.pauses().covers(it));
        assert_eq!(covered, paused, "{role:?} {on}");
    }
}

#[test]
fn hosts_keep_the_same_in_any_order_and_a_role_that_flaps_displaces_no_other() {
    let lost = |role, at, cause: &str| {
        let (tenure, cause) = (tenure(role, at), cause.into());
        let body = Body::Lost(Lost {
            tenure,
            cause,
            detecting_ms: 0.0,
        });
        Note { version: 1, body }
    };
    let mut all = vec![lost("db", 1, "x"), lost("db", 1, "y")];
    all.extend((2..400).map(|at| lost("web", at, "x")));
    let kept = [1, 2].map(|seed| {
        fastrand::Rng::with_seed(seed).shuffle(&mut all);
        let mut notes = Notes::default();
        all.iter().for_each(|it| notes.merge(it.clone(), true));
        Vec::from_iter(notes.all().cloned())
    });
    assert_eq!(kept[0], kept[1]);
    assert_eq!(kept[0].len(), MAX_OF_A_ROLE + 1);
    assert_eq!(kept[0][0], lost("db", 1, "y"));
}

#[test]
fn the_longest_note_is_cut_to_fit() {
    let delay = Delay {
        waking_ms: 1e9 / 3.0,
        sending_ms: 1e9 / 3.0,
        proving_ms: 1e9 / 3.0,
    };
    let body = Body::Ended(Ended {
        tenure: tenure(&"r".repeat(63), u64::MAX),
        cause: "unheard-by-majority".into(),
        detail: Some("é".repeat(500)),
        check_output: Some("\u{1}".repeat(3000)),
        stopping_ms: Some(1e9 / 3.0),
        delay,
    });
    let note = Note {
        version: u64::MAX,
        body: body.fitted(),
    };
    assert!(json(&note).len() <= MAX_LENGTH);
    assert_eq!(
        serde_json::from_str::<Note>(&json(&note))
            .unwrap()
            .body
            .key(),
        note.body.key()
    );
}
