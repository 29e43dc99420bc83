//! How values become bytes: bincode with a limit, a checksum, and the frame that carries a format version.
//!
//! Bincode writes fields in order and variants by number. So a stored type never changes: a new variant
//! goes last, and anything else is a new format.

use bincode::config::{self, Config};
use bincode::{Decode, Encode};

use crate::fault::Fault;

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u16 = 1;

/// Without a limit, ten bytes can ask the decoder for all of memory.
const DECODE_LIMIT_BYTES: usize = 512 << 20;

const MAGIC_BYTES: usize = 4;
const HEADER_BYTES: usize = MAGIC_BYTES + size_of::<u16>();
const CHECKSUM_BYTES: usize = size_of::<u32>();

fn options() -> impl Config {
    config::standard().with_limit::<DECODE_LIMIT_BYTES>()
}

/// Appends `value` to `bytes`.
pub fn encode_into(value: &impl Encode, bytes: &mut Vec<u8>) {
    bincode::encode_into_std_write(value, bytes, options()).expect("writing to memory cannot fail");
}

/// The bytes of `value`.
pub fn encode(value: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// Takes one value off the front of `bytes`.
#[inline]
pub fn decode_next<T: Decode<()>>(bytes: &mut &[u8]) -> Option<T> {
    let (value, used) = bincode::decode_from_slice(bytes, options()).ok()?;
    *bytes = &bytes[used..];
    Some(value)
}

/// The value that fills `bytes` exactly.
pub fn decode<T: Decode<()>>(mut bytes: &[u8]) -> Option<T> {
    decode_next(&mut bytes).filter(|_| bytes.is_empty())
}

/// CRC-32C.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Why a frame did not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The checksum is wrong, or what it covers makes no sense.
    #[error("its checksum or contents are wrong")]
    Damaged,
    /// The frame is whole, and from a later release.
    #[error("it has format {0}, and this release reads up to format {FORMAT}")]
    NewerFormat(u16),
}

impl FrameError {
    /// The fault of having found this in `file`.
    pub fn in_file(self, file: &str) -> Fault {
        match self {
            Self::Damaged => Fault::damaged(file, self.to_string()),
            Self::NewerFormat(found) => {
                Fault::NewerFormat { file: file.to_owned(), found, supported: FORMAT }
            }
        }
    }
}

/// `magic`, the format, `value`, and a checksum of all three. This layout is the same in every format.
pub fn seal(magic: [u8; MAGIC_BYTES], value: &impl Encode) -> Vec<u8> {
    let mut bytes = [&magic[..], &FORMAT.to_le_bytes()].concat();
    encode_into(value, &mut bytes);
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

/// The inverse of [`seal`]. The checksum comes first, so that damage never passes for a newer format.
pub fn unseal<T: Decode<()>>(magic: [u8; MAGIC_BYTES], bytes: &[u8]) -> Result<T, FrameError> {
    let (covered, sum) = bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or(FrameError::Damaged)?;
    let (header, body) = covered.split_first_chunk::<HEADER_BYTES>().ok_or(FrameError::Damaged)?;
    if checksum(covered) != u32::from_le_bytes(*sum) || header[..MAGIC_BYTES] != magic {
        return Err(FrameError::Damaged);
    }
    match u16::from_le_bytes([header[MAGIC_BYTES], header[MAGIC_BYTES + 1]]) {
        format if format > FORMAT => Err(FrameError::NewerFormat(format)),
        _ => decode(body).ok_or(FrameError::Damaged),
    }
}
