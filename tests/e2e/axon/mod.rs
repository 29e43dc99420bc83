//! The Axon door on real processes.

mod idle_readers;
mod order;
mod shared_stream;
mod tokens;
