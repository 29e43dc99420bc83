//! A Bloom filter in lines of 64 bytes, so that a probe touches one line of the processor's cache.
//!
//! The top half of a key's xxh3 picks the line. The hash is then multiplied by [`MIXER`] once for each
//! probe, and the top nine bits of each product pick a bit. About one absent key in 400 passes.

use xxhash_rust::xxh3::xxh3_64;

const LINE_BYTES: usize = 64;
const BITS_PER_KEY: usize = 14;
const PROBES: usize = 7;
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) fn hash(key: &[u8]) -> u64 {
    xxh3_64(key)
}

pub(super) fn size_bytes(keys: usize) -> usize {
    (keys * BITS_PER_KEY).div_ceil(8 * LINE_BYTES) * LINE_BYTES
}

/// The size of the pieces, each of whole lines, if a filter is cut into at most `pieces`.
pub(super) fn piece_bytes(filter_bytes: usize, pieces: usize) -> usize {
    filter_bytes.div_ceil(pieces * LINE_BYTES).max(1) * LINE_BYTES
}

pub(super) fn build(hashes: &[u64]) -> Vec<u8> {
    let mut filter = vec![0; size_bytes(hashes.len())];
    for &hash in hashes {
        for (byte, mask) in probes(line_start(filter.len(), hash), hash) {
            filter[byte] |= mask;
        }
    }
    filter
}

pub(super) fn line_start(filter_bytes: usize, hash: u64) -> usize {
    (((hash >> 32) * (filter_bytes / LINE_BYTES) as u64) >> 32) as usize * LINE_BYTES
}

/// Probes the line at `start` of `bytes`. It has no branch on what it reads, so the processor can wait for the lines of
/// several filters at once.
#[inline]
pub(super) fn may_hold(bytes: &[u8], start: usize, hash: u64) -> bool {
    let missing = probes(start, hash).map(|(byte, mask)| bytes.get(byte).map_or(0, |bits| mask & !bits));
    missing.fold(0, |all, one| all | one) == 0
}

fn probes(start: usize, mut hash: u64) -> impl Iterator<Item = (usize, u8)> {
    (0..PROBES).map(move |_| {
        hash = hash.wrapping_mul(MIXER);
        let bit = (hash >> 55) as usize;
        (start + bit / 8, 1 << (bit % 8))
    })
}
