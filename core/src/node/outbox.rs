//! The node's edge: it addresses what goes out, screens what comes in, and counts the jobs that are out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::identity::Identity;
use super::job::{Finished, Work};
use super::message::{Body, Header};
use super::{Config, Done, Job, Message, Output, Stop};
use crate::codec::Version;
use crate::machine::state::membership::Membership;
use crate::model::{ClusterId, NodeId, Now, Timestamp};

/// Who sent a message.
pub(super) struct Sender {
    pub id: NodeId,
    pub address: Arc<str>,
    pub clock: Timestamp,
    /// `None` if it has none yet.
    pub cluster: Option<ClusterId>,
    /// The format of the message, which the sender therefore supports.
    pub version: Version,
}

pub(super) struct Outbox {
    /// The time of the present call on the node.
    pub now: Now,
    pub me: NodeId,
    /// The newest that the cluster is known to have reached. All that this node sends and proposes follows it.
    pub version: Version,
    /// The newest that this node supports.
    supported: Version,
    cluster: Option<ClusterId>,
    address: String,
    /// The addresses that the operator gave.
    seeds: Vec<Arc<str>>,
    addresses: BTreeMap<NodeId, Arc<str>>,
    outputs: VecDeque<Output>,
    to_self: VecDeque<Message>,
    jobs_out: usize,
}

impl Outbox {
    pub fn new(identity: &Identity, config: &Config) -> Self {
        Self {
            now: Now::default(),
            me: identity.id,
            version: identity.version(),
            supported: config.version,
            cluster: identity.cluster(),
            address: config.peer_address.clone(),
            seeds: config.contacts().into_iter().map(Arc::from).collect(),
            addresses: BTreeMap::new(),
            outputs: VecDeque::new(),
            to_self: VecDeque::new(),
            jobs_out: 0,
        }
    }

    /// Speaks as `identity` from now on.
    pub fn set_identity(&mut self, identity: &Identity) {
        (self.me, self.cluster) = (identity.id, identity.cluster());
        self.version = self.version.max(identity.version());
    }

    /// Notes the cluster's version, and the members' addresses. One that a node has given in a message is fresher, and stays.
    pub fn learn(&mut self, membership: &Membership) {
        self.version = self.version.max(membership.version);
        self.addresses.retain(|id, _| !membership.removed.contains(id));
        for peer in
            membership.members.iter().map(|member| &member.peer).filter(|peer| !peer.address.is_empty())
        {
            self.addresses.entry(peer.id).or_insert_with(|| peer.address.as_str().into());
        }
    }

    /// Where `id` last spoke from, or else where the cluster has it.
    pub fn address_of(&self, id: NodeId) -> Option<&str> {
        self.addresses.get(&id).map(|address| &**address)
    }

    /// Every address at which another node may be.
    pub fn contacts(&self) -> Vec<Arc<str>> {
        let known = self.addresses.iter().filter(|(id, _)| **id != self.me).map(|(_, address)| address);
        let mut contacts: Vec<_> =
            self.seeds.iter().chain(known).filter(|at| ***at != self.address).cloned().collect();
        contacts.sort();
        contacts.dedup();
        contacts
    }

    /// Opens a message, unless it is for another node or cluster.
    pub fn accept(&mut self, message: Message) -> Result<Option<(Sender, Body)>, Stop> {
        let Message { version, header, body } = message;
        let Header { shard, cluster, to, from, from_address, clock } = header;
        let same_cluster = cluster.is_some() && cluster == self.cluster;
        // Only a node's probes are newer than its cluster, and those name no receiver.
        let shows_version =
            to == Some(self.me) && cluster.is_some() && (same_cluster || self.cluster.is_none());
        if shows_version && version > self.supported {
            return Err(Stop::TooOld { cluster: version, node: self.supported });
        }
        let Some(body) = body.filter(|_| version <= self.supported) else { return Ok(None) };
        let searching = matches!(body, Body::Hello | Body::Blank { .. } | Body::Welcome(_));
        if shard != 0 || from.0 == 0 || to.is_some_and(|to| to != self.me) || !(same_cluster || searching) {
            return Ok(None);
        }
        if shows_version && same_cluster {
            self.version = self.version.max(version);
        }
        let known = self.addresses.get(&from).filter(|known| ***known == from_address).cloned();
        let address = known.unwrap_or_else(|| {
            let address = Arc::<str>::from(from_address);
            if same_cluster {
                self.addresses.insert(from, address.clone());
            }
            address
        });
        Ok(Some((Sender { id: from, address, clock, cluster, version }, body)))
    }

    fn message(&self, to: Option<NodeId>, body: Body) -> Message {
        let from_address = self.address.clone();
        let header =
            Header { shard: 0, cluster: self.cluster, to, from: self.me, from_address, clock: self.now.wall };
        Message { version: self.version, header, body: Some(body) }
    }

    /// Sends to a node, which may be this one. With no address for it, the message is lost.
    pub fn send(&mut self, to: NodeId, body: Body) {
        let message = self.message(Some(to), body);
        if to == self.me {
            self.to_self.push_back(message);
        } else if let Some(address) = self.addresses.get(&to) {
            self.outputs.push_back(Output::Send { to: address.clone(), message });
        }
    }

    /// Sends to whichever node is at `address`.
    pub fn send_to_address(&mut self, address: Arc<str>, body: Body) {
        self.send_in(self.version, address, body);
    }

    /// Sends to whichever node is at `address`, whose release is unknown, in every format that this node
    /// supports. The newest goes first, and the newest that the receiver reads is one that both support.
    pub fn probe(&mut self, address: &Arc<str>, body: &Body) {
        self.supported.and_older().for_each(|version| self.send_in(version, address.clone(), body.clone()));
    }

    /// Sends to whichever node is at `address`, in this format.
    pub fn send_in(&mut self, version: Version, address: Arc<str>, body: Body) {
        self.push(Output::Send { to: address, message: Message { version, ..self.message(None, body) } });
    }

    /// Answers a probe in its own format. Only a node with no cluster may: a member follows its cluster.
    pub fn answer_probe(&mut self, sender: &Sender, body: Body) {
        let message = Message { version: sender.version, ..self.message(Some(sender.id), body) };
        self.push(Output::Send { to: sender.address.clone(), message });
    }

    /// Sends to the sender of a message, who may be a stranger.
    pub fn reply(&mut self, sender: &Sender, body: Body) {
        if sender.id == self.me {
            return self.send(sender.id, body);
        }
        self.send_at(sender.id, sender.address.clone(), body);
    }

    /// Sends to a node at an address that it has given.
    pub fn send_at(&mut self, to: NodeId, address: Arc<str>, body: Body) {
        self.push(Output::Send { to: address, message: self.message(Some(to), body) });
    }

    pub fn start(&mut self, work: Work) {
        // These write no file, so a node that opens its files afresh need not wait for a store that hangs.
        self.jobs_out += usize::from(!matches!(work, Work::Object(_)));
        self.push(Output::Job(Job(Box::new(work))));
    }

    pub fn take_back(&mut self, done: Done) -> Finished {
        self.jobs_out += usize::from(matches!(&*done.0, Finished::Wal(done) if done.is_followed));
        self.jobs_out -= usize::from(!matches!(*done.0, Finished::Object(_)));
        *done.0
    }

    pub fn has_jobs_out(&self) -> bool {
        self.jobs_out > 0
    }

    pub fn push(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn pop(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn pop_to_self(&mut self) -> Option<Message> {
        self.to_self.pop_front()
    }

    pub fn has_message_to_self(&self) -> bool {
        !self.to_self.is_empty()
    }
}
