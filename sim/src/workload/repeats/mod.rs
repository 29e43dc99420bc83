//! Writers that send other events under numbers that are in use. `jepsen::repeats` judges what was skipped.
//!
//! A cluster of version 1 skips by number alone, so until it has risen they send only true repeats. What they store
//! until then is what an upgrade finds.

mod resumes;
mod wipes;

use jepsen::Violation;
use jepsen::history::{self, EventId};
use quorlog_core::model::Event;
use quorlog_core::read::{Budget, View};
use quorlog_core::{Version, membership};
pub(super) use resumes::RESUMES;
pub(super) use wipes::WIPES;

use super::{Client, Context, Log, broken};

async fn has_risen(client: &Client) -> bool {
    let view = client.read(client.node()).await;
    view.is_ok_and(|view| membership::current(&view).is_ok_and(|members| members.version > Version::FIRST))
}

fn event(id: EventId) -> Event {
    Event { payload: id.to_le_bytes().into(), ..Event::default() }
}

/// The events of `log` at the end, each with the id that it is stored under.
async fn contents(context: &Context, log: &Log) -> Result<Vec<(String, EventId)>, Violation> {
    let look =
        |view: View| log.scan(view, &history::Read::default(), Budget { events: 1000, bytes: usize::MAX });
    let named =
        |Event { id, payload, .. }| (id, payload.first_chunk().map_or(0, |id| u64::from_le_bytes(*id)));
    match context.inspect(context.members()[0], look).await {
        Ok((found, _)) => Ok(found.into_iter().map(|stored| named(stored.event)).collect()),
        Err(failure) => broken("repeats", format!("the log {:?} cannot be read: {failure}", log.name)),
    }
}
