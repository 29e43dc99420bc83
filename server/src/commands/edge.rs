//! `quorlog edge`.

use std::io;

use clap::{Args, Subcommand};
use quorlog_net::client::Timestamp;
use quorlog_net::client::edges::{EdgeInfo, EdgeTopic};
use serde_json::{Value, json};

use super::consent::Consent;
use super::flags::{ClientArgs, Format};
use super::losses;
use super::output::{Output, calendar, counted, note};
use super::session::counts;

/// The arguments of `quorlog edge`.
#[derive(Args)]
pub struct EdgeArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List edges in order of name
    List,
    /// Describe an edge, and how far it has come in each topic
    Show {
        /// The edge
        edge: String,
    },
    /// Forget which offsets an edge has sent, so that even a replay is stored again
    Reset {
        /// The edge
        edge: String,
        /// Only this topic, as /EDGE/NAME
        #[arg(long)]
        topic: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Reset an edge and forget its registration; its logs stay
    Delete {
        /// The edge
        edge: String,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Carries out the action.
pub fn run(args: EdgeArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        match &args.action {
            Action::List => list(&mut output, format, &client.edges().await?)?,
            Action::Show { edge } => {
                let (edge, topics) = client.edge(edge).await?;
                show(&mut output, format, &edge, &topics)?;
            }
            Action::Reset { edge, topic, consent } => {
                if !consent.given(format, losses::reset_edge(&client, edge, topic.as_deref())).await? {
                    return Ok(());
                }
                let cleared = client.reset_edge(edge, topic.as_deref()).await?;
                match format {
                    Format::Json => output.json(&json!({ "name": edge, "cleared": cleared }))?,
                    Format::Text => {
                        note(format_args!("reset {} of edge {edge:?}", counted(cleared, "topic")))
                    }
                }
            }
            Action::Delete { edge, consent } => {
                if !consent.given(format, losses::delete_edge(&client, edge)).await? {
                    return Ok(());
                }
                client.delete_edge(edge).await?;
                match format {
                    Format::Json => output.json(&json!({ "name": edge, "deleted": true }))?,
                    Format::Text => note(format_args!("deleted edge {edge:?}")),
                }
            }
        }
        Ok(output.flush()?)
    })
}

fn list(output: &mut Output, format: Format, edges: &[EdgeInfo]) -> io::Result<()> {
    if format == Format::Json {
        return edges.iter().try_for_each(|edge| output.json(&to_json(edge)));
    }
    let rows = edges.iter().map(|edge| {
        let registered = calendar(Timestamp(edge.registered_ms));
        [edge.name.clone(), edge.config_version.to_string(), edge.topics.to_string(), registered]
    });
    output.table([["NAME", "VERSION", "TOPICS", "REGISTERED"].map(String::from)].into_iter().chain(rows))
}

fn show(output: &mut Output, format: Format, edge: &EdgeInfo, topics: &[EdgeTopic]) -> io::Result<()> {
    if format == Format::Json {
        let mut json = to_json(edge);
        json["topics"] = topics.iter().map(topic_json).collect();
        return output.json(&json);
    }
    output.fields([
        ("name", edge.name.clone()),
        ("version", edge.config_version.to_string()),
        ("registered", calendar(Timestamp(edge.registered_ms))),
    ])?;
    output.bytes(b"\n")?;
    let rows = topics.iter().map(|topic| {
        let [offset, events, skipped, rejected] = counts(&topic.session.clone().unwrap_or_default());
        let subject = topic.subject.clone().unwrap_or_else(|| "-".into());
        let state = if topic.removed { "removed" } else { "active" };
        [topic.name.clone(), subject, offset, events, skipped, rejected, state.into()]
    });
    let heading = ["TOPIC", "SUBJECT", "OFFSET", "EVENTS", "SKIPPED", "REJECTED", "STATE"];
    output.table([heading.map(String::from)].into_iter().chain(rows))
}

fn to_json(edge: &EdgeInfo) -> Value {
    json!({
        "name": edge.name,
        "config_version": edge.config_version,
        "registered_ms": edge.registered_ms,
        "topic_count": edge.topics,
    })
}

fn topic_json(topic: &EdgeTopic) -> Value {
    let session = topic.session.clone().unwrap_or_default();
    json!({
        "name": topic.name,
        "subject": topic.subject,
        "removed": topic.removed,
        "offset": session.last_seq_no,
        "events": session.events,
        "skipped": session.skipped,
        "rejected": session.rejected,
    })
}
