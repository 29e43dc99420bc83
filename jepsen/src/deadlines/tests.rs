use super::*;
use crate::history::Criterion;

fn logged(id: EventId, kind: &str, timestamp_ms: i64) -> (Event, i64) {
    (Event { id, kind: kind.into(), ..Event::default() }, timestamp_ms)
}

fn stored(cancel: &[&str], schedule: Vec<Timer>) -> Append {
    Append { cancel: cancel.iter().map(|&name| name.into()).collect(), schedule, ending: Ending::Stored }
}

/// Timer 11 fires, 12 is stopped by its condition, 13 is cancelled, 14 repeats and misses two times, and 15 waits.
fn good() -> History {
    let timer = |event, due_ms| Timer { event, due_ms, ..Timer::default() };
    let paid = Some(Query { criteria: vec![Criterion { types: vec!["paid".into()], tags: Vec::new() }] });
    let first = vec![
        Timer { unless: paid.clone(), ..timer(11, 10) },
        Timer { unless: paid.clone(), ..timer(12, 50) },
        Timer { name: Some("a".into()), ..timer(13, 50) },
        Timer { every_ms: Some(20), ..timer(14, 15) },
    ];
    let second = vec![Timer { unless: paid, since_scheduled: true, ..timer(15, 500) }];
    History {
        appends: [(1, stored(&[], first)), (2, stored(&["a"], second))].into(),
        alone: vec![(timer(16, 0), Ending::Unknown), (timer(17, 0), Ending::Refused)],
        log: vec![
            logged(1, "", 0),
            logged(11, "", 10),
            logged(14, "", 16),
            logged(2, "paid", 0),
            logged(14, "", 80),
        ],
        waiting: [(14, 95), (15, 500)].into(),
        latest_ms: 90,
    }
}

#[test]
fn a_good_history_passes() {
    assert_eq!(check(&good()), Ok(9));
}

#[test]
fn each_broken_promise_is_found() {
    type Spoil = fn(&mut History);
    let cases: [(Spoil, &str); 11] = [
        (|history| history.log.push(logged(11, "", 90)), "had ended"),
        (|history| history.log.push(logged(13, "", 90)), "had ended"),
        (|history| history.log.push(logged(17, "", 90)), "had not been stored"),
        (|history| history.log.push(logged(12, "", 90)), "matches its condition"),
        (|history| history.log.push(logged(14, "", 90)), "before its next time"),
        (|history| history.log.push(logged(1, "", 0)), "stored before"),
        (|history| history.appends.extend([(3, stored(&[], Vec::new()))]), "not in the log"),
        (|history| history.waiting.extend([(13, 50)]), "is listed, though"),
        (|history| history.waiting.extend([(14, 100)]), "listed for 100 ms"),
        (|history| history.waiting.retain(|&event, _| event != 15), "is lost"),
        (|history| history.alone[0].1 = Ending::Stored, "is lost"),
    ];
    for (spoil, words) in cases {
        let mut history = good();
        spoil(&mut history);
        let message = check(&history).unwrap_err().message;
        assert!(message.contains(words), "{message}");
    }
}
