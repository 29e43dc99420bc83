//! How many offers of each type a log has had. The counts only rise: trimming does not lower them.

use crate::fault::Fault;
use crate::machine::logs::NAME_BYTES;
use crate::machine::state::apply::Apply;
use crate::model::{Event, LogId, Timestamp};
use crate::store::{Row, Table, View};

/// Writers choose types, so only this many have a tally in one log.
const TYPES: u32 = 256;

/// An event's type, version and content type.
pub type EventType = (String, String, String);

/// The offers of one type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that were stored.
    pub events: u64,
    /// Those that were not.
    pub duplicates: u64,
    /// The payloads of those that were stored.
    pub payload_bytes: u64,
    /// Log time at the last.
    pub changed: Timestamp,
}

impl Row for Tally {
    const TABLE: Table = Table::dedup(4);
    type Key = EventType;
}

#[derive(Default)]
pub(crate) struct Totals {
    /// Of all types, whether or not they have a tally.
    pub duplicates: u64,
    pub types: u32,
}

impl Row for Totals {
    const TABLE: Table = Table::dedup(5);
    type Key = ();
}

/// The tallies of `log`, in order of type.
pub fn tallies(view: &View, log: LogId) -> Result<Vec<(EventType, Tally)>, Fault> {
    if totals(view, log)?.types == 0 { Ok(Vec::new()) } else { view.scan::<Tally>(log, ..).collect() }
}

pub(super) fn totals(view: &View, log: LogId) -> Result<Totals, Fault> {
    Ok(view.get(log, &())?.unwrap_or_default())
}

pub(super) fn count_stored(apply: &mut Apply, log: LogId, event: &Event) -> Result<(), Fault> {
    change(apply, log, event, |tally| {
        tally.events += 1;
        tally.payload_bytes += event.payload.len() as u64;
    })
}

pub(super) fn count_duplicate(apply: &mut Apply, log: LogId, event: &Event) -> Result<(), Fault> {
    let totals = totals(apply.view(), log)?;
    apply.store().put(log, &(), &Totals { duplicates: totals.duplicates + 1, ..totals });
    change(apply, log, event, |tally| tally.duplicates += 1)
}

fn change(apply: &mut Apply, log: LogId, event: &Event, count: impl FnOnce(&mut Tally)) -> Result<(), Fault> {
    let Event { kind, version, content_type, .. } = event;
    if kind.len() + version.len() + content_type.len() > NAME_BYTES {
        return Ok(());
    }
    let key = (kind.clone(), version.clone(), content_type.clone());
    let mut tally = match apply.view().get::<Tally>(log, &key)? {
        Some(tally) => tally,
        None => {
            let totals = totals(apply.view(), log)?;
            if totals.types >= TYPES {
                return Ok(());
            }
            apply.store().put(log, &(), &Totals { types: totals.types + 1, ..totals });
            Tally::default()
        }
    };
    count(&mut tally);
    tally.changed = apply.now();
    apply.store().put(log, &key, &tally);
    Ok(())
}
