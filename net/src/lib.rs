//! Runs a quorlog node on tokio: peer transport, doors and the Rust client.

pub mod client;
pub mod wire;
