//! The `quorlog` binary: it parses the command line and hands it to one verb.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use quorlog::{bench, commands, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated, durable log.
#[derive(Parser)]
#[command(
    name = "quorlog",
    version,
    after_help = "Exit codes: 0 success, 1 failure, 2 usage, 3 condition not met."
)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Run a node
    Serve(serve::ServeArgs),
    /// Store one event, or one for each line of standard input
    Append(commands::append::AppendArgs),
    /// Print a log's events
    Read(commands::read::ReadArgs),
    /// List, show, create, archive and destroy logs
    Log(commands::log::LogArgs),
    /// Show the cluster's members
    Cluster(commands::cluster::ClusterArgs),
    /// Measure a running cluster
    Bench(bench::BenchArgs),
    /// Print a completion script for a shell
    Completions(commands::completions::CompletionsArgs),
}

fn main() -> ExitCode {
    commands::exit::conclude(match Cli::parse().verb {
        Verb::Serve(args) => serve::run(args),
        Verb::Append(args) => commands::append::run(args),
        Verb::Read(args) => commands::read::run(args),
        Verb::Log(args) => commands::log::run(args),
        Verb::Cluster(args) => commands::cluster::run(args),
        Verb::Bench(args) => bench::run(args),
        Verb::Completions(args) => commands::completions::run(args, Cli::command()),
    })
}
