//! Compressed messages. Each is inflated within the limits of a plain one.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::GzDecoder;
use http::HeaderMap;
use quorlog_core::failure::{Reason, Refusal};

const HEADER: &str = "grpc-encoding";

/// What every gzip stream starts with.
pub(super) const MAGIC: &[u8] = &[0x1f, 0x8b];

/// Whether the request uses gzip. If so, tonic is not told.
pub(super) fn take_header(headers: &mut HeaderMap) -> bool {
    headers.get(HEADER).is_some_and(|encoding| encoding == "gzip") && headers.remove(HEADER).is_some()
}

/// gzip ends with the plain length, so the limit is checked and room is taken before any work is done.
pub(super) fn plain_bytes(compressed: &[u8]) -> usize {
    compressed.last_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize)
}

/// Never yields more than `plain_bytes`, whatever `compressed` holds.
pub(super) fn inflate(compressed: &[u8], plain_bytes: usize) -> Result<Bytes, Refusal> {
    let mut message = Vec::with_capacity(plain_bytes + 1);
    let mut decoder = GzDecoder::new(compressed);
    let read = decoder.by_ref().take(plain_bytes as u64 + 1).read_to_end(&mut message);
    if read.is_ok_and(|bytes| bytes == plain_bytes) && decoder.get_ref().is_empty() {
        Ok(message.into())
    } else {
        Reason::Invalid.refuse("a compressed message is not one whole gzip stream")
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::GzEncoder;

    use super::*;

    #[test]
    fn a_stream_that_is_longer_or_shorter_than_it_says_is_refused() {
        let mut compressed = Vec::new();
        GzEncoder::new(&b"hello"[..], Compression::fast()).read_to_end(&mut compressed).unwrap();
        assert_eq!(inflate(&compressed, plain_bytes(&compressed)).unwrap(), &b"hello"[..]);
        for (bytes, length) in
            [(&compressed[..], 4), (&compressed, 6), (&compressed.repeat(2), 5), (&compressed[1..], 5)]
        {
            assert_eq!(inflate(bytes, length).unwrap_err().reason, Reason::Invalid);
        }
    }
}
