//! quorlog on tokio: the Rust [`client`] and, with the feature `server`, the server.
//!
//! Both speak the native API, whose messages [`wire`] turns into the shared model and back.

pub mod client;
#[cfg(feature = "server")]
pub mod server;
pub mod wire;
