//! quorlog on tokio: the Rust [`client`] and, with the feature `server`, the server.
//!
//! Both speak the native API, whose messages [`wire`] turns into the shared model and back. With the same
//! feature, `text` has the JSON forms that the server and the command line share.

pub mod client;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
pub mod text;
pub mod wire;
