//! The Rust client's calls that name a log by its id, once that log has been destroyed and its name used again.

use quorlog_core::logs::DestroyLog;
use quorlog_core::model::{Event, Position};
use quorlog_net::client::snapshots::AddSnapshot;
use quorlog_net::client::{Append, Read, Subscribe};

use crate::workload::{Checked, Client, broken};

/// None of them may succeed.
pub(super) async fn check(client: &Client) -> Checked {
    let old = client.create_log("replaced").await;
    if client.write(client.node(), DestroyLog { log: old.target() }).await.is_err() {
        return Ok(0);
    }
    let (native, name, log_id) = (client.native(), &client.create_log(&old.name).await.name, Some(old.uid));
    let mut append = Append::from(vec![Event::default()]);
    append.log_id = log_id;
    let subscribe = Subscribe { log_id, from: Some(Position(0)), ..Subscribe::default() };
    let calls = [
        ("append", native.append(name, append).await.is_ok()),
        ("read", native.read_all(name, Read { log_id, ..Read::default() }).await.is_ok()),
        (
            "small read",
            native.read_all(name, Read { log_id, limit: Some(1), ..Read::default() }).await.is_ok(),
        ),
        ("subscription", native.subscribe(name, subscribe).await.is_ok()),
        (
            "snapshot",
            native.add_snapshot(name, AddSnapshot { log_id, ..AddSnapshot::default() }).await.is_ok(),
        ),
    ];
    match calls.iter().find(|(_, has_succeeded)| *has_succeeded) {
        Some((call, _)) => {
            broken("a log's id", format!("a {call} with the id of a destroyed log went to its successor"))
        }
        None => Ok(calls.len()),
    }
}
