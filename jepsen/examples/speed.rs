//! Times the checkers on a valid history: `cargo run -p jepsen --example speed -- OPERATIONS RUNS`.

use std::time::{Duration, Instant};

use jepsen::history::*;

/// Clients take turns to read the events of a random key, and to append to a key on condition that it is new.
fn history(operations: u64) -> History {
    let (mut recorder, mut rng, now) = (Recorder::default(), fastrand::Rng::with_seed(1), Duration::ZERO);
    let (mut events, mut by_key) = (Vec::new(), vec![None; operations as usize / 2 + 1]);
    let mut in_flight = Vec::new();
    for id in 0..operations {
        let (key, head) = (rng.usize(..by_key.len()), events.len() as u64);
        let event = Event { id, kind: "Claimed".into(), tags: vec![format!("key={key}")], key: None };
        let query =
            Query { criteria: vec![Criterion { tags: event.tags.clone(), types: vec![event.kind.clone()] }] };
        let (call, outcome): (Call, _) = if id % 3 == 0 {
            let found =
                by_key[key].iter().map(|&at| Seen::from(Stored::clone(&events[at as usize]))).collect();
            (Read { query, ..Read::default() }.into(), Outcome::Ok(Found { events: found, head }.into()))
        } else {
            let outcome = match by_key[key] {
                Some(position) => Outcome::Refused(Refusal::Conflict { position: Some(position) }),
                None => {
                    by_key[key] = Some(head);
                    events.push(Stored { position: head, event: event.clone() });
                    Outcome::Ok(Appended { first: head }.into())
                }
            };
            let condition = Some(Condition { query, since: None });
            (Append { events: vec![event], condition, session: None }.into(), outcome)
        };
        in_flight.push((recorder.invoke(now, in_flight.len() as u32, "log", call), outcome));
        if in_flight.len() == 5 || id + 1 == operations {
            in_flight.drain(..).for_each(|(id, outcome)| recorder.complete(now, id, outcome));
        }
    }
    for node in ["n1", "n2", "n3"] {
        let head = events.len() as u64;
        recorder.drained(Drained {
            log: "log".into(),
            node: node.into(),
            tail: 0,
            head,
            events: events.clone(),
        });
    }
    recorder.finish()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1).map(|argument| argument.parse::<u32>());
    let operations = arguments.next().unwrap_or(Ok(1_000_000))?;
    let runs = arguments.next().unwrap_or(Ok(1))?.max(1);
    let history = history(operations.into());
    let start = Instant::now();
    let report = (0..runs).fold(jepsen::Report::default(), |_, _| jepsen::check(&history));
    println!("{report}\n{:?}\n{:.2?} a run", report.checked, start.elapsed() / runs);
    if report.passed() { Ok(()) } else { Err("a valid history was rejected".into()) }
}
