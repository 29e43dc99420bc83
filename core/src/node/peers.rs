//! When each peer was last heard, and what its clock said: the sources of liveness and of log time.

use std::collections::BTreeMap;

use super::Timing;
use super::outbox::Sender;
use crate::machine::state::membership::Membership;
use crate::model::{NodeId, Now, Timestamp, Uptime};

/// A peer is live if it was heard within this many election time-outs.
const LIVE_ELECTIONS: u64 = 2;

pub(super) struct Peers {
    me: NodeId,
    live_ms: u64,
    heard: BTreeMap<NodeId, (Uptime, Timestamp)>,
}

impl Peers {
    pub fn new(me: NodeId, timing: &Timing) -> Self {
        Self { me, live_ms: LIVE_ELECTIONS * timing.election_ms, heard: BTreeMap::new() }
    }

    pub fn note(&mut self, sender: &Sender, now: Uptime) {
        self.heard.insert(sender.id, (now, sender.clock));
    }

    /// How long it takes to tell a live peer from a dead one.
    pub fn live_ms(&self) -> u64 {
        self.live_ms
    }

    /// How long `id` has been silent, counting only the time after `since`.
    pub fn silent_ms(&self, id: NodeId, since: Uptime, now: Uptime) -> u64 {
        let heard =
            if id == self.me { now } else { self.heard.get(&id).map_or(since, |(at, _)| since.max(*at)) };
        now.ms_since(heard)
    }

    pub fn is_live(&self, id: NodeId, now: Uptime) -> bool {
        id == self.me || self.heard.get(&id).is_some_and(|(at, _)| now.ms_since(*at) < self.live_ms)
    }

    /// The latest time that a majority of the voters' clocks has reached, if a majority is live.
    ///
    /// A reading is not aged by this node's clock, which may be the wrong one. So log time lags by up to a
    /// heartbeat, and is never ahead of a right clock unless a majority is wrong.
    pub fn log_time(&self, membership: &Membership, now: Now) -> Option<Timestamp> {
        let reading = |id: &NodeId| match self.heard.get(id) {
            _ if *id == self.me => Some(now.wall),
            heard => heard.filter(|_| self.is_live(*id, now.uptime)).map(|(_, clock)| *clock),
        };
        let [new, old] = membership.voter_sets().map(|voters| {
            let mut clocks: Vec<_> = voters.iter().filter_map(reading).collect();
            clocks.sort_unstable_by(|a, b| b.cmp(a));
            clocks.get(voters.len() / 2).copied()
        });
        Some(new?.min(old?))
    }
}
