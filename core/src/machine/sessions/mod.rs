//! Sessions: a writer's identity in one log, which makes its retries safe.
//!
//! A session numbers its appends without gaps, and keeps the answers to the latest ones, refusals
//! included. A number that has been used gets its first answer again, whatever has happened since,
//! unless it comes with other events than it stored. A session also keeps a digest of its events, by which a
//! later holder can tell whether its own input starts with them.
//! Opening a session gives it a new epoch, after which the earlier holder can store nothing.
//!
//! The sessions of [`super::ingest`] have the same epochs and steps. In place of answers they keep a mark,
//! and enough of their writer's [`life`] to tell when it has begun to count again.

pub(crate) mod answers;
pub(crate) mod commands;
pub(crate) mod keys;
pub(crate) mod life;
pub(crate) mod mark;
pub(crate) mod series;
pub(crate) mod session;
