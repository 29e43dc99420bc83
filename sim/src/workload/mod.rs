//! What the clients of a run do.
//!
//! A workload is one file with one `async fn`, and a line in the list below:
//!
//! ```text
//! async fn run(context: Context) -> Checked {
//!     let log = context.client().create_log("orders").await;
//!     join_all((0..3).map(|_| write(context.client(), &log))).await;   // each: while client.proceed().await
//!     context.settled().await;                                         // the faults are over and healed
//!     context.drain(&log).await;
//!     Ok(0)                                                            // or the verdict of its own checker
//! }
//! ```
//!
//! [`Client::write`] and [`Client::read`] reach the state machine in either tier. The calls in `calls` wrap
//! them and record a history, which the checkers of the `jepsen` crate judge at the end of the run.

mod admin;
mod appends;
mod backlog;
mod calls;
mod client;
mod contents;
mod context;
mod deadlines;
mod decisions;
mod erasure;
pub mod events;
mod groups;
mod guards;
mod ingest;
mod lifecycle;
mod names;
pub(crate) mod objects;
mod races;
mod reads;
mod repeats;
mod retention;
mod rules;
mod schemas;
mod searches;
mod sessions;
mod snapshots;
#[cfg(not(madsim))]
pub mod stack;
mod subscriptions;
mod tags;
mod timers;

pub use calls::Log;
pub use client::{Client, NodeIndex};
pub use context::{Context, Route};
use futures::future::LocalBoxFuture;
use jepsen::Violation;

use crate::Tier;

/// The workloads that run in both tiers.
const WORKLOADS: &[&Workload] = &[
    &admin::WORKLOAD,
    &appends::WORKLOAD,
    &contents::WORKLOAD,
    &deadlines::WORKLOAD,
    &decisions::WORKLOAD,
    &erasure::WORKLOAD,
    &groups::ORDERED,
    &groups::SHARED,
    &groups::TRANSFORM,
    &guards::CALLS,
    &ingest::WORKLOAD,
    &lifecycle::WORKLOAD,
    &objects::WORKLOAD,
    &reads::WORKLOAD,
    &repeats::RESUMES,
    &repeats::WIPES,
    &retention::WORKLOAD,
    &schemas::WORKLOAD,
    &searches::WORKLOAD,
    &sessions::WORKLOAD,
    &snapshots::WORKLOAD,
    &subscriptions::WORKLOAD,
    &tags::WORKLOAD,
    &timers::WORKLOAD,
];

/// The workloads that need no door, and those that make tokens. The first token would close the doors to the stack
/// tier's clients.
const CORE_WORKLOADS: &[&Workload] = &[&guards::REVOCATIONS, &rules::WORKLOAD];

/// How many operations a workload's own checker has passed, or the promise that it found broken.
pub type Checked = Result<usize, Violation>;

/// One kind of client.
#[derive(Debug)]
pub struct Workload {
    /// Its name, for `WORKLOAD=`. Its logs are named after it, as other workloads share the cluster.
    pub name: &'static str,
    /// Rare paths that it must reach in a sweep.
    pub rare_paths: &'static [&'static str],
    /// All that it does, from the start of the run to its verdict.
    pub run: fn(Context) -> LocalBoxFuture<'static, Checked>,
}

/// The workloads that `tier` can run.
pub fn all(tier: Tier) -> Vec<&'static Workload> {
    match tier {
        #[cfg(not(madsim))]
        Tier::Stack => [WORKLOADS, stack::WORKLOADS].concat(),
        _ => [WORKLOADS, CORE_WORKLOADS].concat(),
    }
}

/// Whether `workload` goes through a door.
pub(crate) fn needs_stack(workload: &Workload) -> bool {
    WORKLOADS.iter().chain(CORE_WORKLOADS).all(|other| other.name != workload.name)
}

/// The verdict that `promise` is broken.
pub fn broken<T>(promise: &'static str, message: impl Into<String>) -> Result<T, Violation> {
    Err(crate::world::violation(promise, message.into()))
}
