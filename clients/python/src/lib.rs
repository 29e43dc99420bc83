//! `quorlog._native`: the Rust client, for the Python package in `python/quorlog`.
//!
//! Sessions, retries and failover are all the Rust client's. This crate converts values, and hands each call to
//! Python as a future, which a thread can block on or an event loop can poll (`call`). Python code polls those
//! futures itself, so no thread of the runtime ever touches the interpreter.

#![cfg(feature = "extension")]

mod call;
mod client;
mod engine;
mod groups;
mod reads;
mod stream;
mod timers;
mod values;
mod writer;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::call::{Bell, Call};
    #[pymodule_export]
    use crate::client::{Client, Decision};
    #[pymodule_export]
    use crate::groups::{Batch, Consumer};
    #[pymodule_export]
    use crate::reads::Events;
    #[pymodule_export]
    use crate::writer::{Answer, Writer};
}
