//! Who is at the addresses that the operator gave.
//!
//! A member says hello to each of them that is silent. That finds members that have moved, since an answer gives its
//! sender's address. It also finds a node that has been started among the peers of another cluster, as happens when
//! one member is restored from a backup: two clusters would then serve under one list of addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::message::Body;
use super::outbox::{Outbox, Sender};
use super::{Config, Timing};
use crate::codec::Version;
use crate::model::{ClusterId, Uptime};

pub(super) struct Strangers {
    timing: Timing,
    /// How many other nodes the operator has listed.
    listed: usize,
    started: Uptime,
    next_hello: Uptime,
    /// When each address last spoke, and whether for this node's cluster.
    heard: BTreeMap<Arc<str>, (Uptime, bool)>,
    /// Those that have answered for another. Silence does not clear them: they may come back, and serve.
    foreign: BTreeMap<Arc<str>, ClusterId>,
    /// Why the cluster last refused to admit this node, and when.
    refusal: Option<(String, Uptime)>,
}

impl Strangers {
    pub fn new(config: &Config, now: Uptime) -> Self {
        let (heard, foreign) = Default::default();
        Self {
            timing: config.timing,
            listed: config.contacts().len(),
            started: now,
            next_hello: now,
            heard,
            foreign,
            refusal: None,
        }
    }

    /// Notes a message to a node of the cluster `own`.
    pub fn note(&mut self, sender: &Sender, body: &Body, own: ClusterId, now: Uptime) {
        self.heard.insert(sender.address.clone(), (now, sender.cluster == Some(own)));
        match (sender.cluster.filter(|cluster| *cluster != own), body) {
            (Some(cluster), Body::Welcome(_)) => {
                if self.foreign.insert(sender.address.clone(), cluster).is_none() {
                    tracing::warn!(address = ?sender.address, %cluster, "a listed peer belongs to another cluster");
                }
            }
            (Some(_), _) => {}
            (None, body) => {
                self.foreign.remove(&sender.address);
                match body {
                    Body::NotAdmitted { why } => self.refusal = Some((why.clone(), now)),
                    Body::Raft(_) => self.refusal = None,
                    _ => {}
                }
            }
        }
    }

    pub fn tick(&mut self, outbox: &mut Outbox) {
        let (now, timing) = (outbox.now.uptime, self.timing);
        self.heard.retain(|_, (heard, _)| now.ms_since(*heard) < timing.reachable_ms());
        self.refusal.take_if(|(_, heard)| now.ms_since(*heard) >= timing.reachable_ms());
        if now < self.next_hello {
            return;
        }
        self.next_hello = now.after_ms(timing.retry_ms());
        for address in outbox.contacts() {
            if self.heard.get(&address).is_none_or(|(heard, _)| now.ms_since(*heard) >= 2 * timing.retry_ms())
            {
                outbox.send_in(Version::FIRST, address, Body::Hello);
            }
        }
    }

    /// Whether this node and those that answer for its cluster are no majority of the listed nodes.
    fn is_outnumbered(&self) -> bool {
        2 * self.heard.values().filter(|(_, is_own)| *is_own).count() < self.listed
    }

    /// Whether the node should wait a little longer, to hear who its peers are.
    pub fn is_unsure(&self, now: Uptime) -> bool {
        now.ms_since(self.started) < self.timing.reachable_ms()
            && self.heard.len() < self.listed
            && self.is_outnumbered()
    }

    /// Why the node must not serve as a member of `own`, if it must not.
    pub fn objection(&self, own: ClusterId) -> Option<String> {
        match self.foreign.first_key_value().filter(|_| self.is_outnumbered()) {
            Some((address, cluster)) => Some(format!(
                "the peer at {address:?} belongs to cluster {cluster}, and this data directory to cluster {own}; to join \
                 that cluster start with an empty directory, and to run this one start without that peer"
            )),
            None => self
                .refusal
                .as_ref()
                .map(|(why, _)| format!("the cluster {own} does not admit this node: {why}")),
        }
    }
}
