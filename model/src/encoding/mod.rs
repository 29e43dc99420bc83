//! The bytes of events. A node stores them so, and sends them unchanged to a client that can read them.
//!
//! Stored data and released clients both depend on these bytes, so they never change.

pub mod blocks;
pub mod number;
pub mod record;
pub mod varint;
