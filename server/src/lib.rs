//! A replicated, durable log: event store, broker, ingest tier and scheduler.
