//! Finds the log that a client means by a topic's ULID, its name or its hashed name, in that order of rank.
//!
//! A caller sees only the logs on which it has some right.

use bytes::Bytes;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::fault::Fault;
use quorlog_core::logs::{self, CreateLog, DEFAULT_LOG, LogInfo, LogRef, NAME_BYTES};
use quorlog_core::membership;
use quorlog_core::node::Health;
use quorlog_core::read::View;
use quorlog_core::tokens::{Access, Need};
use quorlog_proto::ensign::StreamReady;
use ulid::Ulid;

use super::ids;
use crate::server::call::Call;

const PAGE_LOGS: usize = 256;

/// The logs that one caller can see at one moment.
pub(super) struct Catalog {
    pub view: View,
    access: Access,
}

impl Catalog {
    /// By this node's own view, which may be behind.
    pub fn latest(call: &Call) -> Result<Self, Failure> {
        call.latest_filtered().map(|(view, access)| Self { view, access })
    }

    /// The logs whose names sort after `after`, read as they are asked for.
    pub fn logs_after(&self, after: String) -> impl Iterator<Item = Result<LogInfo, Fault>> {
        let mut after = Some(after);
        let pages = std::iter::from_fn(move || {
            let page = logs::list(&self.view, "", &after.take()?, PAGE_LOGS);
            after = page.as_ref().ok().and_then(|logs| logs.get(PAGE_LOGS - 1)).map(|last| last.name.clone());
            Some(page)
        });
        pages.flat_map(move |page| match page {
            Ok(logs) => logs.into_iter().filter(|log| self.shows(log)).map(Ok).collect(),
            Err(fault) => vec![Err(fault)],
        })
    }

    fn shows(&self, log: &LogInfo) -> bool {
        self.access.allows(&Need::any_on(&log.name))
    }

    pub fn by_id(&self, id: Ulid) -> Result<LogInfo, Failure> {
        let Some(number) = ids::log_behind(id, membership::cluster_id(&self.view)?) else {
            return unknown(&id.to_string());
        };
        match logs::lookup_id(&self.view, number)? {
            Some(log) if ids::topic_id(&log) != id => unknown(&id.to_string()),
            Some(log) if self.shows(&log) => Ok(log),
            Some(_) => Reason::PermissionDenied.refuse(format!("the token has no right on the topic {id}")),
            None => Reason::LogReplaced.refuse(format!("the topic {id} has been destroyed")),
        }
    }

    /// The log that `reference` means. A hashed name costs a pass over all logs.
    pub fn resolve(&self, reference: &[u8]) -> Result<LogInfo, Failure> {
        if reference.is_empty() {
            return Reason::Invalid.refuse("no topic is named; give a topic's id or its name");
        }
        let text = std::str::from_utf8(reference).ok().filter(|text| logs::check_name("log", text).is_ok());
        let id = reference.try_into().ok().map(Ulid::from_bytes).or_else(|| Ulid::from_string(text?).ok());
        if let Some(log) = id.map(|id| optional(self.by_id(id))).transpose()?.flatten() {
            return Ok(log);
        }
        if let Some(log) = text.map(|name| self.by_name(name)).transpose()?.flatten() {
            return Ok(log);
        }
        match (text.filter(|text| Ulid::from_string(text).is_err()), id) {
            (Some(name), _) => {
                self.access.check(&Need::any_on(name))?;
                unknown(name)
            }
            (None, Some(id)) => self.by_id(id),
            (None, None) => unknown(&String::from_utf8_lossy(&reference[..reference.len().min(NAME_BYTES)])),
        }
    }

    /// The logs that `references` mean, each once; all of them if there are no references.
    fn resolve_all(&self, references: &[String]) -> Result<Vec<LogInfo>, Failure> {
        if references.is_empty() {
            return Ok(self.logs_after(String::new()).collect::<Result<_, _>>()?);
        }
        let logs = references.iter().map(|reference| self.resolve(reference.as_bytes()));
        let mut logs = logs.collect::<Result<Vec<_>, _>>()?;
        logs.sort_by_key(|log| log.uid);
        logs.dedup_by_key(|log| log.uid);
        Ok(logs)
    }

    fn by_name(&self, name: &str) -> Result<Option<LogInfo>, Failure> {
        let named = optional(logs::lookup(&self.view, &LogRef::existing(name)))?;
        let named = named.flatten().filter(|log| self.shows(log));
        if named.is_some() || name.len() != ids::HASHED_NAME_BYTES {
            return Ok(named);
        }
        for log in self.logs_after(String::new()) {
            let log = log?;
            if ids::hashed_name(&log.name) == name {
                return Ok(Some(log));
            }
        }
        Ok(None)
    }
}

/// This very log, and no later one of its name.
pub(super) fn exactly(log: &LogInfo) -> LogRef {
    LogRef::exactly(&log.name, log.uid)
}

/// Whether `reference` is one of the ways to name `log`.
pub(super) fn is_named(log: &LogInfo, reference: &str) -> bool {
    reference == log.name
        || Ulid::from_string(reference) == Ok(ids::topic_id(log))
        || reference == ids::hashed_name(&log.name)
}

pub(super) fn unknown<T>(reference: &str) -> Result<T, Failure> {
    Reason::NotFound(Thing::Log).refuse(format!("there is no topic {reference:?}"))
}

/// Makes `None` of a topic that is not there.
pub(super) fn optional<T>(found: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match found {
        Err(failure) if matches!(failure.reason(), Some(Reason::NotFound(_) | Reason::LogReplaced)) => {
            Ok(None)
        }
        found => found.map(Some),
    }
}

/// Runs `read` on a linearizable catalog, away from the runtime's threads.
pub(super) async fn read<T: Send + 'static>(
    call: &Call,
    read: impl FnOnce(&Catalog) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (view, access) = call.read_filtered().await?;
    call.local().blocking(move || read(&Catalog { view, access })).await
}

/// The log that `reference` means now.
pub(super) async fn find(call: &Call, reference: impl Into<Bytes>) -> Result<LogInfo, Failure> {
    let reference = reference.into();
    read(call, move |catalog| catalog.resolve(&reference)).await
}

/// The logs that a new stream asks for, each once; all of them if it names none.
pub(super) async fn for_stream(call: &Call, mut references: Vec<String>) -> Result<Vec<LogInfo>, Failure> {
    call.local().check_not_dismissing()?;
    references.sort();
    references.dedup();
    // The default log is there for all to use, but has no id until it is made.
    if references.iter().any(|name| name == DEFAULT_LOG)
        && call.lookup(&LogRef::existing(DEFAULT_LOG)).await?.is_none()
        && let Err(failure) = call.write(CreateLog { name: DEFAULT_LOG.into() }).await
        && failure.reason() != Some(Reason::AlreadyExists)
    {
        return Err(failure);
    }
    read(call, move |catalog| catalog.resolve_all(&references)).await
}

/// The first reply of a stream whose opening has ended with `failure`, if that is because the node is stopping.
///
/// go-ensign never tries again after an opening that is refused, and always does after a stream that breaks. So a node
/// that is stopping opens the stream, with the topics as it knows them, and then ends it.
pub(super) async fn ready_to_end(
    call: &Call,
    client_id: String,
    references: Vec<String>,
    failure: &Failure,
) -> Option<StreamReady> {
    if call.local().health() != Health::Stopping
        || failure.reason().is_some_and(|reason| reason != Reason::Unavailable)
    {
        return None;
    }
    let catalog = Catalog::latest(call).ok().filter(|_| !call.is_unsure());
    let logs = call.local().blocking(move || catalog?.resolve_all(&references).ok()).await;
    Some(ready(call, client_id, &logs.unwrap_or_default()))
}

/// The first reply of a stream on `logs`.
pub(super) fn ready(call: &Call, client_id: String, logs: &[LogInfo]) -> StreamReady {
    let topics = logs.iter().map(|log| (log.name.clone(), ids::bytes(ids::topic_id(log)))).collect();
    StreamReady { client_id, server_id: call.local().config().name.clone(), topics }
}
