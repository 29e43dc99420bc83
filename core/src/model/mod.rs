//! The words that every part shares: events, queries, and the numbers that name things.

mod event;
mod ids;
mod query;
mod time;

pub use event::{Envelope, Event, StoredEvent, Tag};
pub use ids::{ClusterId, EntryId, LogId, LogUid, NodeId, Position, RaftIndex, Term};
pub use query::{Condition, Criterion, Query};
pub use time::{Now, Timestamp, Uptime};
