//! Deletes old backups: first their records, and then the pieces that no record lists.
//!
//! A bucket has no lock, and a backup that is running needs pieces that no record lists yet. So each backup says that
//! it is there, and only then lists the place:
//!
//! | It | Writes | And if it then finds |
//! |---|---|---|
//! | Begins | `active-backup-WRITER` | another's `active-prune-*`, uses no piece that no record lists |
//! | Is about to delete pieces | `active-prune-WRITER` | another's `active-backup-*`, deletes none |
//!
//! Of two that overlap, at least one sees the other. A sign that has not been renewed for an hour is deleted, and a backup
//! that finds its own gone gives up.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::history::time_of;
use super::piece::Piece;
use super::{Backup, History};
use crate::fault::{Fault, damage_as_none};
use crate::model::Timestamp;
use crate::place::{Object, Place};
use crate::store::Store;

const SIGNS: &str = "active-";
const BACKING_UP: &str = "active-backup-";
const PRUNING: &str = "active-prune-";
const STALE_MS: u64 = 60 * 60 * 1000;
const PIECES_PER_RENEWAL: u32 = 32;

/// Which backups stay. One stays if either field says so, and with neither all do. The newest always stays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    /// This many of the newest.
    pub count: Option<u64>,
    /// Those that are at most this old.
    pub age_ms: Option<u64>,
}

/// What became of a place's older backups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    /// How many backups it has now.
    pub kept: u64,
    /// How many were deleted.
    pub deleted: u64,
    /// Why the pieces that no backup needs are left for a later run, if they are.
    pub put_off: Option<&'static str>,
}

/// One backup's sign in a shared place.
pub(super) struct Presence {
    /// `None` if the place is not shared.
    place: Option<Arc<dyn Place>>,
    writer: u64,
    pieces: u32,
}

impl Presence {
    /// Also says whether another backup may be deleting pieces.
    pub fn announce(place: Arc<dyn Place>, writer: u64) -> Result<(Self, bool), Fault> {
        let presence = Self { place: place.is_shared().then_some(place), writer, pieces: 0 };
        let is_pruning = presence.post(BACKING_UP)?.iter().any(|other| other.starts_with(PRUNING));
        Ok((presence, is_pruning))
    }

    fn sign(&self, kind: &str) -> String {
        format!("{kind}{:016x}", self.writer)
    }

    /// Writes a sign, deletes the stale ones, and gives the others.
    fn post(&self, kind: &str) -> Result<Vec<String>, Fault> {
        let Some(place) = &self.place else { return Ok(Vec::new()) };
        place.put(&self.sign(kind), b"1")?;
        let signs = place.objects(SIGNS)?;
        let now =
            signs.iter().find(|sign| sign.name == self.sign(kind)).map(|own| own.written).unwrap_or_default();
        let mut others = Vec::new();
        for Object { name, written, .. } in
            signs.into_iter().filter(|sign| !sign.name.ends_with(&self.sign("")))
        {
            if written.after_ms(STALE_MS) < now { place.delete(&name)? } else { others.push(name) }
        }
        Ok(others)
    }

    /// Counts a piece, and now and then writes the sign again.
    pub fn renew(&mut self) -> Result<(), Fault> {
        self.pieces += 1;
        if self.pieces.is_multiple_of(PIECES_PER_RENEWAL) { self.confirm() } else { Ok(()) }
    }

    /// Fails unless the sign has been there all along.
    pub fn confirm(&self) -> Result<(), Fault> {
        let (Some(place), sign) = (&self.place, self.sign(BACKING_UP)) else { return Ok(()) };
        if damage_as_none(place.get(&sign, 0..1))?.is_none() {
            let detail =
                "this backup stood still for an hour, so another may have deleted its pieces; run it again";
            return Err(Fault::Io { action: "find", file: sign, detail: detail.to_owned() });
        }
        place.put(&sign, b"1")
    }

    pub fn withdraw(self) -> Result<(), Fault> {
        self.place.iter().try_for_each(|place| {
            [PRUNING, BACKING_UP].iter().try_for_each(|kind| place.delete(&self.sign(kind)))
        })
    }
}

/// `history` ends with the backup that has just been made, and has only objects that were there before this call.
pub(super) fn prune(
    history: History,
    presence: Presence,
    keep: Keep,
    now: Timestamp,
) -> Result<Pruned, Fault> {
    let (History { place, objects, records }, mut pruned) = (history, Pruned::default());
    let mut needed = BTreeSet::new();
    for (name, backup) in records.iter().rev() {
        let taken =
            backup.as_ref().map_or_else(|_| time_of(name), |backup| Some(backup.taken)).unwrap_or_default();
        let stays = keep == Keep::default()
            || pruned.kept < keep.count.unwrap_or(0).max(1)
            || keep.age_ms.is_some_and(|age_ms| taken.after_ms(age_ms) >= now);
        if !stays {
            place.delete(name)?;
            pruned.deleted += 1;
        } else if let Ok(backup) = backup {
            pruned.kept += 1;
            needed.extend(backup.all_pieces().map(|piece| piece.object.clone()));
        }
    }
    let is_ours =
        |name: &&String| Piece::parse(name).is_some() || Store::is_file(name) || name.ends_with(".draft");
    let unneeded = Vec::from_iter(objects.keys().filter(is_ours).filter(|name| !needed.contains(*name)));
    if !unneeded.is_empty() {
        pruned.put_off = delete_pieces(&place, &presence, &unneeded)?;
    }
    presence.withdraw().map(|()| pruned)
}

/// Says why not, if it leaves them.
fn delete_pieces(
    place: &Arc<dyn Place>,
    presence: &Presence,
    unneeded: &[&String],
) -> Result<Option<&'static str>, Fault> {
    if presence.post(PRUNING)?.iter().any(|other| other.starts_with(BACKING_UP)) {
        return Ok(Some("another backup is running, or was cut short within the last hour"));
    }
    // Another backup may have ended since this one began.
    let present = History::read(place.clone())?;
    if present.faults().next().is_some() {
        return Ok(Some("the record of a backup cannot be read"));
    }
    let needed =
        BTreeSet::from_iter(present.backups().flat_map(Backup::all_pieces).map(|piece| &piece.object));
    for batch in unneeded.chunks(PIECES_PER_RENEWAL as usize) {
        batch.iter().filter(|name| !needed.contains(**name)).try_for_each(|name| place.delete(name))?;
        presence.place.iter().try_for_each(|place| place.put(&presence.sign(PRUNING), b"1"))?;
    }
    Ok(None)
}
