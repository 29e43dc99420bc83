//! One member's side of a group, with no IO: what to read, deliver and propose next.
//!
//! A cursor learns what it has been granted from views, never from answers, so a lost answer loses nothing.
//! Every command that it makes can be repeated. It holds positions and no events, and reads an event only
//! when its owner can take one.

mod ordered;
mod shared;
mod stall;

use quorlog_model::encoding::blocks::Blocks;
use quorlog_model::groups::{BlockDeliveries, Delivery, GroupKey, Kind, LeaseId, MemberId, Notice, Receipt};

use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::fault::Fault;
use crate::filter::Filter;
use crate::machine::dispatch::command::{Command, Outcome};
use crate::machine::groups::commands::{JoinGroup, LeaveGroup, ReportLanes};
use crate::machine::groups::group::{ERROR_BYTES, Group, GroupState, Ticket, member_changed};
use crate::machine::groups::settings;
use crate::machine::groups::status::GroupInfo;
use crate::machine::state::signal::Signal;
use crate::model::{Position, StoredRef};
use crate::store::{Budget, Download, Span, View};
use ordered::OrderedWork;
use shared::SharedWork;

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

/// Where a cursor puts its deliveries. An event is borrowed from its block, so one that is only written out is never built.
pub trait Deliveries: Default {
    /// Adds the delivery of `stored`.
    fn add(&mut self, delivery: Delivery<()>, stored: &StoredRef);
    /// How many have been added.
    fn count(&self) -> usize;

    /// Where to put events that are all delivered alike, if it takes whole blocks.
    fn blocks_for(&mut self, _: &Delivery<()>) -> Option<&mut Blocks> {
        None
    }
}

impl Deliveries for Vec<Delivery> {
    fn add(&mut self, delivery: Delivery<()>, stored: &StoredRef) {
        self.push(delivery.of(stored.to_stored()));
    }

    fn count(&self) -> usize {
        self.len()
    }
}

impl Deliveries for BlockDeliveries {
    fn add(&mut self, delivery: Delivery<()>, stored: &StoredRef) {
        self.run_of(&delivery).push(stored);
    }

    fn count(&self) -> usize {
        self.events.count()
    }

    fn blocks_for(&mut self, delivery: &Delivery<()>) -> Option<&mut Blocks> {
        Some(self.run_of(delivery))
    }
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
    /// A lane's events up to and including a position are done, under whichever lease it has now.
    AckLane(u32, Position),
    /// An event of a shared group is done.
    AckEvent(Position),
    /// An event of a shared group has failed. It ends a member of an ordered group, whose next ack would cover it.
    Nack {
        /// The event.
        position: Position,
        /// Why.
        error: String,
        /// Whether another member should have it next.
        elsewhere: bool,
    },
    /// It is at work on another group's events, behind which this shared group's deliveries wait, from a lease on.
    Queued(LeaseId),
    /// It has finished with a closed lane.
    Drained(u32),
    /// It cannot go on in a lane, for this reason.
    LaneError(u32, String),
}

/// A member of a group. Its owner goes round these steps, with views of one node that never get older:
///
/// 1. [`Cursor::feed`] it what the client has said, and [`Cursor::tick`] about once a second.
/// 2. [`Cursor::advance`] it with the latest view, and pass the notices on.
/// 3. Write each [`Cursor::next_command`] through that node, and report its end to [`Cursor::answered`].
/// 4. Unless it [`Cursor::has_more`], wait for one of its [`Cursor::signals`], the client, an answer, or the end of
///    its [`Cursor::take_downloads`].
///
/// At the end it calls [`Cursor::close`], and goes on with step 3 until the cursor [`Cursor::has_left`]. The
/// cursor joins by itself, and joins again if the cluster has ended its member.
#[derive(Clone, Debug)]
pub struct Cursor {
    subject: Subject,
    ticket: Ticket,
    client: String,
    relies_on_default: bool,
    join_state: JoinState,
    closing: bool,
    /// Commands that have not been answered.
    in_flight: usize,
    work: Work,
}

/// The group that a cursor reads.
#[derive(Clone, Debug)]
struct Subject {
    key: GroupKey,
    log_name: String,
    name: String,
    filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum JoinState {
    Outside,
    Member(MemberId),
    Left,
}

#[derive(Clone, Debug)]
enum Work {
    Ordered(OrderedWork),
    Shared(SharedWork),
}

/// What a cursor has before it in one step.
#[derive(Clone, Copy)]
struct Step<'a> {
    subject: &'a Subject,
    view: &'a View,
    span: Span,
    budget: Budget,
}

impl Step<'_> {
    fn group(&self) -> Group {
        self.subject.key.into()
    }

    /// Whether the group wants an event. It must have the tags that it was stored with, so that a change moves none past
    /// the group.
    fn wants(&self, stored: &StoredRef) -> bool {
        self.subject.filter.matches_all() || self.subject.filter.matches(&stored.to_stored())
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
        let subject = Subject { key: group.key, log_name, name, filter: settings::filter(&group.settings)? };
        let work = match &group.settings.kind {
            Kind::Ordered(ordered) => Work::Ordered(OrderedWork::new(settings::lane_key(ordered)?, permits)),
            Kind::Shared(_) => Work::Shared(SharedWork::new(permits)),
        };
        Ok(Self {
            subject,
            ticket,
            client,
            relies_on_default: false,
            join_state: JoinState::Outside,
            closing: false,
            in_flight: 0,
            work,
        })
    }

    /// See [`JoinGroup::relies_on_default`].
    pub fn relying_on_default(self, relies_on_default: bool) -> Self {
        Self { relies_on_default, ..self }
    }

    /// The member that it is now.
    pub fn member(&self) -> Option<MemberId> {
        if let JoinState::Member(member) = self.join_state { Some(member) } else { None }
    }

    /// Takes in what the client says. Acks gather until the next command.
    pub fn feed(&mut self, mut feedback: Feedback) {
        if let Feedback::Nack { error, .. } | Feedback::LaneError(_, error) = &mut feedback {
            error.truncate(error.floor_char_boundary(ERROR_BYTES));
        }
        match &mut self.work {
            Work::Ordered(lanes) => lanes.feed(feedback),
            Work::Shared(shared) => shared.feed(feedback),
        }
    }

    /// Says that a second has passed. That is the cursor's clock for stalled lanes, and it lets progress over
    /// events that needed no delivery be written, which waits for this to cost little.
    pub fn tick(&mut self) {
        match &mut self.work {
            Work::Ordered(lanes) => lanes.tick(),
            Work::Shared(shared) => shared.tick(),
        }
    }

    /// Looks at `view`, and reads about one `budget` of events for each purpose. Unless the client is
    /// `receptive` there are no notices. A failure is final for this cursor.
    pub fn advance(&mut self, view: &View, budget: Budget, receptive: bool) -> Result<Vec<Notice>, Failure> {
        self.advance_into(view, budget, receptive)
    }

    /// As [`Cursor::advance`], into any [`Deliveries`].
    pub fn advance_into<D: Deliveries>(
        &mut self,
        view: &View,
        budget: Budget,
        receptive: bool,
    ) -> Result<Vec<Notice<D>>, Failure> {
        let (Subject { log_name, name, key, .. }, group) = (&self.subject, Group::from(self.subject.key));
        let Some(span) = view.span(key.log.log) else {
            return Reason::NotFound(Thing::Log)
                .refuse(format!("the log {log_name:?} has been destroyed, and the group {name:?} with it"));
        };
        let Some(state) = group.state(view)? else {
            return Reason::NotFound(Thing::Group)
                .refuse(format!("the group {name:?} of the log {log_name:?} has been deleted"));
        };
        match self.member().map(|member| group.member(view, member)).transpose()? {
            Some(None) => {
                tracing::debug!(rare = "member_rejoins");
                self.join_state = JoinState::Outside;
            }
            Some(Some(member)) if member.evicted => {
                return Reason::Unavailable.refuse(format!(
                    "this member has been evicted from the group {name:?}; join again to go on"
                ));
            }
            _ => {}
        }
        let (step, member) = (Step { subject: &self.subject, view, span, budget }, self.member());
        match (&mut self.work, state) {
            (Work::Ordered(lanes), GroupState::Ordered(roster)) => {
                lanes.advance(step, &roster, member, receptive)
            }
            (Work::Shared(shared), GroupState::Shared(queue)) => {
                shared.advance(step, &queue, member, receptive)
            }
            _ => unreachable!("a group keeps its kind"),
        }
    }

    /// Whether the last [`Cursor::advance`] stopped at its budget.
    pub fn has_more(&self) -> bool {
        match &self.work {
            Work::Ordered(lanes) => lanes.has_more,
            Work::Shared(shared) => shared.has_more,
        }
    }

    /// Whether a [`Cursor::advance`] may read many events. An ordered member reads only what it can deliver at once.
    pub fn may_read(&self, receptive: bool) -> bool {
        match &self.work {
            Work::Ordered(lanes) => receptive && lanes.is_following(),
            Work::Shared(shared) => receptive || shared.has_more,
        }
    }

    /// What has kept the last [`Cursor::advance`] from reading on.
    pub fn take_downloads(&mut self) -> Vec<Download> {
        std::mem::take(match &mut self.work {
            Work::Ordered(lanes) => &mut lanes.downloads,
            Work::Shared(shared) => &mut shared.downloads,
        })
    }

    /// What to wait for. They can change with each step.
    pub fn signals(&self) -> Vec<Signal> {
        let group = Group::from(self.subject.key);
        let mut signals = vec![group.changed(), Signal::catalog(&self.subject.log_name)];
        signals.extend(self.member().map(member_changed));
        match &self.work {
            Work::Ordered(lanes) if lanes.is_following() => signals.push(Signal::appended(group.log)),
            Work::Shared(shared) if shared.is_scout => {
                signals.extend([Signal::appended(group.log), group.queue_changed()]);
            }
            Work::Ordered(_) | Work::Shared(_) => {}
        }
        signals
    }

    /// A command to write, if there is one. Only a few are out at a time.
    pub fn next_command(&mut self) -> Option<Command> {
        let key = self.subject.key;
        let news = self.member().and_then(|member| match &mut self.work {
            Work::Ordered(lanes) => lanes.next_command(key, member, self.closing),
            Work::Shared(shared) => shared.next_command(key, member, self.closing),
        });
        let command = news.or_else(|| match self.join_state {
            _ if self.in_flight > 0 => None,
            JoinState::Left => None,
            _ if self.closing => Some(LeaveGroup { ticket: self.ticket }.into()),
            JoinState::Outside => Some(
                JoinGroup {
                    group: key,
                    ticket: self.ticket,
                    client: self.client.clone(),
                    relies_on_default: self.relies_on_default,
                }
                .into(),
            ),
            JoinState::Member(_) => None,
        })?;
        self.in_flight += 1;
        Some(command)
    }

    /// Takes the end of a command. If another try may succeed, the command will be made again, and the owner
    /// should pause first. Any other failure is returned, and is final.
    pub fn answered(&mut self, command: Command, result: Result<Outcome, Failure>) -> Result<(), Failure> {
        self.in_flight -= 1;
        // A cluster in format 1 refuses this command. The member goes on, and the report is made again later.
        if let (Command::ReportStall(report), Work::Ordered(lanes)) = (&command, &mut self.work) {
            lanes.stalls.answered(report, result.is_ok());
            return Ok(());
        }
        let result = match result {
            Ok(outcome) => Ok(Some(outcome)),
            Err(failure) if failure.reason().is_none_or(|reason| reason == Reason::Unavailable) => Ok(None),
            Err(failure) => Err(failure),
        };
        match (command, &mut self.work, &result) {
            (Command::LeaveGroup(_), _, Ok(Some(_)) | Err(_)) => self.join_state = JoinState::Left,
            (_, _, Err(_)) => (self.join_state, self.closing) = (JoinState::Outside, true),
            (_, _, Ok(Some(Outcome::Joined(member)))) => {
                self.join_state = JoinState::Member(*member);
            }
            (Command::ReportLanes(ReportLanes { reports, .. }), Work::Ordered(lanes), Ok(outcome)) => {
                lanes.answered(reports, outcome.is_some());
            }
            (command, Work::Shared(shared), Ok(outcome)) => shared.answered(command, outcome.as_ref()),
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
        self.join_state == JoinState::Left
    }
}

/// `None` for a read that must wait for `downloads`.
fn if_at_hand<T>(read: Result<T, Fault>, downloads: &mut Vec<Download>) -> Result<Option<T>, Fault> {
    match read {
        Err(Fault::NotDownloaded(needed)) => *downloads = needed,
        read => return read.map(Some),
    }
    Ok(None)
}

fn add_permits(permits: &mut u64, more: u64) {
    *permits = permits.saturating_add(more).min(ENDLESS_PERMITS);
}
