//! Changing the tags of stored events.
//!
//! An event's tags are a set, kept in the order in which they were added. A change counts for every later
//! read and condition. It is not an append: a subscription that has passed the event does not see it again,
//! and a condition that starts above the event is not broken by it. Groups filter and key an event by the tags
//! that it was stored with, since a change could move it to a lane that has passed it.

use std::collections::BTreeSet;

use super::aggregates;
use super::logs::{self, LogInfo, LogRef};
use super::read::check_kept;
use super::state::apply::{Apply, Rules};
use crate::failure::{Failure, Reason, Refusal};
use crate::limits::Limits;
use crate::machine::state::apply::Change;
use crate::model::{Event, Position, Tag};
use crate::store::View;

/// Adds tags to a stored event, after those that it has.
#[derive(Clone, Debug, PartialEq)]
pub struct AddTags {
    /// The log.
    pub log: LogRef,
    /// The event's place in it.
    pub position: Position,
    /// Those that the event has already are left where they are.
    pub tags: Vec<Tag>,
}

impl Change for AddTags {
    type Answer = ();

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        check(&self.log, &self.tags, limits)
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        retag(apply, &self.log, self.position, |tags| {
            let mut present: BTreeSet<_> = tags.iter().collect();
            let new: Vec<_> = self.tags.iter().filter(|tag| present.insert(tag)).cloned().collect();
            tags.extend(new);
        })
    }
}

/// Removes tags from a stored event.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoveTags {
    /// The log.
    pub log: LogRef,
    /// The event's place in it.
    pub position: Position,
    /// Those that the event lacks are ignored.
    pub tags: Vec<Tag>,
}

impl Change for RemoveTags {
    type Answer = ();

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        check(&self.log, &self.tags, limits)
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let unwanted: BTreeSet<_> = self.tags.iter().collect();
        retag(apply, &self.log, self.position, |tags| tags.retain(|tag| !unwanted.contains(tag)))
    }
}

pub(super) fn check(log: &LogRef, tags: &[Tag], limits: &Limits) -> Result<(), Refusal> {
    log.check()?;
    aggregates::check_retag(tags)?;
    let bytes = Event { tags: tags.to_vec(), ..Event::default() }.size_bytes();
    if bytes > limits.event_bytes {
        return Reason::LimitExceeded.refuse(format!(
            "the tags are too large: they have {bytes} bytes, and the limit max-event-bytes is {}",
            limits.event_bytes
        ));
    }
    Ok(())
}

/// The current tags of the event at `position`. It costs one block of one segment, and no search.
pub fn get(view: &View, log: &LogRef, position: Position) -> Result<Vec<Tag>, Failure> {
    Ok(find(view, log, position)?.1.tags)
}

fn find(view: &View, named: &LogRef, position: Position) -> Result<(LogInfo, Event), Failure> {
    let mut head = Position(0);
    if let Some(log) = logs::lookup(view, named)? {
        check_kept(&log, position)?;
        if let Some(stored) = view.outlines().event(log.uid.log, position)? {
            return Ok((log, stored.event));
        }
        head = log.head;
    }
    Reason::OutOfRange { head }
        .refuse(format!("the log {:?} has no event at position {position}: its head is {head}", named.name))
}

fn retag(
    apply: &mut Apply,
    named: &LogRef,
    position: Position,
    change: impl FnOnce(&mut Vec<Tag>),
) -> Result<(), Failure> {
    let (log, mut event) = find(apply.view(), named, position)?;
    apply.existing_log(named)?.check_writable(&named.name)?;
    let before = event.tags.len();
    change(&mut event.tags);
    // An event from before a limit was lowered can still lose tags.
    if event.tags.len() > before {
        check_grown(&event, position, &apply.rules)?;
    }
    if event.tags.len() != before {
        apply.store().set_tags(log.uid.log, position, event.tags)?;
    }
    Ok(())
}

fn check_grown(event: &Event, position: Position, rules: &Rules) -> Result<(), Refusal> {
    let (tags, bytes) = (event.tags.len(), event.size_bytes());
    if tags > rules.tags_per_event {
        return Reason::LimitExceeded.refuse(format!(
            "the event at position {position} would have {tags} tags, and the limit max-tags is {}",
            rules.tags_per_event
        ));
    }
    if bytes > rules.event_bytes {
        return Reason::LimitExceeded.refuse(format!(
            "the event at position {position} would be too large: {bytes} bytes, and the limit max-event-bytes is {}",
            rules.event_bytes
        ));
    }
    Ok(())
}
