//! The client verbs of the command line, one file each.
//!
//! A verb takes the shared [`flags`], calls the Rust client, and prints through [`output`]: data to
//! standard output, all else to standard error. [`exit`] turns its result into a message and an exit code.

pub mod append;
pub mod cluster;
pub mod completions;
pub mod event_json;
pub mod exit;
pub(crate) mod flags;
mod lines;
pub mod log;
pub(crate) mod output;
pub mod read;
