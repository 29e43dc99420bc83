//! What Raft asks the WAL to keep.

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};
use bytes::Bytes;

use crate::model::{EntryId, NodeId, RaftIndex, Term, Timestamp};

/// One entry of the Raft log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its index and term.
    pub id: EntryId,
    /// Log time, as its leader stamped it.
    pub stamp: Timestamp,
    /// Opaque to the WAL.
    pub data: Bytes,
}

impl Encode for Entry {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        (self.id, self.stamp, &self.data[..]).encode(encoder)
    }
}

impl<Context> Decode<Context> for Entry {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let (id, stamp, data) = <(EntryId, Timestamp, Vec<u8>)>::decode(decoder)?;
        Ok(Self { id, stamp, data: data.into() })
    }
}

bincode::impl_borrow_decode!(Entry);

/// What a node must remember of elections, and how much it knows to be committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct HardState {
    /// The latest term seen.
    pub term: Term,
    /// Who got this node's vote in that term.
    pub vote: Option<NodeId>,
    /// A hint: after a restart it may be behind.
    pub commit: RaftIndex,
}

/// What a finished write made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Synced {
    /// The last entry when the write was cut. It may have been replaced since.
    pub last: EntryId,
    /// The hard state when the write was cut.
    pub hard_state: HardState,
}
