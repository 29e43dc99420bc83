//! `quorlog session`.

use std::io;

use clap::{Args, Subcommand};
use quorlog_net::client::Timestamp;
use quorlog_net::client::sessions::{SessionInfo, SessionKind};
use serde_json::{Value, json};

use super::consent::Consent;
use super::flags::{ClientArgs, Format};
use super::losses;
use super::output::{Output, calendar, note};

/// The arguments of `quorlog session`.
#[derive(Args)]
pub struct SessionArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List a log's sessions in order of name
    List {
        /// The log
        log: String,
    },
    /// Describe a session
    Show {
        /// The log
        log: String,
        /// The session
        session: String,
    },
    /// Forget a session, so that whatever is sent again under its name is stored again
    Delete {
        /// The log
        log: String,
        /// The session
        session: String,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Carries out the action.
pub fn run(args: SessionArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        match &args.action {
            Action::List { log } => list(&mut output, format, &client.sessions(log).await?)?,
            Action::Show { log, session } => show(&mut output, format, &client.session(log, session).await?)?,
            Action::Delete { log, session, consent } => {
                if !consent.given(format, losses::delete_session(&client, log, session)).await? {
                    return Ok(());
                }
                client.delete_session(log, session).await?;
                match format {
                    Format::Json => output.json(&json!({ "name": session, "deleted": true }))?,
                    Format::Text => note(format_args!("deleted session {session:?} of log {log:?}")),
                }
            }
        }
        Ok(output.flush()?)
    })
}

fn list(output: &mut Output, format: Format, sessions: &[SessionInfo]) -> io::Result<()> {
    if format == Format::Json {
        return sessions.iter().try_for_each(|session| output.json(&to_json(session)));
    }
    let rows = sessions.iter().map(|session| {
        let [last, events, skipped, rejected] = counts(session);
        let used = calendar(Timestamp(session.last_used_ms));
        [session.name.clone(), kind(session).into(), last, events, skipped, rejected, used]
    });
    let heading = ["NAME", "KIND", "SEQ_NO", "EVENTS", "SKIPPED", "REJECTED", "LAST USED"];
    output.table([heading.map(String::from)].into_iter().chain(rows))
}

fn show(output: &mut Output, format: Format, session: &SessionInfo) -> io::Result<()> {
    if format == Format::Json {
        return output.json(&to_json(session));
    }
    let [last, events, skipped, rejected] = counts(session);
    output.fields([
        ("name", session.name.clone()),
        ("kind", kind(session).into()),
        ("epoch", session.epoch.to_string()),
        ("last seq_no", last),
        ("events", events),
        ("skipped", skipped),
        ("rejected", rejected),
        ("restarts", session.restarts.to_string()),
        ("last used", calendar(Timestamp(session.last_used_ms))),
        ("expires", expiry(session)),
    ])
}

fn expiry(session: &SessionInfo) -> String {
    match session.expires_ms.map(|ms| calendar(Timestamp(ms))) {
        None => "never".into(),
        Some(time) if session.lasting => format!("once its events are trimmed, and not before {time}"),
        Some(time) => time,
    }
}

/// The last seq_no, and how many records were stored, skipped and rejected.
pub(super) fn counts(session: &SessionInfo) -> [String; 4] {
    let last = session.last_seq_no.map_or_else(|| "-".into(), |last| last.to_string());
    [last, session.events.to_string(), session.skipped.to_string(), session.rejected.to_string()]
}

fn to_json(session: &SessionInfo) -> Value {
    json!({
        "name": session.name,
        "kind": kind(session),
        "epoch": session.epoch,
        "last_seq_no": session.last_seq_no,
        "events": session.events,
        "skipped": session.skipped,
        "rejected": session.rejected,
        "last_used_ms": session.last_used_ms,
        "expires_ms": session.expires_ms,
        "lasting": session.lasting,
        "restarts": session.restarts,
    })
}

fn kind(session: &SessionInfo) -> &'static str {
    match session.kind() {
        SessionKind::Unspecified => "unknown",
        SessionKind::Native => "native",
        SessionKind::Agent => "agent",
        SessionKind::Edge => "edge",
    }
}
