//! Hands each message from a peer to the part of the node that it is for.

use super::fetch::Fetch;
use super::lifecycle::Trouble;
use super::message::{Body, FetchAnswer, Promised, RaftKind};
use super::outbox::Sender;
use super::{Message, Node, Phase, Stop, search};

impl Node {
    pub(super) fn note_disconnection(&mut self, address: &str) {
        let consensus = match &mut self.phase {
            Phase::Serving(replica) => &mut replica.consensus,
            Phase::Repairing(witness) => &mut witness.consensus,
            _ => return,
        };
        if consensus.leader().is_some_and(|leader| self.outbox.address_of(leader.id) == Some(address)) {
            consensus.doubt_leader();
        }
    }

    pub(super) fn receive(&mut self, message: Message) -> Result<(), Trouble> {
        let Some((sender, body)) = self.outbox.accept(message)? else { return Ok(()) };
        let now = self.outbox.now.uptime;
        if let Some(cluster) = self.identity.cluster().filter(|_| sender.id != self.identity.id) {
            self.strangers.note(&sender, &body, cluster, now);
            if sender.cluster == Some(cluster) {
                self.pulses.hear(sender.id, now);
            }
        }
        match (body, &mut self.phase) {
            (Body::Hello, _) => search::answer(&self.identity, &self.config, &sender, &mut self.outbox),
            (Body::Blank { name }, Phase::Searching(search)) => {
                search.note_blank(name, &sender, self.outbox.now)
            }
            (Body::Welcome(founding), Phase::Searching(search)) => {
                if search.accepts(&founding, &sender, &self.config) {
                    self.adopt(founding)?;
                }
            }
            (Body::Blank { .. } | Body::Welcome(_) | Body::NotAdmitted { .. }, _) => {}
            // The answer has the cluster's format, which is how a node that lacks that learns so.
            (Body::Join { relayed: false, .. }, _) if sender.version < self.outbox.version => {
                search::answer(&self.identity, &self.config, &sender, &mut self.outbox);
            }
            (Body::Removed, _) => return Err(Trouble::Stop(Stop::Removed)),
            (Body::Replaced, _) => {
                return Err(Trouble::OldCopy("its id has since given way to another".to_owned()));
            }
            (Body::ReadAnswer { ask, index }, _) => self.reader.confirm(ask, index),
            (Body::Ordered { ask, result }, _) => self.orders.settle(ask, result, &mut self.outbox),
            (_, _) if self.restart.is_some() => {}
            (Body::Offered(FetchAnswer::Copy { original, offset, bytes }), _) => {
                self.repair.receive(&sender.address, original, offset, bytes, &mut self.outbox);
            }
            (Body::Offered(answer), _) => {
                if let Some(fetch) = &mut self.fetch {
                    fetch.receive(answer, &self.files, &mut self.outbox);
                }
            }
            (body, _) => return self.receive_as_member(&sender, body),
        }
        Ok(())
    }

    fn receive_as_member(&mut self, sender: &Sender, body: Body) -> Result<(), Trouble> {
        if let Some(farewell) =
            self.replica().and_then(|replica| replica.farewell(sender, self.outbox.version))
        {
            self.outbox.reply(sender, farewell);
            return Ok(());
        }
        if let Body::Raft(message) = &body
            && !self.screen(sender, message)?
        {
            return Ok(());
        }
        match (body, &mut self.phase) {
            (Body::Pulse(pulse), _) => return self.take_pulse(sender, &pulse),
            (Body::Fetch(request), Phase::Serving(replica)) => {
                let store = &replica.machine.state.store;
                let wanted = self.offers.receive(sender, request, store.checkpoint(), &mut self.outbox);
                if wanted.is_some_and(|index| index <= replica.applied()) && !store.is_flushing() {
                    replica.machine.want_checkpoint();
                }
            }
            (Body::Fetch(request), Phase::Repairing(witness)) => {
                if let Some(checkpoint) = witness.checkpoint.clone() {
                    self.offers.receive(sender, request, checkpoint, &mut self.outbox);
                }
            }
            (Body::Raft(message), Phase::Repairing(witness)) if message.kind != RaftKind::TimeoutNow => {
                witness.consensus.step(sender.id, message);
            }
            (body, Phase::Serving(replica)) => {
                let missing = replica.receive(sender, body, &self.config, &mut self.outbox);
                if let Some(matched) =
                    replica.consensus.matched(sender.id).filter(|_| sender.id != self.identity.id)
                {
                    let index = matched.min(replica.consensus.committed());
                    self.pulses.note_promised(sender.id, Promised { index, ..Promised::default() });
                }
                if let Some(index) = missing.filter(|_| self.fetch.is_none()) {
                    tracing::debug!(rare = "checkpoint_needed");
                    tracing::info!(%index, "the leader's WAL no longer reaches back to this node; fetching a checkpoint");
                    self.fetch = Some(Fetch::new(index, Some(sender.address.clone())));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
