//! The client verbs of the command line, one file each.
//!
//! A verb takes the shared [`flags`], calls the Rust client, and prints through [`output`]: data to
//! standard output, all else to standard error. [`exit`] turns its result into a message and an exit code.

pub mod append;
pub mod backup;
pub mod cluster;
pub mod completions;
mod consent;
pub mod consume;
pub mod edge;
pub mod erase;

pub mod exit;
pub mod export;
pub(crate) mod flags;
pub mod group;
pub mod import;
mod lines;
pub mod log;
mod losses;
mod new_timer;
pub(crate) mod output;
mod progress;
pub mod read;
pub mod recover;
pub mod restore;
pub mod schema;
pub mod session;
pub mod snapshot;
pub mod tag;
pub mod timer;
pub mod token;
pub mod verify;
mod when;

use quorlog_net::text::event as event_json;
