//! The flags that all client verbs share, and the forms of value that several take.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use quorlog_net::client::{Client, Config, Criterion, Query, Tag};
use tokio::runtime::Builder;

pub(crate) use super::event_json::tag;
use super::exit::Usage;
use crate::text;

#[derive(Args)]
#[command(next_help_heading = "Connection and output")]
pub(crate) struct ClientArgs {
    /// Nodes to try, in order
    #[arg(long, global = true, env = "QUORLOG_SERVER", value_name = "HOST:PORT,...")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:8124")]
    server: Vec<String>,
    /// Bearer token to send
    #[arg(long, global = true, env = "QUORLOG_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, global = true, env = "QUORLOG_TLS_CA", value_name = "FILE", value_parser = crate::path::local())]
    tls_ca: Option<PathBuf>,
    /// Form of the output
    #[arg(long, global = true, value_enum, default_value_t = Format::Text)]
    pub(crate) output: Format,
    /// How long one call may take, retries included
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// For people, and payloads as they are
    Text,
    /// One object a line
    Json,
}

impl ClientArgs {
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        self.client_with(self.token.as_deref())
    }

    /// A client that shows this token, in place of the one that was given.
    pub(crate) fn client_with(&self, token: Option<&str>) -> anyhow::Result<Client> {
        let mut config = Config::new(self.server.iter().map(|address| address.trim())).timeout(self.timeout);
        if let Some(token) = token.map(text::token).filter(|token| !token.is_empty()) {
            config = config.token(token);
        }
        if let Some(path) = &self.tls_ca {
            config = config.tls(path).map_err(|error| Usage(error.to_string()))?;
        }
        Ok(Client::new(config).map_err(|error| Usage(error.to_string()))?)
    }

    /// Runs a verb. The connection has a thread of its own, and so stays alive while output blocks.
    pub(crate) fn run(&self, verb: impl AsyncFnOnce(Client) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let client = self.client()?;
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.context("cannot start a thread")?;
        let outcome = runtime.block_on(verb(client));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }
}

/// A length of time above zero, such as `500ms` or `2m`. A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a time above zero, such as 500ms, 10s or 2m")
}

/// `K=V`, split at the first `=`.
pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// The events with all of `tags` and one of `kinds`.
pub(crate) fn query(tags: &[Tag], kinds: &[String]) -> Query {
    if tags.is_empty() && kinds.is_empty() {
        return Query::all();
    }
    Query { criteria: vec![Criterion { tags: tags.to_vec(), kinds: kinds.to_vec() }] }
}
