//! Filters, queries and lane keys, through their public interface.

mod axon;
mod costs;
mod ensql;
mod lanes;
mod paths;

use quickcheck::{Gen, QuickCheck};

use crate::filter::FilterError;
use crate::model::{Event, Position, StoredEvent, Tag, Timestamp};

const PAYLOAD: &str = r#"{"seats":12,"price":9.5,"name":"Zoë's 100%","open":true,"room":{"floor":2},
    "days":["mon","tue"],"gone":null,"big":9007199254740993,"region":"payload"}"#;

fn sample() -> StoredEvent {
    let metadata = [("region", "eu"), ("retries", "10"), ("trace-id", "t1"), ("a.b", "true")];
    let event = Event {
        id: "e1".into(),
        kind: "CourseOpened".into(),
        version: "1.20.3".into(),
        timestamp: Timestamp(5000),
        metadata: metadata.map(|(key, value)| (key.into(), value.into())).into(),
        tags: vec![Tag::new("course", "c1"), Tag::new("student", "s1"), Tag::new("student", "s2")],
        payload: PAYLOAD.into(),
        ..Event::default()
    };
    StoredEvent { position: Position(42), committed: Timestamp(6000), counter: 7, event }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, FilterError>, column: usize, words: &str) {
    let error = result.err().expect(words);
    assert!(error.column == column && error.problem.contains(words), "{error}; wanted {column}, {words}");
}

/// Splices pieces of `valid` texts and stray characters into one another. `attempt` must not panic, and
/// must refuse with a column in the text and a message fit for a terminal.
fn check_mutations(valid: &[String], attempt: impl Fn(&str) -> Result<bool, FilterError>) {
    let strays: Vec<char> = "()[]\"'\\.,-?$:*% 09eé\u{0}\n\u{1b}\u{a0}😀".chars().collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..10_000 {
        let mut text: Vec<char> = valid[rng.usize(..valid.len())].chars().collect();
        for _ in 0..rng.u8(1..3) {
            let other = valid[rng.usize(..valid.len())].chars().skip(rng.usize(..40)).take(rng.usize(..12));
            let piece: Vec<char> =
                if rng.bool() { other.collect() } else { vec![strays[rng.usize(..strays.len())]] };
            let at = rng.usize(..=text.len());
            text.splice(at..text.len().min(at + rng.usize(..4)), piece);
        }
        match attempt(&String::from_iter(&text)) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(
                error.column <= text.len() + 1 && !error.problem.contains(char::is_control),
                "{error:?}"
            ),
        }
    }
    assert!(accepted > 500, "only {accepted} texts reached evaluation");
}

fn seeded() -> QuickCheck {
    QuickCheck::new().rng(Gen::from_size_and_seed(40, 1)).tests(2000)
}
