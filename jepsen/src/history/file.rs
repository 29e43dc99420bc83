//! A history as JSON Lines: a version, then operations, notes and drained logs in any order.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};

use super::{Drained, History, Note, Operation};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<'a> {
    Version(u32),
    Operation(Cow<'a, Operation>),
    Note(Cow<'a, Note>),
    Drained(Cow<'a, Drained>),
}

/// Why a file is not a history.
#[derive(Debug, thiserror::Error)]
#[error("line {line} of the history: {problem}")]
pub struct FileError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: String,
}

impl History {
    /// Writes the history as JSON Lines.
    pub fn write_to(&self, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        let lines = std::iter::once(Line::Version(VERSION))
            .chain(self.operations.iter().map(|operation| Line::Operation(Cow::Borrowed(operation))))
            .chain(self.notes.iter().map(|note| Line::Note(Cow::Borrowed(note))))
            .chain(self.drained.iter().map(|drained| Line::Drained(Cow::Borrowed(drained))));
        for line in lines {
            serde_json::to_writer(&mut out, &line)?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }

    /// Reads JSON Lines in UTF-8. A byte-order mark, CRLF and blank lines are fine.
    pub fn read_from(input: impl BufRead) -> Result<Self, FileError> {
        let mut history = Self::default();
        for (index, text) in input.lines().enumerate() {
            let bad = |problem: String| FileError { line: index + 1, problem };
            let text = text.map_err(|error| bad(error.to_string()))?;
            let text = text.trim_start_matches('\u{feff}');
            if text.trim().is_empty() {
                continue;
            }
            match serde_json::from_str(text).map_err(|error| bad(explain(&error)))? {
                Line::Version(VERSION) => {}
                Line::Version(other) => {
                    return Err(bad(format!("it has version {other}, and this build reads only {VERSION}")));
                }
                Line::Operation(operation) => history.operations.push(operation.into_owned()),
                Line::Note(note) => history.notes.push(note.into_owned()),
                Line::Drained(drained) => history.drained.push(drained.into_owned()),
            }
        }
        Ok(history)
    }
}

/// The parser sees one line at a time, so its own line number would mislead. It also quotes the input raw.
fn explain(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ").replace(char::is_control, "\u{fffd}")
}
