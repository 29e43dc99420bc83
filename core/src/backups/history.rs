//! The backups in one place, and how one is chosen and checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::piece::Piece;
use super::reading::Reading;
use crate::codec::{self, Version, layout};
use crate::disk::Files;
use crate::fault::Fault;
use crate::machine::logs::Log;
use crate::machine::state::apply::log_time;
use crate::machine::state::membership;
use crate::model::{ClusterId, LogId, RaftIndex, Timestamp};
use crate::node::offline::{Error, check_later};
use crate::place::Place;
use crate::store::{ObjectStore, Store, Verified, View};

const MAGIC: [u8; 4] = *b"QBAK";
const RECORD_PREFIX: &str = "backup-";
/// A backup in format 1 is a store's own files, and this stands for its record.
pub(super) const FORMAT_1_RECORD: &str = "manifest";

/// One backup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    /// Whose state it is.
    pub cluster: ClusterId,
    /// The last entry in it.
    pub index: RaftIndex,
    /// When its checkpoint had been made, by the clock of the machine that made it. For format 1, log time at its last entry.
    pub taken: Timestamp,
    pub(super) manifest: Vec<u8>,
    /// Those of each file, in the manifest's order.
    pub(super) pieces: Vec<Vec<Piece>>,
}

layout! {
    struct Backup { cluster: ClusterId, index: RaftIndex, taken: Timestamp, manifest: Vec<u8>, pieces: Vec<Vec<Piece>> }
}

impl Backup {
    /// The size of its checkpoint.
    pub fn bytes(&self) -> u64 {
        self.manifest.len() as u64 + self.all_pieces().map(Piece::bytes).sum::<u64>()
    }

    /// Whether it has objects, which a restore must put in an object store.
    pub fn has_objects(&self) -> Result<bool, Fault> {
        Ok(Store::list(&self.manifest)?.1.last().is_some_and(|file| file.id.is_none()))
    }

    pub(super) fn all_pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().flatten()
    }

    /// The name and the bytes of its record. Names sort as backups were taken.
    pub(super) fn record(&self) -> (String, Vec<u8>) {
        let name = format!("{RECORD_PREFIX}{:020}-{:015}", self.index.0, self.taken.0.max(0));
        (name, codec::seal(MAGIC, Version::NEWEST, self))
    }
}

/// The time in the name of a record.
pub(super) fn time_of(record: &str) -> Option<Timestamp> {
    let (index, time) = record.strip_prefix(RECORD_PREFIX)?.split_once('-')?;
    index.parse::<u64>().ok().and(time.parse().ok()).map(Timestamp)
}

/// Which backup is wanted. Where several fit, it is the newest of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Any.
    Newest,
    /// One with this last entry.
    Index(RaftIndex),
    /// One that was taken at or before this time.
    At(Timestamp),
}

/// What the backups after one know.
#[derive(Default)]
pub struct Later {
    /// The state in the newest of them that can be read.
    pub view: Option<View>,
    /// Why the newer ones cannot be.
    pub faults: Vec<Fault>,
}

/// The name of a record, and its backup or why that cannot be read.
type Record = (String, Result<Backup, Fault>);

/// What a place held when it was listed.
pub struct History {
    pub(super) place: Arc<dyn Place>,
    /// With their lengths.
    pub(super) objects: BTreeMap<String, u64>,
    /// Oldest first.
    pub(super) records: Vec<Record>,
}

impl History {
    /// Lists `place`, and reads its records. It writes nothing.
    pub fn read(place: Arc<dyn Place>) -> Result<Self, Fault> {
        let objects = place.objects("")?.into_iter().map(|object| (object.name, object.bytes)).collect();
        let mut history = Self { place, objects, records: Vec::new() };
        history.records = history.read_records()?;
        Ok(history)
    }

    fn read_records(&self) -> Result<Vec<Record>, Fault> {
        let first = self.objects.get_key_value(FORMAT_1_RECORD);
        let mut records = Vec::new();
        for (name, &length) in
            first.into_iter().chain(self.objects.iter().filter(|(name, _)| time_of(name).is_some()))
        {
            let bytes = if length == 0 { Ok(Vec::new()) } else { self.place.get(name, 0..length) };
            let backup = bytes.and_then(|bytes| match name == FORMAT_1_RECORD {
                true => self.of_format_1(bytes),
                false => codec::unseal(MAGIC, &bytes).map(Some).map_err(|error| error.in_file(name)),
            });
            match backup.transpose() {
                Some(backup @ (Ok(_) | Err(Fault::Damaged { .. }))) => records.push((name.clone(), backup)),
                Some(Err(fault)) => return Err(fault),
                None => {}
            }
        }
        Ok(records)
    }

    /// `None` if it is the empty manifest that a first backup began with.
    fn of_format_1(&self, manifest: Vec<u8>) -> Result<Option<Backup>, Fault> {
        let (index, files) = Store::list(&manifest)?;
        if index == RaftIndex(0) {
            return Ok(None);
        }
        let pieces = files.into_iter().map(|file| vec![Piece::whole(file.name, file.contents)]);
        let (cluster, taken) = Default::default();
        let backup = Backup { cluster, index, taken, manifest, pieces: pieces.collect() };
        let view = self.view(&backup)?;
        Ok(Some(Backup { cluster: membership::cluster_id(&view)?, taken: log_time(&view)?, ..backup }))
    }

    /// The backups, oldest first.
    pub fn backups(&self) -> impl DoubleEndedIterator<Item = &Backup> {
        self.records.iter().filter_map(|(_, backup)| backup.as_ref().ok())
    }

    /// What is wrong with each record that cannot be read.
    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.records.iter().filter_map(|(_, backup)| backup.as_ref().err())
    }

    /// The size of all that the place holds.
    pub fn bytes(&self) -> u64 {
        self.objects.values().sum()
    }

    /// The files of `backup`, for reading. Their bytes are unchecked, as a disk's are.
    pub(crate) fn files(&self, backup: &Backup) -> Result<Files, Fault> {
        Ok(Files::new(Arc::new(Reading::new(self.place.clone(), backup)?)))
    }

    /// The state in `backup`. It reads only what is asked for.
    pub fn view(&self, backup: &Backup) -> Result<View, Fault> {
        let files = self.files(backup)?;
        Ok(Store::inspect(&files)?.1.waiting_on(ObjectStore::in_backup(Arc::new(files))))
    }

    /// The backup that `choice` means. With a `log`, only those that have a log of that name count.
    pub fn choose(&self, choice: Choice, log: Option<&str>) -> Result<&Backup, Error> {
        let mut any_fits = false;
        for (name, backup) in self.records.iter().rev() {
            let backup = match (backup, choice) {
                (Ok(backup), _) => backup,
                (Err(_), Choice::Index(_)) => continue,
                (Err(_), Choice::At(time)) if time_of(name).is_some_and(|taken| taken > time) => continue,
                (Err(fault), _) => return Err(Error::UnreadableChoice(fault.clone())),
            };
            let fits = match choice {
                Choice::Newest => true,
                Choice::Index(index) => backup.index == index,
                Choice::At(time) => backup.taken <= time,
            };
            any_fits |= fits;
            if fits && log.map_or(Ok(true), |log| self.has_log(backup, log))? {
                return Ok(backup);
            }
        }
        Err(match (self.records.is_empty(), any_fits) {
            (true, _) => Error::NoBackup,
            (false, true) => Error::NoSuchLog,
            (false, false) => Error::NoSuchBackup,
        })
    }

    fn has_log(&self, backup: &Backup, name: &str) -> Result<bool, Fault> {
        Ok(self.view(backup)?.get::<Log>(LogId::CLUSTER, &name.to_owned())?.is_some())
    }

    /// What the backups after `chosen` know. Damage in those does not stand in the way of restoring it.
    pub fn later(&self, chosen: &Backup) -> Result<Later, Fault> {
        let mut later = Later::default();
        for (_, backup) in self.records.iter().rev() {
            let view = match backup {
                Ok(backup) if backup.index <= chosen.index => break,
                Ok(backup) => self.view(backup).and_then(|view| check_later(&view).map(|()| view)),
                Err(fault) => Err(fault.clone()),
            };
            match view {
                Ok(view) => return Ok(Later { view: Some(view), ..later }),
                Err(fault @ Fault::Damaged { .. }) => later.faults.push(fault),
                Err(fault) => return Err(fault),
            }
        }
        Ok(later)
    }

    /// Reads each piece of `backups` once, and gives those of them that cannot be restored. `progress` hears of the
    /// bytes read so far, and of all.
    pub fn verify<'a>(
        &self,
        backups: &[&'a Backup],
        mut progress: impl FnMut(u64, u64),
    ) -> Result<(Verified, Vec<&'a Backup>), Fault> {
        let pieces = BTreeSet::from_iter(backups.iter().flat_map(|backup| backup.all_pieces()));
        let (all_bytes, mut verified, mut unsound) =
            (pieces.iter().map(|piece| piece.bytes()).sum(), Verified::default(), BTreeSet::new());
        for piece in pieces {
            let checked = match piece.check(&*self.place) {
                Err(fault @ Fault::Io { .. }) => return Err(fault),
                checked => checked,
            };
            unsound.extend(verified.note(piece.bytes(), checked).is_none().then_some(piece));
            progress(verified.bytes, all_bytes);
        }
        let harmed = backups.iter().filter(|backup| backup.all_pieces().any(|piece| unsound.contains(piece)));
        Ok((verified, harmed.copied().collect()))
    }
}
