//! A replicated, durable log: event store, broker, ingest tier and scheduler.

pub mod bench;
pub mod commands;
mod path;
pub mod serve;
mod text;
