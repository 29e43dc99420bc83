//! Frames: a magic, a format, a body and a checksum of all three. This much is the same in every format.

use crc_fast::{CrcAlgorithm, Digest};

use super::layout::{Layout, Reader, Writer};
use super::version::{TooNew, Version};
use crate::fault::Fault;

const MAGIC_BYTES: usize = 4;
const HEADER_BYTES: usize = MAGIC_BYTES + size_of::<u16>();
const CHECKSUM_BYTES: usize = size_of::<u32>();

/// CRC-32C.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC-64/NVME of some bytes whose own is `before`, followed by `bytes`. That of none is 0.
pub fn long_checksum(before: u64, bytes: &[u8]) -> u64 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc64Nvme, !before);
    digest.update(bytes);
    digest.finalize()
}

/// Why a frame did not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The checksum is wrong, or what it covers makes no sense.
    #[error("its checksum or contents are wrong")]
    Damaged,
    /// The frame is whole, and from a later release.
    #[error("it has format {0}, and this release reads up to format {newest}", newest = Version::NEWEST)]
    NewerFormat(Version),
}

impl FrameError {
    /// The fault of having found this in `file`.
    pub(crate) fn in_file(self, file: &str) -> Fault {
        match self {
            Self::Damaged => Fault::damaged(file, self.to_string()),
            Self::NewerFormat(Version(found)) => {
                Fault::NewerFormat { file: file.to_owned(), found, supported: Version::NEWEST.0 }
            }
        }
    }
}

/// A frame around `value`, as `version` has it.
///
/// # Panics
/// If `value` needs a newer version.
pub fn seal(magic: [u8; MAGIC_BYTES], version: Version, value: &impl Layout) -> Vec<u8> {
    seal_with(magic, version, |out| value.encode(out))
}

/// As [`seal`], around whatever `write` writes.
pub fn seal_with(
    magic: [u8; MAGIC_BYTES],
    version: Version,
    write: impl FnOnce(&mut Writer) -> Result<(), TooNew>,
) -> Vec<u8> {
    let mut bytes = [&magic[..], &version.0.to_le_bytes()].concat();
    write(&mut Writer { bytes: &mut bytes, version }).expect("a frame's body fits its version");
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

/// The body of a frame of any format. The checksum comes first, so that damage never passes for a newer one.
pub fn open(magic: [u8; MAGIC_BYTES], bytes: &[u8]) -> Result<Reader<'_>, FrameError> {
    let (covered, sum) = bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or(FrameError::Damaged)?;
    let (header, body) = covered.split_first_chunk::<HEADER_BYTES>().ok_or(FrameError::Damaged)?;
    if checksum(covered) != u32::from_le_bytes(*sum) || header[..MAGIC_BYTES] != magic {
        return Err(FrameError::Damaged);
    }
    let version = Version(u16::from_le_bytes([header[MAGIC_BYTES], header[MAGIC_BYTES + 1]]));
    Ok(Reader::new(body, version))
}

/// The inverse of [`seal`].
pub fn unseal<T: Layout>(magic: [u8; MAGIC_BYTES], bytes: &[u8]) -> Result<T, FrameError> {
    let mut body = open(magic, bytes)?;
    if body.version > Version::NEWEST {
        return Err(FrameError::NewerFormat(body.version));
    }
    T::decode(&mut body).filter(|_| body.bytes.is_empty()).ok_or(FrameError::Damaged)
}
