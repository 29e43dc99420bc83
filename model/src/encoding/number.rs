//! Numbers as bincode's standard configuration has them, which is their form in events, commands and rows.

/// A number below the first of these is that one byte. Any other follows its mark, little-endian.
const TWO_BYTES: u8 = 251;
const FOUR_BYTES: u8 = 252;
const EIGHT_BYTES: u8 = 253;

/// Appends `number` to `bytes`.
#[inline(always)]
pub fn write(number: u64, bytes: &mut Vec<u8>) {
    if number < TWO_BYTES.into() {
        return bytes.push(number as u8);
    }
    write_long(number, bytes);
}

#[inline]
fn write_long(number: u64, bytes: &mut Vec<u8>) {
    let (mark, length) = match number {
        ..=0xffff => (TWO_BYTES, 2),
        0x1_0000..=0xffff_ffff => (FOUR_BYTES, 4),
        _ => (EIGHT_BYTES, 8),
    };
    bytes.push(mark);
    // A copy of a fixed length needs no call.
    bytes.extend_from_slice(&number.to_le_bytes());
    bytes.truncate(bytes.len() + length - 8);
}

/// Takes a number off the front of `bytes`.
#[inline(always)]
pub fn read(bytes: &mut &[u8]) -> Option<u64> {
    Some(match *bytes.split_off_first()? {
        small @ ..TWO_BYTES => small.into(),
        TWO_BYTES => u16::from_le_bytes(*bytes.split_off(..2)?.first_chunk()?).into(),
        FOUR_BYTES => u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?).into(),
        EIGHT_BYTES => u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?),
        _ => return None,
    })
}

/// As [`write()`], in zigzag form, so that a small negative number is short too.
#[inline(always)]
pub fn write_signed(number: i64, bytes: &mut Vec<u8>) {
    write((number << 1 ^ number >> 63).cast_unsigned(), bytes);
}

/// The inverse of [`write_signed`].
#[inline(always)]
pub fn read_signed(bytes: &mut &[u8]) -> Option<i64> {
    read(bytes).map(|bits| (bits >> 1).cast_signed() ^ -(bits & 1).cast_signed())
}
