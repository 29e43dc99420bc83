//! How a fuzzer's bytes become inputs that get past the parsers and the checksums.

#![cfg(feature = "core")]

pub mod cluster;
pub mod filters;
pub mod schemas;
pub mod storage;
