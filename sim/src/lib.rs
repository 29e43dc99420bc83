//! Deterministic simulation of quorlog under faults.
//!
//! A seed becomes a [`Plan`]: a cluster, some [`workload`]s and a list of [`Fault`]s. [`Plan::run`] plays it
//! on one thread, in simulated time, and gives a [`Report`]. The same plan always gives the same report.
//!
//! The `world` holds what the hosts share. Each `machine` has a `disk` and a `clock`, and runs one `process`
//! after another, of either [`Tier`]. They may share a `bucket`. The `director` injects the faults, heals them and demands progress.
//! A [`Sweep`] runs many seeds, and [`shrink()`] cuts a failure down. Some workloads begin with the exact
//! checks of [`lockstep`], on nodes of their own.

mod agreement;
mod bucket;
mod clock;
mod cost;
mod dice;
mod director;
mod disk;
mod fault;
mod jobs;
pub mod lockstep;
mod machine;
mod network;
mod observer;
mod pages;
mod plan;
mod process;
mod promises;
mod reach;
mod report;
mod runtime;
mod script;
mod secrets;
mod shrink;
mod sweep;
mod tier;
mod upgrade;
mod watched;
pub mod workload;
mod world;

pub use dice::Dice;
pub use disk::{Harm, Part};
pub use fault::{Fault, Step, Who};
pub use plan::{Plan, ServerPlan};
pub use reach::Calls;
pub use report::{Counts, Report};
pub use script::{SCRIPTS, Script};
pub use shrink::shrink;
pub use sweep::{Summary, Sweep};
pub use tier::Tier;
