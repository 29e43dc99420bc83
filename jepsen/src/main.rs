//! Runs real servers under faults and checks what their clients saw, or checks a saved history.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use jepsen::History;
use jepsen::harness::{self, Findings, Settings};

/// Checks quorlog's promises. Exits with 1 on a violation, or on a check that could not finish
#[derive(Parser)]
#[command(name = "jepsen")]
enum Command {
    /// Start a cluster, work it under faults, heal it, drain every node, and check
    Run(Settings),
    /// Check a saved history
    Check {
        /// JSON Lines, as in docs/history.md
        file: PathBuf,
        /// Also write the HTML report here
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
    },
}

fn check(file: &Path, report: Option<&Path>) -> anyhow::Result<Findings> {
    let cannot_read = || format!("cannot read {file:?}");
    let input = BufReader::new(File::open(file).with_context(cannot_read)?);
    let history = History::read_from(input).with_context(cannot_read)?;
    anyhow::ensure!(!history.operations.is_empty(), "{file:?} has no operation to check");
    let findings = Findings::of(file.display().to_string(), history);
    if let Some(report) = report {
        fs::write(report, findings.html()).with_context(|| format!("cannot write {report:?}"))?;
    }
    Ok(findings)
}

fn main() -> ExitCode {
    let findings = match Command::parse() {
        Command::Run(settings) => harness::isolate(&settings).and_then(|()| harness::run(&settings)),
        Command::Check { file, report } => check(&file, report.as_deref()),
    };
    match findings {
        Ok(findings) => {
            println!("{findings}");
            if findings.report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
