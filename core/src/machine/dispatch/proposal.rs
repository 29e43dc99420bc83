//! What a Raft entry holds: the mark of its format, a [`Proposal`], and for a batch its commands.

use super::guard::Guarded;
use crate::codec::{self, Version};
use crate::fault::Fault;
use crate::machine::state::apply::Rules;
use crate::machine::state::membership::MemberChange;
use crate::model::{EntryId, NodeId};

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
}

/// A batch's place in the session of the node that made it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchHeader {
    pub origin: NodeId,
    /// Rises with each start of the node.
    pub epoch: u64,
    /// From 0 in each epoch, with no gap.
    pub number: u64,
    pub rules: Rules,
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
    pub fn peek(data: &[u8]) -> Option<Self> {
        Self::read(EntryId::default(), data).ok().map(|(proposal, _)| proposal)
    }

    /// The proposal of the entry `id`, and the commands that follow it.
    pub fn read(id: EntryId, mut data: &[u8]) -> Result<(Self, Commands<'_>), Fault> {
        let version = codec::take_mark(&mut data).filter(|version| *version <= Version::NEWEST);
        let version = version.ok_or_else(|| unreadable(id))?;
        let proposal = codec::decode_next_as(version, &mut data).ok_or_else(|| unreadable(id))?;
        Ok((proposal, Commands { id, version, data }))
    }
}

/// The commands of a batch, decoded one at a time.
pub(crate) struct Commands<'a> {
    id: EntryId,
    pub version: Version,
    data: &'a [u8],
}

impl Iterator for Commands<'_> {
    type Item = Result<Guarded, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.data.is_empty())
            .then(|| codec::decode_next_as(self.version, &mut self.data).ok_or_else(|| unreadable(self.id)))
    }
}

/// The entry passed its checksum, so a peer's copy would be no better: the node must stop.
fn unreadable(entry: EntryId) -> Fault {
    let detail = "it holds a command that this release does not know; run a newer quorlog".to_owned();
    Fault::Io { action: "apply", file: format!("entry {} of the WAL", entry.index), detail }
}
