//! The handlers of all nodes, as one node knows them, and the choice among them.
//!
//! A routing key goes to the handler with the highest score for it, which depends only on the key, the client's name
//! and its load factor (rendezvous hashing). So all nodes choose alike with no agreement, a handler that comes or
//! goes moves only its own keys, and a client keeps its keys when it moves to another node.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Bus, Handler, Listed, Route, StreamId};
use crate::model::Uptime;

const USUAL_LOAD_FACTOR: u32 = 100;

/// How long calls wait for a handler that has lost its node or its connection. A client is back within a second or two.
const RETURN_MS: u64 = 5000;

#[derive(Default)]
pub(super) struct Directory(BTreeMap<Route, Subscribers>);

/// Those of one route.
#[derive(Default)]
pub(super) struct Subscribers {
    /// In the same order on every node.
    entries: Vec<Entry>,
    /// The components that have lost a handler, and until when it is expected back.
    expected: BTreeMap<String, Uptime>,
    /// Counts the choices among all handlers, under `None`, and among those of each component.
    turns: BTreeMap<Option<String>, usize>,
}

pub(super) struct Entry {
    pub node: String,
    pub stream: StreamId,
    handler: Handler,
}

impl Directory {
    pub fn offer(&mut self, route: Route, node: &str, stream: StreamId, mut handler: Handler) {
        if handler.load_factor == 0 {
            handler.load_factor = USUAL_LOAD_FACTOR;
        }
        let Subscribers { entries, expected, .. } = self.0.entry(route).or_default();
        expected.remove(&handler.component);
        entries.retain(|entry| entry.node != node || entry.stream != stream);
        let order = (handler.client.as_str(), node, stream);
        let place =
            entries.partition_point(|entry| (&*entry.handler.client, &*entry.node, entry.stream) < order);
        entries.insert(place, Entry { node: node.to_owned(), stream, handler });
    }

    pub fn withdraw(&mut self, now: Uptime, route: &Route, node: &str, stream: StreamId, may_return: bool) {
        if let Some(subscribers) = self.0.get_mut(route) {
            subscribers
                .remove(may_return.then_some(now), |entry| entry.node == node && entry.stream == stream);
        }
    }

    pub fn forget_node(&mut self, now: Uptime, node: &str) {
        self.0.values_mut().for_each(|subscribers| subscribers.remove(Some(now), |entry| entry.node == node));
    }

    pub fn tick(&mut self, now: Uptime) {
        self.0.retain(|_, subscribers| {
            subscribers.expected.retain(|_, until| now < *until);
            subscribers.has_any(None)
        });
    }

    pub fn get(&mut self, route: &Route) -> Option<&mut Subscribers> {
        self.0.get_mut(route)
    }

    pub fn list(&self, log: &str, after: &str) -> impl Iterator<Item = Listed> {
        let start = Route { log: log.to_owned(), name: after.to_owned(), bus: Bus::Commands };
        let routes = self.0.range(start..).take_while(move |(route, _)| route.log == log);
        routes.filter(move |(route, _)| after.is_empty() || route.name != after).flat_map(
            |(route, subscribers)| {
                subscribers.entries.iter().map(|entry| Listed {
                    route: route.clone(),
                    handler: entry.handler.clone(),
                    node: entry.node.clone(),
                })
            },
        )
    }
}

impl Subscribers {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether it has a handler or expects one, of `component` if that is given.
    pub fn has_any(&self, component: Option<&str>) -> bool {
        self.all_components().any(|name| component.is_none_or(|wanted| wanted == name))
    }

    /// Those that have a handler or are expected to.
    pub fn components(&self) -> BTreeSet<String> {
        self.all_components().map(str::to_owned).collect()
    }

    /// The handler of the routing key with this hash.
    pub fn by_key(&self, key: u64) -> Option<&Entry> {
        // Streams that give the same client's name still share the keys.
        let namesakes = self.entries.chunk_by(|one, other| one.handler.client == other.handler.client);
        let scored = namesakes.flat_map(|entries| entries.iter().zip(0..)).map(|(entry, number)| {
            let hash = xxh3_64_with_seed(entry.handler.client.as_bytes(), key.wrapping_add(number));
            let uniform = ((hash >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
            (f64::from(entry.handler.load_factor) / -uniform.ln(), entry)
        });
        scored.max_by(|(one, _), (other, _)| one.total_cmp(other)).map(|(_, entry)| entry)
    }

    /// The next handler whose node `is_up`, of `component` if that is given.
    pub fn in_turn(&mut self, component: Option<&str>, is_up: impl Fn(&str) -> bool) -> Option<&Entry> {
        let fits = |entry: &&Entry| {
            component.is_none_or(|name| name == entry.handler.component) && is_up(&entry.node)
        };
        let count = self.entries.iter().filter(fits).count();
        let turn = self.turns.entry(component.map(str::to_owned)).or_default();
        *turn = (*turn + 1).checked_rem(count)?;
        self.entries.iter().filter(fits).nth(*turn)
    }

    fn all_components(&self) -> impl Iterator<Item = &str> {
        self.entries
            .iter()
            .map(|entry| &entry.handler.component)
            .chain(self.expected.keys())
            .map(String::as_str)
    }

    /// Removes the entries that have `gone`. They are expected back if they were `lost` at some time.
    fn remove(&mut self, lost: Option<Uptime>, gone: impl Fn(&Entry) -> bool) {
        for entry in self.entries.extract_if(.., |entry| gone(entry)) {
            self.turns.remove(&Some(entry.handler.component.clone()));
            self.expected.extend(lost.map(|at| (entry.handler.component, at.after_ms(RETURN_MS))));
        }
    }
}
