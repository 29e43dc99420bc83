//! Numbers as LEB128: seven bits a byte, lowest first, with the top bit set on all bytes but the last.

/// Appends `number` to `bytes`.
#[inline]
pub fn write(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// How many bytes [`write()`] takes for `number`.
#[inline]
pub fn size_bytes(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

/// Takes a number off the front of `bytes`.
#[inline(always)]
pub fn read(bytes: &mut &[u8]) -> Option<u64> {
    let number;
    (number, *bytes) = match *bytes {
        [only @ ..0x80, rest @ ..] => (u64::from(*only), rest),
        [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        _ => return read_long(bytes),
    };
    Some(number)
}

fn read_long(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// As [`read`], for a length.
#[inline]
pub fn read_length(bytes: &mut &[u8]) -> Option<usize> {
    usize::try_from(read(bytes)?).ok()
}
