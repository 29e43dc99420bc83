//! The results: a Markdown table that grows as rows finish, and the JSON and the plot of the same.

mod bars;
mod line;
pub mod svg;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Context;
use serde::Serialize;

pub use self::line::{Line, Side, Target, Unit, count, median};
use crate::machine::Machine;
use crate::options::Options;

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    options: &'a Options,
    machine: &'a Machine,
    rounds: u64,
    seconds: f64,
    events: u64,
    lines: Vec<Line>,
    failures: BTreeMap<u8, String>,
}

impl<'a> Report<'a> {
    pub fn begin(options: &'a Options, machine: &'a Machine) -> Self {
        let &Options { rounds, events, .. } = options;
        let seconds = options.run_time.as_secs_f64();
        println!("Rounds: {rounds}, of which the median counts. A timed run lasts {seconds} s.\n");
        println!("| Row | Work | quorlog | Peer | Ratio | Target | Met | p99, quorlog | p99, peer |");
        println!("|---|---|---|---|---|---|---|---|---|");
        Self { options, machine, rounds, seconds, events, lines: Vec::new(), failures: BTreeMap::new() }
    }

    /// Prints a row, and writes the files anew so that an interrupted run keeps what it has.
    pub fn add(&mut self, row: u8, lines: anyhow::Result<Vec<Line>>) -> anyhow::Result<()> {
        match lines {
            Ok(lines) => {
                for line in lines.into_iter().map(|line| Line { row, ..line }) {
                    println!("{line}");
                    self.lines.push(line);
                }
            }
            Err(error) => {
                let error = format!("{error:#}");
                println!("| {row} | Failed: {} | | | | | **failed** | | |", error.replace(['\n', '|'], " "));
                self.failures.insert(row, error);
            }
        }
        save(self.options.json.as_deref(), &serde_json::to_string_pretty(self)?)?;
        save(self.options.plot.as_deref(), &bars::draw(&self.lines)?)
    }

    /// Prints the notes, and returns the rows that failed.
    pub fn finish(self) -> Vec<u8> {
        let notes = self
            .lines
            .iter()
            .filter_map(|line| Some(format!("- Row {}: {}.\n", line.row, line.note.as_ref()?)));
        print!("\n{}", notes.collect::<String>());
        self.failures.into_keys().collect()
    }
}

/// Writes a file, if one was asked for.
pub fn save(path: Option<&Path>, text: &str) -> anyhow::Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, format!("{text}\n")).with_context(|| format!("cannot write {}", path.display()))
}
