//! The server's own log lines, on stderr.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

pub(super) fn start(format: LogFormat, level: Level) {
    // Below warnings, the HTTP libraries log every frame.
    let chatty =
        ["h2", "hyper", "hyper_util", "tonic", "tower"].map(|target| (target, level.min(Level::WARN)));
    let filter = Targets::new().with_default(level).with_targets(chatty);
    // A full or closed stderr must not stop the server, as reporting it there would.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colour).with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
