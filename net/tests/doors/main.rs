//! The doors, as their clients see them: in-process servers on a disk in memory, over loopback.

mod agent;
mod axon;
mod danube;
mod ensign;
mod harness;
mod native;
mod port;
mod streams;
