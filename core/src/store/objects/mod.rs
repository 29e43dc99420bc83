//! Events in an object store, so that a log can outgrow the disk.
//!
//! ```text
//! tail            outlined               uploaded          head
//!  |-- outlines ---->|---- whole, here ----->|-- only here -->|
//!  |-------------- objects ----------------->|
//! ```
//!
//! An `object` holds a stretch of one log, and a row says so. That much is replicated. Each node then decides alone when
//! to replace its own blocks by `outline`s, which keep everything of an event that apply looks at. So apply gives the same
//! result on every node, and never needs the store.
//!
//! A reader that wants a whole event there gets [`Fault::NotDownloaded`], has the `download` made off its thread, and reads
//! again. `upkeep` has the work of the node's own jobs.

mod download;
mod loss;
mod object;
mod outline;
mod upkeep;

use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub(super) use download::Reach;
pub use download::{Download, Downloaded};
pub use object::Object;
pub(crate) use object::ObjectId;
pub(super) use outline::{Outlined, outlined_in};
pub use upkeep::Tiers;
pub(crate) use upkeep::{Inventory, Packed};

use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::RaftIndex;
use crate::place::Place;

/// A claim on the objects that the state has from this entry on. No node deletes them while it lives.
pub(crate) type Hold = Arc<RaftIndex>;

/// One node's way to the cluster's objects, with the blocks that it has lately downloaded. Clones share everything.
#[derive(Clone)]
pub struct ObjectStore(Arc<Shared>);

struct Shared {
    place: Arc<dyn Place>,
    /// Keeps the place's faults from being taken for those of the node's own disk.
    blame: fn(Fault) -> Fault,
    cache: download::Cache,
    /// The memory of the last upload. Fresh memory would cost the next a page fault for every few events.
    spare: Mutex<Vec<u8>>,
    loss: Mutex<Option<loss::Loss>>,
    holds: Mutex<Vec<Weak<RaftIndex>>>,
}

impl ObjectStore {
    /// The store at `place`, which other clusters may use too.
    pub fn new(place: Arc<dyn Place>, limits: &Limits) -> Self {
        Self::blaming(place, limits, |fault| match fault {
            Fault::Damaged { .. } => Fault::ObjectLost(fault.to_string()),
            _ => Fault::ObjectStore(fault.to_string()),
        })
    }

    /// The copies of objects that a backup has.
    pub(crate) fn in_backup(place: Arc<dyn Place>) -> Self {
        Self::blaming(place, &Limits::default(), |fault| fault)
    }

    fn blaming(place: Arc<dyn Place>, limits: &Limits, blame: fn(Fault) -> Fault) -> Self {
        let cache = download::Cache::new(limits.download_cache_bytes());
        Self(Arc::new(Shared {
            place,
            blame,
            cache,
            spare: Mutex::default(),
            loss: Mutex::default(),
            holds: Mutex::default(),
        }))
    }

    /// What a node that has none says, when it needs one.
    pub(crate) fn missing() -> Fault {
        Fault::ObjectStore("this node has been given none; start it with the cluster's --object-store".into())
    }

    /// Makes requests, and blocks for as long as they take.
    pub(crate) fn call<T>(&self, call: impl FnOnce(&dyn Place) -> Result<T, Fault>) -> Result<T, Fault> {
        call(&*self.0.place).map_err(self.0.blame)
    }

    pub(super) fn watch(&self, hold: &Hold) {
        let mut holds = self.0.holds.lock();
        holds.retain(|hold| hold.strong_count() > 0);
        holds.push(Arc::downgrade(hold));
    }

    /// The oldest entry whose objects a reader, an upload or a restart of this node may still need.
    pub(crate) fn oldest_hold(&self) -> Option<RaftIndex> {
        self.0.holds.lock().iter().filter_map(Weak::upgrade).map(|hold| *hold).min()
    }
}

impl fmt::Debug for ObjectStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObjectStore").finish_non_exhaustive()
    }
}
