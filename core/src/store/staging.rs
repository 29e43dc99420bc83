//! Builds a copy of another store's checkpoint beside the live files, as the next generation.
//!
//! Nothing local is trusted: a file counts as staged only once its bytes have the source's checksum. For
//! each file, in order:
//!
//! 1. A local file that nobody will write to again, and that has the right contents, is linked.
//! 2. Otherwise it is built under a `.part` name, starting from what an earlier transfer left or from a copy
//!    of the local segment. That start is a guess, and if the checksum comes out wrong it is thrown away.
//!
//! Only `.part` files are written to and they are never links, so no write can reach a live file.

use std::collections::BTreeMap;
use std::fmt;

use super::file::{Contents, FileId, Name, Source, UNFINISHED};
use super::manifest::Manifest;
use crate::disk::Files;
use crate::fault::{Fault, damage_as_none};
use crate::model::{EntryId, Position};

/// The bytes that a [`Staging`] wants next, for [`Checkpoint::read`](super::Checkpoint::read).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    /// Which part.
    pub part: u32,
    /// From where in it.
    pub offset: u64,
}

/// What became of some bytes from the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    /// Ask [`Staging::need`] what comes next.
    Good,
    /// The source's file is not what its manifest says. The part starts again.
    SourceDamaged,
}

/// A file in the directory when the transfer began.
struct Local {
    file: String,
    size: u64,
}

/// The file being built.
struct Building {
    written: Contents,
    /// Whether its start came from this disk rather than from the source.
    guessed: bool,
}

/// A checkpoint on its way in. Every method blocks on the disk. The live store may run until the commit.
pub struct Staging {
    files: Files,
    /// The source's, with our next generation.
    manifest: Manifest,
    wanted: Vec<(Name, Contents)>,
    /// How many of `wanted` are staged and synced.
    staged: usize,
    building: Option<Building>,
    locals: BTreeMap<FileId, Vec<Local>>,
}

impl Staging {
    /// Starts on the checkpoint whose part 0 is `manifest`. The local store may be damaged or absent.
    pub fn begin(files: Files, manifest: &[u8]) -> Result<Self, Fault> {
        let mut manifest = Manifest::decode(manifest)?;
        let (mut locals, mut newest) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for file in files.list()? {
            if let Some(name) = Name::parse(&file)
                && let Some(size) = damage_as_none(files.size(&file))?
            {
                newest = name.generation.max(newest);
                locals.entry(name.id).or_default().push(Local { file, size });
            }
        }
        let live = match damage_as_none(Manifest::load(&files))? {
            Some(Some(live)) => live.generation,
            // Files without a manifest would look like damage if this transfer were cut short.
            Some(None) => Manifest::default().commit(&files).map(|()| 0)?,
            None => newest,
        };
        (manifest.generation, manifest.objects) = (live + 1, Vec::new());
        Ok(Self { files, wanted: manifest.files().collect(), manifest, staged: 0, building: None, locals })
    }

    /// The last entry whose changes the checkpoint holds.
    pub fn applied(&self) -> EntryId {
        self.manifest.applied
    }

    /// Stages what it can from this disk, and says what it needs next. `None` when it is ready to commit.
    pub fn need(&mut self) -> Result<Option<Need>, Fault> {
        while let Some(&(name, contents)) = self.wanted.get(self.staged) {
            match &self.building {
                Some(building) if building.written.length < contents.length => return Ok(self.awaited()),
                Some(_) => {
                    self.finish_file(name, contents)?;
                }
                None if self.link(name, contents)? => {
                    tracing::debug!(rare = "transfer_reuse");
                    self.staged += 1;
                }
                None => self.building = Some(self.start_file(name, contents)?),
            }
        }
        Ok(None)
    }

    /// Takes the source's answer to `need`. An answer to any need but the latest is ignored.
    pub fn accept(&mut self, need: Need, bytes: &[u8]) -> Result<Accepted, Fault> {
        let is_awaited = self.awaited() == Some(need);
        let Some(building) = self.building.as_mut().filter(|_| is_awaited) else { return Ok(Accepted::Good) };
        let (name, contents) = self.wanted[self.staged];
        if bytes.is_empty() || bytes.len() as u64 > contents.length - need.offset {
            return Ok(Accepted::SourceDamaged);
        }
        self.files.write(&unfinished(name), need.offset, bytes)?;
        building.written.extend(bytes);
        if building.written.length < contents.length {
            Ok(Accepted::Good)
        } else {
            self.finish_file(name, contents)
        }
    }

    /// Makes the staged checkpoint the store. No job of the live store may run from here on, and
    /// [`Store::reopen`](super::Store::reopen) comes next.
    pub fn commit(self) -> Result<(), Fault> {
        match self.wanted.get(self.staged) {
            Some((name, _)) => Err(Fault::damaged(&name.to_string(), "its transfer has not finished")),
            None => self.manifest.commit(&self.files),
        }
    }

    fn awaited(&self) -> Option<Need> {
        self.building
            .as_ref()
            .map(|building| Need { part: self.staged as u32 + 1, offset: building.written.length })
    }

    /// Stages a file without writing it, if that can be done.
    fn link(&self, name: Name, contents: Contents) -> Result<bool, Fault> {
        let target = name.to_string();
        let is_whole = |file: &str| {
            let checked = self.files.size(file).and_then(|size| {
                if size == contents.length {
                    contents.verify(&self.files, Source::Cache, file).map(|()| true)
                } else {
                    Ok(false)
                }
            });
            damage_as_none(checked).map(|whole| whole == Some(true))
        };
        if is_whole(&target)? {
            return self.files.sync(&target).map(|()| true);
        }
        self.files.remove(&target)?;
        for local in self.settled(name.id) {
            if local.size == contents.length
                && !local.file.ends_with(UNFINISHED)
                && damage_as_none(self.files.link(&local.file, &target))?.is_some()
            {
                if is_whole(&target)? {
                    return self.files.sync(&target).map(|()| true);
                }
                self.files.remove(&target)?;
            }
        }
        Ok(false)
    }

    /// Local files that may be `id` and that neither generation will append to. A run's number means
    /// nothing on another node, so any run may be.
    fn settled(&self, id: FileId) -> Vec<&Local> {
        let FileId::Segment { log, first } = id else {
            return self.locals.range(..=FileId::Run(u64::MAX)).flat_map(|(_, locals)| locals).collect();
        };
        let later =
            FileId::Segment { log, first: first.next() }..=FileId::Segment { log, first: Position(u64::MAX) };
        let closed_there = self.wanted.get(self.staged + 1).is_some_and(|(next, _)| later.contains(&next.id));
        let generation = |local: &Local| Name::parse(&local.file).map(|name| name.generation);
        let closed_here = |local: &&Local| {
            let mut successors = self.locals.range(later.clone()).flat_map(|(_, locals)| locals);
            successors.any(|successor| generation(successor) == generation(local))
        };
        self.locals
            .get(&id)
            .into_iter()
            .flatten()
            .filter(|local| closed_there && closed_here(local))
            .collect()
    }

    fn start_file(&self, name: Name, contents: Contents) -> Result<Building, Fault> {
        let target = unfinished(name);
        // Whatever had the final name was wrong, and is gone.
        let is_likely = |local: &&Local| match name.id {
            FileId::Segment { .. } => local.file != name.to_string(),
            FileId::Run(_) => local.file.ends_with(UNFINISHED),
        };
        let likely = self.locals.get(&name.id).into_iter().flatten().filter(is_likely);
        if let Some(local) = likely.max_by_key(|local| (local.file == target, local.size)) {
            let length = local.size.min(contents.length);
            let copied = if local.file == target {
                let kept = self.files.truncate(&target, length);
                kept.and_then(|()| Contents::read(&self.files, Source::Cache, &target, length, |_, _| Ok(())))
            } else {
                self.files.create(&target)?;
                Contents::read(&self.files, Source::Cache, &local.file, length, |at, piece| {
                    self.files.write(&target, at, piece)
                })
            };
            if let Some(written) = damage_as_none(copied)? {
                return Ok(Building { written, guessed: length > 0 });
            }
        }
        self.start_empty(name)
    }

    fn start_empty(&self, name: Name) -> Result<Building, Fault> {
        self.files.create(&unfinished(name))?;
        Ok(Building { written: Contents::default(), guessed: false })
    }

    fn finish_file(&mut self, name: Name, contents: Contents) -> Result<Accepted, Fault> {
        let Building { written, guessed } = self.building.take().expect("a file is being built");
        if written != contents {
            self.building = Some(self.start_empty(name)?);
            return Ok(if guessed { Accepted::Good } else { Accepted::SourceDamaged });
        }
        if guessed {
            tracing::debug!(rare = "transfer_reuse");
        }
        self.files.sync(&unfinished(name))?;
        self.files.rename(&unfinished(name), &name.to_string())?;
        self.staged += 1;
        Ok(Accepted::Good)
    }
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Staging").field("applied", &self.applied()).field("staged", &self.staged).finish()
    }
}

fn unfinished(name: Name) -> String {
    format!("{name}{UNFINISHED}")
}
