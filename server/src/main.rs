//! The `quorlog` binary: it parses the command line and hands it to one verb.

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated, durable log.
#[derive(Parser)]
#[command(name = "quorlog", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome: anyhow::Result<()> = match Cli::parse().verb {
        Verb::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "quorlog", &mut io::stdout());
            Ok(())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("quorlog: {error:#}");
            ExitCode::FAILURE
        }
    }
}
