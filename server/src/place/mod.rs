//! Where backups are kept: a directory, or a prefix in a bucket. Both have the same layout.

mod bucket;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use quorlog_core::backup::{History, Place};
use quorlog_core::disk::Files;

pub(crate) use self::bucket::{Bucket, Url};
use crate::serve::{DataDirectory, Holding};

/// A place as a user names it.
#[derive(Clone)]
pub(crate) enum Location {
    Directory(PathBuf),
    Bucket(Url),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => write!(f, "{path:?}"),
            Self::Bucket(url) => write!(f, "{url}"),
        }
    }
}

/// Reads an argument that is a path or a bucket's URL.
pub(crate) fn location() -> impl TypedValueParser<Value = Location> {
    PathBufValueParser::new().try_map(|path| match crate::path::check(&path) {
        Ok(()) => Ok(Location::Directory(path)),
        Err(_) => (path.to_string_lossy().parse().map(Location::Bucket))
            .map_err(|why| format!("{why}; for a folder that is really named so, put ./ in front")),
    })
}

/// A place that a backup is being written to.
pub(crate) struct Destination {
    pub place: Arc<dyn Place>,
    directory: Option<DataDirectory>,
}

impl Location {
    /// What it holds, and its objects for reading. It writes nothing.
    pub fn inspect(&self) -> anyhow::Result<(Holding, Arc<dyn Place>)> {
        Ok(match self {
            Self::Directory(path) => {
                let (holding, disk) = DataDirectory::inspect(path)?;
                (holding, Arc::new(Files::new(Arc::new(disk))))
            }
            Self::Bucket(url) => {
                let bucket = Bucket::open(url)?;
                let holding = bucket
                    .holding()?
                    .with_context(|| format!("{url} holds no quorlog backup, or there is no such bucket"))?;
                (holding, Arc::new(bucket))
            }
        })
    }

    /// The backups that it holds.
    pub fn history(&self) -> anyhow::Result<History> {
        let (holding, place) = self.inspect()?;
        ensure!(
            holding == Holding::Backup,
            "{self} is a {holding}, not a backup; `quorlog recover` makes a cluster of one from a copy of a node"
        );
        History::read(place).with_context(|| format!("cannot read the backups in {self}"))
    }

    /// Opens a place that holds backups, or nothing yet.
    pub fn destination(&self) -> anyhow::Result<Destination> {
        Ok(match self {
            Self::Directory(path) => {
                let directory = DataDirectory::open_for(Holding::Backup, path)?;
                let place = Arc::new(Files::new(Arc::new(directory.borrow_disk()?)));
                Destination { place, directory: Some(directory) }
            }
            Self::Bucket(url) => {
                let bucket = Bucket::open(url)?;
                bucket.claim()?;
                Destination { place: Arc::new(bucket), directory: None }
            }
        })
    }
}

impl Destination {
    /// Marks a directory of format 1 as having this release's layout, so that an older release leaves it alone.
    pub fn raise_format(&mut self) -> anyhow::Result<()> {
        self.directory.iter_mut().try_for_each(|directory| directory.mark(Holding::Backup))
    }
}
