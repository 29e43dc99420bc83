//! The text files that users write: UTF-8, or UTF-16 with its byte-order mark. No encoding is guessed.

use std::io::{self, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

const NOT_TEXT: &str = "it is not UTF-8, nor UTF-16 with a byte-order mark (it may be Windows-1252, UTF-16 \
                        without the mark, or compressed); save it as UTF-8";

/// The bytes of a file as UTF-8, without its byte-order mark. They pass unchecked until [`string`], so that a
/// reader can say where a fault is.
pub struct Text<R>(io::Bytes<BufReader<DecodeReaderBytes<R, Vec<u8>>>>);

impl<R: Read> Text<R> {
    /// Decodes `input` as it is read.
    pub fn new(input: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self(BufReader::new(decoded).bytes())
    }
}

impl<R: Read> Iterator for Text<R> {
    type Item = io::Result<u8>;

    /// None of our formats has a zero byte, and unmarked UTF-16 would otherwise pass as UTF-8.
    fn next(&mut self) -> Option<Self::Item> {
        Some(match self.0.next()? {
            Ok(0) => Err(io::Error::other(NOT_TEXT)),
            other => other,
        })
    }
}

/// Checks bytes that came from a [`Text`].
pub fn string(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes).map_err(|_| io::Error::other(NOT_TEXT))
}

/// All of a file, which may have at most `limit_bytes` as UTF-8.
pub fn read(input: impl Read, limit_bytes: usize) -> io::Result<String> {
    let bytes: Vec<u8> = Text::new(input).take(limit_bytes + 1).collect::<io::Result<_>>()?;
    if bytes.len() > limit_bytes {
        return Err(io::Error::other(format!("it is over the limit of {limit_bytes} bytes")));
    }
    let text = string(bytes)?;
    // Parsers end a comment only at LF, so where lines end in CR the first comment would hide all the rest.
    Ok(if text.contains('\n') { text } else { text.replace('\r', "\n") })
}

/// A token without the byte-order mark and the line end that `$(cat FILE)` leaves on it.
pub fn token(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<String, String> {
        read(bytes, 100).map_err(|error| error.to_string())
    }

    #[test]
    fn utf8_and_marked_utf16_give_the_same_text() {
        for text in ["", "{", "\u{fffd}", "{\"é\": \"😀\"}\r\n"] {
            let marked = format!("\u{feff}{text}");
            let [little, big] = [u16::to_le_bytes, u16::to_be_bytes]
                .map(|order| marked.encode_utf16().flat_map(order).collect::<Vec<_>>());
            for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).as_deref(), Ok(text), "{bytes:?}");
            }
        }
    }

    #[test]
    fn other_encodings_are_refused() {
        let files: [&[u8]; 6] = [
            b"{\0}\0",
            b"\0{\0}",
            b"caf\xe9",
            b"\xef\xbb\xbfcaf\xe9",
            b"\xff\xfe\0\0{\0\0\0",
            b"\x1f\x8b\x08",
        ];
        for bytes in files {
            assert_eq!(decode(bytes), Err(NOT_TEXT.into()), "{bytes:?}");
        }
    }

    #[test]
    fn half_of_a_utf16_character_becomes_the_replacement_character() {
        assert_eq!(decode(b"\xff\xfe{\0\x3d\xd8}\0").as_deref(), Ok("{\u{fffd}}"));
    }

    #[test]
    fn lines_may_end_in_a_carriage_return() {
        assert_eq!(decode(b"// a\rmessage B {}\r").as_deref(), Ok("// a\nmessage B {}\n"));
    }

    #[test]
    fn a_token_is_the_same_however_its_file_was_saved() {
        assert_eq!(["abc", "abc\r", "\u{feff}abc \r\n "].map(token), ["abc"; 3]);
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(read(io::repeat(b'x'), 100).unwrap_err().to_string().contains("limit of 100 bytes"));
    }
}
