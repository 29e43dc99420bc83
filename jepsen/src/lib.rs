//! Checks that a log kept its promises, judging only by what its clients saw.
//!
//! A [`Recorder`] builds a [`History`], and [`check()`] turns that into a [`Report`]. No checker shares code
//! with the store under test, so that one mistake cannot hide itself by being made twice. Only `harness`, which
//! drives real servers, knows quorlog.

mod check;
pub mod deadlines;
#[cfg(feature = "harness")]
pub mod harness;
pub mod history;
pub mod model;
pub mod snapshots;
pub mod timeline;
pub mod timers;

pub use check::{Options, Promise, Report, Verdict, Violation, check, check_with, repeats};
pub use history::{History, Recorder};
