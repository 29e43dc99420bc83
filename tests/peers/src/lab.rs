//! What the rows share: the settings, a scratch folder, and stores that are preloaded once and then copied.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::load::{self, Roster};
use crate::options::Options;
use crate::servers::{Cluster, Programs, System, files};

pub struct Lab {
    pub options: Options,
    programs: Programs,
    /// Stopped nodes, whose files nothing changes.
    originals: RefCell<BTreeMap<System, Cluster>>,
    scratch: TempDir,
    start: Instant,
}

impl Lab {
    pub fn new(options: Options) -> anyhow::Result<Self> {
        // Found now, a mistyped path does not cost a whole table.
        for file in options.json.iter().chain(&options.plot) {
            let has_folder = std::path::absolute(file)?.parent().is_some_and(Path::is_dir);
            ensure!(has_folder, "cannot write {}: create its folder first", file.display());
        }
        let parent = options.scratch.as_ref().unwrap_or(&options.peers);
        let scratch = TempDir::with_prefix_in("run.", parent).with_context(|| {
            format!("cannot make a folder in {}; name another with --scratch", parent.display())
        })?;
        let programs = Programs::find(&options.quorlog, &options.peers, scratch.path())?;
        Ok(Self { options, programs, originals: RefCell::default(), scratch, start: Instant::now() })
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn progress(&self, message: impl std::fmt::Display) {
        eprintln!("[{:4} s] {message}", self.start.elapsed().as_secs());
    }

    /// The events of a store "at 1M".
    pub fn roster(&self) -> Roster {
        Roster { events: self.options.events }
    }

    /// Running nodes that hold nothing.
    pub async fn empty(&self, system: System, nodes: usize) -> anyhow::Result<Cluster> {
        let mut cluster = Cluster::new(system, nodes, &self.programs, self.scratch())?;
        cluster.start().await?;
        Ok(cluster)
    }

    /// Running nodes that have just been given the events of `roster`.
    pub async fn filled(&self, system: System, nodes: usize, roster: Roster) -> anyhow::Result<Cluster> {
        self.progress(format_args!("preloading {} events into {system}", roster.events));
        let cluster = self.empty(system, nodes).await?;
        load::preload(&cluster.client().await?, roster)
            .await
            .with_context(|| format!("preloading {system}"))?;
        cluster.settle().await?;
        Ok(cluster)
    }

    /// The data directory of a stopped node "at 1M".
    pub async fn original(&self, system: System) -> anyhow::Result<PathBuf> {
        let system = system.for_preload();
        if !self.originals.borrow().contains_key(&system) {
            let mut node = self.filled(system, 1, self.roster()).await?;
            node.stop().await?;
            self.originals.borrow_mut().insert(system, node);
        }
        Ok(self.originals.borrow()[&system].data_dir(0))
    }

    /// A running node "at 1M", with its files in the page cache.
    pub async fn preloaded(&self, system: System) -> anyhow::Result<Cluster> {
        let original = self.original(system).await?;
        let mut node = Cluster::new(system, 1, &self.programs, self.scratch())?;
        files::copy(&original, &node.data_dir(0)).context("cannot copy a preloaded store")?;
        node.start().await?;
        node.settle().await?;
        Ok(node)
    }

    /// One [`Lab::preloaded`] node of each system.
    pub async fn each_preloaded(&self, systems: &[System]) -> anyhow::Result<Vec<Cluster>> {
        let mut nodes = Vec::new();
        for &system in systems {
            nodes.push(self.preloaded(system).await?);
        }
        Ok(nodes)
    }

    /// Runs the sides in turn, round after round, so that the machine's drift falls on all alike. Returns each
    /// side's results.
    pub async fn alternate<T: std::fmt::Display>(
        &self,
        sides: &mut [Cluster],
        run: impl AsyncFn(&mut Cluster, u64) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<Runs<T>>> {
        let mut results: Vec<_> =
            sides.iter().map(|side| Runs { system: side.system, each: Vec::new() }).collect();
        for round in 1..=self.options.rounds {
            for (side, results) in sides.iter_mut().zip(&mut results) {
                let result =
                    run(side, round).await.with_context(|| format!("round {round} of {}", results.system))?;
                self.progress(format_args!("  round {round}, {}: {result}", side.system));
                side.settle().await?;
                results.each.push(result);
            }
        }
        Ok(results)
    }
}

/// One side's results, by round.
pub struct Runs<T> {
    pub system: System,
    pub each: Vec<T>,
}
