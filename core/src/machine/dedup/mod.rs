//! Appends that skip events whose content the log already has.
//!
//! A log's [`Policy`] says which parts of an event are its content. [`AppendUnique`] *offers* one event, which is
//! stored unless an earlier offer had the same content. The judging and the storing are one step, so of any number
//! of racing twins exactly one is stored. Other kinds of append are neither judged nor remembered.
//!
//! What is remembered is a hash of the content, with the event's position. It counts only while that event
//! is kept and its policy stands: an offer is never dropped in favour of an event that cannot be read. Each
//! offer removes a few hashes that no longer count. Offers are also counted by type (`tally`).

pub(crate) mod policy;
pub(crate) mod tally;

pub use policy::Policy;
pub use tally::{Tally, tallies};

use super::events::{self, Appended, check_events};
use super::logs::{CreateLog, LogInfo, LogRef, check_name};
use super::schemas::enforcement::Verdict;
use super::state::apply::{Apply, Change};
use crate::failure::{Failure, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{Event, LogId, Position, Timestamp};
use crate::store::{Row, Table, View};
use policy::Fingerprint;

/// More than the one that an offer adds, so that a backlog shrinks.
const FORGOTTEN_PER_OFFER: usize = 4;

/// An event for a log that may have it already.
#[derive(Clone, Debug, PartialEq)]
pub struct AppendUnique {
    /// Where it goes. The log must exist.
    pub log: LogRef,
    /// The event.
    pub event: Event,
    /// Set by the node that takes the offer.
    pub(crate) verdict: Verdict,
}

impl AppendUnique {
    /// Offers `event` to `log`.
    pub fn new(log: LogRef, event: Event) -> Self {
        Self { log, event, verdict: Verdict::default() }
    }
}

/// What became of an [`AppendUnique`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// A log's policy, and since when it has held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ActivePolicy {
    /// The present policy.
    pub policy: Policy,
    /// Log time when it was set, if it ever was.
    pub changed: Option<Timestamp>,
    /// The head at that time.
    pub(crate) since: Position,
}

impl Row for ActivePolicy {
    const TABLE: Table = Table::dedup(0);
    type Key = ();
}

/// The last event that was stored with a fingerprint.
pub(crate) struct Original {
    pub position: Position,
    pub committed: Timestamp,
}

impl Row for Original {
    const TABLE: Table = Table::BY_FINGERPRINT;
    type Key = Fingerprint;
}

/// The same fact, filed by position so that it can be forgotten in order.
pub(crate) struct Remembered(pub Fingerprint);

impl Row for Remembered {
    const TABLE: Table = Table::FINGERPRINTS;
    type Key = Position;
}

/// Nothing below this is remembered. A scan from here meets no tombstones.
#[derive(Default)]
pub(crate) struct Forgotten(pub Position);

impl Row for Forgotten {
    const TABLE: Table = Table::dedup(3);
    type Key = ();
}

/// The policy of `log`, and since when.
pub fn active_policy(view: &View, log: LogId) -> Result<ActivePolicy, Fault> {
    Ok(view.get(log, &())?.unwrap_or_default())
}

/// How many offers to `log` have been duplicates, under all its policies.
pub fn duplicates(view: &View, log: LogId) -> Result<u64, Fault> {
    Ok(tally::totals(view, log)?.duplicates)
}

/// Makes an empty log that has a policy from the start.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateDedupLog {
    /// It must be free.
    pub name: String,
    /// What makes two of its events duplicates.
    pub policy: Policy,
}

impl Change for CreateDedupLog {
    type Answer = LogInfo;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("log", &self.name).and(self.policy.check())
    }

    fn apply(self, apply: &mut Apply) -> Result<LogInfo, Failure> {
        let created = CreateLog { name: self.name.clone() }.apply(apply)?;
        set_policy(apply, &LogRef::existing(self.name), self.policy).map(|()| created)
    }
}

/// Sets the policy for later offers. A different one starts with no memory.
#[derive(Clone, Debug, PartialEq)]
pub struct SetDedupPolicy {
    /// The log.
    pub log: LogRef,
    /// What makes two of its events duplicates.
    pub policy: Policy,
}

impl Change for SetDedupPolicy {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check().and(self.policy.check())
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        set_policy(apply, &self.log, self.policy)
    }
}

impl Change for AppendUnique {
    type Answer = DedupOutcome;

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.log.check().and(check_events(std::slice::from_ref(&self.event), limits))
    }

    fn apply(self, apply: &mut Apply) -> Result<DedupOutcome, Failure> {
        judge(apply, self)
    }
}

fn set_policy(apply: &mut Apply, named: &LogRef, policy: Policy) -> Result<(), Failure> {
    let log = apply.existing_log(named)?;
    log.check_writable(&named.name)?;
    // Applications set their policy at every start, and must not lose the memory by it.
    if active_policy(apply.view(), log.id)?.policy != policy {
        let since = apply.view().span(log.id).unwrap_or_default().head;
        let active_policy = ActivePolicy { policy, changed: Some(apply.now()), since };
        apply.store().put(log.id, &(), &active_policy);
    }
    Ok(())
}

fn judge(apply: &mut Apply, offer: AppendUnique) -> Result<DedupOutcome, Failure> {
    let AppendUnique { log: named, event, verdict } = offer;
    let log = apply.existing_log(&named)?;
    log.check_writable(&named.name)?;
    verdict.check(apply, log)?;

    let ActivePolicy { policy, changed, since } = active_policy(apply.view(), log.id)?;
    let oldest = since.max(apply.view().span(log.id).unwrap_or_default().tail);
    if changed.is_some() {
        forget_some(apply, log.id, oldest, FORGOTTEN_PER_OFFER)?;
    }
    let fingerprint = policy.fingerprint(&event);
    if let Some(fingerprint) = &fingerprint
        && let Some(Original { position, committed }) = apply.view().get(log.id, fingerprint)?
        && position >= oldest
    {
        tracing::debug!(rare = "content_repeated");
        tally::count_duplicate(apply, log.id, &event)?;
        return Ok(DedupOutcome::Duplicate { original: position, committed });
    }
    tally::count_stored(apply, log.id, &event)?;
    let appended = events::store(apply, log.id, &[event])?;
    if let Some(fingerprint) = fingerprint {
        let Appended { first: position, committed, .. } = appended;
        apply.store().put(log.id, &fingerprint, &Original { position, committed });
        apply.store().put(log.id, &position, &Remembered(fingerprint));
    }
    Ok(DedupOutcome::Stored(appended))
}

/// Forgets up to `most` fingerprints that no longer count, and says whether those were the last.
pub(super) fn forget_stale(apply: &mut Apply, log: LogId, most: usize) -> Result<bool, Fault> {
    let ActivePolicy { changed, since, .. } = active_policy(apply.view(), log)?;
    let oldest = since.max(apply.view().span(log).unwrap_or_default().tail);
    Ok(changed.is_none() || forget_some(apply, log, oldest, most)?)
}

fn forget_some(apply: &mut Apply, log: LogId, oldest: Position, most: usize) -> Result<bool, Fault> {
    let Forgotten(from) = apply.view().get(log, &())?.unwrap_or_default();
    if from >= oldest {
        return Ok(true);
    }
    let stale = apply.view().scan::<Remembered>(log, from..oldest).take(most);
    let stale = stale.collect::<Result<Vec<_>, _>>()?;
    let next = stale.get(most - 1).map_or(oldest, |(position, _)| position.next());
    for (position, Remembered(fingerprint)) in stale {
        tracing::debug!(rare = "content_forgotten");
        forget(apply, log, position, fingerprint)?;
    }
    apply.store().put(log, &(), &Forgotten(next));
    Ok(next == oldest)
}

/// Forgets the content of the event at `position`, which can then be stored again.
pub(super) fn forget_event(apply: &mut Apply, log: LogId, position: Position) -> Result<(), Fault> {
    let remembered = apply.view().get(log, &position)?;
    remembered.map_or(Ok(()), |Remembered(fingerprint)| forget(apply, log, position, fingerprint))
}

fn forget(apply: &mut Apply, log: LogId, position: Position, fingerprint: Fingerprint) -> Result<(), Fault> {
    apply.store().delete::<Remembered>(log, &position);
    // The content may have been stored again since.
    if apply.view().get::<Original>(log, &fingerprint)?.is_some_and(|last| last.position == position) {
        apply.store().delete::<Original>(log, &fingerprint);
    }
    Ok(())
}
