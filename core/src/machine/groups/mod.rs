//! Groups: durable progress through a log, shared out among members.
//!
//! | Kind | What a member leases | What it acks | Where |
//! |---|---|---|---|
//! | Ordered | Lanes, to which events hash | A lane's progress | `lanes`, `history`, `stalls` |
//! | Shared | Single events | Each event | `queue`, `offers`, `dealing`, `busy`, `failures`, `backlog`, `parked` |
//!
//! Every lease has a number that is never used again, and an ack counts only while its lease stands. That
//! is all the fencing there is: a member that has lost touch can deliver an event twice, but cannot move
//! progress. An append can carry an ack, and is then stored only if the ack counts.
//!
//! Apply never reads an event. Members do, from their own node's views, through a [`crate::cursor::Cursor`].

pub(crate) mod alarms;
pub(crate) mod backlog;
pub(crate) mod busy;
pub(crate) mod carried;
pub(crate) mod catalog;
pub(crate) mod commands;
pub(crate) mod creator;
pub(crate) mod dealing;
pub(crate) mod failures;
pub(crate) mod group;
pub(crate) mod history;
pub(crate) mod joining;
pub(crate) mod lanes;
pub(crate) mod members;
pub(crate) mod offers;
pub(crate) mod parked;
pub(crate) mod queue;
pub(crate) mod settings;
pub(crate) mod stalls;
pub(crate) mod status;
