//! A replicated, durable log: event store, broker, ingest tier and scheduler.

pub mod bench;
pub mod commands;
pub mod dev;
mod path;
pub mod serve;

use quorlog_net::text::encoding as text;
