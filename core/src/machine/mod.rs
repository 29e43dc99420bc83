//! The replicated state machine: what committed entries mean.
//!
//! Every node applies the same entries in the same order, and must reach the same state. So applying an
//! entry is a pure function of the entry and the store. It reads no clock and no configuration: time is the
//! entry's stamp, and limits travel in the entry. Take two entries, made by different nodes:
//!
//! ```text
//! 7  stamp 12:00:00.001  batch 3 of n1:  Append(seats, "ada", unless seat=4)   stored at position 0
//! 8  stamp 12:00:00.002  batch 9 of n2:  Append(seats, "bob", unless seat=4)   refused: position 0 matches
//! ```
//!
//! Both nodes let their append through, since neither had seen the other's. The order of the log decides,
//! and decides alike everywhere.
//!
//! There are three layers, and each imports only those below it:
//!
//! | Layer | Holds |
//! |---|---|
//! | [`dispatch`] | The list of commands, the rights that each needs, and the loop that applies entries |
//! | The concepts | One file or folder each, with its rows, its commands and its reads |
//! | [`state`] | The store, alarms and members, and `Apply`, through which a command changes them |
//!
//! Reads are functions of a `View`, and run on any thread. How rows and commands become bytes is left to
//! [`crate::format`].

pub(crate) mod aggregates;
pub(crate) mod append;
pub(crate) mod clock;
pub(crate) mod condition;
pub(crate) mod dedup;
pub(crate) mod dispatch;
pub(crate) mod edges;
pub(crate) mod erasure;
pub(crate) mod events;
pub(crate) mod groups;
pub(crate) mod history;
pub(crate) mod ingest;
pub(crate) mod logs;
pub(crate) mod objects;
pub(crate) mod read;
pub(crate) mod removal;
pub(crate) mod retention;
pub(crate) mod schemas;
pub(crate) mod sessions;
pub(crate) mod snapshots;
pub(crate) mod state;
pub(crate) mod tags;
pub(crate) mod timers;
pub(crate) mod tokens;
