//! Idempotency keys, which make one append safe to send again with no session.
//!
//! An append that is stored leaves its answer under its key, in the same step, for as long as an idle session
//! lives. A refused append leaves nothing, so its key is still free.

use xxhash_rust::xxh3::xxh3_64;

use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::format::packed::PackedEvents;
use crate::machine::events::Appended;
use crate::machine::logs::Log;
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::apply::Apply;
use crate::model::{LogId, Timestamp};
use crate::store::{Row, Table, View};

/// A key's row, filed in its log's scope.
pub(crate) struct UsedKey {
    pub appended: Appended,
    /// Of the encoded events. It tells a retry from another append under the same key.
    pub xxh3: u64,
    /// Log time when it was used.
    pub used: Timestamp,
    pub kept_ms: u64,
}

impl Row for UsedKey {
    const TABLE: Table = Table::sessions(3);
    type Key = String;
}

/// Whether the log named `log` has stored an append under `key`.
pub(crate) fn is_used(view: &View, log: &String, key: &String) -> Result<bool, Fault> {
    let Some(log) = view.get::<Log>(LogId::CLUSTER, log)? else { return Ok(false) };
    Ok(view.get::<UsedKey>(log.id, key)?.is_some())
}

/// The answer to the append that has used `key`, if there was one. It must have had the same `events`.
pub(crate) fn recall(
    view: &View,
    log: LogId,
    key: &String,
    events: &PackedEvents,
) -> Result<Option<Appended>, Failure> {
    let Some(UsedKey { appended, xxh3, .. }) = view.get(log, key)? else { return Ok(None) };
    if xxh3 != xxh3_64(&events.bytes) {
        return Reason::AlreadyExists.refuse(format!(
            "the idempotency key {key:?} has stored other events, from position {}; give each append a key of its own",
            appended.first
        ));
    }
    tracing::debug!(rare = "key_repeated");
    Ok(Some(appended))
}

pub(crate) fn remember(
    apply: &mut Apply,
    key: &String,
    events: &PackedEvents,
    appended: Appended,
) -> Result<(), Fault> {
    let (log, used, kept_ms) = (appended.log.log, apply.now(), apply.rules.session_idle_ms);
    apply.store().put(log, key, &UsedKey { appended, xxh3: xxh3_64(&events.bytes), used, kept_ms });
    apply.set_alarm(Alarm {
        due: used.after_ms(kept_ms),
        owner: Owner::Key,
        log,
        subject: key.clone().into(),
    })
}

/// Forgets a key, unless a step of the clock has brought its alarm forward.
pub(crate) fn expire(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let key = String::from_utf8_lossy(&alarm.subject).into_owned();
    let Some(UsedKey { used, kept_ms, .. }) = apply.view().get(alarm.log, &key)? else { return Ok(0) };
    if apply.put_off_until_idle(alarm, used, kept_ms)? {
        return Ok(0);
    }
    tracing::debug!(rare = "key_expired");
    apply.store().delete::<UsedKey>(alarm.log, &key);
    Ok(key.len())
}
