//! Text files as editors and shells save them: UTF-8 or UTF-16, with or without a byte-order mark.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::iter;

/// The bytes of a file as UTF-8, without its byte-order mark. A file that is not UTF-16 passes unchecked.
pub(super) struct Utf8<R> {
    input: io::Bytes<R>,
    /// Read to tell the encoding, and not yet used.
    start: VecDeque<u8>,
    /// Makes a code unit of two bytes, if the file is UTF-16.
    unit: Option<fn([u8; 2]) -> u16>,
    /// The rest of a character that has been decoded.
    owed: VecDeque<u8>,
}

impl<R: BufRead> Utf8<R> {
    /// With no mark, UTF-16 shows by the zero in its first character, which in our formats is ASCII.
    pub(super) fn new(mut input: R) -> io::Result<Self> {
        let mut start = Vec::new();
        Read::by_ref(&mut input).take(4).read_to_end(&mut start)?;
        let (mark_bytes, unit): (_, Option<fn(_) -> _>) = match start[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, ..] | [_, 0, 0, 0] => {
                return Err(io::Error::other("it is UTF-32, or not text; save it as UTF-8"));
            }
            [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4] | [0x28, 0xb5, 0x2f, 0xfd] => {
                return Err(io::Error::other("it is compressed; unpack it first"));
            }
            [0xef, 0xbb, 0xbf, ..] => (3, None),
            [0xff, 0xfe, ..] => (2, Some(u16::from_le_bytes)),
            [0xfe, 0xff, ..] => (2, Some(u16::from_be_bytes)),
            [_, 0, ..] => (0, Some(u16::from_le_bytes)),
            [0, _, ..] => (0, Some(u16::from_be_bytes)),
            _ => (0, None),
        };
        Ok(Self {
            input: input.bytes(),
            start: start.split_off(mark_bytes).into(),
            unit,
            owed: VecDeque::new(),
        })
    }

    fn byte(&mut self) -> io::Result<Option<u8>> {
        self.start.pop_front().map(Ok).or_else(|| self.input.next()).transpose()
    }

    fn character(&mut self, unit: fn([u8; 2]) -> u16) -> io::Result<Option<char>> {
        let broken = || io::Error::other("it has half of a UTF-16 character");
        let mut next = || -> io::Result<_> {
            let Some(first) = self.byte()? else { return Ok(None) };
            Ok(Some(unit([first, self.byte()?.ok_or_else(broken)?])))
        };
        let Some(first) = next()? else { return Ok(None) };
        let second = if char::from_u32(first.into()).is_none() { next()? } else { None };
        char::decode_utf16(iter::once(first).chain(second)).next().transpose().map_err(|_| broken())
    }

    fn decoded(&mut self) -> io::Result<Option<u8>> {
        let Some(unit) = self.unit else { return self.byte() };
        if self.owed.is_empty()
            && let Some(character) = self.character(unit)?
        {
            self.owed.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        Ok(self.owed.pop_front())
    }
}

impl<R: BufRead> Iterator for Utf8<R> {
    type Item = io::Result<u8>;

    fn next(&mut self) -> Option<Self::Item> {
        self.decoded().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> io::Result<Vec<u8>> {
        Utf8::new(bytes)?.collect()
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        for text in ["", "{", "{\"é\": \"😀\"}\r\n"] {
            for marked in [text.to_owned(), format!("\u{feff}{text}")] {
                assert_eq!(decode(marked.as_bytes()).unwrap(), text.as_bytes());
                for order in [u16::to_le_bytes, u16::to_be_bytes] {
                    let bytes: Vec<_> = marked.encode_utf16().flat_map(order).collect();
                    assert_eq!(decode(&bytes).unwrap(), text.as_bytes());
                }
            }
        }
    }

    #[test]
    fn what_cannot_be_decoded_is_named() {
        let files: [(&[u8], _); 4] = [
            (b"{\0}", "half"),
            (b"{\0\x3d\xd8}\0", "half"),
            (b"{\0\0\0", "UTF-32"),
            (b"\x1f\x8b\x08", "compressed"),
        ];
        for (bytes, word) in files {
            assert!(decode(bytes).unwrap_err().to_string().contains(word), "{bytes:?}");
        }
    }
}
