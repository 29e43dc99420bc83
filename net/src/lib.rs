//! Runs a quorlog node on tokio: peer transport, doors and the Rust client.
//!
//! A [`Server`] is a [`driver`] that owns the node, a port for its peers, and a port for the [`doors`]. It
//! reaches the outside only through a [`host::Host`], a disk and tokio's timers, and has no randomness of its
//! own, so the simulator runs it unchanged.

pub mod client;
pub mod doors;
pub mod driver;
pub mod groups;
pub mod host;
mod peer;
mod port;
mod server;
pub mod wire;

pub use peer::MAX_APPEND_BYTES;
pub use server::{BindError, Ports, Server};
