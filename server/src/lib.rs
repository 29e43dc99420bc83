//! A replicated, durable log: event store, broker, ingest tier and scheduler.

pub mod bench;
pub mod commands;
pub mod serve;
mod text;
