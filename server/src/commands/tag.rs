//! `quorlog tag`.

use clap::{Args, Subcommand};
use quorlog_net::client::{Position, Tag};
use serde_json::json;

use super::event_json::{exact_tags, shown_tag};
use super::flags::{self, ClientArgs, Format};
use super::output::{Output, note};

/// The arguments of `quorlog tag`.
#[derive(Args)]
pub struct TagArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print an event's tags, in the order in which they were added
    #[command(visible_alias = "show")]
    List(Target),
    /// Add the tags that an event lacks, and print its tags
    Add(Change),
    /// Remove tags from an event, and print its tags
    #[command(visible_alias = "delete")]
    Remove(Change),
}

#[derive(Args)]
struct Target {
    /// The log
    log: String,
    /// The event's position
    position: u64,
}

#[derive(Args)]
struct Change {
    #[command(flatten)]
    target: Target,
    /// The tags
    #[arg(required = true, value_name = "K=V", value_parser = flags::tag)]
    tags: Vec<Tag>,
}

/// Carries out the action.
pub fn run(args: TagArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (Action::List(target)
        | Action::Add(Change { target, .. })
        | Action::Remove(Change { target, .. })) = &args.action;
        let (log, position) = (&target.log, Position(target.position));
        match &args.action {
            Action::List(_) => {}
            Action::Add(change) => client.add_tags(log, position, change.tags.clone()).await?,
            Action::Remove(change) => client.remove_tags(log, position, change.tags.clone()).await?,
        }
        let tags = match client.tags(log, position).await {
            // The change is stored, so this must not read as its refusal.
            Err(error) if !matches!(args.action, Action::List(_)) => {
                note(format_args!("changed the tags, but cannot show them: {error}"));
                return Ok(());
            }
            found => found?,
        };
        let mut output = Output::new();
        if args.client.output == Format::Json {
            let shown: Vec<_> = tags.iter().map(shown_tag).collect();
            let mut object = json!({ "position": position.0, "tags": shown });
            if let Some(exact) = exact_tags(&tags) {
                object["tags_base64"] = json!(exact);
            }
            output.json(&object)?;
        } else {
            output.table(tags.iter().map(|tag| [shown_tag(tag)]))?;
        }
        Ok(output.flush()?)
    })
}
