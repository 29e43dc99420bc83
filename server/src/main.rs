//! The `quorlog` binary: it parses the command line and hands it to one verb.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use quorlog::{bench, commands, dev, serve};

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
    /// Run a cluster on this machine, for trying things
    Dev(dev::DevArgs),
    #[command(name = dev::NODE_VERB, hide = true)]
    DevNode(serve::ServeArgs),
    /// Store one event, or one for each line of standard input
    Append(commands::append::AppendArgs),
    /// Print a log's events
    Read(commands::read::ReadArgs),
    /// Join a group, and run a command for each event or print it
    Consume(commands::consume::ConsumeArgs),
    /// Store the events of a JSON Lines file
    Import(commands::import::ImportArgs),
    /// Print a log's events as JSON Lines, losing nothing
    Export(commands::export::ExportArgs),
    /// List, show, create, trim, archive, destroy and purge logs, and set their retention
    Log(commands::log::LogArgs),
    /// Erase the contents of events, from every member's files
    Erase(commands::erase::EraseArgs),
    /// Manage consumer groups and their parked events
    Group(commands::group::GroupArgs),
    /// Schedule events, and manage their timers
    Timer(commands::timer::TimerArgs),
    /// Manage applications' saved state
    Snapshot(commands::snapshot::SnapshotArgs),
    /// Show and change the tags of a stored event
    Tag(commands::tag::TagArgs),
    /// List, show and delete writers' sessions
    Session(commands::session::SessionArgs),
    /// Manage schemas, and the logs that enforce them
    Schema(commands::schema::SchemaArgs),
    /// Manage the registry of Danube edges
    Edge(commands::edge::EdgeArgs),
    /// Create, list and revoke access tokens
    Token(commands::token::TokenArgs),
    /// Show the cluster's members, remove one, or move leadership
    Cluster(commands::cluster::ClusterArgs),
    /// Add a backup of a running cluster to a directory or a bucket, or list those there
    Backup(commands::backup::BackupArgs),
    /// Make a new one-node cluster from a backup, or copy one log out of it
    Restore(commands::restore::RestoreArgs),
    /// Check every file of a stopped node, or of the backups in a place
    Verify(commands::verify::VerifyArgs),
    /// Make a stopped node a cluster of one, after a majority is lost for good
    Recover(commands::recover::RecoverArgs),
    /// Measure a running cluster
    Bench(bench::BenchArgs),
    /// Print a completion script for a shell
    Completions(commands::completions::CompletionsArgs),
}

fn main() -> ExitCode {
    commands::exit::conclude(match Cli::parse().verb {
        Verb::Serve(args) => serve::run(args),
        Verb::Dev(args) => dev::run(args),
        Verb::DevNode(args) => dev::run_node(args),
        Verb::Append(args) => commands::append::run(args),
        Verb::Read(args) => commands::read::run(args),
        Verb::Consume(args) => commands::consume::run(args),
        Verb::Import(args) => commands::import::run(args),
        Verb::Export(args) => commands::export::run(args),
        Verb::Log(args) => commands::log::run(args),
        Verb::Erase(args) => commands::erase::run(args),
        Verb::Group(args) => commands::group::run(args),
        Verb::Timer(args) => commands::timer::run(args),
        Verb::Snapshot(args) => commands::snapshot::run(args),
        Verb::Tag(args) => commands::tag::run(args),
        Verb::Session(args) => commands::session::run(args),
        Verb::Schema(args) => commands::schema::run(args),
        Verb::Edge(args) => commands::edge::run(args),
        Verb::Token(args) => commands::token::run(args),
        Verb::Cluster(args) => commands::cluster::run(args),
        Verb::Backup(args) => commands::backup::run(args),
        Verb::Restore(args) => commands::restore::run(args),
        Verb::Verify(args) => commands::verify::run(args),
        Verb::Recover(args) => commands::recover::run(args),
        Verb::Bench(args) => bench::run(args),
        Verb::Completions(args) => commands::completions::run(args, Cli::command()),
    })
}
