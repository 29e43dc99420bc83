//! What workloads check beyond the history: seats, publications, deliveries and copies. Each gives the number
//! of things that it judged, or says what is wrong.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{EventId, Position, Seen, Stored};

pub(super) const BOOKED: &str = "Booked";
pub(super) const RELEASED: &str = "Released";

/// Each seat, which is an event's tags, is booked and released in turn.
pub(super) fn seats(log: &[Stored]) -> Result<usize, String> {
    let mut last = BTreeMap::new();
    for stored in log {
        let Stored { position, event } = stored;
        let before = last.insert(&event.tags, stored);
        if before.map_or(RELEASED, |before| &before.event.kind) == event.kind {
            let since = before.map_or(0, |before| before.position);
            return Err(format!(
                "{:?} is {:?} at {position}, as it has been since {since}",
                event.tags, event.kind
            ));
        }
    }
    Ok(log.len())
}

/// The events of one stream of a publisher that never retries, and their answers.
#[derive(Debug, Default)]
pub(super) struct Burst {
    pub sent: Vec<EventId>,
    pub acked: Vec<EventId>,
    pub refused: Vec<EventId>,
}

impl Burst {
    pub fn of(sent: impl IntoIterator<Item = EventId>) -> Self {
        Self { sent: Vec::from_iter(sent), ..Self::default() }
    }
}

/// The log has each acked event and no refused one, once and in its stream's order, and nothing that was not sent.
/// Each of `subscriptions` is a stretch of the log with no gap.
pub(super) fn published(
    log: &[Stored],
    bursts: &[Burst],
    subscriptions: &[Vec<Seen>],
) -> Result<usize, String> {
    let positions = BTreeMap::from_iter(log.iter().map(|stored| (stored.event.id, stored.position)));
    let mut found = 0;
    for Burst { sent, acked, refused } in bursts {
        let places = Vec::from_iter(sent.iter().filter_map(|id| positions.get(id)));
        if !places.is_sorted() {
            return Err(format!("the events {sent:?} of one stream are at {places:?}"));
        }
        if let Some(id) = acked.iter().find(|id| !positions.contains_key(id)) {
            return Err(format!("event {id} was acked, and is lost"));
        }
        if let Some(id) = refused.iter().find(|id| positions.contains_key(id)) {
            return Err(format!("event {id} was refused, and is at {}", positions[id]));
        }
        found += places.len();
    }
    if found != log.len() {
        return Err(format!("the log has {} events, and only {found} of those that were sent", log.len()));
    }
    for stream in subscriptions {
        let due = stream.first().map_or(0, |first| first.position)..;
        for (due, Seen { position, id, .. }) in due.zip(stream) {
            if *position != due || positions.get(id) != Some(&due) {
                return Err(format!(
                    "a subscriber was due position {due}, and was sent event {id} at {position}"
                ));
            }
        }
    }
    Ok(found + subscriptions.iter().map(Vec::len).sum::<usize>())
}

/// Something that a group's clients did or learnt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// A member was given an event. Before it joined, the group had said that it was done below `floor`.
    Delivered { position: Position, id: EventId, floor: Position },
    /// An ack is about to be sent.
    Acked(Position),
    /// The group said that it is done with everything below this.
    Progress(Position),
}

/// A group that has finished delivered the log's own events, each key's in order, skipped none, and never
/// took back an ack. The steps are in the order of real time.
pub(super) fn group(log: &[Stored], steps: &[Step]) -> Result<usize, String> {
    let mut last_of_key = BTreeMap::new();
    let earlier =
        Vec::from_iter(log.iter().map(|stored| last_of_key.insert(&stored.event.key, stored.position)));
    let (mut delivered, mut acked, mut done) = (BTreeSet::new(), BTreeSet::new(), 0);
    for &step in steps.iter().chain([&Step::Progress(log.len() as u64)]) {
        match step {
            Step::Delivered { position, id, floor } => {
                if log.get(position as usize).is_none_or(|stored| stored.event.id != id) {
                    return Err(format!(
                        "event {id} was delivered at {position}, where the log does not have it"
                    ));
                }
                if position < floor {
                    return Err(format!(
                        "position {position} came again after the group was done below {floor}"
                    ));
                }
                if let Some(earlier) =
                    earlier[position as usize].filter(|earlier| !delivered.contains(earlier))
                {
                    return Err(format!("position {position} overtook {earlier}, which has the same key"));
                }
                delivered.insert(position);
            }
            Step::Acked(position) => drop(acked.insert(position)),
            Step::Progress(next) => {
                if let Some(skipped) = (done..next).find(|position| !acked.contains(position)) {
                    return Err(format!("the group was done below {next}, and nobody had acked {skipped}"));
                }
                done = done.max(next);
            }
        }
    }
    Ok(steps.len())
}

/// The tag of the copy of the input at `position`.
pub(super) fn copy_tag(position: Position) -> String {
    format!("copy={position}")
}

/// The output has one copy of each input, and each key's are in order.
pub(super) fn copies(input: &[Stored], output: &[Stored]) -> Result<usize, String> {
    let mut awaited: BTreeMap<_, _> =
        input.iter().map(|stored| (vec![copy_tag(stored.position)], stored)).collect();
    let mut last_of_key = BTreeMap::new();
    for Stored { position, event } in output {
        let Some(source) = awaited.remove(&event.tags) else {
            return Err(format!("{:?} at {position} is a second copy, or a copy of nothing", event.tags));
        };
        if let Some(later) =
            last_of_key.insert(&source.event.key, source.position).filter(|&last| last > source.position)
        {
            return Err(format!(
                "input {} was copied after {later}, which has the same key",
                source.position
            ));
        }
    }
    match awaited.values().next() {
        Some(missed) => Err(format!("input {} was never copied", missed.position)),
        None => Ok(output.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Event;

    /// Events of one key, each with a type and a tag. Their ids are their positions.
    fn log(events: &[(&str, &str)]) -> Vec<Stored> {
        let stored = |(id, &(kind, tag)): (u64, &(&str, &str))| Stored {
            position: id,
            event: Event { id, kind: kind.into(), tags: vec![tag.into()], key: None },
        };
        (0..).zip(events).map(stored).collect()
    }

    #[test]
    fn a_seat_booked_twice_or_released_while_free_is_rejected() {
        assert_eq!(seats(&log(&[(BOOKED, "a"), (BOOKED, "b"), (RELEASED, "a"), (BOOKED, "a")])), Ok(4));
        assert!(seats(&log(&[(BOOKED, "a"), (BOOKED, "b"), (BOOKED, "a")])).is_err());
        assert!(seats(&log(&[(RELEASED, "a")])).is_err());
    }

    #[test]
    fn a_publication_that_is_lost_invented_reordered_or_skipped_is_rejected() {
        let check = |burst, seen: &[u64]| {
            let seen = seen.iter().map(|&id| Seen { position: id, id, tags: None }).collect();
            published(&log(&[("", ""); 3]), &[burst], &[seen])
        };
        assert_eq!(check(Burst { acked: vec![0], refused: vec![3], ..Burst::of(0..5) }, &[1, 2]), Ok(5));
        assert!(check(Burst { acked: vec![3], ..Burst::of(0..5) }, &[]).is_err());
        assert!(check(Burst { refused: vec![2], ..Burst::of(0..5) }, &[]).is_err());
        assert!(check(Burst::of(0..2), &[]).is_err());
        assert!(check(Burst::of([1, 0, 2]), &[]).is_err());
        assert!(check(Burst::of(0..3), &[0, 2]).is_err());
    }

    #[test]
    fn a_group_that_skips_reorders_invents_or_forgets_is_rejected() {
        let check = |steps: &[Step]| group(&log(&[("", ""); 2]), steps);
        let given = |position, floor| Step::Delivered { position, id: position, floor };
        let acked = Step::Acked;
        assert_eq!(
            check(&[given(0, 0), given(0, 0), acked(0), Step::Progress(1), given(1, 1), acked(1)]),
            Ok(6)
        );
        for (steps, words) in [
            (vec![given(0, 0), acked(0)], "nobody had acked 1"),
            (vec![given(0, 0), Step::Progress(1), acked(0)], "nobody had acked 0"),
            (vec![given(1, 0)], "overtook"),
            (vec![Step::Delivered { position: 0, id: 9, floor: 0 }], "does not have it"),
            (vec![given(0, 0), acked(0), given(0, 1)], "came again"),
        ] {
            assert!(check(&steps).unwrap_err().contains(words), "{words}");
        }
    }

    #[test]
    fn copies_must_be_complete_single_and_in_order() {
        let check = |tags: &[&str]| {
            copies(&log(&[("", ""); 2]), &log(&Vec::from_iter(tags.iter().map(|&tag| ("", tag)))))
        };
        assert_eq!(check(&["copy=0", "copy=1"]), Ok(2));
        assert!(check(&["copy=0"]).unwrap_err().contains("never copied"));
        assert!(check(&["copy=0", "copy=0", "copy=1"]).unwrap_err().contains("second copy"));
        assert!(check(&["copy=1", "copy=0"]).unwrap_err().contains("copied after"));
    }
}
