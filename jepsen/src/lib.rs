//! Checks that a log kept its promises, judging only by what its clients saw.
//!
//! A [`Recorder`] builds a [`History`]. Nothing here shares code with the store under test, so that one
//! mistake cannot hide itself by being made twice.

pub mod history;

pub use history::{History, Recorder};
