//! The slow work of the WAL, which runs off the node's thread. The order of its steps is what makes it safe.

use std::iter;
use std::ops::Range;

use bytes::Bytes;

use super::ahead::Handover;
use super::format::{Header, SPARE, file_name};
use super::sector::{self, Stretch, byte_offset};
use super::{FileUse, Synced, scan};
use crate::disk::{Files, SECTOR_BYTES, UNSYNCED_BYTES};
use crate::fault::Fault;

/// Linux caches a file in pieces as large as the writes that made it, and each sync goes through a whole piece.
const ZERO_SECTORS: u32 = 32;

/// Blocking work. Run it anywhere, and give the result to [`super::Wal::finish`].
#[must_use = "the WAL waits for every job that it gives out"]
pub struct WalJob {
    pub(super) files: Files,
    pub(super) handover: Handover,
    pub(super) task: Task,
}

/// The outcome of a [`WalJob`].
#[must_use = "the WAL waits for every job that it gives out"]
pub struct WalDone {
    files: Files,
    handover: Handover,
    /// Whether [`WalDone::take_next`] has given out a job.
    pub(crate) is_followed: bool,
    pub(super) task: Task,
    pub(super) result: Result<(), Fault>,
}

pub(super) enum Task {
    Write(Write),
    /// Makes the spare, from a released file if there is one.
    Prepare {
        recycled: Option<u64>,
        sectors: u32,
    },
    /// Deletes released files.
    Remove(Vec<u64>),
}

/// Everything that was queued at one moment, and where it goes.
pub(super) struct Write {
    pub file: u64,
    pub stretch: Stretch,
    pub summary: Vec<u8>,
    pub data: Vec<Bytes>,
    /// Present if this is the first write of its file.
    pub start: Option<FileStart>,
    /// As in its summary.
    pub oldest_file: u64,
    pub synced: Synced,
}

pub(super) struct FileStart {
    pub header: Header,
    /// The size of the spare, if one is ready.
    pub spare_sectors: Option<u32>,
}

impl WalJob {
    /// Whether it writes entries, rather than keeps house.
    pub fn is_write(&self) -> bool {
        matches!(self.task, Task::Write(_))
    }

    /// Does the work.
    pub fn run(self) -> WalDone {
        let Self { files, handover, task } = self;
        let result = match &task {
            Task::Write(write) => match &write.start {
                None => write.extend_file(&files),
                Some(start) => free_spare_if_full(&files, write.start_file(&files, start)),
            },
            Task::Prepare { recycled, sectors } => {
                free_spare_if_full(&files, prepare(&files, *recycled, *sectors))
            }
            Task::Remove(released) => released.iter().try_for_each(|&file| files.remove(&file_name(file))),
        };
        WalDone { files, handover, is_followed: false, task, result }
    }
}

/// Reads back what a WAL has synced.
pub struct WalCheck {
    pub(super) files: Files,
    pub(super) kept: Vec<FileUse>,
}

impl WalDone {
    /// See [`WalJob::is_write`].
    pub fn is_write(&self) -> bool {
        matches!(self.task, Task::Write(_))
    }

    /// The next write, if this one is synced and that has been cut [ahead](super::ahead). It may start at once, and its
    /// outcome must reach the WAL after this one.
    pub fn take_next(&mut self) -> Option<WalJob> {
        let write = (self.is_write() && self.result.is_ok()).then(|| self.handover.lock().take())??;
        tracing::debug!(rare = "written_ahead");
        self.is_followed = true;
        Some(WalJob { files: self.files.clone(), handover: self.handover.clone(), task: Task::Write(write) })
    }
}

impl WalCheck {
    /// Fails for the newest file that is damaged, or that has been released meanwhile.
    pub fn run(&self) -> Result<(), Fault> {
        self.kept
            .iter()
            .rev()
            .try_for_each(|file| scan::closed_file(&self.files, file.sequence, file.end).map(drop))
    }
}

impl Write {
    fn framed_after(&self, mut buffer: Vec<u8>) -> Vec<u8> {
        let parts = iter::once(&self.summary[..]).chain(self.data.iter().map(|data| &data[..]));
        sector::frame(&mut buffer, self.file, self.stretch, parts);
        buffer
    }

    fn extend_file(&self, files: &Files) -> Result<(), Fault> {
        let name = file_name(self.file);
        files.write(&name, byte_offset(self.stretch.first), &self.framed_after(Vec::new()))?;
        files.sync(&name)
    }

    fn start_file(&self, files: &Files, start: &FileStart) -> Result<(), Fault> {
        let FileStart { header, spare_sectors } = *start;
        if spare_sectors.is_none() {
            // Never the file that a crash left here, whose sectors may have this very sequence number.
            files.create(SPARE)?;
        }
        files.write(SPARE, 0, &self.framed_after(header.to_sector()))?;
        zero_fill(files, self.stretch.end().max(spare_sectors.unwrap_or(0))..header.sectors)?;
        files.sync(SPARE)?;
        files.rename(SPARE, &file_name(self.file))?;
        files.sync_dir()?;
        if self.file == 1 {
            return Ok(());
        }
        // Freeing a block can keep the device busy for milliseconds, so a file that is nearly full loses only a sector.
        let sectors = (files.size(&file_name(self.file - 1))? / byte_offset(1)) as u32;
        let is_nearly_full = (header.previous_end + 1..=header.previous_end / 7 * 8).contains(&sectors);
        close(files, self.file - 1, if is_nearly_full { sectors - 1 } else { header.previous_end })
    }
}

/// Cuts a file that has a durable successor. It always has unused space, so it becomes shorter, and
/// can never again pass for the newest: if its successor goes missing, recovery knows.
pub(super) fn close(files: &Files, file: u64, end: u32) -> Result<(), Fault> {
    let name = file_name(file);
    if files.size(&name)? > byte_offset(end) {
        files.truncate(&name, byte_offset(end))?;
        files.sync(&name)?;
    }
    Ok(())
}

/// Gives the spare all its blocks now, so that a sync on the write path has no metadata to flush.
fn prepare(files: &Files, recycled: Option<u64>, sectors: u32) -> Result<(), Fault> {
    match recycled {
        Some(sequence) if scan::is_reusable(files, sequence)? => {
            let name = file_name(sequence);
            tracing::debug!(rare = "wal_recycle", file = name);
            files.rename(&name, SPARE)?;
            // Otherwise a crash could bring the old name back, on new contents.
            files.sync_dir()?;
        }
        unfit => {
            unfit.map_or(Ok(()), |sequence| files.remove(&file_name(sequence)))?;
            files.create(SPARE)?;
        }
    }
    let filled = (files.size(SPARE)? / byte_offset(1)).min(u64::from(sectors)) as u32;
    files.truncate(SPARE, byte_offset(filled))?;
    let piece = UNSYNCED_BYTES / SECTOR_BYTES;
    for from in (filled..sectors).step_by(piece) {
        files.sync(SPARE)?;
        zero_fill(files, from..sectors.min(from + piece as u32))?;
    }
    files.sync(SPARE)
}

fn zero_fill(files: &Files, sectors: Range<u32>) -> Result<(), Fault> {
    let length = |from: u32| byte_offset(sectors.end.saturating_sub(from).min(ZERO_SECTORS)) as usize;
    let zeros = vec![0; length(sectors.start)];
    let mut chunks = sectors.clone().step_by(ZERO_SECTORS as usize);
    chunks.try_for_each(|from| files.write(SPARE, byte_offset(from), &zeros[..length(from)]))
}

/// Half a spare is of no use, and would keep the last free space from a checkpoint.
fn free_spare_if_full(files: &Files, result: Result<(), Fault>) -> Result<(), Fault> {
    if matches!(result, Err(Fault::DiskFull { .. })) {
        files.remove(SPARE)?;
    }
    result
}
