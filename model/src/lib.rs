//! The values that quorlog's client and server share: events, queries, and the settings of logs and groups.
//!
//! These types know nothing of how they are stored or sent, so changing one changes no format. Only [`encoding`] has bytes.

mod borrowed;
pub mod encoding;
mod event;
pub mod filter;
pub mod groups;
mod ids;
pub mod logs;
mod query;
mod refusal;
pub mod schemas;
pub mod sessions;
pub mod snapshots;
mod time;
pub mod timers;
pub mod tokens;

pub use borrowed::{EventRef, Pairs, StoredRef};
pub use event::{Envelope, Event, StoredEvent, Tag};
pub use ids::{ClusterId, LogId, LogUid, Position};
pub use query::{Condition, Criterion, Query};
pub use refusal::{Reason, Refusal, Thing};
pub use time::Timestamp;

/// The size of the largest append, unless the operator sets another.
pub const DEFAULT_APPEND_BYTES: usize = 32 << 20;
