//! `quorlog group`.

mod settings;
mod show;

use anyhow::bail;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand, value_parser};
use quorlog_net::client::groups::{GroupInfo, GroupUpdate, MemberId, Replayed, Start};
use quorlog_net::client::{Client, Code, Position};
use serde_json::json;

pub(super) use self::settings::{NewGroup, unambiguous};
use super::consent::Consent;
use super::flags::{ClientArgs, Format};
use super::losses;
use super::output::{Output, counted, note};

/// The arguments of `quorlog group`.
#[derive(Args)]
pub struct GroupArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Args)]
struct Named {
    /// The log
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    log: String,
    /// The group
    group: String,
}

#[derive(Subcommand)]
enum Action {
    /// List groups with their lag
    List {
        /// Only the groups of this log
        log: Option<String>,
    },
    /// Describe a group, its members and its lanes
    Show(Named),
    /// Create a group, and its log if that is missing
    Create {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        new: NewGroup,
    },
    /// Delete a group with its progress, and end its consumers
    Delete {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move a group's progress, while it runs
    Reset {
        #[command(flatten)]
        named: Named,
        /// The first event to deliver: tail, head, a position, or a time in RFC 3339
        #[arg(long, value_name = "START", value_parser = settings::start)]
        to: Start,
        #[command(flatten)]
        consent: Consent,
    },
    /// Change the number of lanes of an ordered group, while it runs
    Resize {
        #[command(flatten)]
        named: Named,
        /// The new number
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        lanes: u32,
    },
    /// Change the settings that are given, and no others, while the group runs
    Update {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        changes: settings::Changes,
    },
    /// Take a member's lanes or events from it at once, and end its call
    Evict {
        #[command(flatten)]
        named: Named,
        /// The member's number or its client's name, as `group show` lists them
        member: String,
    },
    /// List the events of a shared group that have failed too often
    Parked(Named),
    /// Have parked events delivered again, oldest first
    Replay {
        #[command(flatten)]
        named: Named,
        /// Only the event at this position
        #[arg(long, value_name = "N")]
        position: Option<u64>,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
        limit: u32,
    },
}

/// Carries out the action.
pub fn run(args: GroupArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        let mut confirm = |done: &str, group: GroupInfo| match format {
            Format::Json => output.json(&show::to_json(&group)),
            Format::Text => {
                note(format_args!("{done} group {:?} of log {:?}", group.name, group.log));
                Ok(())
            }
        };
        match &args.action {
            Action::Create { named: Named { log, group }, new } => {
                let from = unambiguous(&client, log, new.from).await?;
                confirm("created", client.create_group(log, group, new.settings(false)?, from).await?)?;
            }
            Action::Reset { named: Named { log, group }, to, consent } => {
                let to = unambiguous(&client, log, *to).await?;
                if !consent.given(format, losses::reset_group(&client, log, group, to)).await? {
                    return Ok(());
                }
                confirm("reset", client.reset_group(log, group, to).await?)?;
            }
            Action::Resize { named: Named { log, group }, lanes } => {
                let update = GroupUpdate { lanes: Some(*lanes), ..GroupUpdate::default() };
                confirm("resized", client.update_group(log, group, update).await?)?;
            }
            Action::Update { named: Named { log, group }, changes } => {
                confirm("updated", client.update_group(log, group, changes.update()).await?)?;
            }
            Action::Evict { named: Named { log, group }, member } => {
                let member = find_member(&client, log, group, member).await?;
                confirm(
                    &format!("evicted member {} from", member.0),
                    client.evict_member(log, group, member).await?,
                )?;
            }
            Action::List { log } => show::list(&mut output, format, &groups(&client, log.as_deref()).await?)?,
            Action::Show(Named { log, group }) => {
                show::group(&mut output, format, &client.group(log, group).await?)?;
            }
            Action::Delete { named: Named { log, group }, consent } => {
                if !consent.given(format, losses::delete_group(&client, log, group)).await? {
                    return Ok(());
                }
                client.delete_group(log, group).await?;
                match format {
                    Format::Json => output.json(&json!({ "log": log, "name": group, "deleted": true }))?,
                    Format::Text => note(format_args!("deleted group {group:?} of log {log:?}")),
                }
            }
            Action::Parked(named) => parked(&client, &mut output, format, named).await?,
            Action::Replay { named: Named { log, group }, position, limit } => {
                let range =
                    position.map(Position).map_or(Position(0)..Position(u64::MAX), |at| at..at.next());
                replayed(&mut output, format, client.replay_parked(log, group, range, *limit).await?)?;
            }
        }
        Ok(output.flush()?)
    })
}

async fn find_member(client: &Client, log: &str, group: &str, member: &str) -> anyhow::Result<MemberId> {
    if let Ok(number) = member.parse() {
        return Ok(MemberId(number));
    }
    let mut members = client.group(log, group).await?.members;
    members.retain(|each| each.client == member);
    match &members[..] {
        [only] => Ok(only.id),
        [] => bail!("the group {group:?} has no member named {member:?}; `group show` lists its members"),
        _ => bail!(
            "{} members of the group {group:?} are named {member:?}; give one's number from `group show`",
            members.len()
        ),
    }
}

async fn groups(client: &Client, log: Option<&str>) -> anyhow::Result<Vec<GroupInfo>> {
    if let Some(log) = log {
        return Ok(client.groups(log).await?);
    }
    let mut groups = Vec::new();
    for log in client.logs("").await? {
        match client.groups(&log.name).await {
            Ok(found) => groups.extend(found),
            // It has been destroyed since it was listed.
            Err(error) if error.code() == Code::NotFound => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(groups)
}

async fn parked(client: &Client, output: &mut Output, format: Format, named: &Named) -> anyhow::Result<()> {
    let mut from = Position(0);
    loop {
        let page = client.parked(&named.log, &named.group, from).await?;
        show::parked(output, format, &page, from == Position(0))?;
        let Some(last) = page.last() else { return Ok(()) };
        from = last.position.next();
    }
}

fn replayed(output: &mut Output, format: Format, replayed: Replayed) -> std::io::Result<()> {
    let Replayed { queued, trimmed, remaining } = replayed;
    if format == Format::Json {
        return output.json(&json!({ "queued": queued, "trimmed": trimmed, "remaining": remaining }));
    }
    note(format_args!("queued {} again; {remaining} still parked", counted(queued.into(), "event")));
    if trimmed > 0 {
        note(format_args!("struck off {} that the log no longer keeps", counted(trimmed.into(), "event")));
    }
    Ok(())
}
