//! Requests whose messages may be compressed. Each is inflated within the limits of a plain one.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use flate2::bufread::GzDecoder;
use http::HeaderMap;
use quorlog_core::failure::{Reason, Refusal};

use super::framing::Framing;
use super::{Arrival, SMALL_MESSAGE_BYTES};

const HEADER: &str = "grpc-encoding";
const COMPRESSED: u8 = 1;

/// Whether the request uses gzip. If so, tonic is not told.
pub(super) fn take_header(headers: &mut HeaderMap) -> bool {
    headers.get(HEADER).is_some_and(|encoding| encoding == "gzip") && headers.remove(HEADER).is_some()
}

impl Arrival {
    /// The next message, whole and plain, with its prefix.
    pub(super) async fn next_inflated(mut self) -> Result<Option<(Bytes, Self)>, Refusal> {
        self.room = None;
        let mut message = Vec::new();
        self.fill(&mut message, Framing::PREFIX_BYTES).await?;
        let Some(&[flag, length @ ..]) = message.first_chunk::<{ Framing::PREFIX_BYTES }>() else {
            return if message.is_empty() { Ok(None) } else { cut_short() };
        };
        let sent_bytes = u32::from_be_bytes(length) as usize;
        if sent_bytes > SMALL_MESSAGE_BYTES && flag == COMPRESSED {
            self.check_size(sent_bytes)?;
            self.room = Some(Arc::new(self.local.reserve(sent_bytes).await?));
        } else if sent_bytes > SMALL_MESSAGE_BYTES {
            self.admit(sent_bytes).await?;
        }
        self.fill(&mut message, Framing::PREFIX_BYTES + sent_bytes).await?;
        if message.len() < Framing::PREFIX_BYTES + sent_bytes {
            return cut_short();
        }
        if flag != COMPRESSED {
            return Ok(Some((message.into(), self)));
        }

        // gzip ends with the plain length, so the limit is checked and room is taken before any work is done.
        let plain_bytes = message.last_chunk().map_or(0, |length| u32::from_le_bytes(*length));
        let inflate = move || inflate(&message[Framing::PREFIX_BYTES..], plain_bytes);
        let _compressed_room = self.room.take();
        let plain = if sent_bytes.max(plain_bytes as usize) > SMALL_MESSAGE_BYTES {
            self.admit(plain_bytes as usize).await?;
            self.local.blocking(inflate).await
        } else {
            inflate()
        };
        Ok(Some((plain?, self)))
    }

    /// Receives until `bytes` has `length`, or the request ends.
    async fn fill(&mut self, bytes: &mut Vec<u8>, length: usize) -> Result<(), Refusal> {
        bytes.reserve_exact(length - bytes.len());
        while bytes.len() < length {
            if self.held.is_empty() {
                let Some(chunk) = self.receive().await? else { break };
                self.held = chunk;
            }
            bytes.extend_from_slice(&self.held.split_to(self.held.len().min(length - bytes.len())));
        }
        Ok(())
    }
}

fn cut_short<T>() -> Result<T, Refusal> {
    Reason::Invalid.refuse("the request ends in the middle of a message")
}

/// Never yields more than `plain_bytes`, whatever `compressed` holds.
fn inflate(compressed: &[u8], plain_bytes: u32) -> Result<Bytes, Refusal> {
    let mut message = Vec::with_capacity(Framing::PREFIX_BYTES + plain_bytes as usize + 1);
    message.push(0);
    message.extend(plain_bytes.to_be_bytes());
    let mut decoder = GzDecoder::new(compressed);
    let read = decoder.by_ref().take(u64::from(plain_bytes) + 1).read_to_end(&mut message);
    if read.is_ok_and(|bytes| bytes == plain_bytes as usize) && decoder.get_ref().is_empty() {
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
        assert_eq!(inflate(&compressed, 5).unwrap(), &b"\0\0\0\0\x05hello"[..]);
        for (bytes, length) in
            [(&compressed[..], 4), (&compressed, 6), (&compressed.repeat(2), 5), (&compressed[1..], 5)]
        {
            assert_eq!(inflate(bytes, length).unwrap_err().reason, Reason::Invalid);
        }
    }
}
