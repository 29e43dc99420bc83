//! A bucket for backups, and what must come of damage in it, and of backups that overlap or are cut short.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use quorlog_core::backup::{
    self, Accepted, Backup, Checkpoint, Choice, Error, History, Keep, Object, Place, Pruned, Upload,
    UploadSettings,
};
use quorlog_core::disk::{Files, MemoryDisk};
use quorlog_core::fault::Fault;
use quorlog_core::limits::Limits;
use quorlog_core::model::{ClusterId, Timestamp};

use crate::Dice;
use crate::lockstep::{Verdict, require, same};

const HOUR_MS: i64 = 60 * 60 * 1000;
const ALL: Keep = Keep { count: None, age_ms: None };
const NEWEST: Keep = Keep { count: Some(1), age_ms: None };

#[derive(Default)]
pub struct Bucket(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    objects: BTreeMap<String, (Vec<u8>, Timestamp)>,
    now: Timestamp,
    /// The next object whose name starts with this is stored with a flipped bit.
    garbles: Option<&'static str>,
}

impl Place for Bucket {
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault> {
        let objects = &self.0.lock().objects;
        let wanted = objects.iter().rev().filter(|(name, _)| name.starts_with(prefix));
        Ok(wanted
            .map(|(name, (bytes, at))| Object { name: name.clone(), bytes: bytes.len() as u64, written: *at })
            .collect())
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let objects = &self.0.lock().objects;
        let bytes =
            objects.get(name).and_then(|(bytes, _)| bytes.get(range.start as usize..range.end as usize));
        bytes.map(<[u8]>::to_vec).ok_or_else(|| Fault::damaged(name, "it is missing"))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        let (Contents { objects, now, garbles }, mut bytes) = (&mut *self.0.lock(), bytes.to_vec());
        bytes[0] ^= u8::from(garbles.take_if(|prefix| name.starts_with(*prefix)).is_some());
        objects.insert(name.to_owned(), (bytes, *now));
        Ok(())
    }

    fn delete(&self, name: &str) -> Result<(), Fault> {
        self.0.lock().objects.remove(name);
        Ok(())
    }

    fn is_shared(&self) -> bool {
        true
    }
}

impl Bucket {
    fn names(&self, prefix: &str) -> Vec<String> {
        self.0.lock().objects.keys().filter(|name| name.starts_with(prefix)).cloned().collect()
    }

    fn flip(&self, name: &str) {
        self.0.lock().objects.entry(name.to_owned()).and_modify(|(bytes, _)| bytes[0] ^= 1);
    }

    /// Gives its backups, and how many pieces they have. All of those must be whole.
    fn check_whole(self: &Arc<Self>) -> Verdict<(Vec<Backup>, usize)> {
        let history = History::read(self.clone())?;
        let (verified, _) = history.verify(&Vec::from_iter(history.backups()), |_, _| {})?;
        same("the damage in the place", verified.faults, Vec::new())?;
        Ok((history.backups().cloned().collect(), verified.files as usize))
    }

    /// Gives its backups, which must be whole and be all that it holds.
    pub fn check_tidy(self: &Arc<Self>) -> Verdict<Vec<Backup>> {
        let (backups, pieces) = self.check_whole()?;
        same("the count of objects", self.names("").len(), backups.len() + pieces).map(|()| backups)
    }
}

/// A copy of a checkpoint.
#[derive(Clone)]
pub struct Source {
    cluster: ClusterId,
    parts: Vec<Vec<u8>>,
    piece_bytes: u64,
    rechecks: bool,
    dice: Dice,
}

impl Source {
    pub fn of(checkpoint: &Checkpoint, cluster: ClusterId, dice: &Dice) -> Verdict<Self> {
        let parts = (0..checkpoint.parts()).map(|part| checkpoint.read(part, 0, usize::MAX));
        let (parts, piece_bytes) = (parts.collect::<Result<_, _>>()?, dice.pick(&[700, 3000, 1 << 20]));
        Ok(Self { cluster, parts, piece_bytes, rechecks: dice.chance(50), dice: dice.clone() })
    }

    /// Stores the pieces, and says how many bytes it has fetched.
    fn upload(&self, bucket: &Arc<Bucket>, taken: Timestamp) -> Result<(Upload, usize), Error> {
        let Self { cluster, piece_bytes, rechecks, .. } = *self;
        let settings = UploadSettings { taken, writer: self.dice.roll(..), piece_bytes, rechecks };
        let (mut upload, mut fetched) =
            (Upload::begin(bucket.clone(), cluster, &self.parts[0], settings)?, 0);
        while let Some(need) = upload.need()? {
            let rest = &self.parts[need.part as usize][need.offset as usize..];
            let chunk = &rest[..rest.len().min(1024)];
            fetched += chunk.len();
            if upload.accept(chunk)? == Accepted::SourceDamaged {
                return Err(Fault::damaged("the source", "it fails its checksum").into());
            }
        }
        Ok((upload, fetched))
    }

    pub fn back_up(
        &self,
        bucket: &Arc<Bucket>,
        taken: Timestamp,
        keep: Keep,
    ) -> Verdict<(Backup, Pruned, usize)> {
        let ((mut upload, fetched), bytes) = (self.upload(bucket, taken)?, self.parts.concat().len() as u64);
        let backup = upload.commit()?.clone();
        same(
            "a backup's time and size",
            (backup.taken, backup.bytes(), upload.done_bytes()),
            (taken, bytes, bytes),
        )?;
        Ok((backup, upload.prune(keep)?, fetched))
    }
}

/// Plays each case in a bucket of its own, with two checkpoints of one cluster.
pub fn check(old: &Source, new: &Source, dice: &Dice) -> Verdict {
    let cases = [damaged_piece, damaged_record, cut_short, overlap, refusals];
    dice.shuffled(cases).into_iter().take(3).try_for_each(|case| case(&Arc::default(), old, new))
}

/// Verifying names the piece, a restore refuses it, and the next backup mends it for the earlier one too.
fn damaged_piece(bucket: &Arc<Bucket>, old: &Source, _: &Source) -> Verdict {
    let (backup, ..) = old.back_up(bucket, Timestamp(1), ALL)?;
    same("what an unchanged backup fetches", old.back_up(bucket, Timestamp(2), ALL)?.2, 0)?;
    let piece = old.dice.pick(&bucket.names("piece."));
    if old.rechecks {
        bucket.flip(&piece)
    } else {
        bucket.delete(&piece)?
    }

    let history = History::read(bucket.clone())?;
    let (verified, harmed) = history.verify(&[&backup], |_, _| {})?;
    let is_named = matches!(&verified.faults[..], [Fault::Damaged { file, .. }] if *file == piece);
    require(
        is_named && harmed.len() == 1,
        format_args!("verifying finds {verified:?}, and {piece} is damaged"),
    )?;
    let target = Files::new(Arc::new(MemoryDisk::default()));
    let restored = backup::restore((&history, &backup), None, (&target, None), (&Limits::tiny(), 1), |_| {});
    require(restored.is_err(), "a backup with a damaged piece is restored")?;
    old.back_up(bucket, Timestamp(3), ALL)?;
    bucket.check_whole().map(drop)
}

/// A record that cannot be read is not passed over in silence, and keeps its pieces.
fn damaged_record(bucket: &Arc<Bucket>, old: &Source, new: &Source) -> Verdict {
    let (first, ..) = old.back_up(bucket, Timestamp(1), ALL)?;
    new.back_up(bucket, Timestamp(3), ALL)?;
    let record = bucket.names("backup-").remove(1);
    bucket.flip(&record);
    let history = History::read(bucket.clone())?;
    for choice in [Choice::Newest, Choice::At(Timestamp(3))] {
        let is_refused = matches!(history.choose(choice, None), Err(Error::UnreadableChoice(_)));
        require(is_refused, format_args!("{choice:?} passes over a record that cannot be read"))?;
    }
    for choice in [Choice::Index(first.index), Choice::At(Timestamp(2))] {
        same(format_args!("{choice:?}"), history.choose(choice, None)?.index, first.index)?;
    }
    same("the count of later backups that cannot be read", history.later(&first)?.faults.len(), 1)?;
    old.back_up(bucket, Timestamp(2), ALL)?;
    bucket.flip(&record);
    bucket.check_whole().map(drop)
}

/// The next try uses the pieces of one that was cut short, unless another backup may be deleting those.
fn cut_short(bucket: &Arc<Bucket>, old: &Source, _: &Source) -> Verdict {
    let (is_pruning, (_, fetched)) = (old.dice.chance(50), old.upload(bucket, Timestamp(1))?);
    if is_pruning {
        bucket.put("active-prune-0000000000000000", b"1")?;
    }
    let (.., again) = old.back_up(bucket, Timestamp(2), ALL)?;
    same("what the second try fetches", again, if is_pruning { fetched } else { 0 })?;
    bucket.check_whole().map(drop)
}

/// A backup leaves the pieces of one that is running. One that has stood still for over an hour gives up.
fn overlap(bucket: &Arc<Bucket>, old: &Source, new: &Source) -> Verdict {
    let (mut slow, _) = new.upload(bucket, Timestamp(1))?;
    let stood_ms = old.dice.pick(&[0, HOUR_MS, HOUR_MS + 1]);
    bucket.0.lock().now = Timestamp(stood_ms);
    let (_, pruned, _) = old.back_up(bucket, Timestamp(2), NEWEST)?;
    let found = (pruned.put_off.is_some(), slow.commit().is_ok());
    let is_running = stood_ms <= HOUR_MS;
    same(
        format_args!("whether pruning waits and a backup ends, after {stood_ms} ms"),
        found,
        (is_running, is_running),
    )?;
    if is_running {
        slow.prune(ALL)?;
    }
    bucket.check_whole().map(drop)
}

/// Nothing gets into a place that is of another cluster, is damaged at its source, or does not read back.
fn refusals(bucket: &Arc<Bucket>, old: &Source, new: &Source) -> Verdict {
    let (backup, ..) = old.back_up(bucket, Timestamp(1), ALL)?;
    let offered = ClusterId(old.cluster.0 ^ 1);
    let refusal = Source { cluster: offered, ..new.clone() }.upload(bucket, Timestamp(2)).err();
    same(
        "the refusal of another cluster",
        refusal,
        Some(Error::OtherCluster { held: old.cluster, offered }),
    )?;
    bucket.check_tidy()?;

    let mut source = new.clone();
    match old.dice.pick(&[None, Some("piece."), Some("backup-")]) {
        None => {
            source.parts[1..].iter_mut().for_each(|part| *part.last_mut().expect("no file is empty") ^= 1)
        }
        garbles => bucket.0.lock().garbles = garbles,
    }
    require(source.back_up(bucket, Timestamp(2), NEWEST).is_err(), "a backup with wrong bytes succeeds")?;
    same("the count of records", bucket.names("backup-").len(), 1)?;
    same("the list of backups", bucket.check_whole()?.0, vec![backup])
}
