//! `quorlog cluster`.

use std::io;

use clap::{Args, Subcommand};
use quorlog_net::client::{ClusterStatus, Member, Role};
use serde_json::{Value, json};

use super::consent::Consent;
use super::flags::{ClientArgs, Format};
use super::losses;
use super::output::{Output, note};

/// The arguments of `quorlog cluster`.
#[derive(Args)]
pub struct ClusterArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Show the leader and the members, as the first node that answers knows them
    Status,
    /// Take a member out for good. Refused if the others would have no working quorum
    Remove {
        /// The member
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make a voter the leader
    Transfer {
        /// The member
        name: String,
    },
}

/// Carries out the action.
pub fn run(args: ClusterArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let mut output = Output::new();
        match &args.action {
            Action::Status => {
                let status = client.cluster_status().await?;
                match args.client.output {
                    Format::Json => output.json(&to_json(&status))?,
                    Format::Text => print(&mut output, &status)?,
                }
            }
            Action::Remove { name, consent } => {
                if !consent.given(args.client.output, losses::remove_member(&client, name)).await? {
                    return Ok(());
                }
                client.remove_member(name).await?;
                match args.client.output {
                    Format::Json => output.json(&json!({ "name": name, "removed": true }))?,
                    Format::Text => note(format_args!("removed {name:?}")),
                }
            }
            Action::Transfer { name } => {
                client.transfer_leadership(name).await?;
                match args.client.output {
                    Format::Json => output.json(&json!({ "leader": name }))?,
                    Format::Text => note(format_args!("{name:?} is the leader")),
                }
            }
        }
        Ok(output.flush()?)
    })
}

fn to_json(status: &ClusterStatus) -> Value {
    let members = status.members.iter().map(|member| {
        json!({
            "name": member.name,
            "role": role(member),
            "id": member.id,
            "peer_address": member.peer_address,
            "client_address": known(&member.client_address),
            "matched_index": member.matched_index,
            "reachable": member.reachable,
            "last_contact_ms": member.last_contact_ms,
            "supported_version": version(status, member.supported_version),
        })
    });
    json!({
        "node": status.node,
        "cluster_id": known(&status.cluster_id),
        "leader": known(&status.leader),
        "members": members.collect::<Vec<_>>(),
        "version": version(status, status.version),
        "term": status.term,
        "damaged_files": status.damaged_files,
        "object_store_problem": known(&status.object_store_problem),
        "committed_index": status.committed_index,
        "applied_index": status.applied_index,
        "checkpoint_index": status.checkpoint_index,
        "checkpoints_installed": status.checkpoints_installed,
        "ready": status.ready,
        "health": status.health,
    })
}

fn print(output: &mut Output, status: &ClusterStatus) -> io::Result<()> {
    let or_dash = |text: &str| known(text).unwrap_or("-").to_owned();
    let shown_version = |number| version(status, number).map_or("-".into(), |number| number.to_string());
    let readiness = if status.ready { "ready".into() } else { format!("not ready: {}", status.health) };
    let ClusterStatus { committed_index, applied_index, checkpoint_index, .. } = status;
    output.fields([
        ("cluster", or_dash(&status.cluster_id)),
        ("leader", or_dash(&status.leader)),
        ("version", shown_version(status.version)),
        ("term", status.term.to_string()),
        ("node", format!("{} ({readiness})", status.node)),
        (
            "index",
            format!("{committed_index} committed, {applied_index} applied, checkpoint at {checkpoint_index}"),
        ),
    ])?;
    if !status.damaged_files.is_empty() {
        output.fields([("repairing", status.damaged_files.join(", "))])?;
    }
    if let Some(problem) = known(&status.object_store_problem) {
        output.fields([("problem", problem.to_owned())])?;
    }
    output.bytes(b"\n")?;
    let rows = status.members.iter().map(|member| {
        [
            member.name.clone(),
            role(member).into(),
            or_dash(&member.id),
            or_dash(&member.client_address),
            or_dash(&member.peer_address),
            member.matched_index.map_or("-".into(), |index| index.to_string()),
            shown_version(member.supported_version),
            member.reachable.map_or("-", |reachable| if reachable { "yes" } else { "NO" }).into(),
            member.last_contact_ms.map_or("-".into(), |ms| format!("{:.1}s ago", ms as f64 / 1000.0)),
        ]
    });
    output.table(
        [["NAME", "ROLE", "ID", "CLIENTS", "PEERS", "MATCHED", "SUPPORTS", "REACHABLE", "LAST CONTACT"]
            .map(String::from)]
        .into_iter()
        .chain(rows),
    )
}

/// Release 0.1 sends no versions. It runs only in a cluster at version 1, which every member supports.
fn version(status: &ClusterStatus, sent: u32) -> Option<u32> {
    known(&status.cluster_id).map(|_| sent.max(1))
}

fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn role(member: &Member) -> &'static str {
    match member.role() {
        Role::Voter => "voter",
        Role::Learner => "learner",
        Role::Unspecified => "unknown",
    }
}
