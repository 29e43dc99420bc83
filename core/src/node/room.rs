//! A full disk, and the reserve with which a node gets out of it.
//!
//! Deleting events takes room before it gives any: an entry in the WAL, and then a checkpoint. So a node sets some of
//! its disk aside in a file. When a write finds no room the node deletes that file, and from then on takes only the
//! commands that delete. It takes the others again once it has been able to set the reserve aside anew.

use super::Config;
use super::job::Work;
use super::outbox::Outbox;
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::Uptime;

const FILE: &str = "reserve";

/// The reserve is at most one part in this many of a small disk. It is taken only if it leaves one part in this many
/// of itself free, or the first write would spend it again.
const PARTS: u64 = 4;

/// No file or checkpoint is made smaller than this to fit a disk.
const SMALLEST_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reserve {
    Unknown,
    Held,
    /// A write has failed, and the file has yet to go.
    Needed,
    Spent,
}

pub(super) struct Room {
    bytes: u64,

    reserve: Reserve,
    is_job_out: bool,
    next_try: Uptime,
    /// When a write last found no room.
    failed: Option<Uptime>,
    retry_ms: u64,
}

pub(super) enum RoomJob {
    Take(Files, u64),
    Spend(Files),
}

impl RoomJob {
    /// Says whether the reserve is held now.
    pub fn run(self) -> Result<bool, Fault> {
        match self {
            Self::Spend(files) => spend(&files).map(|_| false),
            Self::Take(files, bytes) => match take(&files, bytes) {
                Err(Fault::DiskFull { .. }) => spend(&files).map(|_| false),
                other => other,
            },
        }
    }
}

/// Sizes the reserve for the checkpoints that must be written before any file can go. A disk that is too small for
/// that gets smaller checkpoints and files.
pub(super) fn fit(limits: &mut Limits, files: &Files) -> Result<(), Fault> {
    let needed = 2 * (limits.checkpoint_bytes as u64 + limits.wal_file_bytes as u64);
    let size_bytes = files.space()?.map_or(u64::MAX, |space| space.size_bytes);
    let most = size_bytes / PARTS;
    limits.local_bytes = limits.local_bytes.min(size_bytes / 2);
    limits.reserve_bytes = limits.reserve_bytes.max(needed).min(most);
    let divisor = needed.div_ceil(most.max(1)).next_power_of_two() as usize;
    if divisor > 1 {
        let Limits { checkpoint_bytes, wal_file_bytes, wal_retained_bytes, segment_bytes, .. } = limits;
        for bytes in [checkpoint_bytes, wal_file_bytes, wal_retained_bytes, segment_bytes] {
            *bytes = (*bytes / divisor).max(SMALLEST_BYTES.min(*bytes));
        }
    }
    Ok(())
}

fn take(files: &Files, bytes: u64) -> Result<bool, Fault> {
    let Some(space) = files.space()? else { return Ok(true) };

    if !files.exists(FILE)? {
        if space.free_bytes < bytes + bytes / PARTS {
            return Ok(false);
        }
        files.create(FILE)?;
    }
    // A copy of a directory has the file, and not its room.
    files.allocate(FILE, bytes).map(|()| true)
}

/// Gives the reserve's room back to the disk, and says whether there was one.
pub(super) fn spend(files: &Files) -> Result<bool, Fault> {
    let was_held = files.exists(FILE)?;
    files.remove(FILE).map(|()| was_held)
}

impl Room {
    pub fn new(config: &Config) -> Self {
        Self {
            bytes: config.limits.reserve_bytes,
            reserve: Reserve::Unknown,
            is_job_out: false,
            next_try: Uptime(0),
            failed: None,
            retry_ms: config.timing.retry_ms(),
        }
    }

    /// A job has found no room.
    pub fn note_full(&mut self, fault: &Fault, now: Uptime) {
        if !self.is_short() {
            tracing::debug!(rare = "disk_full");
            let mib = (self.bytes + self.bytes / PARTS).div_ceil(1 << 20);
            tracing::warn!("{fault}; until {mib} MiB are free, only writes that delete are taken");
        }
        (self.reserve, self.failed) = (Reserve::Needed, Some(now));
    }

    /// Whether the node lives on its reserve.
    pub fn is_short(&self) -> bool {
        matches!(self.reserve, Reserve::Needed | Reserve::Spent)
    }

    /// Whether writes may still be failing. This outlasts the next try, so it ends only if that try does not fail.
    pub fn is_full(&self, now: Uptime) -> bool {
        self.failed.is_some_and(|failed| now.ms_since(failed) < 3 * self.retry_ms)
    }

    /// Whether it is time to try the jobs that have failed.
    pub fn may_write(&self, now: Uptime) -> bool {
        self.failed.is_none_or(|failed| now.ms_since(failed) >= self.retry_ms)
    }

    pub fn tick(&mut self, files: &Files, outbox: &mut Outbox) {
        let now = outbox.now.uptime;
        let job = match self.reserve {
            _ if self.is_job_out => return,
            Reserve::Needed => {
                self.reserve = Reserve::Spent;
                RoomJob::Spend(files.clone())
            }
            Reserve::Unknown | Reserve::Spent if now >= self.next_try && !self.is_full(now) => {
                RoomJob::Take(files.clone(), self.bytes)
            }
            _ => return,
        };
        (self.is_job_out, self.next_try) = (true, now.after_ms(self.retry_ms));
        outbox.start(Work::Room(job));
    }

    pub fn finish(&mut self, is_held: bool) {
        self.is_job_out = false;
        if self.reserve != Reserve::Needed {
            self.reserve = if is_held { Reserve::Held } else { Reserve::Spent };
        }
    }
}
