//! Makes a node from a backup, or reads one log out of it.
//!
//! Going back in time must not bring back what was erased on purpose, nor let a revoked token in again. So both take
//! the newest state that the same place holds, and repeat its erasures and revocations.

use std::ops::Range;
use std::sync::Arc;

use super::Error;
use super::refound::{Refounded, open_machine, refound};
use crate::backups::{Backup, History};
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::dispatch::members::raise_version;
use crate::machine::erasure::{Erasures, Unreached};
use crate::machine::logs::{self, LogInfo};
use crate::machine::state::apply::Apply;
use crate::machine::tokens;
use crate::model::{ClusterId, LogId, Position, Query, StoredEvent, Tag};
use crate::store::{Accepted, Budget, Erased, ObjectId, ObjectStore, Staging, Store, View};

/// A cluster of one that has been made from a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restored {
    /// The new cluster.
    pub cluster: Refounded,
    /// How many events have been erased again.
    pub erased: u64,
    /// The tokens that have been revoked again.
    pub revoked: Vec<String>,
    /// Whether it has no token, though the backup or the later state has some. With none, a node would let everyone in.
    pub lacks_tokens: bool,
}

/// Reads all that a restore takes from a later state.
pub(crate) fn check_later(later: &View) -> Result<(), Fault> {
    tokens::list(later, "", usize::MAX)?;
    later.scan::<Unreached>(LogId::CLUSTER, ..).try_for_each(|row| row.map(drop))?;
    later.scan::<Erased>(LogId::CLUSTER, ..).try_for_each(|row| row.map(drop))
}

/// Makes the empty `target` the one node of a new cluster, with the state in `backup`. Every byte is checked on its way.
/// The new cluster gets objects of its own in `objects`, which may be the old one's store. `progress` hears of each number of bytes that has been copied.
pub fn restore(
    (history, backup): (&History, &Backup),
    later: Option<&View>,
    (target, objects): (&Files, Option<&ObjectStore>),
    (limits, seed): (&Limits, u64),
    mut progress: impl FnMut(u64),
) -> Result<Restored, Error> {
    let source = history.files(backup)?;
    if objects.is_none() && backup.has_objects()? {
        return Err(Error::NoObjectStore);
    }
    let manifest = source.read_all("manifest")?;
    let (mut staging, files) = (Staging::begin(target.clone(), &manifest)?, Store::list(&manifest)?.1);
    while let Some(need) = staging.need()? {
        let file = &files[need.part as usize - 1];
        let length = (file.contents.length - need.offset).min(limits.chunk_bytes as u64);
        if staging.accept(need, &source.read(&file.name, need.offset, length as usize)?)?
            == Accepted::SourceDamaged
        {
            return Err(
                Fault::damaged(&file.name, "its checksum differs from the one in the manifest").into()
            );
        }
        progress(length);
    }
    staging.commit()?;
    let (erased, revoked, lacks_tokens) =
        later.map_or(Ok(Default::default()), |later| repeat(later, target, limits))?;
    let cluster = refound(target, limits, seed)?;
    if let Some(objects) = objects {
        let stores = (&ObjectStore::in_backup(Arc::new(source)), objects);
        copy_objects(Store::open(target.clone(), limits)?, stores, cluster.cluster, limits, progress)?;
    }
    Ok(Restored { cluster, erased, revoked, lacks_tokens })
}

/// Makes each object again for `cluster`, without what has been erased or trimmed.
fn copy_objects(
    mut store: Store,
    (from, to): (&ObjectStore, &ObjectStore),
    cluster: ClusterId,
    limits: &Limits,
    mut progress: impl FnMut(u64),
) -> Result<(), Fault> {
    let (view, mut rng) =
        (store.view().clone().waiting_on(from.clone()), fastrand::Rng::with_seed(cluster.0));
    for old in view.objects() {
        let (old, id) = (old?, ObjectId { cluster, as_of: view.applied().index, nonce: rng.u64(..) });
        let packed = view.pack_again(id, old.key())?.expect("it has an event that is kept");
        store.record_object(&to.upload(packed)?)?;
        progress(old.contents.length);
        if store.pending_bytes() >= limits.checkpoint_bytes {
            store.checkpoint_in_place()?;
        }
    }
    drop(view);
    store.checkpoint_in_place()
}

/// Gives the last three fields of [`Restored`]. No file has the erased bytes afterwards.
fn repeat(later: &View, target: &Files, limits: &Limits) -> Result<(u64, Vec<String>, bool), Error> {
    let (mut machine, mut erased) = (open_machine(target, limits)?, 0);
    let apply = &mut Apply::new(&mut machine.state);
    let revoked = tokens::repeat_revocations(apply, later)?;
    let lacks_tokens = (tokens::exist(later)? || !revoked.is_empty()) && !tokens::exist(apply.view())?;
    for LogInfo { uid, tail, head, .. } in logs::list(apply.view(), "", "", usize::MAX)? {
        let (erasures, mut rest) = (Erasures::of(later, uid.log)?, tail..head);
        if erasures.narrow(Position(0)..head).is_none() {
            continue;
        }
        raise_version(apply)?;
        // What the backup has trimmed may be in its files still.
        apply.store().request_purge(uid.log);
        while let Some(narrowed) = erasures.narrow(rest) {
            rest = narrowed;
            erased += erasures.repeat_some(apply, uid.log, &mut rest)?;
            if apply.store().pending_bytes() >= limits.checkpoint_bytes {
                apply.store().checkpoint_in_place()?;
            }
        }
    }
    apply.store().checkpoint_in_place()?;
    Ok((erased, revoked, lacks_tokens))
}

/// The events of one log of a backup, in order, as later erasures have left them.
pub struct LogCopy {
    view: View,
    log: LogId,
    erasures: Erasures,
}

/// An event, and the tags that it has lost if it has been erased since the backup.
type Copied = (StoredEvent, Option<Vec<Tag>>);

impl LogCopy {
    /// The copy of `log` in `view`.
    pub fn new(view: View, log: LogId, erasures: Erasures) -> Self {
        Self { view, log, erasures }
    }

    /// Takes the next events off `unread`.
    pub fn next_page(&self, unread: &mut Range<Position>, budget: Budget) -> Result<Vec<Copied>, Fault> {
        let page = self.view.read(self.log, &Query::all(), unread.clone(), budget)?;
        unread.start = if page.rest.is_empty() { unread.end } else { page.rest.start };
        let as_left = |stored: StoredEvent| {
            let event =
                self.erasures.covering(&stored).map(|erased| erased.of(stored.event.borrowed()).to_event());
            let Some(event) = event.filter(|event| *event != stored.event) else { return (stored, None) };
            let lost = stored.event.tags.iter().filter(|tag| !event.tags.contains(tag)).cloned().collect();
            (StoredEvent { event, ..stored }, Some(lost))
        };
        Ok(page.events.into_iter().map(as_left).collect())
    }

    /// `range` from the first event on that may have been erased since. `None` if there is none.
    pub fn narrow(&self, range: Range<Position>) -> Option<Range<Position>> {
        self.erasures.narrow(range)
    }
}
