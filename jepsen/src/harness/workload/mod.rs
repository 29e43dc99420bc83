//! What clients do. A workload calls until the time is up, waits until the cluster has settled, drains its
//! logs, and checks whatever the history cannot hold.

mod appends;
mod axon;
mod calls;
mod context;
mod ensign;
mod groups;
mod ingest;
mod repeats;
mod seats;
mod timers;

use std::fmt;

pub(super) use self::context::{Context, Stage};
use crate::{Promise, Violation};

/// How many things a workload's own check judged.
type Checked = Result<usize, Violation>;

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// Conditional appends and reads, on logs short enough for porcupine
    Appends,
    /// Read, decide and append: no seat is booked twice
    Seats,
    /// The same through the Axon door
    Axon,
    /// Publishers and a subscriber of the Ensign door
    Ensign,
    /// A session through the Unified Agent door
    Agent,
    /// A session through the Danube door
    Danube,
    /// An ordered group
    Ordered,
    /// A shared group
    Shared,
    /// Timers that are scheduled, moved and cancelled
    Timers,
    /// A group whose appends carry its acks: each input is copied exactly once
    Transform,
}

impl Workload {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Appends => "appends",
            Self::Seats => "seats",
            Self::Axon => "axon",
            Self::Ensign => "ensign",
            Self::Agent => "agent",
            Self::Danube => "danube",
            Self::Ordered => "ordered",
            Self::Shared => "shared",
            Self::Timers => "timers",
            Self::Transform => "transform",
        }
    }

    pub(super) async fn run(self, context: &Context<'_>) -> Checked {
        match self {
            Self::Appends => appends::run(context).await,
            Self::Seats => seats::run(context).await,
            Self::Axon => axon::run(context).await,
            Self::Ensign => ensign::run(context).await,
            Self::Agent => ingest::run(context, ingest::Door::Agent).await,
            Self::Danube => ingest::run(context, ingest::Door::Danube).await,
            Self::Ordered | Self::Shared | Self::Transform => groups::run(context, self).await,
            Self::Timers => timers::run(context).await,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An invariant's verdict on `log`, as that of a promise.
fn promised(promise: &'static str, log: &str, verdict: Result<usize, String>) -> Checked {
    let checked = verdict.or_else(|message| Promise(promise).broken([], message));
    checked.map_err(|violation| Violation { log: log.into(), ..violation })
}
