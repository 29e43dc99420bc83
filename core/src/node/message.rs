//! What nodes say to each other.
//!
//! A message is a frame, like a file, in the format of its cluster's version. Its [`Header`] is the same in
//! every format. So a node can tell that a message which it cannot read is meant for it, which shows that it
//! is too old for its cluster.

use std::sync::Arc;

use crate::codec::{self, FrameError, Layout, Version};
use crate::failure::Refusal;
use crate::machine::state::membership::{Founding, Peer};
use crate::model::{ClusterId, EntryId, NodeId, RaftIndex, Term, Timestamp};
use crate::store::Original;
use crate::wal::Entry;

const MAGIC: [u8; 4] = *b"QLPM";

/// One message from one node to another. It is opaque to the transport.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The format of its frame.
    pub(super) version: Version,
    pub(super) header: Header,
    /// `None` if its format is newer than this release.
    pub(super) body: Option<Body>,
}

/// Who sends a message, and to whom.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    /// Which Raft instance it is for. There is one, number 0.
    pub shard: u32,
    /// `None` from a node that has no cluster yet.
    pub cluster: Option<ClusterId>,
    /// `None` when the sender knows only an address.
    pub to: Option<NodeId>,
    pub from: NodeId,
    pub from_address: String,
    /// The sender's calendar clock, from which the leader makes log time.
    pub clock: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    /// Do you have a cluster, and which? From a node with none, it comes in every format that the sender supports.
    Hello,
    /// No, and I never had. It has the format of the question, which shows that I support that.
    Blank {
        name: String,
    },
    /// Yes, this one.
    Welcome(Founding),
    /// I am not a voter, and want to be. It comes in every format that I support, and counts only in one that
    /// is no older than the cluster's.
    Join {
        peer: Peer,
        relayed: bool,
    },
    /// Your id has been removed.
    Removed,
    Raft(RaftMessage),
    /// A batch for the leader to propose. The sender has seen all its batches below `oldest` applied.
    Forward {
        oldest: u64,
        data: Arc<[u8]>,
    },
    /// Which entry must I have applied, to have every write acknowledged before now?
    ReadAsk(Ask),
    ReadAnswer {
        ask: Ask,
        index: RaftIndex,
    },
    Order {
        ask: Ask,
        step: Step,
    },
    Ordered {
        ask: Ask,
        result: Result<(), Refusal>,
    },
    Fetch(FetchRequest),
    Offered(FetchAnswer),
    Pulse(Pulse),
    /// Your id has given way to another at your own address, so your directory is an old copy.
    Replaced,
    /// You may not join, for this reason.
    NotAdmitted {
        why: String,
    },
}

/// What each node tells each other one, now and then. See [`super::pulses`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pulse {
    pub epoch: u64,
    pub promised: Promised,
    /// The last entry that the sender holds and knows to be committed.
    pub committed: EntryId,
    /// The sender's last entry that has a stamp, and when that entry's term began.
    pub began: Option<(EntryId, Timestamp)>,
    pub leads: bool,
    pub has_room: bool,
    /// See [`super::Contact::purged`].
    pub purged: RaftIndex,
    /// The oldest entry whose objects the sender may still need.
    pub oldest_hold: RaftIndex,
    /// See [`super::Contact::reaches_objects`].
    pub reaches_objects: bool,
    /// Whether the sender has yet to hear an `echo` of its own epoch.
    pub wants_answer: bool,
    pub echo: Echo,
}

/// What a node's WAL holds, in two numbers that can never fall.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Promised {
    pub term: Term,
    pub index: RaftIndex,
}

/// What the sender of a pulse has heard from its receiver.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Echo {
    /// That of the last pulse, or 0.
    pub epoch: u64,
    /// The most, in any epoch.
    pub promised: Promised,
    /// The receiver's last epoch that the sender has applied a batch of.
    pub applied_epoch: u64,
    /// An entry of the receiver's that cannot belong to the sender's history.
    pub disputed: Option<RaftIndex>,
}

/// Names a question. A node never uses one twice, even across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ask {
    pub epoch: u64,
    pub number: u64,
}

/// An operator's order, with its member's name resolved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Remove(NodeId),
    Transfer(NodeId),
}

/// A message of Raft. Proposals, reads and snapshots are missing on purpose: they have their own bodies.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RaftMessage {
    pub kind: RaftKind,
    pub term: Term,
    /// The entry before `entries`, a candidate's last entry, or the entry that an answer is about.
    pub entry: EntryId,
    pub entries: Vec<Entry>,
    pub commit: EntryId,
    /// In an answer that says no, the index to try next.
    pub rejected: Option<RaftIndex>,
    pub context: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RaftKind {
    Append,
    /// An empty append at the start of the leader's WAL. A follower that lacks that entry needs a checkpoint.
    AppendAtBase,
    AppendAnswer,
    Heartbeat,
    HeartbeatAnswer,
    PreVote,
    PreVoteAnswer,
    Vote,
    VoteAnswer,
    TimeoutNow,
}

/// From the node that wants a checkpoint. It drives the transfer, so the source keeps nothing but a pin.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FetchRequest {
    /// Pin a checkpoint for me. `attempt` tells a repeat from a new wish.
    Want { attempt: u64, at_least: RaftIndex },
    /// Send a chunk.
    Get { offer: u64, part: u32, offset: u64 },
    /// I am busy; keep the pin.
    Hold { offer: u64 },
    /// This part of yours failed its checksum.
    Suspect { offer: u64, part: u32 },
    /// Send a chunk of your copy of this file, which needs no pin.
    Copy { original: Original, offset: u64 },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FetchAnswer {
    Offer {
        attempt: u64,
        offer: u64,
        manifest_bytes: u64,
    },
    Chunk {
        offer: u64,
        part: u32,
        offset: u64,
        bytes: Vec<u8>,
    },
    /// The pin is gone.
    Gone {
        offer: u64,
    },
    /// No bytes if there is no such copy.
    Copy {
        original: Original,
        offset: u64,
        bytes: Vec<u8>,
    },
}

impl Message {
    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        codec::seal_with(MAGIC, self.version, |out| {
            self.header.encode(out)?;
            self.body.as_ref().map_or(Ok(()), |body| body.encode(out))
        })
    }

    /// The format in which it travels.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The message in `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        let mut input = codec::open(MAGIC, bytes)?;
        let header = Header::decode(&mut input).ok_or(FrameError::Damaged)?;
        if input.version > Version::NEWEST {
            return Ok(Self { version: input.version, header, body: None });
        }
        let body = Body::decode(&mut input).filter(|_| input.bytes.is_empty()).ok_or(FrameError::Damaged)?;
        Ok(Self { version: input.version, header, body: Some(body) })
    }

    /// Whether it may be large. A transport keeps the others, heartbeats among them, from queueing behind it.
    pub fn is_bulk(&self) -> bool {
        let Some(body) = &self.body else { return false };
        match body {
            // Empty appends too: one that overtook the entries before it would be rejected.
            Body::Raft(raft) => matches!(raft.kind, RaftKind::Append | RaftKind::AppendAtBase),
            Body::Forward { .. } | Body::Offered(FetchAnswer::Chunk { .. } | FetchAnswer::Copy { .. }) => {
                true
            }
            _ => false,
        }
    }
}

/// In a rolling upgrade two releases talk to each other, so the bytes of format 1 never change.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Reason;

    #[track_caller]
    fn assert_bytes(body: Body, expected: &[u8]) {
        let header = Header {
            shard: 0,
            cluster: Some(ClusterId(7)),
            to: Some(NodeId(8)),
            from: NodeId(9),
            from_address: "a".into(),
            clock: Timestamp(5),
        };
        let message = Message { version: Version::FIRST, header, body: Some(body) };
        let framed = [&b"QLPM\x01\x00"[..], &[0, 1, 7, 1, 8, 9, 1, b'a', 10], expected].concat();
        let sealed = [&framed[..], &codec::checksum(&framed).to_le_bytes()].concat();
        assert_eq!(message.encode(), sealed);
        assert_eq!(Message::decode(&sealed), Ok(message));
    }

    #[test]
    fn messages_about_members_keep_their_bytes() {
        let peer = Peer { id: NodeId(3), name: "n".into(), address: "b".into() };
        let founding =
            Founding { cluster: ClusterId(7), voters: vec![peer.clone()], version: Version::FIRST };
        assert_bytes(Body::Hello, &[0]);
        assert_bytes(Body::Blank { name: "n".into() }, &[1, 1, b'n']);
        assert_bytes(Body::Welcome(founding), &[2, 7, 1, 3, 1, b'n', 1, b'b', 1]);
        assert_bytes(Body::Join { peer, relayed: true }, &[3, 3, 1, b'n', 1, b'b', 1]);
        assert_bytes(Body::Removed, &[4]);
    }

    #[test]
    fn messages_of_raft_keep_their_bytes() {
        let id = |index, term| EntryId { index: RaftIndex(index), term: Term(term) };
        let kinds = [
            RaftKind::Append,
            RaftKind::AppendAtBase,
            RaftKind::AppendAnswer,
            RaftKind::Heartbeat,
            RaftKind::HeartbeatAnswer,
            RaftKind::PreVote,
            RaftKind::PreVoteAnswer,
            RaftKind::Vote,
            RaftKind::VoteAnswer,
            RaftKind::TimeoutNow,
        ];
        for (number, kind) in (0..).zip(kinds) {
            let raft = RaftMessage {
                kind,
                term: Term(4),
                entry: id(20, 3),
                entries: vec![Entry { id: id(21, 4), stamp: Timestamp(6), data: vec![99].into() }],
                commit: id(19, 2),
                rejected: Some(RaftIndex(18)),
                context: vec![98],
            };
            assert_bytes(Body::Raft(raft), &[5, number, 4, 20, 3, 1, 21, 4, 12, 1, 99, 19, 2, 1, 18, 1, 98]);
        }
    }

    #[test]
    fn requests_to_the_leader_keep_their_bytes() {
        let ask = Ask { epoch: 2, number: 3 };
        let refused = Err(Reason::Invalid.refusal("m"));
        assert_bytes(Body::Forward { oldest: 2, data: [99].into() }, &[6, 2, 1, 99]);
        assert_bytes(Body::ReadAsk(ask), &[7, 2, 3]);
        assert_bytes(Body::ReadAnswer { ask, index: RaftIndex(4) }, &[8, 2, 3, 4]);
        assert_bytes(Body::Order { ask, step: Step::Remove(NodeId(4)) }, &[9, 2, 3, 0, 4]);
        assert_bytes(Body::Order { ask, step: Step::Transfer(NodeId(4)) }, &[9, 2, 3, 1, 4]);
        assert_bytes(Body::Ordered { ask, result: Ok(()) }, &[10, 2, 3, 0]);
        assert_bytes(Body::Ordered { ask, result: refused }, &[10, 2, 3, 1, 1, 1, b'm']);
    }

    #[test]
    fn messages_of_a_transfer_keep_their_bytes() {
        let (attempt, offer, part, offset) = (2, 3, 4, 5);
        let (fetch, offered) = (Body::Fetch, Body::Offered);
        assert_bytes(fetch(FetchRequest::Want { attempt, at_least: RaftIndex(6) }), &[11, 0, 2, 6]);
        assert_bytes(fetch(FetchRequest::Get { offer, part, offset }), &[11, 1, 3, 4, 5]);
        assert_bytes(fetch(FetchRequest::Hold { offer }), &[11, 2, 3]);
        assert_bytes(fetch(FetchRequest::Suspect { offer, part }), &[11, 3, 3, 4]);
        assert_bytes(offered(FetchAnswer::Offer { attempt, offer, manifest_bytes: 6 }), &[12, 0, 2, 3, 6]);
        let chunk = FetchAnswer::Chunk { offer, part, offset, bytes: vec![99] };
        assert_bytes(offered(chunk), &[12, 1, 3, 4, 5, 1, 99]);
        assert_bytes(offered(FetchAnswer::Gone { offer }), &[12, 2, 3]);
    }
}
