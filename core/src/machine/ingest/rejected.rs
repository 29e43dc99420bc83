//! Records that their log can never take. They go to the log `NAME.rejected`, whole and with the reason.
//!
//! One that is too large for an event becomes several, whose payloads in order make up its own.

use std::collections::BTreeMap;
use std::mem::take;

use crate::failure::Failure;
use crate::machine::events;
use crate::machine::logs::{LogRef, NAME_BYTES};
use crate::machine::state::apply::Apply;
use crate::machine::state::texts;
use crate::model::{Event, EventRef};

const SUFFIX: &str = ".rejected";

/// Metadata: why the record is here, and which of its parts this is, as in `2/3`.
const REASON_KEY: &str = "quorlog.rejected_reason";
const PART_KEY: &str = "quorlog.rejected_part";

/// A validator may quote the whole payload.
const REASON_BYTES: usize = 1024;

/// More than any value of [`PART_KEY`] adds to an event.
const PART_BYTES: usize = 64;

/// The content type of a record whose other fields had to go into its payload.
const NETSTRINGS: &str = "application/x-netstrings";

pub(super) fn too_large(event: &EventRef, event_bytes: usize) -> Option<String> {
    let bytes = event.size_bytes();
    (bytes > event_bytes).then(|| texts::record_too_large(bytes, event_bytes))
}

/// Adds the events that stand for `event` to `parts`.
pub(super) fn wrap(mut event: Event, reason: &str, event_bytes: usize, parts: &mut Vec<Event>) {
    let reason = &reason[..reason.floor_char_boundary(REASON_BYTES.min(event_bytes / 8))];
    let reason = (REASON_KEY.to_owned(), reason.to_owned());
    let mut payload = take(&mut event.payload);
    let mut first = event.clone();
    first.metadata.extend([reason.clone()]);
    let bare = Event {
        id: event.id.clone(),
        timestamp: event.timestamp,
        metadata: BTreeMap::from([reason]),
        ..Event::default()
    };
    if first.size_bytes() + payload.len() <= event_bytes {
        parts.push(Event { payload, ..first });
        return;
    }
    if first.size_bytes() + PART_BYTES > event_bytes {
        payload = netstrings(&event, &payload);
        first = Event { content_type: NETSTRINGS.into(), ..bare.clone() };
    }

    let room = |event: &Event| event_bytes.saturating_sub(event.size_bytes() + PART_BYTES);
    let (start, rest) = payload.split_at(room(&first).min(payload.len()));
    // Under an absurdly low limit, parts pass it rather than multiply without end.
    let rest = rest.chunks(room(&bare).max(event_bytes / 4).max(1));
    let count = 1 + rest.len();
    let pieces = [(first, start)].into_iter().chain(rest.map(|piece| (bare.clone(), piece)));
    for (number, (mut part, piece)) in (1..).zip(pieces) {
        part.metadata.insert(PART_KEY.into(), format!("{number}/{count}"));
        parts.push(Event { payload: piece.into(), ..part });
    }
}

/// The payload, the routing key, the envelope, and then each key and value of the metadata, as `LENGTH:BYTES,`.
fn netstrings(event: &Event, payload: &[u8]) -> Vec<u8> {
    let envelope = event.envelope.as_ref().map_or(&[][..], |envelope| &envelope.bytes);
    let metadata = event.metadata.iter().flat_map(|(key, value)| [key.as_bytes(), value.as_bytes()]);
    let mut bytes = Vec::new();
    for field in [payload, &event.routing_key, envelope].into_iter().chain(metadata) {
        bytes.extend(format!("{}:", field.len()).bytes());
        bytes.extend(field);
        bytes.push(b',');
    }
    bytes
}

/// How many events stand for the record that `event` is the first part of, or 0 if it is none.
pub(in crate::machine) fn parts_of(event: &Event) -> u64 {
    let count = event.metadata.get(PART_KEY).and_then(|part| part.strip_prefix("1/")?.parse().ok());
    if event.metadata.contains_key(REASON_KEY) { count.unwrap_or(1) } else { 0 }
}

/// Whether `event` goes on with the record before it.
pub(in crate::machine) fn is_later_part(event: &Event) -> bool {
    event.metadata.get(PART_KEY).is_some_and(|part| !part.starts_with("1/"))
}

/// The name of the log beside `name`.
pub(in crate::machine) fn log_name(name: &str) -> String {
    format!("{}{SUFFIX}", &name[..name.floor_char_boundary(NAME_BYTES - SUFFIX.len())])
}

pub(in crate::machine) fn is_log_name(name: &str) -> bool {
    name.ends_with(SUFFIX)
}

/// Appends `events` to the log beside `name`. If it refuses, it has changed nothing.
pub(super) fn store(apply: &mut Apply, name: &str, events: &[Event]) -> Result<(), Failure> {
    let named = LogRef::or_create(log_name(name));
    let log = apply.log_or_create(&named)?;
    log.check_writable(&named.name)?;
    events::store(apply, log.id, events)?;
    Ok(())
}
