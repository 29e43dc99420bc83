//! What the catalog should hold after some commands, worked out with none of the core's rules.

use std::collections::{BTreeMap, BTreeSet};

use quorlog_core::Command;
use quorlog_core::dedup::{self, Policy};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::groups::{self, GroupRef, Kind, Start};
use quorlog_core::logs::{self, LogInfo, LogRef, Retention, TrimmedEvents};
use quorlog_core::model::{Position, Tag, Timestamp};
use quorlog_core::read::{Budget, View};
use quorlog_core::snapshots::{self, Listing};
use quorlog_core::{schemas, sessions, tags, timers};

/// The one payload that the subjects allow.
pub(super) const FITS: &[u8] = b"1";

const WHOLE: Budget = Budget { events: usize::MAX, bytes: usize::MAX };

/// The logs and subjects whose names have one prefix.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Catalog {
    pub logs: BTreeMap<String, LogFacts>,
    /// The latest version of each.
    pub subjects: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct LogFacts {
    pub tail: u64,
    pub head: u64,
    pub archived: bool,
    retention: Retention,
    trimmed: TrimmedEvents,
    /// `None` while it is off.
    policy: Option<Policy>,
    enforces: Option<String>,
    /// Of each event that is kept.
    tags: BTreeMap<u64, Vec<Tag>>,
    pub groups: BTreeMap<String, GroupFacts>,
    sessions: BTreeSet<String>,
    /// When each timer is due. No two are at the same time.
    timers: BTreeSet<Timestamp>,
    snapshots: BTreeMap<(Vec<u8>, u64), Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct GroupFacts {
    is_shared: bool,
    /// Its lanes, or its most deliveries.
    size: u32,
    display_name: String,
    next: u64,
}

impl GroupFacts {
    fn new(settings: &groups::Settings, next: u64) -> Self {
        let (is_shared, size) = match &settings.kind {
            Kind::Ordered(ordered) => (false, ordered.lanes),
            Kind::Shared(shared) => (true, shared.max_deliveries),
        };
        Self { is_shared, size, display_name: settings.display_name.clone(), next }
    }
}

/// The kinds of refusal that every door tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::workload) enum Objection {
    NotFound,
    AlreadyExists,
    OutOfRange,
    Precondition,
    Invalid,
    Other,
}

impl From<Reason> for Objection {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::NotFound(_) | Reason::LogReplaced => Self::NotFound,
            Reason::AlreadyExists => Self::AlreadyExists,
            Reason::Trimmed { .. } | Reason::OutOfRange { .. } => Self::OutOfRange,
            Reason::ReadOnly | Reason::FailedPrecondition => Self::Precondition,
            Reason::Invalid => Self::Invalid,
            _ => Self::Other,
        }
    }
}

/// Every reason to refuse a command. Which of several is given is left open.
pub(super) type Objections = Vec<Objection>;

fn unless(objections: &[(bool, Objection)]) -> Result<(), Objections> {
    let found: Vec<_> = objections.iter().filter(|(applies, _)| *applies).map(|(_, why)| *why).collect();
    if found.is_empty() { Ok(()) } else { Err(found) }
}

fn found<T>(thing: Option<T>) -> Result<T, Objections> {
    thing.ok_or_else(|| vec![Objection::NotFound])
}

impl Catalog {
    fn log(&mut self, log: &LogRef) -> Result<&mut LogFacts, Objections> {
        found(self.logs.get_mut(&log.name))
    }

    fn group(&mut self, group: &GroupRef) -> Result<&mut GroupFacts, Objections> {
        found(self.log(&group.log)?.groups.get_mut(&group.name))
    }

    /// The catalog after `command`. `due` gives the time of the timer that a token has stood for.
    pub fn after(&self, command: &Command, due: &BTreeMap<String, Timestamp>) -> Result<Self, Objections> {
        let mut after = self.clone();
        after.apply(command, due).map(|()| after)
    }

    fn apply(&mut self, command: &Command, due: &BTreeMap<String, Timestamp>) -> Result<(), Objections> {
        use Objection::{AlreadyExists, Invalid, NotFound, OutOfRange, Precondition};
        match command {
            Command::CreateLog(it) => {
                unless(&[(self.logs.insert(it.name.clone(), LogFacts::default()).is_some(), AlreadyExists)])?
            }
            Command::DestroyLog(it) => drop(found(self.logs.remove(&it.log.name))?),
            Command::ArchiveLog(it) => self.log(&it.log)?.archived = true,
            Command::DeclareTrimmed(it) => self.log(&it.log)?.trimmed = it.trimmed,
            Command::SetRetention(it) => self.log(&it.log)?.retention = it.retention,
            Command::SetDedupPolicy(it) => {
                let log = self.log(&it.log)?;
                unless(&[(log.archived, Precondition)])?;
                log.policy = Some(it.policy.clone()).filter(|policy| *policy != Policy::Off);
            }
            Command::TrimLog(it) => {
                let log = self.log(&it.log)?;
                unless(&[(it.below.0 > log.head, OutOfRange)])?;
                log.tail = log.tail.max(it.below.0);
                log.tags = log.tags.split_off(&log.tail);
                log.groups
                    .values_mut()
                    .filter(|group| group.is_shared)
                    .for_each(|group| group.next = group.next.max(log.tail));
            }
            Command::Append(it) => {
                let log = self.log(&it.log)?;
                let is_misfit = log.enforces.is_some() && it.events.iter().any(|event| event.payload != FITS);
                unless(&[(log.archived, Precondition), (is_misfit, Invalid)])?;
                log.tags.extend((log.head..).zip(it.events.iter().map(|event| event.to_event().tags)));
                log.head += it.events.iter().count() as u64;
            }
            Command::AddTags(it) => {
                let tags = self.log(&it.log)?.tags_to_change(it.position)?;
                tags.extend(Vec::from_iter(it.tags.iter().filter(|tag| !tags.contains(tag)).cloned()));
            }
            Command::RemoveTags(it) => {
                self.log(&it.log)?.tags_to_change(it.position)?.retain(|tag| !it.tags.contains(tag))
            }
            Command::CreateGroup(it) => {
                let log = self.log(&it.group.log)?;
                let next = log.start(it.start);
                unless(&[
                    (log.groups.contains_key(&it.group.name), AlreadyExists),
                    (next < log.tail, OutOfRange),
                ])?;
                log.groups.insert(it.group.name.clone(), GroupFacts::new(&it.settings, next));
            }
            Command::UpdateGroup(it) => {
                let group = self.group(&it.group)?;
                group.size = it
                    .update
                    .lanes
                    .or(it.update.shared.map(|shared| shared.max_deliveries))
                    .unwrap_or(group.size);
                group.display_name = it.update.display_name.clone().unwrap_or(group.display_name.clone());
            }
            Command::ResetGroup(it) => {
                let log = self.log(&it.group.log)?;
                let next = log.start(it.start);
                unless(&[
                    (!log.groups.contains_key(&it.group.name), NotFound),
                    (next < log.tail, OutOfRange),
                ])?;
                self.group(&it.group)?.next = next;
            }
            Command::DeleteGroup(it) => drop(found(self.log(&it.group.log)?.groups.remove(&it.group.name))?),
            // Even in an archived log, as that is how a writer learns what it has stored.
            Command::OpenSession(it) => _ = self.log(&it.log)?.sessions.insert(it.name.clone()),
            Command::DeleteSession(it) => drop(found(self.log(&it.log)?.sessions.take(&it.name))?),
            Command::AddVersion(it) => *self.subjects.entry(it.subject.clone()).or_default() += 1,
            Command::DeleteSubject(it) => {
                found(self.subjects.remove(&it.subject))?;
                unless(&[(
                    self.logs.values().any(|log| log.enforces.as_ref() == Some(&it.subject)),
                    Precondition,
                )])?;
            }
            Command::EnforceSubject(it) => {
                found(self.subjects.get(&it.subject))?;
                self.log(&it.log)?.enforces = Some(it.subject.clone());
            }
            Command::UnenforceSubject(it) => self.log(&it.log)?.enforces = None,
            Command::ScheduleTimer(it) => {
                let log = self.log(&it.log)?;
                unless(&[(log.archived, Precondition)])?;
                log.timers.retain(|time| it.replaces.as_ref().is_none_or(|token| due[token] != *time));
                log.timers.insert(it.due);
            }
            Command::CancelTimer(it) => drop(self.log(&it.log)?.timers.remove(&due[&it.token])),
            Command::AddSnapshot(it) => {
                let log = self.log(&it.log)?;
                unless(&[(log.archived, Precondition)])?;
                log.snapshots
                    .retain(|(key, position), _| !(it.prune && *key == it.key && *position < it.position.0));
                log.snapshots.insert((it.key.clone(), it.position.0), it.snapshot.payload.clone());
            }
            Command::DeleteSnapshots(it) => self
                .log(&it.log)?
                .snapshots
                .retain(|(key, position), _| *key != it.key || *position >= it.below.0),
            other => unreachable!("the operator never gives {other:?}"),
        }
        Ok(())
    }

    /// What `view` shows. It notes the time of each timer's token in `due`.
    pub fn read(view: &View, prefix: &str, due: &mut BTreeMap<String, Timestamp>) -> Result<Self, Failure> {
        let mut catalog = Self::default();
        for info in logs::list(view, prefix, "", usize::MAX)? {
            catalog.logs.insert(info.name.clone(), LogFacts::read(view, &info, due)?);
        }
        let subjects =
            schemas::list(view, prefix, 8)?.into_iter().filter(|(name, _)| name.starts_with(prefix));
        catalog.subjects.extend(subjects.map(|(name, subject)| (name, subject.latest)));
        Ok(catalog)
    }

    /// The first log, or else the subjects, in which `found` differs.
    pub fn difference(&self, found: &Self) -> Option<String> {
        let mut names = self.logs.keys().chain(found.logs.keys());
        match names.find(|name| self.logs.get(*name) != found.logs.get(*name)) {
            Some(name) => Some(format!(
                "the log {name:?} is\n  {:?}, and should be\n  {:?}",
                found.logs.get(name),
                self.logs.get(name)
            )),
            None => (self != found)
                .then(|| format!("the subjects are {:?}, and should be {:?}", found.subjects, self.subjects)),
        }
    }
}

impl LogFacts {
    /// Those of its timers that are in `due`.
    pub fn tokens(&self, due: &BTreeMap<String, Timestamp>) -> Vec<String> {
        due.iter().filter(|(_, time)| self.timers.contains(time)).map(|(token, _)| token.clone()).collect()
    }

    fn start(&self, start: Start) -> u64 {
        match start {
            Start::Tail => self.tail,
            Start::At(position) => position.0,
            Start::Head | Start::Time(_) => self.head,
        }
    }

    fn tags_to_change(&mut self, position: Position) -> Result<&mut Vec<Tag>, Objections> {
        unless(&[
            (self.archived, Objection::Precondition),
            (!self.tags.contains_key(&position.0), Objection::OutOfRange),
        ])?;
        found(self.tags.get_mut(&position.0))
    }

    fn read(view: &View, info: &LogInfo, due: &mut BTreeMap<String, Timestamp>) -> Result<Self, Failure> {
        let (log, id) = (&LogRef::existing(&info.name), info.uid.log);
        let tags = (info.tail.0..info.head.0).map(|at| Ok((at, tags::get(view, log, Position(at))?)));
        let groups = groups::list(view, info, "", usize::MAX)?.into_iter();
        let timers = timers::list(view, log, None, WHOLE)?.timers;
        due.extend(timers.iter().map(|timer| (timer.token.to_string(), timer.due)));
        let mut snapshots = BTreeMap::new();
        for (key, _) in snapshots::keys(view, log, None, usize::MAX)? {
            let mut listing = Listing::new(view.clone(), log, &key, Position(0)..Position(u64::MAX))?;
            while !listing.is_done() {
                let page = listing.next_page(WHOLE)?.into_iter();
                snapshots.extend(page.map(|each| ((key.clone(), each.position.0), each.snapshot.payload)));
            }
        }
        Ok(Self {
            tail: info.tail.0,
            head: info.head.0,
            archived: info.archived,
            retention: info.retention,
            trimmed: info.trimmed,
            policy: Some(dedup::active_policy(view, id)?.policy).filter(|policy| *policy != Policy::Off),
            enforces: schemas::enforced_by(view, id)?.map(|(subject, _)| subject),
            tags: tags.collect::<Result<_, Failure>>()?,
            groups: groups
                .map(|group| (group.name, GroupFacts::new(&group.settings, group.next.0)))
                .collect(),
            sessions: sessions::list(view, log, "", usize::MAX)?.into_iter().map(|(name, _)| name).collect(),
            timers: timers.iter().map(|timer| timer.due).collect(),
            snapshots,
        })
    }
}

#[cfg(test)]
mod tests {
    use quorlog_core::logs::{CreateLog, DestroyLog, TrimLog};

    use super::*;

    #[test]
    fn a_log_that_outlives_its_destruction_and_a_trim_past_the_head_are_rejected() {
        let (log, due) = (LogRef::existing("l"), BTreeMap::new());
        let made = Catalog::default().after(&CreateLog { name: "l".into() }.into(), &due).unwrap();
        let destroyed = made.after(&DestroyLog { log: log.clone() }.into(), &due).unwrap();
        assert!(
            destroyed.difference(&made).unwrap().contains("should be\n  None")
                && made.difference(&made).is_none()
        );
        assert_eq!(
            made.after(&TrimLog { log, below: Position(1) }.into(), &due),
            Err(vec![Objection::OutOfRange])
        );
    }
}
