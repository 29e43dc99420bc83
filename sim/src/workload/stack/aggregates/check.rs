//! Holds what the clients of the aggregate store saw against the log as it is at the end.

use std::collections::{BTreeMap, BTreeSet};

use quorlog_proto::axon::event::{Event, EventWithToken};

/// The type of the events that timers append, whose timestamps are the server's.
pub(super) const SCHEDULED: &str = "Scheduled";

/// What clients had been told of an aggregate when a call began.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Known {
    /// It had at least this many events.
    pub events: i64,
    /// A snapshot covered at least this many.
    pub covered: i64,
}

#[derive(Debug)]
pub(super) enum Ending {
    Stored {
        head: i64,
    },
    /// `made` is how many events had been made by the time of the answer.
    Conflict {
        known: BTreeMap<String, Known>,
        made: usize,
    },
    Refused,
    Unknown,
}

#[derive(Debug)]
pub(super) enum Call {
    Append {
        events: Vec<Event>,
        ending: Ending,
    },
    Load {
        id: String,
        known: Known,
        from_snapshot: bool,
        found: Vec<Event>,
    },
    Highest {
        id: String,
        known: Known,
        highest: i64,
    },
    /// `seen` is a head that a client had been told of.
    Tokens {
        seen: i64,
        first: i64,
        earliest: i64,
        last: i64,
    },
    Track {
        from: i64,
        found: Vec<EventWithToken>,
    },
}

/// The snapshot that clients make of an aggregate whose last event is `last`, as the server returns it.
pub(super) fn snapshot_after(last: &Event) -> Event {
    Event { snapshot: true, ..last.clone() }
}

type Chains<'a> = BTreeMap<&'a str, Vec<Event>>;

/// Gives the number of calls checked.
pub(super) fn check(log: &[Event], calls: &[Call]) -> Result<usize, String> {
    let (mut chains, mut seen) = (Chains::new(), BTreeSet::new());
    for (position, event) in log.iter().enumerate() {
        if !seen.insert(&event.message_identifier) {
            return Err(format!("the event at {position} is stored twice: {event:?}"));
        }
        let chain = chains.entry(&event.aggregate_identifier).or_default();
        if !event.aggregate_identifier.is_empty() && event.aggregate_sequence_number != chain.len() as i64 {
            return Err(format!("the event at {position} should have the number {}: {event:?}", chain.len()));
        }
        chain.push(event.clone());
    }
    match calls.iter().find(|call| !fits(call, log, &chains)) {
        Some(call) => Err(format!("this does not fit the log: {call:?}")),
        None => Ok(calls.len()),
    }
}

fn fits(call: &Call, log: &[Event], chains: &Chains) -> bool {
    let chain = |id: &str| chains.get(id).map_or(&[][..], Vec::as_slice);
    match call {
        Call::Append { events, ending } => {
            let first = log.iter().position(|stored| events.contains(stored));
            let is_whole = first.is_some_and(|first| log[first..].starts_with(events));
            match ending {
                Ending::Stored { head } => {
                    is_whole && first == usize::try_from(head - events.len() as i64).ok()
                }
                Ending::Unknown => is_whole || first.is_none(),
                Ending::Refused => first.is_none(),
                Ending::Conflict { known, made } => {
                    let mut ids = BTreeSet::from([""]);
                    let mut firsts = events.iter().filter(|event| ids.insert(&event.aggregate_identifier));
                    let may_be_wrong = |event: &Event| {
                        let (id, number) = (&event.aggregate_identifier, event.aggregate_sequence_number);
                        let rival = chain(id).get(number as usize);
                        number > known.get(id).map_or(0, |known| known.events)
                            || rival.is_some_and(|rival| {
                                rival.message_identifier.parse().is_ok_and(|it: usize| it < *made)
                            })
                    };
                    first.is_none() && firsts.any(may_be_wrong)
                }
            }
        }
        Call::Load { id, known, from_snapshot, found } => {
            let snapshot = found.first().filter(|first| first.snapshot);
            let covered = snapshot.map_or(0, |snapshot| snapshot.aggregate_sequence_number + 1);
            let events = &found[usize::from(snapshot.is_some())..];
            let Some((before, after)) = chain(id).split_at_checked(covered as usize) else { return false };
            before.last().map(snapshot_after).as_ref() == snapshot
                && if *from_snapshot { covered >= known.covered } else { covered == 0 }
                && after.starts_with(events)
                && covered + events.len() as i64 >= known.events
        }
        Call::Highest { id, known, highest } => {
            (known.events..=chain(id).len() as i64).contains(&(highest + 1))
        }
        Call::Tokens { seen, first, earliest, last } => {
            (*first, *earliest) == (0, 0) && (*seen..=log.len() as i64).contains(&(last + 1))
        }
        Call::Track { from, found } => found.iter().zip(*from..).all(|(tracked, token)| {
            let mut event = tracked.event.clone().unwrap_or_default();
            if event.payload.as_ref().is_some_and(|payload| payload.r#type == SCHEDULED) {
                event.timestamp = 0;
            }
            tracked.token == token && log.get(token as usize) == Some(&event)
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(serial: usize, number: i64) -> Event {
        let (message_identifier, aggregate_identifier) = (serial.to_string(), "a".into());
        Event {
            message_identifier,
            aggregate_identifier,
            aggregate_sequence_number: number,
            ..Event::default()
        }
    }

    #[test]
    fn each_kind_of_wrong_answer_is_found() {
        let log = [event(0, 0), event(1, 1), event(5, 2)];
        let load = |events, covered, found: &[Event]| Call::Load {
            id: "a".into(),
            known: Known { events, covered },
            from_snapshot: true,
            found: found.to_vec(),
        };
        let append = |events: &[Event], ending| Call::Append { events: events.to_vec(), ending };
        let conflict =
            |made| Ending::Conflict { known: [("a".into(), Known { events: 2, covered: 0 })].into(), made };
        let highest =
            |highest| Call::Highest { id: "a".into(), known: Known { events: 2, covered: 0 }, highest };
        let track = |token| Call::Track {
            from: 1,
            found: vec![EventWithToken { token, event: Some(log[token as usize].clone()) }],
        };
        let saved = snapshot_after(&log[0]);
        for (good, bad) in [
            (append(&log[..2], Ending::Stored { head: 2 }), append(&log[..2], Ending::Stored { head: 3 })),
            (append(&log[1..], Ending::Unknown), append(&[event(5, 2), event(6, 3)], Ending::Unknown)),
            (append(&[event(6, 3)], Ending::Refused), append(&log[2..], Ending::Refused)),
            (append(&[event(4, 2)], conflict(6)), append(&[event(4, 2)], conflict(5))),
            (load(2, 0, &log[..2]), load(3, 0, &log[..2])),
            (load(2, 1, &[saved.clone(), log[1].clone()]), load(2, 1, &[saved.clone(), log[2].clone()])),
            (load(1, 1, std::slice::from_ref(&saved)), load(1, 1, &log[..1])),
            (highest(1), highest(0)),
            (track(1), track(2)),
        ] {
            assert_eq!(check(&log, &[good]), Ok(1));
            assert!(check(&log, std::slice::from_ref(&bad)).is_err(), "{bad:?}");
        }
        assert!(check(&[event(0, 0), event(1, 0)], &[]).is_err() && check(&[event(0, 1)], &[]).is_err());
    }
}
