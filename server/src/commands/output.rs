//! Printing. Stored text cannot drive a terminal, and bytes sent to a pipe or file are exact.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::{Duration, SystemTime};

use quorlog_net::client::Timestamp;
use serde::Serialize;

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
        let rows: Vec<_> =
            rows.into_iter().map(|row| row.map(|cell| escaped(cell.as_bytes(), &[]))).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in &rows {
            let cells: Vec<_> =
                row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            writeln!(self.writer, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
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

/// A time in RFC 3339, or as a number if it has no such form.
pub(crate) fn calendar(time: Timestamp) -> String {
    const YEAR_10000_MS: u64 = 253_402_300_800_000;
    match u64::try_from(time.0) {
        Ok(ms) if ms < YEAR_10000_MS => {
            humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(ms)).to_string()
        }
        _ => format!("{} ms", time.0),
    }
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
    fn controls_and_invalid_bytes_are_escaped_and_other_text_is_kept() {
        let bytes = ["é\t\u{1b}[2J\u{9b}\r\u{202e}".as_bytes(), &[0xff]].concat();
        assert_eq!(escaped(&bytes, &['\t']), "é\t\\u{1b}[2J\\u{9b}\\r\\u{202e}\\xff");
    }
}
