//! The unit that a disk writes whole or not at all.
//!
//! | Bytes | Holds, little-endian |
//! |---|---|
//! | 0..4 | CRC-32C of the rest, xor the sector's number, so that a misdirected write shows |
//! | 4..12 | the sequence number that its file had when it was written |
//! | 12..16 | the first sector of its write |
//! | 16..20 | how many sectors that write has |
//! | 20..512 | payload, padded with zeros |

use crate::codec::checksum;
pub(super) use crate::disk::SECTOR_BYTES;
use crate::fault::Fault;

const CHECKSUM_BYTES: usize = 4;
const FRAME_BYTES: usize = 20;
pub(super) const PAYLOAD_BYTES: usize = SECTOR_BYTES - FRAME_BYTES;

/// How much is read in one call.
pub(super) const CHUNK_SECTORS: u32 = 512;

/// Where sector `number` starts, which is also the size of that many sectors.
pub(super) fn byte_offset(number: u32) -> u64 {
    u64::from(number) * SECTOR_BYTES as u64
}

/// Where sector `number` starts if only payload is counted.
pub(super) fn payload_offset(number: u32) -> u64 {
    u64::from(number) * PAYLOAD_BYTES as u64
}

/// The sectors of one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    pub first: u32,
    pub count: u32,
}

impl Stretch {
    pub fn end(self) -> u32 {
        self.first.saturating_add(self.count)
    }
}

/// What a sector turns out to hold.
pub(super) enum Sector<'a> {
    /// Part of a write to this file.
    Written(Stretch, &'a [u8]),
    /// Zeros, or what the file held before it was recycled.
    Unused,
    /// Nothing that was ever written here.
    Bad,
}

/// Appends the sectors of a write to `buffer`. Its payload is `parts`, end to end.
pub(super) fn frame<'a>(
    buffer: &mut Vec<u8>,
    sequence: u64,
    stretch: Stretch,
    mut parts: impl Iterator<Item = &'a [u8]>,
) {
    buffer.reserve_exact(stretch.count as usize * SECTOR_BYTES);
    let mut part: &[u8] = &[];
    for number in stretch.first..stretch.end() {
        let start = buffer.len();
        let end = start + SECTOR_BYTES;
        buffer.extend([0; CHECKSUM_BYTES]);
        buffer.extend(sequence.to_le_bytes());
        buffer.extend(stretch.first.to_le_bytes());
        buffer.extend(stretch.count.to_le_bytes());
        while buffer.len() < end {
            if part.is_empty() {
                let Some(next) = parts.next() else { break };
                part = next;
            }
            let (taken, rest) = part.split_at(part.len().min(end - buffer.len()));
            buffer.extend_from_slice(taken);
            part = rest;
        }
        buffer.resize(end, 0);
        let (sum, covered) = buffer[start..].split_at_mut(CHECKSUM_BYTES);
        sum.copy_from_slice(&(checksum(covered) ^ number).to_le_bytes());
    }
}

/// Sorts the [`SECTOR_BYTES`] found at sector `number` of the file with this `sequence`.
pub(super) fn inspect(bytes: &[u8], sequence: u64, number: u32) -> Sector<'_> {
    let word = |at: usize| u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
    if bytes == [0; SECTOR_BYTES] {
        return Sector::Unused;
    }
    let found = u64::from(word(4)) | u64::from(word(8)) << 32;
    if word(0) != checksum(&bytes[CHECKSUM_BYTES..]) ^ number || found > sequence {
        Sector::Bad
    } else if found < sequence {
        Sector::Unused
    } else {
        Sector::Written(Stretch { first: word(12), count: word(16) }, &bytes[FRAME_BYTES..])
    }
}

/// The fault of finding something other than what was written at sector `number`.
pub(super) fn damaged(file: &str, number: u32) -> Fault {
    Fault::damaged(
        file,
        format!("the sector at byte {} is not what was written, or cannot be read", byte_offset(number)),
    )
}
