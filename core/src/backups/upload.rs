//! Makes a backup from a node's checkpoint, and fetches only what the place lacks.
//!
//! For each file, in order:
//!
//! 1. If the place has pieces that end in the file's length and checksum, they are the file.
//! 2. Otherwise the pieces that it last had under that name are a guess at its start, and the rest is fetched. If the
//!    checksum comes out wrong, all of it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::piece::{Piece, file_label};
use super::prune::{self, Presence};
use super::{Backup, History, Keep, Pruned};
use crate::fault::{Fault, damage_as_none};
use crate::model::{ClusterId, Timestamp};
use crate::node::offline::Error;
use crate::place::{Place, put_checked};
use crate::store::{Accepted, Contents, Listed, Need, Store};

/// How a backup is made.
#[derive(Clone, Copy, Debug)]
pub struct UploadSettings {
    /// The present time.
    pub taken: Timestamp,
    /// A random number. Tries of one backup may share it.
    pub writer: u64,
    /// The most that a piece holds.
    pub piece_bytes: u64,
    /// Whether to read the pieces that the place has already, and to store those again that are damaged.
    pub rechecks: bool,
}

/// The file that is being fetched.
struct Building {
    pieces: Vec<Piece>,
    /// What follows those.
    buffer: Vec<u8>,
    /// Whether its start came from the place.
    is_guess: bool,
}

impl Building {
    fn stored(&self) -> Contents {
        self.pieces.last().map(|piece| piece.after).unwrap_or_default()
    }
}

/// A backup that is being written.
pub struct Upload {
    history: History,
    settings: UploadSettings,
    presence: Presence,
    /// With the pieces of the files that are done.
    backup: Backup,
    files: Vec<Listed>,
    building: Option<Building>,
    /// By where they end. Each is the first of its file, or follows another of them.
    known: BTreeMap<Contents, Piece>,
    /// By the label of a file, where its longest known start ends.
    guesses: BTreeMap<String, Contents>,
    /// Pieces that backups need and that are lost, by where they start.
    lost: BTreeMap<(String, Contents), Piece>,
    done_bytes: u64,
}

impl Upload {
    /// Starts on the checkpoint of `cluster` whose part 0 is `manifest`.
    pub fn begin(
        place: Arc<dyn Place>,
        cluster: ClusterId,
        manifest: &[u8],
        settings: UploadSettings,
    ) -> Result<Self, Error> {
        let (index, files) = Store::list(manifest)?;
        let (presence, is_pruning) = Presence::announce(place.clone(), settings.writer)?;
        let history = History::read(place)?;
        // The history of one cluster must not push out that of another, such as one that was founded afresh by mistake.
        if let Some(held) = history.backups().map(|backup| backup.cluster).find(|held| *held != cluster) {
            presence.withdraw()?;
            return Err(Error::OtherCluster { held, offered: cluster });
        }
        let backup =
            Backup { cluster, index, taken: settings.taken, manifest: manifest.to_vec(), pieces: Vec::new() };
        let (known, guesses, lost) = Default::default();
        let done_bytes = manifest.len() as u64;
        let mut upload = Self {
            history,
            settings,
            presence,
            backup,
            files,
            building: None,
            known,
            guesses,
            lost,
            done_bytes,
        };
        upload.learn_pieces(!is_pruning)?;
        Ok(upload)
    }

    /// Pieces that no backup lists are of tries that were cut short, and may be used unless they are being deleted.
    fn learn_pieces(&mut self, takes_unlisted: bool) -> Result<(), Fault> {
        let listed = BTreeSet::from_iter(self.history.backups().flat_map(Backup::all_pieces));
        let objects = self.history.objects.iter().filter(|_| takes_unlisted);
        let is_unlisted = |piece: &Piece, bytes: u64| piece.bytes() == bytes && !listed.contains(piece);
        let unlisted = objects
            .filter_map(|(name, bytes)| Piece::parse(name).filter(|(_, piece)| is_unlisted(piece, *bytes)));
        let unlisted = Vec::from_iter(unlisted);
        let mut all = Vec::from_iter(listed.iter().copied().chain(unlisted.iter().map(|(_, piece)| piece)));
        all.sort_by_key(|piece| (piece.after.length, piece.before.length));
        for piece in all {
            if piece.before.length == 0 || self.known.contains_key(&piece.before) {
                self.known.entry(piece.after).or_insert_with(|| piece.clone());
            }
        }
        let newest =
            self.history.backups().next_back().map(|backup| Store::list(&backup.manifest)).transpose()?;
        let newest =
            newest.into_iter().flat_map(|(_, files)| files).map(|file| (file_label(&file), file.contents));
        for (label, end) in
            newest.chain(unlisted.iter().map(|(label, piece)| ((*label).to_owned(), piece.after)))
        {
            if self.known.contains_key(&end) {
                self.guesses.entry(label).and_modify(|longest| *longest = end.max(*longest)).or_insert(end);
            }
        }
        Ok(())
    }

    /// How much of the checkpoint the place has so far.
    pub fn done_bytes(&self) -> u64 {
        self.done_bytes + self.building.as_ref().map_or(0, |building| building.stored().length)
    }

    /// Takes what it can from the place, and says what it needs next. `None` when it is ready to commit.
    pub fn need(&mut self) -> Result<Option<Need>, Fault> {
        while let Some(file) = self.files.get(self.backup.pieces.len()) {
            let (label, contents) = (file_label(file), file.contents);
            let building = match self.building.take() {
                Some(building) => building,
                None => self.start_file(&label, contents)?,
            };
            if building.stored() != contents {
                let offset = building.stored().length + building.buffer.len() as u64;
                self.building = Some(building);
                return Ok(Some(Need { part: self.backup.pieces.len() as u32 + 1, offset }));
            }
            self.backup.pieces.push(building.pieces);
            self.done_bytes += contents.length;
        }
        Ok(None)
    }

    fn start_file(&mut self, label: &str, contents: Contents) -> Result<Building, Fault> {
        let is_known = self.known.contains_key(&contents);
        let guess = self.guesses.get(label).copied().filter(|guess| guess.length < contents.length);
        let mut pieces = Vec::new();
        let mut end = if is_known { contents } else { guess.unwrap_or_default() };
        while let Some(piece) = self.known.get(&end) {
            end = piece.before;
            pieces.push(piece.clone());
        }
        pieces.reverse();
        // A file that grows a little between backups would otherwise gain a piece with each.
        let joins_rest = |last: &mut Piece| {
            let rest = contents.length - last.after.length;
            last.bytes() <= rest && last.bytes() + rest <= self.settings.piece_bytes
        };
        while pieces.pop_if(joins_rest).is_some() {}
        let mut whole = pieces.len();
        for (number, piece) in pieces.iter().enumerate() {
            if !self.is_whole(piece)? {
                self.lost.insert((label.to_owned(), piece.before), piece.clone());
                whole = whole.min(number);
            }
            self.presence.renew()?;
        }
        pieces.truncate(whole);
        Ok(Building { is_guess: !is_known && !pieces.is_empty(), pieces, buffer: Vec::new() })
    }

    fn is_whole(&self, piece: &Piece) -> Result<bool, Fault> {
        Ok(self.history.objects.get(&piece.object) == Some(&piece.bytes())
            && (!self.settings.rechecks || damage_as_none(piece.check(&*self.history.place))?.is_some()))
    }

    /// Takes the source's answer to the last [`Upload::need`].
    pub fn accept(&mut self, bytes: &[u8]) -> Result<Accepted, Fault> {
        let mut building = self.building.take().expect("bytes have been asked for");
        let file = &self.files[self.backup.pieces.len()];
        let (label, contents) = (file_label(file), file.contents);
        building.buffer.extend_from_slice(bytes);
        if bytes.is_empty() || building.stored().length + building.buffer.len() as u64 > contents.length {
            return Ok(Accepted::SourceDamaged);
        }
        while !building.buffer.is_empty() {
            // A lost piece is cut as it was, and gets its old name. That makes the earlier backups whole too.
            let (before, lost) = (building.stored(), self.lost.get(&(label.clone(), building.stored())));
            let length =
                lost.map_or(self.settings.piece_bytes, Piece::bytes).min(contents.length - before.length);
            let Some(bytes) = building.buffer.get(..length as usize) else { break };
            let mut after = before;
            after.extend(bytes);
            if after.length == contents.length && after != contents {
                self.building = Some(Building { pieces: Vec::new(), buffer: Vec::new(), is_guess: false });
                return Ok(if building.is_guess { Accepted::Good } else { Accepted::SourceDamaged });
            }
            let piece = lost.filter(|lost| lost.after == after).cloned();
            let piece = piece.unwrap_or_else(|| Piece::new(&label, before, after, self.settings.writer));
            put_checked(&*self.history.place, &piece.object, bytes)?;
            self.presence.renew()?;
            self.history.objects.insert(piece.object.clone(), length);
            building.buffer.drain(..length as usize);
            building.pieces.push(piece);
        }
        self.building = Some(building);
        Ok(Accepted::Good)
    }

    /// Adds the backup to the place's history, once it needs no more.
    pub fn commit(&mut self) -> Result<&Backup, Fault> {
        assert_eq!(self.backup.pieces.len(), self.files.len(), "only a whole backup gets a record");
        self.presence.confirm()?;
        let (name, record) = self.backup.record();
        put_checked(&*self.history.place, &name, &record)?;
        self.history.records.retain(|(other, _)| *other != name);
        self.history.records.push((name, Ok(self.backup.clone())));
        Ok(&self.backup)
    }

    /// After the commit, deletes the backups that `keep` does not, and whatever no backup needs.
    pub fn prune(self, keep: Keep) -> Result<Pruned, Fault> {
        prune::prune(self.history, self.presence, keep, self.settings.taken)
    }
}
