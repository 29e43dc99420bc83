//! Every rule of quorlog, with no IO.
//!
//! Read it from the bottom up:
//!
//! - [`model`] is the vocabulary: events, queries, positions, times.
//! - [`disk`] is the only way to a file. [`wal`] and [`store`] are the formats on it.
//! - [`schema`] parses schemas, validates payloads and compares versions. [`filter`] is the groups' languages.
//! - [`machine`] turns committed commands into state. It is a pure function of the two.
//! - [`node`] ties these to Raft. Its [`node::Node`] takes inputs and yields outputs, and a driver does the rest.

pub mod codec;
pub mod disk;
pub mod failure;
pub mod fault;
pub mod filter;
pub mod limits;
pub mod machine;
pub mod model;
pub mod node;
pub mod planted;
pub mod schema;
pub mod store;
pub mod wal;
