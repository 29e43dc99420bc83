//! Ensign's ids. Each is made from replicated facts alone, so it is the same on every node and needs no table.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use quorlog_core::logs::LogInfo;
use quorlog_core::model::{ClusterId, LogId, StoredEvent};
use ulid::Ulid;

const LOG_BITS: u32 = 48;

/// The length of every hashed name.
pub(super) const HASHED_NAME_BYTES: usize = 22;

/// A delivered event's id: its commit time in 48 bits, then the low 32 bits of the cluster's event counter.
pub(super) type EventId = [u8; 10];

pub(super) fn event_id(stored: &StoredEvent) -> EventId {
    let both = u128::from(stored.committed.0.cast_unsigned()) << 32 | u128::from(stored.counter as u32);
    *both.to_be_bytes().last_chunk().expect("ten bytes are fewer than sixteen")
}

/// The time of the log's creation, 32 bits of the cluster's id, and the log's number in 48 bits.
pub(super) fn topic_id(log: &LogInfo) -> Ulid {
    let numbers = u128::from(log.uid.cluster.0 as u32) << LOG_BITS | u128::from(log.uid.log.0);
    Ulid::from_parts(log.created.0.cast_unsigned(), numbers)
}

/// The log that `id` was made for, unless it is not from `cluster`.
pub(super) fn log_behind(id: Ulid, cluster: ClusterId) -> Option<LogId> {
    let is_ours = (id.random() >> LOG_BITS) as u32 == cluster.0 as u32;
    is_ours.then_some(LogId(id.random() as u64 & ((1 << LOG_BITS) - 1)))
}

pub(super) fn project_id(cluster: ClusterId) -> Ulid {
    Ulid(cluster.0.into())
}

pub(super) fn bytes(id: Ulid) -> Bytes {
    Bytes::copy_from_slice(&id.to_bytes())
}

/// A client's own id as text: a ULID's spelling for sixteen bytes, and otherwise hexadecimal.
pub(super) fn text(id: &[u8]) -> String {
    match id.try_into() {
        Ok(ulid) => Ulid::from_bytes(ulid).to_string(),
        Err(_) => id.iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}

/// What `TopicNames` lists in place of a name.
pub(super) fn hashed_name(name: &str) -> String {
    let hash = murmur3::murmur3_x64_128(&mut name.as_bytes(), 0).expect("reading a slice cannot fail");
    // The crate puts the first half in the low bits.
    BASE64_URL_SAFE_NO_PAD.encode(hash.rotate_left(64).to_be_bytes())
}
