//! The load generator: the events, the loop that keeps calls in flight, and the checked workloads.

mod events;
mod meter;
mod workloads;

pub use self::events::{Digest, Event, Roster, Student};
pub use self::meter::{Extent, Load, Measured};
pub use self::workloads::{Appends, preload, read_students, scan};
