//! A tag is added to an old event while an append that forbids it is on its way.
//!
//! The append's node searches ahead for the condition, and apply must notice the tag however soon after that it comes.
//! Either order of the two is linearizable, so a history shows little. The states between them show which it was.

use futures::future::join3;
use quorlog_core::Outcome;
use quorlog_core::append::Append;
use quorlog_core::model::{Condition, Event, Position, Query, RaftIndex, Tag};
use quorlog_core::tags::{self, AddTags};

use super::{Checked, Client, Log, NodeIndex, broken};

const OLD_EVENTS: u64 = 24;

/// Runs one race after another, in a log of its own.
pub(super) async fn tag_against_condition(client: Client) -> Checked {
    let (log, dice) = (client.create_log("tags raced").await, &client.dice);
    let fill = Append::new(log.target(), vec![Event::default(); OLD_EVENTS as usize]);
    while client.write(client.node(), fill.clone()).await.is_err() {
        client.back_off().await;
    }
    let mut races = 0;
    while client.proceed().await {
        races += 1;
        let (tag, position) = (Tag::new("race", races.to_string()), Position(dice.roll(..OLD_EVENTS)));
        let add = AddTags { log: log.target(), position, tags: vec![tag.clone()] };
        let mut append = Append::new(log.target(), vec![Event::default()]);
        let since = dice.pick(&[None, Some(position)]);
        append.condition = Some(Condition { query: Query::tagged(tag.clone()), since });
        let (tagger, appender, delay_ms) = (client.any_node(), client.any_node(), dice.roll(..12));
        let late_append = async {
            client.context.sleep_ms(delay_ms).await;
            client.write(appender, append).await
        };
        let watch = first_head_with(&client, tagger, &log, position, &tag);
        let (_, appended, head) = join3(client.write(tagger, add), late_append, watch).await;
        if let (Ok(Outcome::Appended(appended)), Some(head)) = (appended, head)
            && appended.first >= head
        {
            let first = appended.first;
            return broken(
                "conditions",
                format!(
                    "the event {position} had the tag of race {races} at the head {head}, yet an append that forbids it is at {first}"
                ),
            );
        }
    }
    Ok(races)
}

/// The log's head in the first view of `node` in which the event has the tag, if one comes soon.
async fn first_head_with(
    client: &Client,
    node: NodeIndex,
    log: &Log,
    position: Position,
    tag: &Tag,
) -> Option<Position> {
    let mut index = RaftIndex(0);
    for _ in 0..8 {
        let view = client.view_from(node, index).await.ok()?;
        if tags::get(&view, &log.target(), position).ok()?.contains(tag) {
            return view.span(log.uid.log).map(|span| span.head);
        }
        index = view.applied().index.next();
    }
    None
}
