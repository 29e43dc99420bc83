//! How a node holds its own history against its peers', with what their [`super::pulses`] say.
//!
//! | It finds | It does |
//! |---|---|
//! | A peer knows of a promise that this node's WAL lacks, or of a start that it has not made | Gives up its id, and rejoins |
//! | The leader has committed another entry in the place of a committed one | Keeps its files as they are, and stops |
//! | The leader has one of its terms, but begun at another time | The same |
//!
//! The others follow from the first when every peer that knew better was down. A term can then have had two leaders,
//! and Raft would take their entries for the same.

use super::consensus::Consensus;
use super::lifecycle::Trouble;
use super::message::{Body, Echo, Promised, Pulse, RaftKind, RaftMessage};
use super::outbox::Sender;
use super::{Node, Stop};
use crate::machine::dispatch::{origin, terms};
use crate::model::{EntryId, NodeId, RaftIndex, Timestamp};

impl Node {
    pub(super) fn send_pulses(&mut self) -> Result<(), Trouble> {
        let due = self.pulses.take_due(self.peer_ids().into_iter(), self.has_room(), self.outbox.now.uptime);
        due.into_iter().try_for_each(|id| self.send_pulse(id))
    }

    fn send_pulse(&mut self, to: NodeId) -> Result<(), Trouble> {
        let Some(consensus) = self.consensus().filter(|_| !self.outbox.version.is_first()) else {
            return Ok(());
        };
        let index = consensus.appliable();
        let disputed = self.pulses.last(to).map_or(Ok(None), |theirs| self.dispute(consensus, theirs))?;

        let applied = self.replica().map(|replica| origin::progress(&replica.whole.view, to));
        let applied_epoch = applied.transpose().map_err(Trouble::Store)?.map_or(0, |origin| origin.epoch);
        let pulse = Pulse {
            epoch: self.identity.epoch,
            promised: consensus.promised(),
            committed: consensus
                .committed_term(index)
                .map(|term| EntryId { index, term })
                .unwrap_or_default(),
            began: self.last_beginning(consensus)?,
            leads: consensus.is_leader(),
            has_room: self.has_room(),
            purged: self.purge.done,
            oldest_hold: self.oldest_hold(),
            reaches_objects: self.object_fault().is_none(),
            wants_answer: !self.pulses.has_answered(to),
            echo: Echo { applied_epoch, disputed, ..self.pulses.echo(to) },
        };
        self.outbox.send(to, Body::Pulse(pulse));
        Ok(())
    }

    pub(super) fn take_pulse(&mut self, sender: &Sender, pulse: &Pulse) -> Result<(), Trouble> {
        let Some(consensus) = self.consensus() else { return Ok(()) };
        let Promised { term, index } = pulse.echo.promised;
        if term > consensus.term() || index > consensus.last_index() {
            return Err(Trouble::OldCopy(format!(
                "the peer at {:?} has seen it reach term {term} and entry {index}, and it has term {} and entry {}",
                sender.address,
                consensus.term(),
                consensus.last_index()
            )));
        }
        self.writer.check_epoch(pulse.echo.applied_epoch)?;
        let is_leader = pulse.leads && pulse.promised.term >= consensus.term();
        let disputed = if is_leader { self.dispute(consensus, pulse)? } else { None };
        self.pulses.note(sender.id, pulse);
        if let Some(at) = disputed.or(self.pulses.disputed_by(sender.id)).filter(|_| is_leader) {
            return Err(Stop::Diverged { at }.into());
        }
        if pulse.wants_answer { self.send_pulse(sender.id) } else { Ok(()) }
    }

    /// Whether Raft may have `message`. Dropping one is always safe.
    pub(super) fn screen(&mut self, sender: &Sender, message: &RaftMessage) -> Result<bool, Trouble> {
        if !matches!(message.kind, RaftKind::PreVote | RaftKind::PreVoteAnswer) {
            self.pulses.note_promised(sender.id, Promised { term: message.term, ..Promised::default() });
        }
        if !self.outbox.version.is_first() && !self.pulses.has_answered(sender.id) {
            return self.send_pulse(sender.id).map(|()| false);
        }
        let Some(consensus) = self.consensus() else { return Ok(false) };
        match message.kind {
            RaftKind::PreVote | RaftKind::Vote | RaftKind::TimeoutNow => Ok(self.is_unopposed()),
            RaftKind::Append | RaftKind::AppendAtBase if message.term >= consensus.term() => {
                if let Some(at) = self.pulses.disputed_by(sender.id) {
                    return Err(Stop::Diverged { at }.into());
                }
                // A leader's id for an entry is its name for one set of contents, unless it has forgotten leading.
                let wal = consensus.wal();
                let mut held =
                    message.entries.iter().filter(|entry| wal.term(entry.id.index) == Some(entry.id.term));
                if let Some(entry) =
                    held.find(|entry| wal.stamp(entry.id.index).is_some_and(|own| own != entry.stamp))
                {
                    return Err(Stop::Diverged { at: entry.id.index }.into());
                }
                // raft-rs would say yes to any append below its commit index, without looking.
                for id in [message.entry].into_iter().chain(message.entries.iter().map(|entry| entry.id)) {
                    if self.contradicts(consensus, id)? {
                        let is_committed = id.index <= message.commit.index;
                        return if is_committed {
                            Err(Stop::Diverged { at: id.index }.into())
                        } else {
                            Ok(false)
                        };
                    }
                }
                Ok(message.entries.is_empty() || consensus.has_room(&self.config.limits))
            }
            _ => Ok(true),
        }
    }

    pub(super) fn is_unopposed(&self) -> bool {
        self.outbox.version.is_first()
            || self.pulses.is_unopposed(self.peer_ids().into_iter(), self.outbox.now.uptime)
    }

    /// An entry that `theirs` names, and that cannot belong to this node's history.
    fn dispute(&self, consensus: &Consensus, theirs: &Pulse) -> Result<Option<RaftIndex>, Trouble> {
        if self.contradicts(consensus, theirs.committed)? {
            return Ok(Some(theirs.committed.index));
        }
        let Some((entry, began)) = theirs.began else { return Ok(None) };
        Ok(self.beginning(consensus, entry)?.filter(|own| *own != began).map(|_| entry.index))
    }

    fn last_beginning(&self, consensus: &Consensus) -> Result<Option<(EntryId, Timestamp)>, Trouble> {
        let wal = consensus.wal();
        let mut indexes = (wal.base().index.0..=wal.last().index.0).rev().map(RaftIndex);
        let index = indexes.find(|index| wal.stamp(*index) != Some(Timestamp(0)));
        let Some((index, term)) = index.and_then(|index| Some((index, wal.term(index)?))) else {
            return Ok(None);
        };
        let entry = EntryId { index, term };
        Ok(self.beginning(consensus, entry)?.map(|began| (entry, began)))
    }

    /// When the term of `entry` began in this node's history: the stamp of that term's second entry.
    fn beginning(&self, consensus: &Consensus, entry: EntryId) -> Result<Option<Timestamp>, Trouble> {
        let wal = consensus.wal();
        let applied = self.replica().map_or(Ok(None), |replica| terms::start_of(&replica.whole.view, entry));
        let first = match applied.map_err(Trouble::Store)? {
            Some((_, Some(began))) => return Ok(Some(began)),
            Some((first, None)) => Some(first),
            None => wal.first_of(entry.term),
        };
        let second = first.map(RaftIndex::next).filter(|second| wal.term(*second) == Some(entry.term));
        Ok(second.and_then(|second| wal.stamp(second)))
    }

    /// Whether this node knows another entry to be committed at the index of `theirs`.
    fn contradicts(&self, consensus: &Consensus, theirs: EntryId) -> Result<bool, Trouble> {
        if theirs.index > consensus.committed() || theirs.term.0 == 0 {
            return Ok(false);
        }
        let term = match (consensus.committed_term(theirs.index), self.replica()) {
            (None, Some(replica)) => {
                terms::term_at(&replica.whole.view, theirs.index).map_err(Trouble::Store)?
            }
            (term, _) => term,
        };
        // Terms never fall along a log, so one that is not known is at most that of the WAL's base.
        Ok(term.map_or(theirs.term > consensus.wal().base().term, |term| term != theirs.term))
    }
}
