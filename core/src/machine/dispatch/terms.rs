//! Where and when every term began, so that two histories can be compared after their WALs have gone.

use std::cmp::Reverse;

use crate::fault::Fault;
use crate::model::{EntryId, LogId, RaftIndex, Term, Timestamp};
use crate::store::{Row, Store, Table, View};
use crate::wal::Entry;

/// Filed under the index of the term's first entry.
pub(crate) struct TermStart {
    pub term: Term,
    /// The stamp of its second entry, as the first has none.
    pub began: Option<Timestamp>,
}

impl Row for TermStart {
    const TABLE: Table = Table::cluster(10);
    type Key = Reverse<i64>;
}

fn key(first: RaftIndex) -> Reverse<i64> {
    Reverse(first.0.cast_signed())
}

pub(super) fn note_start(store: &mut Store, first: EntryId) {
    store.put(LogId::CLUSTER, &key(first.index), &TermStart { term: first.term, began: None });
}

/// Notes the stamp of `entry` if it is the second of its term. It must be in the term of the last one applied.
pub(super) fn note_second(store: &mut Store, entry: &Entry) -> Result<(), Fault> {
    let key = key(store.view().applied().index);
    if let Some(start) = store.view().get::<TermStart>(LogId::CLUSTER, &key)? {
        store.put(LogId::CLUSTER, &key, &TermStart { began: Some(entry.stamp), ..start });
    }
    Ok(())
}

/// The term of an entry that `view` has applied, unless that term began in format 1.
pub(crate) fn term_at(view: &View, index: RaftIndex) -> Result<Option<Term>, Fault> {
    let mut starts = view.scan::<TermStart>(LogId::CLUSTER, key(index)..);
    Ok(starts.next().transpose()?.map(|(_, start)| start.term).filter(|_| index <= view.applied().index))
}

/// The first index of the term of `entry`, and when it began, if `view` has it beginning at or before `entry`.
pub(crate) fn start_of(view: &View, entry: EntryId) -> Result<Option<(RaftIndex, Option<Timestamp>)>, Fault> {
    for row in view.scan::<TermStart>(LogId::CLUSTER, key(entry.index)..) {
        let (Reverse(first), TermStart { term, began }) = row?;
        if term <= entry.term {
            return Ok((term == entry.term).then_some((RaftIndex(first.cast_unsigned()), began)));
        }
    }
    Ok(None)
}
