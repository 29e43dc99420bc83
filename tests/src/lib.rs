//! Real quorlog processes on loopback, for the end-to-end tests in `e2e/`.
//!
//! [`Quorlog`] is the binary: it runs commands and starts a [`Cluster`], whose nodes can be killed, paused
//! and restarted. Everything here blocks, panics on failure, and cleans up when it is dropped; a cluster
//! that is dropped by a failing test prints its nodes' logs.

mod cluster;
mod command;
mod port;
mod wait;

pub use cluster::{Cluster, Node};
pub use command::{Finished, Process, Quorlog};
pub use port::Port;
pub use wait::{PATIENCE, wait_for};
