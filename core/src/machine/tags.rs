//! Changing the tags of stored events.
//!
//! An event's tags are a set, kept in the order in which they were added. A change counts for every later
//! read and condition. It is not an append: a subscription that has passed the event does not see it again,
//! and a condition that starts above the event is not broken by it.

use std::collections::BTreeSet;

use bincode::{Decode, Encode};

use super::logs::{self, LogInfo, LogRef};
use super::read::check_kept;
use super::{Apply, Outcome, Rules};
use crate::failure::{Failure, Reason, Refusal};
use crate::limits::Limits;
use crate::model::{Event, Position, Tag};
use crate::store::View;

/// A change to the tags of the event at a position. Gives [`Outcome::Done`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum TagCommand {
    /// Adds those that the event lacks, after the others.
    Add(LogRef, Position, Vec<Tag>),
    /// Removes those that the event has.
    Remove(LogRef, Position, Vec<Tag>),
}

impl TagCommand {
    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        let (Self::Add(log, _, tags) | Self::Remove(log, _, tags)) = self;
        log.check()?;
        let bytes = Event { tags: tags.clone(), ..Event::default() }.size_bytes();
        if bytes > limits.event_bytes {
            return Reason::LimitExceeded.refuse(format!(
                "the tags are too large: they have {bytes} bytes, and the limit max-event-bytes is {}",
                limits.event_bytes
            ));
        }
        Ok(())
    }
}

/// The current tags of the event at `position`. It costs one block of one segment, and no search.
pub fn get(view: &View, log: &LogRef, position: Position) -> Result<Vec<Tag>, Failure> {
    Ok(find(view, log, position)?.1.tags)
}

fn find(view: &View, named: &LogRef, position: Position) -> Result<(LogInfo, Event), Failure> {
    let mut head = Position(0);
    if let Some(log) = logs::lookup(view, named)? {
        check_kept(&log, position)?;
        if let Some(stored) = view.event(log.uid.log, position)? {
            return Ok((log, stored.event));
        }
        head = log.head;
    }
    Reason::OutOfRange { head }
        .refuse(format!("the log {:?} has no event at position {position}: its head is {head}", named.name))
}

pub(super) fn apply(apply: &mut Apply, command: TagCommand) -> Result<Outcome, Failure> {
    let (TagCommand::Add(named, position, given) | TagCommand::Remove(named, position, given)) = &command;
    let (log, mut event) = find(apply.view(), named, *position)?;
    apply.existing_log(named)?.check_writable(&named.name)?;
    let before = event.tags.len();
    if let TagCommand::Add(..) = command {
        let mut present: BTreeSet<_> = event.tags.iter().collect();
        let new: Vec<_> = given.iter().filter(|tag| present.insert(tag)).cloned().collect();
        event.tags.extend(new);
    } else {
        let unwanted: BTreeSet<_> = given.iter().collect();
        event.tags.retain(|tag| !unwanted.contains(tag));
    }
    // An event from before a limit was lowered can still lose tags.
    if event.tags.len() > before {
        check_grown(&event, *position, &apply.rules)?;
    }
    if event.tags.len() != before {
        apply.store().set_tags(log.uid.log, *position, event.tags)?;
    }
    Ok(Outcome::Done)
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
