//! What the models of both kinds of group know, and what each must be able to say.

use std::collections::BTreeMap;

use quorlog_core::failure::Reason;
use quorlog_core::groups::{
    Ack, Delivery, Feedback, GroupInfo, LeaseId, MemberId, MemberInfo, Notice, Permits, Settings, Start,
};
use quorlog_core::model::{NodeId, Position, StoredEvent, Timestamp};
use quorlog_core::read::View;
use quorlog_core::{Command, Outcome};

use super::Verdict;
use super::driver::Action;
use crate::Dice;

/// The permits of a member that does not count them.
pub(super) const ENDLESS: u64 = 1 << 56;

/// An event of the group's log.
pub(super) struct Input {
    /// With the tags that it has now. The other fields go by those that it was stored with.
    pub stored: StoredEvent,
    pub is_wanted: bool,
    /// Of its key in an ordered group.
    pub hash: u64,
}

pub(super) struct Facts {
    /// The group as it was created, with the settings and the members that it has now.
    pub group: GroupInfo,
    pub node: NodeId,
    pub inputs: Vec<Input>,
    pub tail: Position,
    pub now: Timestamp,
    /// When the group's alarm rings.
    pub review: Option<Timestamp>,
    /// Members and leases are numbered from one counter.
    pub last_id: u64,
    /// An evicted member keeps its ticket until its node gives that back.
    pub tickets: BTreeMap<u64, MemberId>,
}

/// What a member's owner is doing.
#[derive(Clone, Copy)]
pub(super) struct Stance {
    pub member: Option<MemberId>,
    pub is_receptive: bool,
    pub is_closing: bool,
    /// Whether it has ticked just before this look.
    pub has_ticked: bool,
    /// Whether a command of its cursor is unanswered.
    pub is_waiting: bool,
}

/// The replicated state of a group.
pub(super) trait Model: Sized {
    type Client: Client<Self>;

    /// A new group, and the actions with which its run opens.
    fn draw(dice: &Dice) -> (Settings, Vec<Action>);
    fn new(facts: &Facts) -> Self;
    fn add(&mut self, facts: &mut Facts, member: MemberId);
    fn remove(&mut self, facts: &mut Facts, member: MemberId);
    fn reset(&mut self, facts: &mut Facts, start: Position);
    /// The alarm has rung.
    fn review(&mut self, facts: &mut Facts);
    fn check_carried(&self, facts: &Facts, ack: &Ack) -> Result<(), Reason>;
    fn commit_carried(&mut self, facts: &mut Facts, ack: &Ack);
    /// Takes a command that means something else to each kind of group.
    fn apply(&mut self, facts: &mut Facts, command: &Command) -> Result<Outcome, Reason>;
    /// Fills in the status that the group must show.
    fn describe(&self, facts: &Facts, info: &mut GroupInfo);
    /// Checks the list of parked events, or its refusal.
    fn check_parked(&self, facts: &Facts, view: &View, dice: &Dice) -> Verdict;
}

/// What one member's client has been told and has said, and so what its cursor must do.
pub(super) trait Client<M> {
    fn new(permits: Permits) -> Self;
    fn hear(&mut self, feedback: &Feedback);
    /// Judges all that a cursor has made of one view.
    fn look(&mut self, model: &M, facts: &Facts, stance: Stance, found: Result<&[Notice], Reason>)
    -> Verdict;
    fn propose(&mut self, model: &M, stance: Stance, command: &Command) -> Verdict;
    /// `outcome` is `None` if the cursor does not learn it.
    fn answered(&mut self, model: &M, command: &Command, outcome: Option<&Outcome>);
    /// The cursor of a member has nothing to write, or only its leaving.
    fn rest(&self, model: &M, facts: &Facts, stance: Stance) -> Verdict;
}

impl Facts {
    pub fn head(&self) -> Position {
        Position(self.inputs.len() as u64)
    }

    pub fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn input(&self, position: Position) -> &Input {
        &self.inputs[position.0 as usize]
    }

    /// The events from `position` on that pass the filter.
    pub fn wanted_from(&self, position: Position) -> impl Iterator<Item = &Input> {
        self.inputs.iter().skip(position.0 as usize).filter(|input| input.is_wanted)
    }

    pub fn has_member(&self, member: MemberId) -> bool {
        self.group.members.iter().any(|each| each.id == member)
    }

    pub fn admit(&mut self, ticket: u64, client: &str) -> MemberId {
        let (id, client) = (MemberId(self.fresh_id()), client.to_owned());
        self.group.members.push(MemberInfo { id, client, node: self.node, held: 0, stalled: false });
        self.tickets.insert(ticket, id);
        id
    }

    pub fn review_by(&mut self, due: Option<Timestamp>) {
        self.review = self.review.into_iter().chain(due).min();
    }

    pub fn start(&self, start: Start) -> Result<Position, Reason> {
        match start {
            Start::Tail => Ok(self.tail),
            Start::Head => Ok(self.head()),
            Start::At(position) if position < self.tail => Err(Reason::Trimmed { tail: self.tail }),
            Start::At(position) => Ok(position),
            Start::Time(time) => {
                let mut kept = self.inputs[self.tail.0 as usize..].iter().map(|input| &input.stored);
                Ok(kept.find(|stored| time_of(stored) >= time).map_or(self.head(), |stored| stored.position))
            }
        }
    }

    /// A first delivery in lane 0 that is no replay.
    pub fn delivery(&self, position: Position, lease_id: LeaseId) -> Delivery {
        Delivery { stored: self.input(position).stored.clone(), lease_id, lane: 0, attempt: 1, replay: false }
    }
}

/// The time that its writer gave an event, or else its commit time.
pub(super) fn time_of(stored: &StoredEvent) -> Timestamp {
    Some(stored.event.timestamp).filter(|own| own.0 != 0).unwrap_or(stored.committed)
}

/// The whole characters among the first 1,024 bytes of an error's text.
pub(super) fn kept_of(error: &str) -> String {
    error.char_indices().take_while(|(at, it)| at + it.len_utf8() <= 1024).map(|(_, it)| it).collect()
}

pub(super) fn deliveries(notices: &[Notice]) -> impl Iterator<Item = &Delivery> {
    notices.iter().flat_map(|notice| match notice {
        Notice::Events { deliveries, .. } => &deliveries[..],
        _ => &[],
    })
}
