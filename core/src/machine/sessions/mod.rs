//! Sessions: a writer's identity in one log, which makes its retries safe.
//!
//! A session numbers its appends without gaps, and keeps the answers to the latest ones, refusals
//! included. A number that has been used gets its first answer again, whatever has happened since.
//! Opening a session gives it a new epoch, after which the earlier holder can store nothing.
//!
//! The sessions of [`super::ingest`] have the same epochs and steps. They keep a mark in place of answers.

pub(crate) mod answers;
pub(crate) mod commands;
pub(crate) mod mark;
pub(crate) mod session;
