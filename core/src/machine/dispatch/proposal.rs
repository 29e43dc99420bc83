//! What a Raft entry holds: the mark of its format, a [`Proposal`], and for a batch its commands.

use bytes::{Buf, Bytes};

use super::guard::Guarded;
use super::pieces::Piece;
use crate::codec::{self, Layout, Reader, Version};
use crate::fault::Fault;

use crate::machine::clock::Anchor;
use crate::machine::state::apply::Rules;
use crate::machine::state::membership::MemberChange;
use crate::model::{EntryId, NodeId};
use crate::wal::Entry;

/// The start of an entry's data.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Proposal {
    /// Clients' commands, which follow to the end of the entry.
    Batch(BatchHeader),
    /// Log time has reached an alarm.
    Tick,
    /// The leader has not heard from this node for a while.
    Silent(NodeId),
    /// The members change.
    Members(MemberChange),
    /// The leader's boot clock read this at the entry's stamp.
    Anchor(Anchor),
}

/// A batch's place in the session of the node that made it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchHeader {
    pub origin: NodeId,
    /// Rises with each start of the node, by a random amount.
    pub epoch: u64,
    /// From 0 in each epoch, with no gap.
    pub number: u64,
    pub rules: Rules,
    /// Set if the batch holds part of a command in place of whole ones.
    pub piece: Option<Piece>,
}

impl Proposal {
    /// Starts the data of an entry, as `version` has it.
    pub fn write(&self, version: Version, data: &mut Vec<u8>) {
        codec::write_mark(version, data);
        codec::encode_as(version, self, data).expect("a node proposes only what its cluster's version has");
    }

    /// The format of an entry's data.
    pub fn version_of(mut data: &[u8]) -> Version {
        codec::take_mark(&mut data).unwrap_or_default()
    }

    /// The proposal at the start of an entry's data, if there is one.
    pub fn peek(mut data: &[u8]) -> Option<Self> {
        Self::take(&mut data).map(|(proposal, _)| proposal)
    }

    /// The proposal of `entry`, and the commands that follow it.
    pub fn read(entry: &Entry) -> Result<(Self, Commands), Fault> {
        let mut rest = &entry.data[..];
        let (proposal, version) = Self::take(&mut rest).ok_or_else(|| unreadable(entry.id))?;
        Ok((proposal, Commands { id: entry.id, version, data: entry.data.slice_ref(rest) }))
    }

    fn take(data: &mut &[u8]) -> Option<(Self, Version)> {
        let version = codec::take_mark(data).filter(|version| *version <= Version::NEWEST)?;
        Some((codec::decode_next_as(version, data)?, version))
    }
}

/// The commands of a batch, decoded one at a time.
pub(crate) struct Commands {
    id: EntryId,
    pub version: Version,
    pub data: Bytes,
}

impl Commands {
    /// The next command, and its size. An append's events stay in the entry.
    pub(super) fn next(&mut self) -> Result<Option<(Guarded, usize)>, Fault> {
        if self.data.is_empty() {
            return Ok(None);
        }
        let mut input = Reader { bytes: &self.data, version: self.version, shared: Some(&self.data) };
        let decoded = Guarded::decode(&mut input).ok_or_else(|| unreadable(self.id))?;
        let size = self.data.len() - input.bytes.len();
        self.data.advance(size);
        Ok(Some((decoded, size)))
    }
}

/// The entry passed its checksum, so a peer's copy would be no better: the node must stop.
fn unreadable(entry: EntryId) -> Fault {
    let detail = "it holds a command that this release does not know; run a newer quorlog".to_owned();
    Fault::Io { action: "apply", file: format!("entry {} of the WAL", entry.index), detail }
}
