//! The doors, as their clients see them: in-process servers on a disk in memory, over loopback.

mod axon;
mod harness;
mod native;
mod port;
