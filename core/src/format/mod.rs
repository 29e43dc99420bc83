//! The bytes of every command, answer, row and peer message, in every format.
//!
//! This is the one place that knows how the formats differ. The rest of the core works on today's types, and
//! an older format is read into those, and written from them, by the layouts here. A released format is
//! frozen: `format-N.txt` pins its bytes, and a layout may only gain a field or a variant that is marked with
//! a newer version. See [`crate::codec::layout!`], and `docs/format.md` for how to make such a change.

mod buses;
mod cluster;
mod commands;
mod dedup;
mod groups;
mod ingest;
mod logs;
mod model;
mod objects;
pub(crate) mod packed;
mod peers;
mod schemas;
mod sessions;
mod snapshots;
mod timers;
mod tokens;
mod words;

#[cfg(test)]
mod tests;
