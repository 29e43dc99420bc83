//! Bytes that stand for personal data, and the search for them on a disk.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Every secret starts with this byte, so a search looks closer at few places.
const SIGN: u8 = 0xe5;

/// It has no repeats for compression to hide.
fn secret(number: u64) -> [u8; 8] {
    let mut bytes = xxh3_64_with_seed(&number.to_le_bytes(), SIGN.into()).to_le_bytes();
    bytes[0] = SIGN;
    bytes
}

/// Between random bytes, so that compression does not take its ends for the repeat of another's.
pub(crate) fn wrapped(number: u64) -> Vec<u8> {
    let around = xxh3_64_with_seed(&number.to_le_bytes(), 0).to_le_bytes();
    [&around[..3], &secret(number), &around[3..6]].concat()
}

/// The secrets of some events.
#[derive(Clone, Default)]
pub(crate) struct Secrets(BTreeMap<[u8; 8], u64>);

impl Secrets {
    pub fn add(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.0.extend(numbers.into_iter().map(|number| (secret(number), number)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An event whose secret is in `bytes`.
    pub fn find(&self, bytes: &[u8]) -> Option<u64> {
        // Much of a disk is zeros, and `contains` passes over those quickly.
        let blocks = (0..).step_by(256).zip(bytes.chunks(256)).filter(|(_, block)| block.contains(&SIGN));
        let places =
            blocks.flat_map(|(start, block)| start..start + block.len()).filter(|at| bytes[*at] == SIGN);
        places.filter_map(|at| self.0.get(bytes[at..].first_chunk::<8>()?)).next().copied()
    }
}
