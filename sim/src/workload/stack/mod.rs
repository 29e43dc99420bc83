//! Workloads that go through a door, and so need the stack tier.
//!
//! They reach the nodes over simulated TCP (`dial`), with the Rust client or with a channel for any generated one.
//! Drop both before [`super::Context::settled`], so that nothing is still retrying afterwards.

mod agent;
mod aggregates;
mod axon;
mod backup;
mod bulk;
mod buses;
mod consumers;
mod danube;
mod dial;
mod ensign;
mod http;
pub(super) mod mirror;
mod native;
mod relay;
mod replaced;
mod retried;
mod scenes;
mod streams;
mod tokens;
mod web;
mod words;

pub(crate) use dial::order;
pub(super) use relay::relay;

use super::Workload;

/// The workloads that run only in the stack tier.
pub(super) const WORKLOADS: &[&Workload] = &[
    &super::admin::REMOTE,
    &agent::WORKLOAD,
    &aggregates::WORKLOAD,
    &axon::WORKLOAD,
    &backup::WORKLOAD,
    &bulk::WORKLOAD,
    &buses::WORKLOAD,
    &consumers::ORDERED,
    &consumers::SHARED,
    &danube::WORKLOAD,
    &ensign::WORKLOAD,
    &http::WORKLOAD,
    &mirror::WORKLOAD,
    &native::WORKLOAD,
    &super::groups::native::WORKLOAD,
    &scenes::WORKLOAD,
    &tokens::WORKLOAD,
];
