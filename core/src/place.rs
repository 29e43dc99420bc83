//! Where backups and objects are kept: a directory, or a prefix in a bucket.

use std::ops::Range;

use bytes::Bytes;

use crate::disk::Files;
use crate::fault::{Fault, damage_as_none};
use crate::model::Timestamp;
use crate::store::Contents;

/// One of a place's objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Its name, which has no slash.
    pub name: String,
    /// Its length.
    pub bytes: u64,
    /// When it was last written, by the place's own clock. Only a shared place needs to say.
    pub written: Timestamp,
}

/// A flat set of objects. A missing one is [`Fault::Damaged`], and a place that cannot be reached is [`Fault::Io`].
pub trait Place: Send + Sync {
    /// The objects whose names start with `prefix`, in any order.
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault>;
    /// Exactly these bytes of an object.
    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault>;
    /// The checksum of exactly the first `length` bytes of an object, which a place need not hold all at once.
    fn contents(&self, name: &str, length: u64) -> Result<Contents, Fault> {
        let mut contents = Contents::default();
        contents.extend(&self.get(name, 0..length)?);
        Ok(contents)
    }
    /// Stores an object durably, and whole or not at all.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault>;
    /// The same, for a place that would otherwise copy the bytes.
    fn put_shared(&self, name: &str, bytes: Bytes) -> Result<(), Fault> {
        self.put(name, &bytes)
    }
    /// Deletes an object durably, if it is there.
    fn delete(&self, name: &str) -> Result<(), Fault>;
    /// Whether another backup may be using the place at the same time, since no lock keeps it out.
    fn is_shared(&self) -> bool;
}

/// A directory that the caller has locked.
impl Place for Files {
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault> {
        let mut objects = Vec::new();
        for name in self.list()?.into_iter().filter(|name| name.starts_with(prefix)) {
            let bytes = damage_as_none(self.size(&name))?;
            objects.extend(bytes.map(|bytes| Object { name, bytes, written: Timestamp::default() }));
        }
        Ok(objects)
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        self.read(name, range.start, (range.end - range.start) as usize)
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        // On a full disk, the draft would keep it full.
        self.replace(name, bytes).inspect_err(|_| drop(self.remove(&format!("{name}.draft"))))
    }

    fn delete(&self, name: &str) -> Result<(), Fault> {
        self.remove(name).and_then(|()| self.sync_dir())
    }

    fn is_shared(&self) -> bool {
        false
    }
}

/// Stores an object, and reads it back.
pub(crate) fn put_checked(place: &dyn Place, name: &str, bytes: &[u8]) -> Result<(), Fault> {
    place.put(name, bytes)?;
    if damage_as_none(place.get(name, 0..bytes.len() as u64))?.is_none_or(|found| found != bytes) {
        place.delete(name)?;
        return Err(Fault::Io {
            action: "store",
            file: name.to_owned(),
            detail: "it reads back differently".to_owned(),
        });
    }
    Ok(())
}
