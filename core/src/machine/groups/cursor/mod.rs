//! One member's side of a group, with no IO: what to read, deliver and propose next.
//!
//! A cursor learns what it has been granted from views, never from answers, so a lost answer loses nothing.
//! Every command that it makes can be repeated. It holds positions and no events, and reads an event only
//! when its owner can take one.

mod ordered;
mod shared;

use super::settings::Kind;
use super::status::GroupInfo;
use super::{
    ERROR_BYTES, Grant, Group, GroupCommand, GroupKey, GroupOutcome, MemberId, Receipt, State, Ticket,
};
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::filter::Filter;
use crate::machine::{Outcome, Signal};
use crate::model::{Position, StoredEvent};
use crate::store::{Budget, Span, View};
use ordered::Lanes;
use shared::Parcels;

/// More permits than can ever be used, and few enough to add to.
const ENDLESS_PERMITS: u64 = 1 << 56;

/// What holds a member's deliveries back, apart from its owner's appetite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permits {
    /// Nothing.
    Unlimited,
    /// Each event uses up one from [`Feedback::Permit`].
    PerMember,
    /// Each event uses up one from [`Feedback::PermitLane`]. A lane opens with none.
    PerLane,
}

/// An event for the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The event.
    pub stored: StoredEvent,
    /// Under which it is delivered.
    pub grant: Grant,
    /// Its lane; 0 in a shared group.
    pub lane: u32,
    /// In a shared group, how often it has been granted, this time included. Otherwise 1.
    pub attempt: u32,
    /// Whether the group had come past it before a reset.
    pub replay: bool,
}

/// Something to tell the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A lane is the member's.
    Opened {
        /// Which.
        lane: u32,
        /// Fences its acks.
        grant: Grant,
        /// Where its events start.
        from: Position,
    },
    /// No more events come in this lane. The client should ack what it has done, then say that it is drained.
    Closed {
        /// Which.
        lane: u32,
        /// As it was opened.
        grant: Grant,
    },
    /// At least one event.
    Events {
        /// For an [`super::Ack`]. It changes when the cursor has had to join again.
        member: MemberId,
        /// The events.
        deliveries: Vec<Delivery>,
    },
}

/// Something that the client says. What is about an event or a lane that it does not hold is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Feedback {
    /// It will take so many more events.
    Permit(u64),
    /// It will take so many more events of a lane.
    PermitLane(u32, u64),
    /// A delivery is done, and in an ordered group so are those before it in its lane.
    Ack(Receipt),
    /// A lane's events up to and including a position are done, under whichever grant it has now.
    AckLane(u32, Position),
    /// An event of a shared group is done.
    AckEvent(Position),
    /// An event of a shared group has failed.
    Nack {
        /// The event.
        position: Position,
        /// Why.
        error: String,
        /// Whether another member should have it next.
        elsewhere: bool,
    },
    /// It has finished with a closed lane.
    Drained(u32),
    /// It cannot go on in a lane, for this reason.
    LaneError(u32, String),
}

impl Delivery {
    /// What acks this delivery.
    pub fn receipt(&self) -> Receipt {
        Receipt { grant: self.grant, position: self.stored.position }
    }
}

/// A member of a group. Its owner goes round these steps, with views of one node that never get older:
///
/// 1. [`Cursor::feed`] it what the client has said, and [`Cursor::tick`] about once a second.
/// 2. [`Cursor::advance`] it with the latest view, and pass the notices on.
/// 3. Write each [`Cursor::next_command`] through that node, and report its end to [`Cursor::answered`].
/// 4. Unless it [`Cursor::has_more`], wait for one of its [`Cursor::signals`], the client or an answer.
///
/// At the end it calls [`Cursor::close`], and goes on with step 3 until the cursor [`Cursor::has_left`]. The
/// cursor joins by itself, and joins again if the cluster has ended its member.
#[derive(Debug)]
pub struct Cursor {
    subject: Subject,
    ticket: Ticket,
    client: String,
    standing: Standing,
    closing: bool,
    /// Commands that have not been answered.
    in_flight: usize,
    work: Work,
}

/// The group that a cursor reads.
#[derive(Debug)]
struct Subject {
    key: GroupKey,
    log_name: String,
    name: String,
    filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Outside,
    Member(MemberId),
    Left,
}

#[derive(Debug)]
enum Work {
    Ordered(Lanes),
    Shared(Parcels),
}

/// What a cursor has before it in one step.
#[derive(Clone, Copy)]
struct Scene<'a> {
    subject: &'a Subject,
    view: &'a View,
    span: Span,
    budget: Budget,
}

impl Scene<'_> {
    fn group(&self) -> Group {
        self.subject.key.into()
    }

    fn check_kept(&self, position: Position) -> Result<(), Refusal> {
        let (Subject { log_name, name, .. }, tail) = (self.subject, self.span.tail);
        if position < tail {
            tracing::debug!(rare = "group_behind_tail");
            return Reason::Trimmed { tail }.refuse(format!(
                "the group {name:?} needs position {position} of the log {log_name:?}, which has been trimmed; \
                 the oldest kept is {tail}. Reset the group to go on"
            ));
        }
        Ok(())
    }
}

impl Cursor {
    /// A cursor that is about to join `group`.
    pub fn new(group: &GroupInfo, ticket: Ticket, client: String, permits: Permits) -> Result<Self, Refusal> {
        let (log_name, name) = (group.log.name.clone(), group.name.clone());
        let subject = Subject { key: group.key, log_name, name, filter: group.settings.compiled_filter()? };
        let work = match &group.settings.kind {
            Kind::Ordered(ordered) => Work::Ordered(Lanes::new(ordered.lane_key()?, permits)),
            Kind::Shared(_) => Work::Shared(Parcels::new(permits)),
        };
        Ok(Self { subject, ticket, client, standing: Standing::Outside, closing: false, in_flight: 0, work })
    }

    /// The member that it is now.
    pub fn member(&self) -> Option<MemberId> {
        if let Standing::Member(member) = self.standing { Some(member) } else { None }
    }

    /// Takes in what the client says. Acks gather until the next command.
    pub fn feed(&mut self, mut feedback: Feedback) {
        if let Feedback::Nack { error, .. } | Feedback::LaneError(_, error) = &mut feedback {
            error.truncate(error.floor_char_boundary(ERROR_BYTES));
        }
        match &mut self.work {
            Work::Ordered(lanes) => lanes.feed(feedback),
            Work::Shared(parcels) => parcels.feed(feedback),
        }
    }

    /// Lets progress over events that needed no delivery be written. It waits for this, to cost little.
    pub fn tick(&mut self) {
        match &mut self.work {
            Work::Ordered(lanes) => lanes.tick(),
            Work::Shared(parcels) => parcels.tick(),
        }
    }

    /// Looks at `view`, and reads about one `budget` of events for each purpose. Unless the client is
    /// `receptive` there are no notices. A failure is final: the group or the events are gone.
    pub fn advance(&mut self, view: &View, budget: Budget, receptive: bool) -> Result<Vec<Notice>, Failure> {
        let (Subject { log_name, name, key, .. }, group) = (&self.subject, Group::from(self.subject.key));
        let Some(span) = view.span(key.log.log) else {
            return Reason::NotFound(Thing::Log)
                .refuse(format!("the log {log_name:?} has been destroyed, and the group {name:?} with it"));
        };
        let Some(state) = group.state(view)? else {
            return Reason::NotFound(Thing::Group)
                .refuse(format!("the group {name:?} of the log {log_name:?} has been deleted"));
        };
        if let Some(member) = self.member()
            && group.member(view, member)?.is_none()
        {
            tracing::debug!(rare = "member_rejoins");
            self.standing = Standing::Outside;
        }
        let (scene, member) = (Scene { subject: &self.subject, view, span, budget }, self.member());
        match (&mut self.work, state) {
            (Work::Ordered(lanes), State::Ordered(roster)) => {
                lanes.advance(scene, &roster, member, receptive)
            }
            (Work::Shared(parcels), State::Shared(queue)) => {
                parcels.advance(scene, &queue, member, receptive)
            }
            _ => unreachable!("a group keeps its kind"),
        }
    }

    /// Whether the last [`Cursor::advance`] stopped at its budget.
    pub fn has_more(&self) -> bool {
        match &self.work {
            Work::Ordered(lanes) => lanes.has_more,
            Work::Shared(parcels) => parcels.has_more,
        }
    }

    /// What to wait for. They can change with each step.
    pub fn signals(&self) -> Vec<Signal> {
        let group = Group::from(self.subject.key);
        let mut signals = vec![group.changed(), Signal::catalog(&self.subject.log_name)];
        signals.extend(self.member().map(MemberId::changed));
        match &self.work {
            Work::Ordered(lanes) if lanes.is_following() => signals.push(Signal::appended(group.log)),
            Work::Shared(parcels) if parcels.is_scout => {
                signals.extend([Signal::appended(group.log), group.queue_changed()]);
            }
            Work::Ordered(_) | Work::Shared(_) => {}
        }
        signals
    }

    /// A command to write, if there is one. At most two are out at a time.
    pub fn next_command(&mut self) -> Option<GroupCommand> {
        let key = self.subject.key;
        let news = self.member().and_then(|member| match &mut self.work {
            Work::Ordered(lanes) => lanes.next_command(key, self.closing),
            Work::Shared(parcels) => parcels.next_command(key, member, self.closing),
        });
        let command = news.or_else(|| match self.standing {
            _ if self.in_flight > 0 => None,
            Standing::Left => None,
            _ if self.closing => Some(GroupCommand::Leave(self.ticket)),
            Standing::Outside => Some(GroupCommand::Join(key, self.ticket, self.client.clone())),
            Standing::Member(_) => None,
        })?;
        self.in_flight += 1;
        Some(command)
    }

    /// Takes the end of a command. If another try may succeed, the command will be made again, and the owner
    /// should pause first. Any other failure is returned, and is final.
    pub fn answered(
        &mut self,
        command: GroupCommand,
        result: Result<Outcome, Failure>,
    ) -> Result<(), Failure> {
        self.in_flight -= 1;
        let result = match result {
            Ok(outcome) => Ok(Some(outcome)),
            Err(failure) if failure.reason().is_none_or(|reason| reason == Reason::Unavailable) => Ok(None),
            Err(failure) => Err(failure),
        };
        match (command, &mut self.work, &result) {
            (GroupCommand::Leave(_), _, Ok(Some(_)) | Err(_)) => self.standing = Standing::Left,
            (_, _, Err(_)) => (self.standing, self.closing) = (Standing::Outside, true),
            (_, _, Ok(Some(Outcome::Group(GroupOutcome::Joined(member))))) => {
                self.standing = Standing::Member(*member);
            }
            (GroupCommand::Report(_, reports), Work::Ordered(lanes), Ok(outcome)) => {
                lanes.answered(reports, outcome.is_some());
            }
            (command, Work::Shared(parcels), Ok(outcome)) => parcels.answered(command, outcome.as_ref()),
            (_, Work::Ordered(_), Ok(_)) => {}
        }
        result.map(drop)
    }

    /// The client is gone. The commands that follow write its last acks, and then leave.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// Whether the cursor has been closed, and nothing is left of its member.
    pub fn has_left(&self) -> bool {
        self.standing == Standing::Left
    }
}

fn add_permits(permits: &mut u64, more: u64) {
    *permits = permits.saturating_add(more).min(ENDLESS_PERMITS);
}
