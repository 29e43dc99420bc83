//! The two things that a machine can run. Faults, workloads and checkers are the same for both.

mod bare;
#[cfg(not(madsim))]
pub(crate) mod dismissal;
#[cfg(not(madsim))]
mod stack;
#[cfg(not(madsim))]
mod waking;
#[cfg(not(madsim))]
mod wire;

use std::fmt;
use std::sync::Arc;

#[cfg(not(madsim))]
pub(crate) use wire::{End, Wire};

use crate::world::World;

/// How long a node is given for a request, in election time-outs.
pub(crate) const REQUEST_BEATS: u64 = 4;

/// How much of the product a run covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// The bare `Node`, over datagrams. It is cheap, and messages can be lost, repeated and reordered.
    Core,
    /// The production server and client, over TCP.
    Stack,
}

impl Tier {
    /// Every tier.
    pub const ALL: &[Self] = &[Self::Core, Self::Stack];
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// All that runs on one machine, for ever.
pub(crate) async fn host(world: Arc<World>, index: usize) {
    match world.plan.tier {
        Tier::Core => bare::host(world, index).await,
        #[cfg(not(madsim))]
        Tier::Stack => stack::host(world, index).await,
        #[cfg(madsim)]
        Tier::Stack => unreachable!("madsim runs only the core tier"),
    }
}
