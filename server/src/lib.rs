//! A replicated, durable log: event store, broker, ingest tier and scheduler.

pub mod bench;
pub mod commands;
pub mod dev;
mod path;
mod place;
pub mod serve;

use quorlog_net::text::encoding as text;
