//! What reads and disks may show of events that hold secrets.

use std::collections::{BTreeMap, BTreeSet};

use quorlog_core::model::{Event, StoredEvent, Tag};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Every secret starts with this byte, so a search looks closer at few places.
const SIGN: u8 = 0xe5;
pub(super) const CUSTOMERS: u64 = 5;

/// It has no repeats for compression to hide.
fn secret(number: u64) -> [u8; 8] {
    let mut bytes = xxh3_64_with_seed(&number.to_le_bytes(), SIGN.into()).to_le_bytes();
    bytes[0] = SIGN;
    bytes
}

/// Between random bytes, so that compression does not take its ends for the repeat of another's.
fn wrapped(number: u64) -> Vec<u8> {
    let around = xxh3_64_with_seed(&number.to_le_bytes(), 0).to_le_bytes();
    [&around[..3], &secret(number), &around[3..6]].concat()
}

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

/// The secrets of some events.
#[derive(Clone, Default)]
pub(super) struct Secrets(BTreeMap<[u8; 8], u64>);

impl Secrets {
    pub fn add(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.0.extend(numbers.into_iter().map(|number| (secret(number), number)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An event whose secret is in `bytes`.
    pub fn find(&self, bytes: &[u8]) -> Option<u64> {
        // Much of a disk is zeros, and `contains` passes over those quickly.
        let blocks = (0..).step_by(256).zip(bytes.chunks(256)).filter(|(_, block)| block.contains(&SIGN));
        let places =
            blocks.flat_map(|(start, block)| start..start + block.len()).filter(|at| bytes[*at] == SIGN);
        places.filter_map(|at| self.0.get(bytes[at..].first_chunk::<8>()?)).next().copied()
    }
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
