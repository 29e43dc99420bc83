//! Whether a consumer makes its group, joins it, or is refused. Every door asks here.
//!
//! What a group promises must be what the consumer has asked for: its kind, filter, lane policy and guarantee.
//! Otherwise the consumer would ack events that it never saw, or count on an order that it does not get. The
//! other settings only shape a new group, because operators tune them later.

use quorlog_model::groups::{Guarantee, Kind, Settings, Start, Terms};

use super::commands::CreateGroup;
use super::group::GroupRef;
use super::status::{self, GroupInfo};
use crate::failure::{Failure, Reason};
use crate::store::View;

/// What a consumer says of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joining {
    /// The group's log and name.
    pub group: GroupRef,
    /// Makes the group if it is missing. A filter in here must also be that of a group that exists.
    pub create: Option<(Settings, Start)>,
    /// What else a group that exists must promise.
    pub terms: Terms,
}

/// The next step of a consumer that is not refused.
#[derive(Clone, Debug)]
pub enum Resolved {
    /// It may join this group.
    Join(Box<GroupInfo>),
    /// It writes this, and asks again. Another consumer may have been quicker, with other settings.
    Create(Box<CreateGroup>),
}

impl Joining {
    /// Decides by the group as `view` has it.
    pub fn resolve(&self, view: &View) -> Result<Resolved, Failure> {
        let found = match (status::lookup(view, &self.group), self.create.clone()) {
            (Err(failure), Some((settings, start)))
                if matches!(failure.reason(), Some(Reason::NotFound(_))) =>
            {
                return Ok(Resolved::Create(Box::new(CreateGroup {
                    group: self.group.clone(),
                    settings,
                    start,
                })));
            }
            (found, _) => found?,
        };
        match self.difference(&found.settings) {
            None => Ok(Resolved::Join(Box::new(found))),
            Some(difference) => Reason::FailedPrecondition.refuse(format!(
                "the group {:?} of the log {:?} {difference}; ask for what it has, or name a new group",
                found.name, found.log.name
            )),
        }
    }

    fn difference(&self, found: &Settings) -> Option<String> {
        let filter = self.create.as_ref().map(|(settings, _)| &settings.filter);
        match (&self.terms, &found.kind) {
            (Terms::Ordered(_), Kind::Shared(_)) => Some("is a shared group, not an ordered one".into()),
            (Terms::Shared(_), Kind::Ordered(_)) => Some("is an ordered group, not a shared one".into()),
            (Terms::Ordered(Some(policy)), Kind::Ordered(ordered)) if *policy != ordered.policy => {
                Some("keys its lanes in another way".into())
            }
            (Terms::Shared(Some(asked)), Kind::Shared(shared)) if !meets(shared.guarantee, *asked) => {
                Some(format!("has another guarantee ({})", describe(shared.guarantee)))
            }
            _ if filter.is_some_and(|asked| !asked.text.is_empty() && *asked != found.filter) => {
                Some(format!("has another filter ({:?})", found.filter.text))
            }
            _ => None,
        }
    }
}

fn meets(given: Guarantee, asked: Guarantee) -> bool {
    given == asked || (given, asked) == (Guarantee::OneAtATime, Guarantee::AtLeastOnce)
}

fn describe(guarantee: Guarantee) -> &'static str {
    match guarantee {
        Guarantee::AtMostOnce => "at most once",
        Guarantee::AtLeastOnce => "at least once",
        Guarantee::OneAtATime => "one at a time",
    }
}
