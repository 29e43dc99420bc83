//! A message in one line, for people who follow the protocol. An entry reads as `INDEX@TERM`.

use std::fmt::{self, Display, Formatter};

use super::message::{Body, Message, RaftKind, RaftMessage};
use crate::machine::dispatch::proposal::Proposal;
use crate::model::EntryId;

impl Display for Message {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(body) = &self.body else { return write!(f, "a message in format {}", self.version) };
        match body {
            Body::Raft(message) => message.fmt(f),
            Body::Forward { data, .. } => write!(f, "Forward {}", contents(data)),
            Body::Hello => write!(f, "Hello format={}", self.version),
            Body::Blank { .. } => write!(f, "Blank format={}", self.version),
            Body::Welcome(founding) => write!(f, "Welcome version={}", founding.version),
            Body::Join { .. } => write!(f, "Join format={}", self.version),
            Body::Removed => f.write_str("Removed"),
            Body::ReadAsk(ask) => write!(f, "ReadAsk {}.{}", ask.epoch, ask.number),
            Body::ReadAnswer { index, .. } => write!(f, "ReadAnswer index={index}"),
            Body::Order { step, .. } => write!(f, "Order {step:?}"),
            Body::Ordered { result, .. } => write!(f, "Ordered ok={}", result.is_ok()),
            Body::Fetch(request) => write!(f, "Fetch {request:?}"),
            Body::Offered(_) => f.write_str("Offered"),
            Body::Pulse(pulse) => write!(f, "Pulse committed={}", name(pulse.committed)),
            Body::Replaced => f.write_str("Replaced"),
            Body::NotAdmitted { .. } => f.write_str("NotAdmitted"),
        }
    }
}

impl Display for RaftMessage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} term={}", self.kind, self.term)?;
        match (self.kind, self.rejected) {
            (RaftKind::Append | RaftKind::AppendAtBase, _) => {
                let entries =
                    self.entries.iter().map(|entry| format!("{} {}", name(entry.id), contents(&entry.data)));
                let entries = Vec::from_iter(entries).join(", ");
                write!(f, " after={} commit={} [{entries}]", name(self.entry), self.commit.index)
            }
            (RaftKind::AppendAnswer, None) => write!(f, " holds={}", self.entry.index),
            (RaftKind::AppendAnswer, Some(index)) => write!(f, " lacks={} try={index}", self.entry.index),
            (RaftKind::PreVote | RaftKind::Vote, _) => write!(f, " last={}", name(self.entry)),
            (RaftKind::PreVoteAnswer | RaftKind::VoteAnswer, no) => write!(f, " granted={}", no.is_none()),
            (RaftKind::Heartbeat | RaftKind::HeartbeatAnswer | RaftKind::TimeoutNow, _) => Ok(()),
        }
    }
}

fn name(EntryId { index, term }: EntryId) -> String {
    format!("{index}@{term}")
}

fn contents(data: &[u8]) -> String {
    match Proposal::peek(data) {
        Some(Proposal::Batch(header)) => format!("batch {}", header.number),
        Some(Proposal::Tick) => "tick".into(),
        Some(Proposal::Anchor(_)) => "boot clock".into(),
        Some(Proposal::Silent(_)) => "silent node".into(),
        Some(Proposal::Members(_)) => "change of members".into(),
        None => "empty".into(),
    }
}
