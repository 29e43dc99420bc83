//! Appends that skip events whose content the log already has.
//!
//! A log's [`Policy`] says which parts of an event are its content. An [`Offer`] is one event that is stored
//! unless an earlier offer had the same content. The judging and the storing are one step, so of any number
//! of racing twins exactly one is stored. Other kinds of append are neither judged nor remembered.
//!
//! What is remembered is a hash of the content, with the event's position. It counts only while that event
//! is kept and its policy stands: an offer is never dropped in favour of an event that cannot be read. Each
//! offer removes a few hashes that no longer count. Offers are also counted by type (`tally`).

mod policy;
mod tally;

use bincode::{Decode, Encode};

pub use policy::Policy;
pub use tally::{EventType, Tally, tallies};

use super::append::{Appended, check_events};
use super::logs::{self, LogCommand, LogRef, check_name};
use super::schemas::Verdict;
use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{Event, LogId, Position, Timestamp};
use crate::planted::{self, Bug};
use crate::store::{Row, Table, View};
use policy::Fingerprint;

/// More than the one that an offer adds, so that a backlog shrinks.
const FORGOTTEN_PER_OFFER: usize = 4;

/// A change to dedup by content.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum DedupCommand {
    /// Makes an empty log that has a policy from the start. Gives [`Outcome::Log`].
    CreateLog(String, Policy),
    /// Sets the policy for later offers. A different one starts with no memory. Gives [`Outcome::Done`].
    SetPolicy(LogRef, Policy),
    /// Stores an event unless it is a duplicate. Gives [`Outcome::Dedup`].
    Offer(Box<Offer>),
}

/// An event for a log that may have it already.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Offer {
    /// Where it goes. The log must exist.
    pub log: LogRef,
    /// The event.
    pub event: Event,
    /// Set by the node that takes the offer.
    pub(super) verdict: Verdict,
}

/// What became of an [`Offer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum DedupOutcome {
    /// It is new.
    Stored(Appended),
    /// It has been counted, and not stored.
    Duplicate {
        /// The event with the same content.
        original: Position,
        /// That event's commit time.
        committed: Timestamp,
    },
}

/// How a log stands with dedup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Standing {
    /// The present policy.
    pub policy: Policy,
    /// Log time when it was set, if it ever was.
    pub changed: Option<Timestamp>,
    /// The head at that time.
    since: Position,
}

impl Row for Standing {
    const TABLE: Table = Table::dedup(0);
    type Key = ();
}

/// The last event that was stored with a fingerprint.
#[derive(Encode, Decode)]
struct Original {
    position: Position,
    committed: Timestamp,
}

impl Row for Original {
    const TABLE: Table = Table::dedup(1);
    type Key = Fingerprint;
}

/// The same fact, filed by position so that it can be forgotten in order.
#[derive(Encode, Decode)]
struct Remembered(Fingerprint);

impl Row for Remembered {
    const TABLE: Table = Table::dedup(2);
    type Key = Position;
}

/// Nothing below this is remembered. A scan from here meets no tombstones.
#[derive(Default, Encode, Decode)]
struct Forgotten(Position);

impl Row for Forgotten {
    const TABLE: Table = Table::dedup(3);
    type Key = ();
}

/// The policy of `log`, and since when.
pub fn standing(view: &View, log: LogId) -> Result<Standing, Fault> {
    Ok(view.get(log, &())?.unwrap_or_default())
}

/// How many offers to `log` have been duplicates, under all its policies.
pub fn duplicates(view: &View, log: LogId) -> Result<u64, Fault> {
    Ok(tally::totals(view, log)?.duplicates)
}

impl DedupCommand {
    /// The offer of `event` to `log`.
    pub fn offer(log: LogRef, event: Event) -> Self {
        Self::Offer(Box::new(Offer { log, event, verdict: Verdict::default() }))
    }

    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        match self {
            Self::CreateLog(name, policy) => check_name("log", name).and(policy.check()),
            Self::SetPolicy(log, policy) => log.check().and(policy.check()),
            Self::Offer(offer) => {
                offer.log.check().and(check_events(std::slice::from_ref(&offer.event), limits))
            }
        }
    }
}

pub(super) fn apply(apply: &mut Apply, command: DedupCommand) -> Result<Outcome, Failure> {
    match command {
        DedupCommand::CreateLog(name, policy) => {
            let created = logs::apply(apply, LogCommand::Create(name.clone()))?;
            set_policy(apply, &LogRef::existing(name), policy).map(|()| created)
        }
        DedupCommand::SetPolicy(log, policy) => set_policy(apply, &log, policy).map(|()| Outcome::Done),
        DedupCommand::Offer(offer) => judge(apply, *offer).map(Outcome::Dedup),
    }
}

fn set_policy(apply: &mut Apply, named: &LogRef, policy: Policy) -> Result<(), Failure> {
    let log = apply.existing_log(named)?;
    log.check_writable(&named.name)?;
    // Applications set their policy at every start, and must not lose the memory by it.
    if standing(apply.view(), log.id)?.policy != policy {
        let since = apply.view().span(log.id).unwrap_or_default().head;
        let standing = Standing { policy, changed: Some(apply.now()), since };
        apply.store().put(log.id, &(), &standing);
    }
    Ok(())
}

fn judge(apply: &mut Apply, offer: Offer) -> Result<DedupOutcome, Failure> {
    let Offer { log: named, event, verdict } = offer;
    let log = apply.existing_log(&named)?;
    log.check_writable(&named.name)?;
    verdict.check(apply, log.id)?;

    let Standing { policy, changed, since } = standing(apply.view(), log.id)?;
    let oldest = since.max(apply.view().span(log.id).unwrap_or_default().tail);
    if changed.is_some() {
        forget_some(apply, log.id, oldest)?;
    }
    let fingerprint = policy.fingerprint(&event);
    if let Some(fingerprint) = &fingerprint
        && let Some(Original { position, committed }) = apply.view().get(log.id, fingerprint)?
        && (position >= oldest || planted::is_on(Bug::TrimmedContentCounts))
    {
        tracing::debug!(rare = "content_repeated");
        tally::count_duplicate(apply, log.id, &event)?;
        return Ok(DedupOutcome::Duplicate { original: position, committed });
    }
    tally::count_stored(apply, log.id, &event)?;
    let appended = apply.append(log.id, &[event])?;
    if let Some(fingerprint) = fingerprint {
        let Appended { first: position, committed, .. } = appended;
        apply.store().put(log.id, &fingerprint, &Original { position, committed });
        apply.store().put(log.id, &position, &Remembered(fingerprint));
    }
    Ok(DedupOutcome::Stored(appended))
}

fn forget_some(apply: &mut Apply, log: LogId, oldest: Position) -> Result<(), Fault> {
    let Forgotten(from) = apply.view().get(log, &())?.unwrap_or_default();
    if from >= oldest {
        return Ok(());
    }
    let stale = apply.view().scan::<Remembered>(log, from..oldest).take(FORGOTTEN_PER_OFFER);
    let stale = stale.collect::<Result<Vec<_>, _>>()?;
    let next = stale.get(FORGOTTEN_PER_OFFER - 1).map_or(oldest, |(position, _)| position.next());
    for (position, Remembered(fingerprint)) in stale {
        tracing::debug!(rare = "content_forgotten");
        apply.store().delete::<Remembered>(log, &position);
        // The content may have been stored again since.
        if apply.view().get::<Original>(log, &fingerprint)?.is_some_and(|last| last.position == position) {
            apply.store().delete::<Original>(log, &fingerprint);
        }
    }
    apply.store().put(log, &(), &Forgotten(next));
    Ok(())
}
