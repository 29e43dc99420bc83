//! How a writer that resumes a session learns whether its input starts with what the session has stored.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Event, EventRef};

/// What the names of the sessions of `quorlog import` start with.
pub const IMPORT_PREFIX: &str = "import-";

/// A hash of consecutive events of one session. Rows hold it, so its definition never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    /// How many events of the session come before these.
    pub from: u64,
    /// How many it covers.
    pub events: u64,
    /// The wrapping sum of their hashes. Each depends on its event's index, so order counts.
    pub sum: u64,
}

impl Digest {
    /// The digest of no events, after the first `from`.
    pub fn empty_at(from: u64) -> Self {
        Self { from, events: 0, sum: 0 }
    }

    /// The index after the last event covered.
    pub fn end(&self) -> u64 {
        self.from + self.events
    }

    /// Covers the next event too.
    pub fn push(&mut self, event: &Event) {
        self.push_ref(&event.borrowed());
    }

    /// As [`Digest::push`], for a borrowed event.
    pub fn push_ref(&mut self, event: &EventRef) {
        self.sum = self.sum.wrapping_add(hash(self.end(), event));
        self.events += 1;
    }

    /// Covers the event before the first too.
    pub fn push_front(&mut self, event: &Event) {
        (self.from, self.events) = (self.from - 1, self.events + 1);
        self.sum = self.sum.wrapping_add(hash(self.from, &event.borrowed()));
    }
}

/// XXH3-64 of each field in turn, seeded with the hash so far. `events.proto` spells it out for other clients.
fn hash(index: u64, event: &EventRef) -> u64 {
    let EventRef {
        id,
        kind,
        version,
        timestamp,
        content_type,
        routing_key,
        metadata,
        tags,
        payload,
        envelope,
    } = event;
    let mut hash = 0;
    let mut add = |bytes: &[u8]| hash = xxh3_64_with_seed(bytes, hash);
    for number in [index, timestamp.0.cast_unsigned(), metadata.len() as u64, tags.len() as u64] {
        add(&number.to_le_bytes());
    }
    for field in
        [id.as_bytes(), kind.as_bytes(), version.as_bytes(), content_type.as_bytes(), routing_key, payload]
    {
        add(field);
    }
    let metadata = metadata.iter().map(|(key, value)| (key.as_bytes(), value.as_bytes()));
    let tags = tags.iter().copied();
    let envelope = envelope.map(|(door, bytes)| (door.as_bytes(), bytes));
    for (first, second) in metadata.chain(tags).chain(envelope) {
        add(first);
        add(second);
    }
    hash
}

/// An input that does not provably start with what its session has stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OtherInput(String);

/// Takes the events that a session has stored off the front of an input, and refuses any other input.
#[derive(Clone, Debug)]
pub struct Resume {
    stored: u64,
    seen: u64,
    /// How many of the first events need no comparing.
    trusted: u64,
    /// Each of the session's digests, and the same of the input so far.
    digests: Vec<(Digest, Digest)>,
}

impl Resume {
    /// For a session that has `stored` events, of which `digests` cover the latest.
    pub fn new(stored: u64, digests: &[Digest]) -> Self {
        let digests = digests.iter().filter(|digest| digest.events > 0);
        let digests = digests.map(|&digest| (digest, Digest::empty_at(digest.from))).collect();
        Self { stored, seen: 0, trusted: 0, digests }
    }

    /// For a caller that has other proof that its first `events` are the session's.
    #[must_use]
    pub fn trusting(mut self, events: u64) -> Self {
        self.digests.retain(|(digest, _)| digest.end() > events);
        Self { trusted: events, ..self }
    }

    /// Whether all that the session has stored has been taken off.
    pub fn is_done(&self) -> bool {
        self.seen == self.stored
    }

    /// Removes the stored ones from the input's next `events`. It leaves none until all have proved equal.
    pub fn skip(&mut self, events: &mut Vec<Event>) -> Result<(), OtherInput> {
        let count = (self.stored - self.seen).min(events.len() as u64);
        for event in events.drain(..count as usize) {
            for (wanted, found) in &mut self.digests {
                if (wanted.from..wanted.end()).contains(&self.seen) {
                    found.push(&event);
                }
            }
            self.seen += 1;
        }
        if self.is_done() { self.finish() } else { Ok(()) }
    }

    /// Call this at the end of the input. It refuses one that is shorter than what is stored.
    pub fn finish(&self) -> Result<(), OtherInput> {
        let [stored, seen] = [self.stored, self.seen]
            .map(|count| format!("{count} event{}", if count == 1 { "" } else { "s" }));
        let advice = "give other input a session of its own";
        Err(OtherInput(if !self.is_done() {
            format!("the session has stored {stored}, but the input has only {seen}; {advice}")
        } else if self.digests.iter().any(|(wanted, found)| wanted != found) {
            format!("the input differs from the {stored} that the session has stored; {advice}")
        } else if self.digests.is_empty() && self.stored > self.trusted {
            format!(
                "the input cannot be compared with the {stored} that the session stored under release 0.1 or before \
                 it was lasting, as they are trimmed or the node is of that release; send what follows them in a new session"
            )
        } else {
            return Ok(());
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Envelope, Tag, Timestamp};

    fn digest(events: &[Event]) -> Digest {
        let mut digest = Digest::default();
        events.iter().for_each(|event| digest.push(event));
        digest
    }

    fn events(letters: &str) -> Vec<Event> {
        letters.bytes().map(|letter| Event { payload: vec![letter], ..Event::default() }).collect()
    }

    #[test]
    fn every_field_counts_and_none_passes_for_another() {
        let changes: [fn(&mut Event); 12] = [
            |_| {},
            |event| event.id = "x".into(),
            |event| event.kind = "x".into(),
            |event| event.version = "x".into(),
            |event| event.timestamp = Timestamp(1),
            |event| event.content_type = "x".into(),
            |event| event.routing_key = "x".into(),
            |event| event.payload = "x".into(),
            |event| event.metadata = [("x".into(), String::new())].into(),
            |event| event.tags = vec![Tag::new("x", "")],
            |event| event.tags = vec![Tag::new("", "x")],
            |event| event.envelope = Some(Envelope { door: "x".into(), bytes: Vec::new() }),
        ];
        let sums = changes.map(|change| {
            let mut event = Event::default();
            change(&mut event);
            digest(&[event]).sum
        });
        assert_eq!(std::collections::BTreeSet::from(sums).len(), changes.len());
    }

    #[test]
    fn the_digest_keeps_its_value_from_either_end() {
        let mut backwards = Digest::empty_at(3);
        events("cba").iter().for_each(|event| backwards.push_front(event));
        assert_eq!(
            [digest(&events("abc")), backwards],
            [Digest { from: 0, events: 3, sum: 0x6ae2_a81d_aa2e_1ed5 }; 2]
        );
    }

    #[test]
    fn only_an_input_that_starts_with_the_stored_events_goes_on_however_it_is_cut() {
        for (input, rest) in [
            ("abc", Some("")),
            ("abcde", Some("de")),
            ("ab", None),
            ("bacd", None),
            ("abxd", None),
            ("", None),
        ] {
            for size in 1..=5 {
                let mut resume = Resume::new(3, &[digest(&events("abc"))]);
                let parts = events(input).chunks(size).map(<[Event]>::to_vec).collect::<Vec<_>>();
                let left: Result<Vec<_>, _> =
                    parts.into_iter().map(|mut part| resume.skip(&mut part).map(|()| part)).collect();
                let left = left.and_then(|left| resume.finish().map(|()| left.concat()));
                assert_eq!(left.ok(), rest.map(events), "{input:?} in parts of {size}");
            }
        }
    }

    #[test]
    fn events_that_cannot_be_compared_are_not_skipped() {
        assert!(Resume::new(2, &[]).skip(&mut events("abc")).is_err());
        assert!(Resume::new(2, &[]).trusting(2).skip(&mut events("abc")).is_ok());
    }
}
