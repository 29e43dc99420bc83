//! What reads and disks may show of events that hold secrets.

use std::collections::BTreeSet;

use quorlog_core::model::{Event, StoredEvent, Tag};

use crate::secrets::wrapped;

pub(super) const CUSTOMERS: u64 = 5;

pub(super) fn customer(number: u64) -> Tag {
    Tag::new("customer", (number % CUSTOMERS).to_string())
}

/// The event with this number, which an erasure leaves in its version.
pub(super) fn event(number: u64, filler_bytes: usize) -> Event {
    let filler = (0..filler_bytes).map(|at| (at % 7) as u8);
    Event {
        id: format!("person {number}"),
        kind: "noted".to_owned(),
        version: format!("{number}.{filler_bytes}"),
        routing_key: wrapped(number),
        tags: vec![customer(number), Tag::new("shop", "1")],
        payload: filler.chain(wrapped(number)).collect(),
        ..Event::default()
    }
}

fn written(stored: &StoredEvent) -> Option<(u64, Event)> {
    let (number, filler_bytes) = stored.event.version.split_once('.')?;
    let number = number.parse().ok()?;
    Some((number, event(number, filler_bytes.parse().ok()?)))
}

pub(super) fn number(stored: &StoredEvent) -> u64 {
    written(stored).map_or(u64::MAX, |(number, _)| number)
}

/// What has been asked for and answered, of erasing or of removing a tag with it.
#[derive(Clone, Default)]
pub(super) struct Orders {
    /// The events that an answered erasure has covered.
    pub done: BTreeSet<u64>,
    /// Whom and where any erasure has aimed at, answered or not.
    pub customers: BTreeSet<u64>,
    pub positions: BTreeSet<u64>,
}

impl Orders {
    fn allow(&self, is_so: bool, number: u64, position: u64) -> bool {
        let is_aimed_at =
            self.customers.contains(&(number % CUSTOMERS)) || self.positions.contains(&position);
        if is_so { is_aimed_at } else { !self.done.contains(&number) }
    }
}

/// Holds an event that has been read to the orders.
pub(super) fn check(stored: &StoredEvent, erasing: &Orders, untagging: &Orders) -> Result<(), String> {
    let (position, found) = (stored.position.0, &stored.event);
    let (number, mut expected) = written(stored).ok_or_else(|| format!("nobody wrote {stored:?}"))?;
    let (is_erased, is_untagged) = (found.is_erased(), !found.tags.contains(&customer(number)));
    if !erasing.allow(is_erased, number, position) || !untagging.allow(is_untagged, number, position) {
        return Err(format!(
            "event {number} at {position} reads as erased: {is_erased}, untagged: {is_untagged}"
        ));
    }
    expected.timestamp = found.timestamp;
    if is_erased {
        let Event { kind, version, timestamp, tags, .. } = expected;
        let metadata = [(Event::ERASED_KEY.to_owned(), "true".to_owned())].into();
        expected = Event { kind, version, timestamp, tags, metadata, ..Event::default() };
    }
    expected.tags.retain(|tag| !is_untagged || *tag != customer(number));
    if *found == expected { Ok(()) } else { Err(format!("event {number} at {position} reads as {found:?}")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::Secrets;

    #[test]
    fn a_secret_is_found_at_any_offset() {
        let mut secrets = Secrets::default();
        secrets.add([7]);
        for filler_bytes in 0..600 {
            assert_eq!(secrets.find(&event(7, filler_bytes).payload), Some(7));
            assert_eq!(secrets.find(&event(8, filler_bytes).payload), None);
        }
    }

    #[test]
    fn an_event_that_outlives_its_erasure_or_goes_with_none_is_caught() {
        let whole = StoredEvent { event: event(7, 3), ..StoredEvent::default() };
        let erased = StoredEvent { event: whole.event.borrowed().erased().to_event(), ..whole.clone() };
        let (none, done) =
            (Orders::default(), Orders { done: [7].into(), positions: [0].into(), ..Orders::default() });
        assert!(check(&whole, &none, &none).is_ok() && check(&whole, &done, &none).is_err());
        assert!(check(&erased, &done, &none).is_ok() && check(&erased, &none, &none).is_err());
        assert!(check(&erased, &done, &done).is_err());
    }
}
