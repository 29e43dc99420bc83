//! Cuts a file or a posted body into the texts of its JSON objects, one at a time.
//!
//! Objects may be one a line, spread over lines, or the items of one array. This only finds where each
//! ends; what is inside is for a parser to judge.

use std::io::{self, Read};

use anyhow::{Context, anyhow, bail};

use super::encoding::{self, Text};

/// An object's text, from brace to brace.
#[derive(Debug, PartialEq)]
pub struct Object {
    /// The line on which it starts, from 1.
    pub line: u64,
    /// As it is written.
    pub text: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    AmongLines,
    InArray,
    AfterArray,
}

/// The objects of one input.
pub struct Objects<R> {
    input: Text<R>,
    longest_bytes: usize,
    place: Place,
    line: u64,
    last_byte: u8,
}

impl<R: Read> Objects<R> {
    /// An object of more than `longest_bytes` is refused.
    pub fn new(input: R, longest_bytes: usize) -> Self {
        Self { input: Text::new(input), longest_bytes, place: Place::Start, line: 1, last_byte: 0 }
    }

    /// The next object, or `None` at the end. An error names its line.
    pub fn read(&mut self) -> anyhow::Result<Option<Object>> {
        if !self.find_brace().with_context(|| format!("line {}", self.line))? {
            return Ok(None);
        }
        let line = self.line;
        Ok(Some(Object { line, text: self.rest_of_object().with_context(|| format!("line {line}"))? }))
    }

    fn byte(&mut self) -> io::Result<Option<u8>> {
        let byte = self.input.next().transpose()?;
        if let Some(byte) = byte {
            self.line += u64::from(byte == b'\r' || byte == b'\n' && self.last_byte != b'\r');
            self.last_byte = byte;
        }
        Ok(byte)
    }

    fn find_brace(&mut self) -> anyhow::Result<bool> {
        while let Some(byte) = self.byte()? {
            match (byte, self.place) {
                // The last two are the end-of-file mark of DOS, and the separator of JSON text sequences.
                (b' ' | b'\t' | b'\r' | b'\n' | 0x1a | 0x1e, _)
                | (b',', Place::InArray | Place::AmongLines) => {}
                // Files that are joined keep their byte-order marks.
                (0xef, _) => match [self.byte()?, self.byte()?] {
                    [Some(0xbb), Some(0xbf)] => {}
                    rest => {
                        return Err(
                            self.stray([byte].into_iter().chain(rest.into_iter().flatten()).collect())
                        );
                    }
                },
                (_, Place::AfterArray) => {
                    bail!("more follows the array; give one array, or one object a line")
                }
                (b'/' | b'#', _) => bail!("it is a comment, and JSON has none; remove it"),
                (b'`', _) => bail!("it is a Markdown code fence; remove it"),
                (b'[', Place::Start) => self.place = Place::InArray,
                (b']', Place::InArray) => self.place = Place::AfterArray,
                (b'{', Place::InArray) => return Ok(true),
                (b'{', _) => {
                    self.place = Place::AmongLines;
                    return Ok(true);
                }
                _ => return Err(self.stray(vec![byte])),
            }
        }
        if self.place == Place::InArray {
            bail!("the array is never closed; the file may be cut short");
        }
        Ok(false)
    }

    /// The error for bytes that start no object. What follows them tells whether they are text at all.
    fn stray(&mut self, mut found: Vec<u8>) -> anyhow::Error {
        const QUOTED_BYTES: usize = 30;
        let is_inside_character = |byte: u8| byte & 0xc0 == 0x80;
        for byte in self.input.by_ref().take(QUOTED_BYTES + 3) {
            match byte {
                Ok(b'\r' | b'\n') => break,
                Ok(byte) if found.len() >= QUOTED_BYTES && !is_inside_character(byte) => break,
                Ok(byte) => found.push(byte),
                Err(error) => return error.into(),
            }
        }
        match encoding::string(found) {
            Ok(text) => anyhow!("expected a JSON object, which starts with '{{', and found {text:?}"),
            Err(error) => error.into(),
        }
    }

    fn rest_of_object(&mut self) -> anyhow::Result<String> {
        let (mut text, mut depth, mut in_string, mut escaped) = (vec![b'{'], 1_usize, false, false);
        while depth > 0 {
            let Some(byte) = self.byte()? else { bail!("the object is never closed; it may be cut short") };
            if text.len() == self.longest_bytes {
                bail!("the object is never closed, or is over the limit max-event-bytes");
            }
            text.push(byte);
            match byte {
                b'\r' | b'\n' if in_string => bail!("a string is not closed before the end of its line"),
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
        }
        Ok(encoding::string(text)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(file: impl AsRef<[u8]>) -> Result<Vec<(u64, String)>, String> {
        let mut objects = Objects::new(file.as_ref(), 30);
        let all = std::iter::from_fn(|| objects.read().transpose());
        all.map(|object| object.map(|it| (it.line, it.text)).map_err(|error| format!("{error:#}"))).collect()
    }

    #[test]
    fn objects_are_found_however_they_are_laid_out() {
        let (a, b) = (r#"{"a": "}\"\\"}"#, "{\n\"b\": {}\n}");
        for (file, lines) in [
            (format!("{a}\n{b}"), [1, 2]),
            (format!("\u{feff}\r\n {a} \r\n\r\n\u{feff}{b}\r\n\u{1a}"), [2, 4]),
            (format!("{a}\r{b}\r"), [1, 2]),
            (format!("[\n{a},\n{b}\n]\n"), [2, 3]),
        ] {
            assert_eq!(cut(&file), Ok(vec![(lines[0], a.into()), (lines[1], b.into())]), "{file:?}");
        }
        assert_eq!((cut(""), cut("[]")), (Ok(vec![]), Ok(vec![])));
    }

    #[test]
    fn a_fault_is_named_by_the_line_on_which_its_object_starts() {
        let files: [(&[u8], _); 11] = [
            (b"{\0}\0", "line 1: it is not UTF-8, nor UTF-16 with a byte-order mark"),
            (b"\x1f\x8b\x08", "line 1: it is not UTF-8"),
            (b"PK\x03\x04\x14\0", "line 1: it is not UTF-8"),
            (b"\xff\xfe{\0}\0\n", "line 1: expected a JSON object"),
            (b"{}\n\n7\n", "line 3: expected a JSON object"),
            (b"{}\n{\"a\":1\n{}\n", "line 2: the object is never closed"),
            (b"{}\n{\"a\n{}\n", "line 2: a string is not closed"),
            (b"{}\n{\"\xe9\":1}", "line 2: it is not UTF-8"),
            (b"{\"a\": \"far more than thirty bytes\"}", "line 1: the object is never closed, or is over"),
            (b"[{},\n{}", "line 2: the array is never closed"),
            (b"[{}]\n[{}]", "line 2: more follows the array"),
        ];
        for (file, start) in files {
            assert!(cut(file).is_err_and(|error| error.starts_with(start)), "{start}: {:?}", cut(file));
        }
    }
}
