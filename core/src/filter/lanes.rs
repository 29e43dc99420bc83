//! Which events must stay in order with which. A policy picks an event's key, and equal keys share a lane.
//!
//! A group's progress is stored by lane, so the hash is fixed for ever: XXH3-64 over the parts of the key,
//! each after its length as eight little-endian bytes. An absent part is empty, so events with no key stay
//! in order with one another.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::path::{self, Path};
use super::subject::{meter_for, parse_json};
use super::{FILTER_TEXT_BYTES, Fallback, LanePolicy, Property};
use crate::bounded::{Json, Node};
use crate::model::{EventRef, StoredRef};

/// How often a policy may name one key. Each time adds a copy of its value to what is hashed.
const KEY_REPEATS: usize = 4;

/// Why a [`LanePolicy`] cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LanePolicyError {
    /// Its list is empty.
    #[error("this lane policy needs at least one key or property")]
    NoParameters,
    /// Its list is too long.
    #[error("the parameters of a lane policy may have at most {FILTER_TEXT_BYTES} bytes")]
    TooLarge,
    /// Its list repeats itself.
    #[error("a lane policy may name one key at most {KEY_REPEATS} times")]
    Repeats,
    /// What is wrong with the path of a property.
    #[error("{0}")]
    BadPath(String),
}

/// A compiled [`LanePolicy`].
#[derive(Clone, Debug)]
pub struct LaneKey {
    policy: LanePolicy,
    /// One for each property.
    paths: Vec<Path>,
}

fn check_sizes(sizes: impl Iterator<Item = usize>) -> Result<(), LanePolicyError> {
    match sizes.map(|bytes| bytes + 1).sum() {
        0 => Err(LanePolicyError::NoParameters),
        1..=FILTER_TEXT_BYTES => Ok(()),
        _ => Err(LanePolicyError::TooLarge),
    }
}

impl LaneKey {
    /// Checks `policy`, and compiles its paths.
    pub fn compile(policy: &LanePolicy) -> Result<Self, LanePolicyError> {
        let paths = match policy {
            LanePolicy::Single | LanePolicy::ByPosition | LanePolicy::ByRoutingKey => Vec::new(),
            LanePolicy::ByMetadata(keys) | LanePolicy::ByTags(keys) => {
                check_sizes(keys.iter().map(String::len))?;
                let mut counts = BTreeMap::<_, usize>::new();
                keys.iter().for_each(|key| *counts.entry(key).or_default() += 1);
                if counts.values().any(|&count| count > KEY_REPEATS) {
                    return Err(LanePolicyError::Repeats);
                }
                Vec::new()
            }
            LanePolicy::ByProperty(properties) => {
                check_sizes(properties.iter().map(|property| property.kind.len() + property.path.len()))?;
                let paths = properties.iter().map(|property| path::compile(&property.path));
                paths.collect::<Result<_, _>>().map_err(LanePolicyError::BadPath)?
            }
        };
        Ok(Self { policy: policy.clone(), paths })
    }

    /// The hash of the event's key. All its bits are equally good.
    pub fn hash(&self, stored: &StoredRef) -> u64 {
        let event = &stored.event;
        match &self.policy {
            LanePolicy::Single => hash_plainly(Fallback::Single, stored),
            LanePolicy::ByPosition => hash_plainly(Fallback::ByPosition, stored),
            LanePolicy::ByRoutingKey => hash_plainly(Fallback::ByRoutingKey, stored),
            LanePolicy::ByMetadata(keys) => hash_parts(keys.iter().map(|key| {
                let found = event.metadata.binary_search_by_key(&key.as_str(), |(key, _)| key);
                found.map_or(&[][..], |at| event.metadata[at].1.as_bytes())
            })),
            LanePolicy::ByTags(keys) => hash_parts(keys.iter().map(|key| {
                event
                    .tags
                    .iter()
                    .find(|(name, _)| *name == key.as_bytes())
                    .map_or(&[][..], |(_, value)| value)
            })),
            LanePolicy::ByProperty(properties) => self.hash_property(properties, stored),
        }
    }

    fn hash_property(&self, properties: &[Property], stored: &StoredRef) -> u64 {
        let mut own =
            properties.iter().zip(&self.paths).filter(|(each, _)| each.kind == stored.event.kind).peekable();
        let Some(&(first, _)) = own.peek() else { return hash_plainly(properties[0].fallback, stored) };
        let (payload, meter) = (parse_json(stored.event.payload), meter_for(&stored.event));
        // Of several matches the least hash wins, as the order of an object's members is not fixed. A path that
        // runs out of steps finds nothing, on every node alike.
        let least = |path: &Path| {
            let mut least = None;
            let mut note = |found| least = least.into_iter().chain(hash_scalar(found)).min();
            path.visit(payload.as_ref()?.root(), &meter, &mut note).ok()?;
            least
        };
        own.find_map(|(_, path)| least(path)).unwrap_or_else(|| hash_plainly(first.fallback, stored))
    }
}

fn hash_plainly(policy: Fallback, stored: &StoredRef) -> u64 {
    match policy {
        Fallback::Single => 0,
        Fallback::ByPosition => hash_parts([&stored.position.0.to_le_bytes()[..]]),
        Fallback::ByRoutingKey => hash_parts([routing_key(&stored.event)]),
    }
}

/// The routing key, else the value of the first tag.
pub(super) fn routing_key<'a>(event: &EventRef<'a>) -> &'a [u8] {
    match event.tags.first() {
        Some((_, value)) if event.routing_key.is_empty() => value,
        _ => event.routing_key,
    }
}

/// `7` and `"7"` are one key. A fraction goes by its bits, as libraries differ in how they print it.
fn hash_scalar(node: Node) -> Option<u64> {
    Some(match (node.json(), node.number()) {
        (Json::String(text), _) => hash_parts([text.as_bytes()]),
        (Json::Boolean(truth), _) => hash_parts([truth.to_string().as_bytes()]),
        (_, Some(number)) if number.is_f64() => hash_parts([&number.as_f64()?.to_le_bytes()[..]]),
        (_, number) => hash_parts([number?.to_string().as_bytes()]),
    })
}

fn hash_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut bytes = SmallVec::<[u8; 128]>::new();
    for part in parts {
        bytes.extend_from_slice(&(part.len() as u64).to_le_bytes());
        bytes.extend_from_slice(part);
    }
    xxh3_64(&bytes)
}
