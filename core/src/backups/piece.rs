//! A piece of a file, and its name: `piece.FILE.START-CHECKSUM.END-CHECKSUM.WRITER`.

use crate::codec::layout;
use crate::fault::Fault;
use crate::place::Place;
use crate::store::{Contents, FileId, Listed};

const PREFIX: &str = "piece.";

/// The most that is read at once. A file of a backup in format 1 is one piece, however large.
const READ_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Piece {
    pub object: String,
    /// The file up to the piece's start, and up to its end.
    pub before: Contents,
    pub after: Contents,
}

layout! {
    struct Piece { object: String, before: Contents, after: Contents }
}

/// What a file is called in every checkpoint that has it.
pub(super) fn file_label(file: &Listed) -> String {
    match file.id {
        Some(FileId::Run(number)) => format!("run-{number}"),
        Some(FileId::Segment { log, first }) => format!("segment-{log}-{first}"),
        None => file.name.clone(),
    }
}

impl Piece {
    /// No two `writer`s make the same name, so one that deletes its old pieces cannot hit another's new ones.
    pub fn new(label: &str, before: Contents, after: Contents, writer: u64) -> Self {
        let [start, end] =
            [before, after].map(|Contents { length, checksum }| format!("{length}-{checksum:016x}"));
        Self { object: format!("{PREFIX}{label}.{start}.{end}.{writer:016x}"), before, after }
    }

    /// A file that is one object.
    pub fn whole(object: String, contents: Contents) -> Self {
        Self { object, before: Contents::default(), after: contents }
    }

    /// The piece that `object` is, with the label of its file.
    pub fn parse(object: &str) -> Option<(&str, Self)> {
        let contents = |text: &str| {
            let (length, checksum) = text.split_once('-')?;
            Some(Contents { length: length.parse().ok()?, checksum: u64::from_str_radix(checksum, 16).ok()? })
        };
        let [label, start, end, _] = Vec::from_iter(object.strip_prefix(PREFIX)?.split('.'))[..] else {
            return None;
        };
        let (before, after) = (contents(start)?, contents(end)?);
        (before.length < after.length).then(|| (label, Self { object: object.to_owned(), before, after }))
    }

    pub fn bytes(&self) -> u64 {
        self.after.length.saturating_sub(self.before.length)
    }

    /// Reads it, and holds it to its checksum.
    pub fn check(&self, place: &dyn Place) -> Result<(), Fault> {
        let mut found = self.before;
        for start in (0..self.bytes()).step_by(READ_BYTES as usize) {
            found.extend(&place.get(&self.object, start..self.bytes().min(start + READ_BYTES))?);
        }
        if found == self.after { Ok(()) } else { Err(Fault::damaged(&self.object, "it fails its checksum")) }
    }
}
