//! The first [`Life`] of a session. Format 1 kept only a mark, so the rest is read back from the log, once: at
//! the session's next batch, or before the log's events go to the object store.

use super::lives::{REMEMBERED_OF_EDGE, Source};
use super::rejected;
use crate::fault::Fault;
use crate::machine::logs::{self, Log};
use crate::machine::sessions::life::{Fingerprint, Life, PRESENT};
use crate::machine::sessions::mark::Mark;
use crate::machine::sessions::session::{Kind, Session};
use crate::machine::state::apply::Apply;
use crate::model::{Event, LogId, Position, Query};
use crate::store::{Budget, View};

/// How far back a log is searched. Apply waits for it, and every replica must stop at the same event.
const SEARCHED_EVENTS: usize = 16_384;
const SEARCHED_BYTES: usize = 16 << 20;

/// How many sessions one command adopts.
const SESSIONS_PER_COMMAND: usize = 16;

/// Adopts the sessions of `log`, unless its events have begun to leave. False if some are left for another command.
pub(crate) fn adopt_before_upload(apply: &mut Apply, log: LogId) -> Result<bool, Fault> {
    let view = apply.view();
    if view.span(log).is_none_or(|span| view.uploaded(log) > span.tail) {
        return Ok(true);
    }
    let Some(named) = logs::lookup_id(view, log)? else { return Ok(true) };
    let (mut lives, mut is_done) = (Vec::new(), true);
    for row in view.scan::<Session>(log, ..) {
        let (name, session) = row?;
        let key = (name, PRESENT);
        if session.progress.mark.is_none() || view.get::<Life>(log, &key)?.is_some() {
            continue;
        }
        if lives.len() == SESSIONS_PER_COMMAND {
            is_done = false;
            break;
        }
        let life = adopt(view, Source { log, log_name: &named.name, name: &key.0, session: &session })?;
        lives.push((key, life));
    }
    for (key, life) in lives {
        apply.store().put(log, &key, &life);
    }
    Ok(is_done)
}

pub(super) fn adopt(view: &View, source: Source) -> Result<Life, Fault> {
    let Source { log, session, .. } = source;
    let (kind, progress) = (session.kind, session.progress);
    let mut life = Life { session: session.id, mark: progress.mark, ..Life::default() };
    let Some(mark) = progress.mark else {
        // An edge that was reset in format 1 has used the plain ids.
        life.earlier = u64::from(kind == Kind::Edge && !newest(view, log, source, 1)?.is_empty());
        return Ok(life);
    };
    let stored = newest(view, log, source, session.events)?;
    let set_aside = match view.get::<Log>(LogId::CLUSTER, &rejected::log_name(source.log_name))? {
        Some(log) if progress.rejected > 0 => newest(view, log.id, source, u64::MAX)?,
        _ => Vec::new(),
    };
    let found = || stored.iter().chain(&set_aside);
    life.latest = found().map(|found| found.event.timestamp).max().unwrap_or_default();
    if !found().any(|found| found.number == mark.number) {
        // The newest record is gone, but was made before the session took it.
        life.latest = life.latest.max(session.last_used_in_format_1.unwrap_or(session.last_used));
    }

    // A gap may stand for a record that was set aside, so only an unbroken run can be remembered.
    let run = stored.iter().take(REMEMBERED_OF_EDGE).zip((0..=mark.number).rev());
    life.recent =
        run.map_while(|(found, number)| found.fingerprint(kind).filter(|_| found.number == number)).collect();
    life.recent.reverse();

    let first = if stored.len() as u64 == session.events && progress.rejected == 0 {
        stored.last().cloned()
    } else {
        // An edge is nearly always its log's only writer, which tells where its offset 0 is.
        let head = view.span(log).unwrap_or_default().head;
        let guess = Position(head.0.saturating_sub(session.events));
        let guess = if guess < view.uploaded(log) { None } else { view.event(log, guess)? };
        let guess = guess.and_then(|stored| Found::of(source, stored.event));
        stored.last().cloned().into_iter().chain(guess).find(|found| found.number == 0)
    };
    life.began = first.as_ref().or(stored.last()).map_or(life.latest, |found| found.event.timestamp);
    life.first = first.and_then(|first| first.fingerprint(kind));
    Ok(life)
}

/// A record of the session, known by the id that its door gave it: `SOURCE:NUMBER`, or `SOURCE:NUMBER.INDEX`.
#[derive(Clone)]
struct Found {
    number: u64,
    shares_number: bool,
    event: Event,
}

impl Found {
    fn of(source: Source, event: Event) -> Option<Self> {
        let prefix = if source.session.kind == Kind::Edge { source.log_name } else { source.name };
        let place = event.id.strip_prefix(prefix)?.strip_prefix(':')?;
        let shared = place.split_once('.').map(|(number, _)| number);
        Some(Self { number: shared.unwrap_or(place).parse().ok()?, shares_number: shared.is_some(), event })
    }

    fn fingerprint(&self, kind: Kind) -> Option<Fingerprint> {
        (!self.shares_number).then(|| Fingerprint::of(kind, Mark::of(self.number), &self.event.borrowed()))
    }
}

/// Up to `most` of the session's records among the last events of `log`, newest first. Those that have been uploaded
/// count as trimmed, since some replica may have only their outlines.
fn newest(view: &View, log: LogId, source: Source, most: u64) -> Result<Vec<Found>, Fault> {
    let span = view.span(log).unwrap_or_default();
    let (mut range, mut found, mut events, mut bytes) = (view.uploaded(log)..span.head, Vec::new(), 0, 0);
    while range.start < range.end {
        let page =
            view.read_backwards(log, &Query::all(), range.clone(), Budget { events: 256, bytes: 1 << 20 })?;
        for stored in page.events {
            if found.len() as u64 == most || events == SEARCHED_EVENTS || bytes >= SEARCHED_BYTES {
                return Ok(found);
            }
            (range.end, events, bytes) = (stored.position, events + 1, bytes + stored.event.size_bytes());
            found.extend(Found::of(source, stored.event));
        }
    }
    Ok(found)
}
