//! The steps that work on files: backups, restores, recoveries, and verifying a directory.

use std::sync::Arc;

use quorlog_core::TakeCheckpoint;
use quorlog_core::backup::{self, Backup, Choice, Error, History, Keep, LogCopy, Pruned};
use quorlog_core::erasure::Erasures;
use quorlog_core::fault::Fault;
use quorlog_core::logs::TrimLog;
use quorlog_core::model::{ClusterId, Position, RaftIndex, StoredEvent, Timestamp};
use quorlog_core::node::Stop;
use quorlog_core::read::Budget;

use super::Run;
use super::draw::NAMES;
use super::erasing::remains;
use super::model::Model;
use super::place::{self, Bucket, Source};
use crate::disk::{Death, Fuse};
use crate::lockstep::cluster::Host;
use crate::lockstep::{Verdict, require, same};

/// A place, and each of its backups with the state that it holds, oldest first.
#[derive(Default)]
pub struct Backups {
    bucket: Arc<Bucket>,
    kept: Vec<(Backup, Model)>,
}

impl Model {
    fn refound(&mut self, cluster: ClusterId) -> Verdict {
        require(cluster != self.cluster, "the new cluster has the id of the old one")?;
        (self.cluster, self.is_restored) = (cluster, true);
        self.logs.values_mut().for_each(|log| (log.info.uid.cluster, log.is_restored) = (cluster, true));
        Ok(())
    }
}

impl Run {
    /// A second after a trim or a destroy, its segments have gone. No file is left that the checkpoint does not name.
    pub(super) fn check_space(&mut self) -> Verdict {
        let host = &self.cluster.hosts[0];
        let (segments, runs) = (host.files_named("segment-")?, host.files_named("run-")?);
        let parts =
            host.node.as_ref().and_then(|node| node.checkpoint()).map(|checkpoint| checkpoint.parts());
        same("the count of the store's files", Some((segments.len() + runs.len()) as u32 + 1), parts)?;
        let mut have_trimmed = Vec::new();
        for segment in &segments {
            let numbers = Vec::from_iter(segment.split('-').filter_map(|number| number.parse::<u64>().ok()));
            let log = self.model.logs.values().find(|log| log.info.uid.log.0 == numbers[1]);
            let log = log.ok_or_else(|| format!("{segment} outlives its log"))?;
            if numbers[2] < log.trimmed_below.0 {
                let is_needed = log.trimmed_below < log.info.head && !have_trimmed.contains(&numbers[1]);
                require(
                    is_needed,
                    format_args!("{segments:?} are left, after a trim to {}", log.trimmed_below),
                )?;
                have_trimmed.push(numbers[1]);
            }
        }
        Ok(())
    }

    fn source(&mut self) -> Verdict<Source> {
        self.cluster.change(0, TakeCheckpoint)?;
        self.finish_jobs();
        let checkpoint =
            self.host().node.as_ref().and_then(|node| node.checkpoint()).ok_or("the node is down")?;
        Source::of(&checkpoint, self.model.cluster, &self.dice)
    }

    fn draw_backup_time(&self) -> Timestamp {
        let times = self.backups.kept.iter().map(|(backup, _)| backup.taken).chain([self.model.now]);
        Timestamp(self.dice.pick(&Vec::from_iter(times)).0 - self.dice.pick(&[0, 0, 1, -1]))
    }

    pub(super) fn back_up(&mut self) -> Verdict {
        let (source, now) = (self.source()?, self.model.now);
        let age_ms = u64::try_from(now.0 - self.draw_backup_time().0).ok().filter(|_| self.dice.chance(25));
        let keep = Keep { count: self.dice.chance(25).then(|| self.dice.roll(..4)), age_ms };
        let Backups { bucket, kept } = &mut self.backups;
        let (backup, pruned, _) = source.back_up(bucket, now, keep)?;
        kept.push((backup, self.model.clone()));
        let (before, mut newer) = (kept.len() as u64, kept.len() as u64);
        kept.retain(|(backup, _)| {
            newer -= 1;
            keep == Keep::default()
                || newer < keep.count.unwrap_or(1).max(1)
                || age_ms.is_some_and(|age_ms| (now.0 - backup.taken.0) as u64 <= age_ms)
        });
        let expected = Pruned { kept: kept.len() as u64, deleted: before - kept.len() as u64, put_off: None };
        same(format_args!("the result of {keep:?}"), pruned, expected)?;
        same(
            "the list of backups",
            bucket.check_tidy()?,
            kept.iter().map(|(backup, _)| backup.clone()).collect(),
        )
    }

    /// The place among the backups of the one that a random choice means.
    fn choose(&self, history: &History) -> Verdict<Option<usize>> {
        let (kept, dice) = (&self.backups.kept, &self.dice);
        let index = RaftIndex(kept.get(dice.below(kept.len() + 1)).map_or(1, |(backup, _)| backup.index.0));
        let choice = dice.pick(&[Choice::Newest, Choice::Index(index), Choice::At(self.draw_backup_time())]);
        let name = dice.chance(40).then(|| dice.pick(&NAMES));
        let fits = |backup: &Backup| match choice {
            Choice::Newest => true,
            Choice::Index(index) => backup.index == index,
            Choice::At(time) => backup.taken <= time,
        };
        let has_log = |model: &Model| name.is_none_or(|name| model.logs.contains_key(name));
        let place = kept.iter().rposition(|(backup, model)| fits(backup) && has_log(model));
        let expected = match place {
            Some(place) => Ok(kept[place].0.index),
            None if kept.is_empty() => Err(Error::NoBackup),
            None if kept.iter().any(|(backup, _)| fits(backup)) => Err(Error::NoSuchLog),
            None => Err(Error::NoSuchBackup),
        };
        let found = history.choose(choice, name).map(|backup| backup.index);
        same(format_args!("the backup for {choice:?} and {name:?}"), found, expected).map(|()| place)
    }

    /// Goes back to a backup, which loses what the newest one knows to be erased or revoked.
    pub(super) fn restore(&mut self) -> Verdict {
        if self.dice.chance(60) {
            if self.backups.kept.is_empty() {
                self.back_up()?;
            }
            if self.dice.chance(50) {
                self.command(|draw| TrimLog { log: draw.named(), below: draw.position() }.into())?;
            }
            self.erase()?;
            self.back_up()?;
        }
        let history = History::read(self.backups.bucket.clone())?;
        let chosen = self.choose(&history)?.filter(|_| self.dice.chance(50));
        let kept = &self.backups.kept;
        let Some(place) = chosen.or((!kept.is_empty()).then_some(0)) else { return Ok(()) };
        let (backup, mut model) = kept[place].clone();
        let (newest, later) = (&kept[kept.len() - 1].1, history.later(&backup)?.view);
        same("whether a later backup is found", later.is_some(), place + 1 < kept.len())?;

        let (mut expected, known_secrets) = ((0, Vec::new(), false), model.dead_secrets.len());
        if let Some(later) = &later {
            for (name, log) in &model.logs {
                let (id, mut unread, mut found) = (log.info.uid.log, Position(0)..log.info.head, Vec::new());
                let copy = LogCopy::new(history.view(&backup)?, id, Erasures::of(later, id)?);
                while !unread.is_empty() {
                    found.extend(copy.next_page(&mut unread, Budget { events: 20, bytes: 1 << 20 })?);
                }
                let as_left = |stored: &StoredEvent| {
                    let own = &stored.event;
                    let event =
                        newest.covering(id, stored).map_or_else(|| own.clone(), |lost| remains(own, &lost));
                    let lost = own.tags.iter().filter(|tag| !event.tags.contains(tag)).cloned().collect();
                    let lost = (event != *own).then_some(lost);
                    (StoredEvent { event, ..*stored }, lost)
                };
                same(format_args!("the copy of {name:?}"), found, log.events().map(as_left).collect())?;
            }
            let revoked = model.tokens.extract_if(.., |name, number| newest.tokens.get(name) != Some(number));
            let revoked = Vec::from_iter(revoked.map(|(name, _)| name));
            let lacks_tokens = model.tokens.is_empty() && !(revoked.is_empty() && newest.tokens.is_empty());
            expected = (model.repeat_erasures(newest), revoked, lacks_tokens);
        }

        self.stop()?;
        self.host().wipe();
        let (files, settings) = (self.host().files(), (&model.limits, self.dice.roll(..)));
        let restored =
            backup::restore((&history, &backup), later.as_ref(), (&files, None), settings, |_| {})?;
        same(
            "what the restore has repeated",
            (restored.erased, restored.revoked, restored.lacks_tokens),
            expected,
        )?;
        same("the last entry that is restored", restored.cluster.kept, backup.index)?;
        self.check_gone(&model.dead_secrets[known_secrets..])?;
        model.refound(restored.cluster.cluster)?;
        (self.model, self.backups) = (model, Backups::default());
        self.restart()
    }

    /// Makes a new cluster of the node's files. Power may fail during the first try.
    pub(super) fn recover(&mut self) -> Verdict {
        let loses_identity = self.dice.chance(30);
        let status = self.host().status()?;
        self.stop()?;
        let (files, trace) = (self.host().files(), self.host().disk.lock().trace);
        same("the damage that is found", backup::verify_node(&files).faults, Vec::new())?;
        let survey = backup::survey(&files)?;
        require(self.host().disk.lock().trace == trace, "verifying or surveying has written to the disk")?;
        let found =
            (survey.id, survey.checkpointed, survey.last.index, survey.last.term, survey.drops_last_write);
        same(
            "the survey",
            found,
            (Some(status.id), status.checkpointed, status.committed, status.term, false),
        )?;

        if loses_identity {
            self.host().flip("identity", 8)?;
        }
        let fuse = Fuse { calls: self.dice.roll(..60), waits_to_tear: false, death: Death::PowerCut };
        self.host().disk.lock().fuse = self.dice.chance(50).then_some(fuse);
        let first_try = backup::recover(&files, &self.model.limits, self.dice.roll(..));
        first_try
            .iter()
            .try_for_each(|done| same("the last entry that is kept", done.kept, survey.last.index))?;
        self.host().lose_power();
        let files = self.host().files();
        let done = first_try.or_else(|_| backup::recover(&files, &self.model.limits, self.dice.roll(..)))?;
        self.model.refound(done.cluster)?;
        self.backups = Backups::default();
        self.restart()
    }

    /// The last write of the WAL has been acknowledged, and rots. Only an operator may decide to do without it.
    fn garble_last_write(mut self) -> Verdict {
        let newest = |host: &Host| -> Verdict<_> {
            let file = host.files_named("wal-0")?.pop().ok_or("there is no WAL")?;
            Ok((host.files().read_all(&file)?, file))
        };
        self.finish_jobs();
        let (before, file) = newest(self.host())?;
        let index = self.host().status()?.committed;
        self.cluster.change(0, TakeCheckpoint)?;
        self.host().files().sync_dir()?;
        self.stop()?;
        let (after, newest_file) = newest(self.host())?;
        let changed = before.iter().zip(&after).rposition(|(before, after)| before != after);
        let Some(at) = changed.filter(|_| newest_file == file) else { return Ok(()) };
        self.host().flip(&file, at as u64)?;

        let stop = self.cluster.start(0).err();
        let is_named =
            matches!(&stop, Some(Stop::Fault(Fault::Damaged { file: named, .. })) if *named == file);
        require(
            is_named,
            format_args!("the last write of {file} has rotted, and a start ends with {stop:?}"),
        )?;
        let survey = backup::survey(&self.host().files())?;
        same(
            "whether a recovery would drop that write, and no more",
            (survey.drops_last_write, survey.last.index >= index),
            (true, true),
        )
    }

    /// Ends a run with damage: to a place, or to a file that verifying must name.
    pub(super) fn finish_with_files(mut self) -> Verdict {
        self.finish_slow_read()?;
        if self.dice.chance(20) {
            return self.garble_last_write();
        }
        let source = self.source()?;
        if self.dice.chance(60) {
            self.command(|draw| draw.append(0))?;
            return place::check(&source, &self.source()?, &self.dice);
        }
        // Otherwise files that have been deleted could return.
        self.host().files().sync_dir()?;
        self.stop()?;
        let (host, prefix) =
            (&self.cluster.hosts[0], self.dice.pick(&["identity", "manifest", "run-", "segment-", "wal-"]));
        let (files, mut names) = (host.files(), host.files_named(prefix)?);
        // An older WAL file may have been released, and the end of the newest has never been written.
        let file = if prefix == "wal-" { names.pop() } else { self.dice.shuffled(names).pop() };
        let Some(file) = file else { return Ok(()) };
        host.flip(&file, self.dice.roll(..if prefix == "wal-" { 1024 } else { files.size(&file)? }))?;
        let faults = backup::verify_node(&files).faults;
        let is_named = matches!(&faults[..], [Fault::Damaged { file: named, .. }] if *named == file);
        require(is_named, format_args!("verifying finds {faults:?}, and {file} is damaged"))?;
        let is_refused = backup::recover(&files, &self.model.limits, 1).is_err();
        same(format_args!("whether damage in {file} prevents a recovery"), is_refused, file != "identity")
    }
}
