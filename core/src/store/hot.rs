//! What the runs of rows said about the keys that were last looked up in them.
//!
//! Every append asks for a few rows that seldom change, such as its log's, and for some that are absent.
//! Each would cost a probe of every run. Merges change no answer, so this lasts from one checkpoint to the next.

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

const SLOTS: usize = 256;
const MOST_VALUE_BYTES: usize = 512;

/// A key, and its value if it has one.
type Slot = Mutex<Option<(Vec<u8>, Option<Vec<u8>>)>>;

pub(super) struct HotRows([Slot; SLOTS]);

impl Default for HotRows {
    fn default() -> Self {
        Self([const { Mutex::new(None) }; SLOTS])
    }
}

impl HotRows {
    /// What `read` makes of the value of `key`, if that is known here.
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> T) -> Option<T> {
        let slot = self.slot(key).lock();
        slot.as_ref().filter(|(held, _)| held == key).map(|(_, value)| read(value.as_deref()))
    }

    pub fn put(&self, key: &[u8], value: Option<&[u8]>) {
        if value.is_none_or(|value| value.len() <= MOST_VALUE_BYTES) {
            *self.slot(key).lock() = Some((key.to_vec(), value.map(<[u8]>::to_vec)));
        }
    }

    fn slot(&self, key: &[u8]) -> &Slot {
        &self.0[xxh3_64(key) as usize % SLOTS]
    }
}
