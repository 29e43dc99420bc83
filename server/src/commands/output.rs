//! Printing. Stored text cannot drive a terminal, and bytes sent to a pipe or file are exact.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use serde::Serialize;
use tabwriter::TabWriter;

pub(crate) use super::when::calendar;

/// Buffered standard output. Flush it, or a failed write goes unseen.
pub(crate) struct Output {
    writer: BufWriter<Stdout>,
    pub(crate) is_terminal: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        Self {
            writer: BufWriter::with_capacity(64 << 10, io::stdout()),
            is_terminal: io::stdout().is_terminal(),
        }
    }

    /// Writes a payload: exactly, or escaped on a terminal.
    pub(crate) fn payload(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_terminal {
            self.bytes(escaped(bytes, &['\t', '\n']).as_bytes())
        } else {
            self.bytes(bytes)
        }
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    /// Writes one line of JSON.
    pub(crate) fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut json = serde_json::to_string(value)?;
        // JSON escapes only the controls below a space.
        if self.is_terminal {
            json = json.chars().fold(String::new(), |mut safe, character| {
                let _ = match is_unsafe(character) {
                    true => write!(safe, "\\u{:04x}", u32::from(character)),
                    false => safe.write_char(character),
                };
                safe
            });
        }
        writeln!(self.writer, "{json}")
    }

    /// Writes rows in aligned columns.
    pub(crate) fn table<const N: usize>(
        &mut self,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        aligned(rows)?.lines().try_for_each(|line| writeln!(self.writer, "{}", line.trim_end()))
    }

    /// Writes a name and a value on each line.
    pub(crate) fn fields<'a>(
        &mut self,
        fields: impl IntoIterator<Item = (&'a str, String)>,
    ) -> io::Result<()> {
        self.table(fields.into_iter().map(|(name, value)| [name.to_owned(), value]))
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Writes to standard error. If that is closed, there is nobody to tell.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escaped(message.to_string().as_bytes(), &['\n']));
}

/// "1 event", "2 events".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Cells are escaped first, so that a tab or a newline in one starts no column or row.
fn aligned<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<String> {
    let mut text = Vec::new();
    let mut table = TabWriter::new(&mut text).minwidth(0).padding(2);
    for row in rows {
        writeln!(table, "{}", row.map(|cell| escaped(cell.as_bytes(), &[])).join("\t"))?;
    }
    table.flush()?;
    String::from_utf8(text).map_err(io::Error::other)
}

/// Controls, and the marks that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(bytes: &[u8], allowed: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_unsafe(character) && !allowed.contains(&character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_their_cells_hold() {
        let rows = [["A", "B", "C"], ["a\tb\n", "", "\u{1b}"], ["日本", "x", "y"]];
        let table = aligned(rows.map(|row| row.map(String::from))).unwrap();
        assert_eq!(table, "A       B  C\na\\tb\\n     \\u{1b}\n日本    x  y\n");
    }

    #[test]
    fn controls_and_invalid_bytes_are_escaped_and_other_text_is_kept() {
        let bytes = ["é\t\u{1b}[2J\u{9b}\r\u{202e}".as_bytes(), &[0xff]].concat();
        assert_eq!(escaped(&bytes, &['\t']), "é\t\\u{1b}[2J\\u{9b}\\r\\u{202e}\\xff");
    }
}
