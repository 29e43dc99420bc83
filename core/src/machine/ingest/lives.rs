//! Tells a repeat from a new record under an old number.
//!
//! A writer that has lost its disk counts from the start again, and sends nothing that names its new life. A true
//! replay can start there too, but has the same times and contents. So a record at or below the mark is a repeat
//! unless the present [`Life`] cannot have had it. Then it begins a new life, and the mark falls to it:
//!
//! ```text
//! offset 0  12:00  "a"    stored, as TOPIC:0
//! offset 1  12:01  "b"    stored, as TOPIC:1
//! offset 0  12:00  "a"    skipped
//! offset 0  12:05  "a"    later than any, and unlike the first: stored, as TOPIC:0@2
//! offset 1  12:01  "b"    skipped: the life before had it
//! ```
//!
//! The last is a batch that a slow node held while its writer was wiped. The life before is kept for those, which
//! would otherwise be stored twice and carry the new life's mark away. Where the evidence runs out, a record that
//! cannot be placed is stored.

use super::adoption::adopt;
use crate::fault::Fault;
use crate::machine::sessions::life::{Fingerprint, Life, PRESENT, PREVIOUS};
use crate::machine::sessions::mark::Mark;
use crate::machine::sessions::session::{Kind, Session};
use crate::machine::state::apply::Apply;
use crate::model::{EventRef, LogId};
use crate::store::View;

/// How many of an edge's latest records are remembered. Its batches are few and large.
pub(super) const REMEMBERED_OF_EDGE: usize = 1024;

/// An agent is told the mark at each connection, and may send one record a batch, each of which rewrites the row.
const REMEMBERED_OF_AGENT: usize = 1;

/// A session and where it is.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub log: LogId,
    pub log_name: &'a str,
    pub name: &'a str,
    pub session: &'a Session,
}

impl Source<'_> {
    fn key(&self, which: u8) -> (String, u8) {
        (self.name.to_owned(), which)
    }
}

/// The lives of one session, while a batch is judged.
pub(super) struct Lives {
    kind: Kind,
    pub present: Life,
    previous: Option<Life>,
    previous_changed: bool,
}

impl Lives {
    /// `None` for a batch of format 1, unless a batch of format 2 has overtaken it and begun the record of lives.
    pub fn load(view: &View, source: Source, by_lives: bool) -> Result<Option<Self>, Fault> {
        let Source { log, session, .. } = source;
        let present = match view.get::<Life>(log, &source.key(PRESENT))? {
            Some(life) if life.session == session.id => life,
            Some(reset) => Life { session: session.id, earlier: reset.earlier + 1, ..Life::default() },
            None if by_lives => adopt(view, source)?,
            None => return Ok(None),
        };
        let previous =
            view.get::<Life>(log, &source.key(PREVIOUS))?.filter(|life| life.session == session.id);
        Ok(Some(Self { kind: session.kind, present, previous, previous_changed: false }))
    }

    /// If the record is new, says how many lives came before its own.
    pub fn take(&mut self, mark: Mark, event: &EventRef) -> Option<u64> {
        let (record, time) = (Fingerprint::of(self.kind, mark, event), event.timestamp);
        let began = self.present.began;
        // Lives that began at one time have no clock to tell them apart, and may have equal records by chance.
        let life = match self.previous.as_mut().filter(|previous| previous.began != began) {
            Some(previous) if previous.recall(mark) == Some(record) => return None,
            Some(previous) if previous.is_passed_by(mark) && (previous.latest..began).contains(&time) => {
                tracing::debug!(rare = "record_of_previous_life");
                self.previous_changed = true;
                previous
            }
            _ if self.present.is_passed_by(mark) => &mut self.present,
            _ if self.present.never_had(record, time) => {
                tracing::debug!(rare = "life_begun");
                let Life { session, earlier, latest, .. } = self.present;
                let next = Life { session, earlier: earlier + 1, latest, ..Life::default() };
                (self.previous, self.previous_changed) =
                    (Some(std::mem::replace(&mut self.present, next)), true);
                &mut self.present
            }
            _ => return None,
        };
        life.push(record, time);
        Some(life.earlier)
    }

    pub fn save(self, apply: &mut Apply, source: Source) {
        let most = if self.kind == Kind::Edge { REMEMBERED_OF_EDGE } else { REMEMBERED_OF_AGENT };
        let previous = self.previous.filter(|_| self.previous_changed);
        for (which, life) in [(PRESENT, Some(self.present)), (PREVIOUS, previous)] {
            let Some(mut life) = life else { continue };
            life.recent.drain(..life.recent.len().saturating_sub(most));
            apply.store().put(source.log, &source.key(which), &life);
        }
    }
}
