//! What the figures depend on: the processor, and the price of an fdatasync.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use serde::Serialize;

use crate::report::median;

const SYNCS: usize = 200;
const BLOCK_BYTES: usize = 4096;

#[derive(Serialize)]
pub struct Machine {
    processor: String,
    cores: usize,
    fdatasync_zeroed_ms: f64,
    fdatasync_growing_ms: f64,
}

impl Machine {
    pub fn probe(folder: &Path) -> anyhow::Result<Self> {
        let processors = fs::read_to_string("/proc/cpuinfo")?;
        let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let zeroed = tempfile::tempfile_in(folder)?;
        for block in 0..SYNCS {
            zeroed.write_all_at(&[0; BLOCK_BYTES], (block * BLOCK_BYTES) as u64)?;
        }
        zeroed.sync_all()?;
        Ok(Self {
            processor: model.map_or("an unknown processor", |(_, name)| name).to_owned(),
            cores: std::thread::available_parallelism()?.get(),
            fdatasync_zeroed_ms: sync_time_ms(&zeroed)?,
            fdatasync_growing_ms: sync_time_ms(&tempfile::tempfile_in(folder)?)?,
        })
    }
}

/// The time of all cores since boot, in the kernel's ticks.
#[derive(Clone, Copy)]
pub struct CoreTime {
    all: u64,
    stolen: u64,
}

impl CoreTime {
    /// The columns of `/proc/stat` up to `steal`. The later ones are counted in these too.
    const COLUMNS: usize = 8;

    pub fn now() -> anyhow::Result<Self> {
        let stat = fs::read_to_string("/proc/stat")?;
        let ticks = stat.split_whitespace().skip(1).take(Self::COLUMNS).map(str::parse);
        let ticks = ticks.collect::<Result<Vec<u64>, _>>()?;
        Ok(Self { all: ticks.iter().sum(), stolen: ticks.last().copied().unwrap_or(0) })
    }

    pub fn stolen_since(self, earlier: Self) -> f64 {
        (self.stolen - earlier.stolen) as f64 / (self.all - earlier.all).max(1) as f64
    }
}

fn sync_time_ms(file: &File) -> anyhow::Result<f64> {
    let mut times_ms = Vec::new();
    for block in 0..SYNCS {
        let start = Instant::now();
        file.write_all_at(&[1; BLOCK_BYTES], (block * BLOCK_BYTES) as u64)?;
        file.sync_data()?;
        times_ms.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(times_ms))
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} cores of {}. A 4 KiB write with its fdatasync takes {:.2} ms in a zero-filled file and {:.2} ms \
             in a growing one.",
            self.cores, self.processor, self.fdatasync_zeroed_ms, self.fdatasync_growing_ms
        )
    }
}
