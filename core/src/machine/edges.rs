//! The registry of edges: remote brokers that copy their topics, named `/EDGE/NAME`, into logs.
//!
//! An edge has a version, which rises with each change that concerns it. Each topic keeps the version of
//! its latest change, and what that change was follows from the topic's present state. So an edge can ask
//! what has changed since any version, however old, and the registry grows only with its topics.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::logs::{self, LogRef, check_name};
use super::sessions::session::Session;
use super::state::answer::Words;
use super::state::apply::{Apply, Change};
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::sessions::session;
use crate::model::{LogId, Timestamp};
use crate::store::{Row, Table, View};

/// The most topics that one edge may declare.
pub const TOPICS_PER_EDGE: usize = 10_000;

/// The longest name of an edge.
const EDGE_NAME_BYTES: usize = 255;

/// An edge's row, filed under its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// From 1. It rises with each change.
    pub version: u64,
    /// Log time when it last registered.
    pub registered: Timestamp,
    /// How many topics it registered then.
    pub topics: u64,
}

impl Row for Edge {
    const TABLE: Table = Table::edges(0);
    type Key = String;
}

/// A topic that an edge has registered, filed under the edge's name and its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// The schema subject that the edge asked for. It need not exist.
    pub subject: Option<String>,
    /// Whether its log has been destroyed since.
    pub removed: bool,
    /// The edge's version at the latest change of the above, or of the subject itself; else 0.
    pub(crate) changed: u64,
}

impl Row for Topic {
    const TABLE: Table = Table::edges(1);
    type Key = (String, String);
}

/// Finds the topics that a subject concerns. The key is the subject and the topic.
pub(crate) struct Follower;

impl Row for Follower {
    const TABLE: Table = Table::edges(2);
    type Key = (String, String);
}

/// A topic that an edge asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// `/EDGE/NAME`.
    pub topic: String,
    /// The subject whose schema the edge wants to be told.
    pub subject: Option<String>,
}

/// The answer to a [`RegisterEdge`].
#[derive(Clone, Debug, PartialEq)]
pub struct Registered {
    /// The edge's version now.
    pub version: u64,
    /// One for each declaration.
    pub topics: Vec<Admission>,
}

/// What became of a [`Declaration`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It is registered, and its log is new.
    Created,
    /// It is registered, and its log was there.
    Found,
    /// It is not registered. The words are missing if the answer was read from a checkpoint.
    Refused(Words),
}

impl Admission {
    /// Why the topic was refused, if it was.
    pub fn refusal(&self) -> Option<&str> {
        let Self::Refused(Words(why)) = self else { return None };
        Some(why.as_deref().unwrap_or("the topic cannot be this edge's; register again to learn why"))
    }
}

fn check_edge(edge: &str) -> Result<(), Refusal> {
    if !is_word(edge) || edge.len() > EDGE_NAME_BYTES {
        let shown = &edge[..edge.floor_char_boundary(EDGE_NAME_BYTES)];
        return Reason::Invalid.refuse(format!(
            "an edge's name has 1 to {EDGE_NAME_BYTES} letters, digits, `_` and `-`, unlike {shown:?}"
        ));
    }
    Ok(())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// What the names of all topics of `edge` start with.
pub fn prefix(edge: &str) -> String {
    format!("/{edge}/")
}

/// The edge that may register `topic`, if that is a topic's name.
pub(super) fn owner(topic: &str) -> Option<&str> {
    let (edge, name) = topic.strip_prefix('/')?.split_once('/')?;
    (is_word(edge) && is_word(name) && topic.len() <= logs::NAME_BYTES).then_some(edge)
}

fn check_topic(edge: &str, topic: &str) -> Result<(), Refusal> {
    check_name("topic", topic)?;
    if owner(topic) != Some(edge) {
        return Reason::Invalid.refuse(format!(
            "a topic of this edge is named /{edge}/NAME, with letters, digits, `_` and `-`"
        ));
    }
    Ok(())
}

/// The edge that has registered `topic`.
pub(super) fn registered_owner<'t>(view: &View, topic: &'t str) -> Result<&'t str, Failure> {
    let edge = owner(topic).ok_or_else(|| unregistered(topic))?;
    match view.get::<Topic>(LogId::CLUSTER, &(edge.into(), topic.into()))? {
        Some(Topic { removed: false, .. }) => Ok(edge),
        _ => Err(unregistered(topic).into()),
    }
}

pub(super) fn unregistered(topic: &str) -> Refusal {
    let shown = &topic[..topic.floor_char_boundary(logs::NAME_BYTES)];
    Reason::NotFound(Thing::Log).refusal(format!("no edge has registered the topic {shown:?}; register it"))
}

/// The name of the edge's session in each of its logs.
pub(super) fn session_name(edge: &str) -> String {
    format!("edge:{edge}")
}

/// The edge of this name.
pub fn lookup(view: &View, name: &String) -> Result<Edge, Failure> {
    let shown = &name[..name.floor_char_boundary(EDGE_NAME_BYTES)];
    let missing = || Reason::NotFound(Thing::Edge).refuse(format!("no edge has registered as {shown:?}"));
    view.get(LogId::CLUSTER, name)?.map_or_else(missing, Ok)
}

/// Up to `most` edges whose names sort after `after`, in order.
pub fn list(view: &View, after: &str, most: usize) -> Result<Vec<(String, Edge)>, Fault> {
    let range = (Bound::Excluded(after.to_owned()), Bound::Unbounded);
    view.scan::<Edge>(LogId::CLUSTER, range).take(most).collect()
}

/// The topics of `edge` whose names sort after `after`, in order.
pub fn topics(
    view: &View,
    edge: &str,
    after: &str,
) -> impl Iterator<Item = Result<(String, Topic), Fault>> + use<> {
    pairs(view, edge, after)
}

/// The rows whose keys are `first` and something that sorts after `after`, each with that something.
fn pairs<T: Row<Key = (String, String)>>(
    view: &View,
    first: &str,
    after: &str,
) -> impl Iterator<Item = Result<(String, T), Fault>> + use<T> {
    let (start, end) = ((first.to_owned(), after.to_owned()), (format!("{first}\0"), String::new()));
    let rows = view.scan::<T>(LogId::CLUSTER, (Bound::Excluded(start), Bound::Excluded(end)));
    rows.map(|row| row.map(|((_, second), row)| (second, row)))
}

/// The session in which `edge` writes `topic`, and its name, once the edge has sent a batch.
pub fn session(view: &View, edge: &str, topic: &String) -> Result<Option<(String, Session)>, Fault> {
    let Some(log) = view.get::<logs::Log>(LogId::CLUSTER, topic)? else { return Ok(None) };
    let name = session_name(edge);
    Ok(view.get(log.id, &name)?.map(|session| (name, session)))
}

/// The edge's version, and the topics that have changed since the version that it `knows`.
pub fn changes(view: &View, name: &String, knows: u64) -> Result<(u64, Vec<(String, Topic)>), Failure> {
    let version = lookup(view, name)?.version;
    if knows == version {
        return Ok((version, Vec::new()));
    }
    // A version from the future is from before a restore, and says nothing about what the edge has.
    let is_news = |topic: &Topic| {
        if knows > version { topic.removed || topic.subject.is_some() } else { topic.changed > knows }
    };
    let changed = topics(view, name, "").filter(|row| row.as_ref().map_or(true, |(_, topic)| is_news(topic)));
    Ok((version, changed.collect::<Result<_, _>>()?))
}

/// Sets an edge's topics, and creates their logs.
#[derive(Clone, Debug, PartialEq)]
pub struct RegisterEdge {
    /// The edge's name.
    pub edge: String,
    /// They replace those that it had.
    pub topics: Vec<Declaration>,
}

impl Change for RegisterEdge {
    type Answer = Registered;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        let Self { edge, topics } = self;
        check_edge(edge)?;
        if topics.len() > TOPICS_PER_EDGE {
            return Reason::LimitExceeded.refuse(format!(
                "the edge {edge:?} declares {} topics, and the limit is {TOPICS_PER_EDGE}",
                topics.len()
            ));
        }
        Ok(())
    }

    fn apply(self, apply: &mut Apply) -> Result<Registered, Failure> {
        register(apply, &self.edge, self.topics)
    }
}

/// Forgets how far an edge has come. Its answer is the number of marks that it cleared.
#[derive(Clone, Debug, PartialEq)]
pub struct ResetEdge {
    /// The edge's name.
    pub edge: String,
    /// `None` for all its topics.
    pub topic: Option<String>,
}

impl Change for ResetEdge {
    type Answer = u64;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_edge(&self.edge)?;
        self.topic.as_ref().map_or(Ok(()), |topic| check_topic(&self.edge, topic))
    }

    fn apply(self, apply: &mut Apply) -> Result<u64, Failure> {
        lookup(apply.view(), &self.edge)?;
        let logs = match self.topic {
            Some(topic) => vec![apply.existing_log(&LogRef::existing(topic))?.id],
            None => logs_of(apply.view(), &self.edge)?,
        };
        Ok(end_sessions(apply, &self.edge, logs)?)
    }
}

/// Forgets an edge and how far it has come. Its logs stay.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteEdge {
    /// The edge's name.
    pub edge: String,
}

impl Change for DeleteEdge {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_edge(&self.edge)
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let Self { edge } = self;
        lookup(apply.view(), &edge)?;
        for (name, topic) in topics(apply.view(), &edge, "").collect::<Result<Vec<_>, _>>()? {
            forget(apply, &edge, name, &topic);
        }
        // Marks go too, since a new edge under this name has nothing to do with them.
        end_sessions(apply, &edge, logs_of(apply.view(), &edge)?)?;
        apply.store().delete::<Edge>(LogId::CLUSTER, &edge);
        Ok(())
    }
}

fn register(apply: &mut Apply, edge: &String, declared: Vec<Declaration>) -> Result<Registered, Failure> {
    let before = apply.view().get::<Edge>(LogId::CLUSTER, edge)?.map_or(0, |edge| edge.version);
    let mut old: BTreeMap<String, Topic> = topics(apply.view(), edge, "").collect::<Result<_, _>>()?;
    let (mut wanted, mut admissions) = (BTreeMap::new(), Vec::new());
    for Declaration { topic, subject } in declared {
        admissions.push(match admit(apply, edge, &topic, subject.as_deref(), wanted.get(&topic)) {
            Ok(admission) => {
                wanted.insert(topic, subject);
                admission
            }
            Err(Failure::Refused(refusal)) => Admission::Refused(Words(Some(refusal.message))),
            Err(failure) => return Err(failure),
        });
    }

    let (count, mut version) = (wanted.len() as u64, before.max(1));
    for (name, subject) in wanted {
        let old = old.remove(&name);
        if old.as_ref().is_some_and(|old| !old.removed && old.subject == subject) {
            continue;
        }
        version = before + 1;
        let mut changed = 0;
        if let Some(old) = old {
            forget(apply, edge, name.clone(), &old);
            if old.subject.is_some() || subject.is_some() {
                changed = version;
            }
        }
        if let Some(subject) = &subject {
            apply.store().put(LogId::CLUSTER, &(subject.clone(), name.clone()), &Follower);
        }
        apply.store().put(LogId::CLUSTER, &(edge.clone(), name), &Topic { subject, removed: false, changed });
    }
    for (name, dropped) in old {
        version = before + 1;
        forget(apply, edge, name, &dropped);
    }
    let registered = apply.now();
    apply.store().put(LogId::CLUSTER, edge, &Edge { version, registered, topics: count });
    Ok(Registered { version, topics: admissions })
}

/// Checks one declaration, and makes its log. `earlier` is the subject that the same request gave it before.
fn admit(
    apply: &mut Apply,
    edge: &str,
    topic: &String,
    subject: Option<&str>,
    earlier: Option<&Option<String>>,
) -> Result<Admission, Failure> {
    check_topic(edge, topic)?;
    subject.map_or(Ok(()), |subject| check_name("subject", subject))?;
    if earlier.is_some_and(|earlier| earlier.as_deref() != subject) {
        return Reason::Invalid
            .refuse("the topic is declared twice, with different subjects; the first holds");
    }
    match apply.log_for_write(&LogRef::or_create(topic))? {
        Some(log) => log.check_writable(topic).map(|()| Admission::Found).map_err(Failure::from),
        None => apply.create_log(topic).map(|_| Admission::Created),
    }
}

fn forget(apply: &mut Apply, edge: &str, name: String, topic: &Topic) {
    if let Some(subject) = &topic.subject {
        apply.store().delete::<Follower>(LogId::CLUSTER, &(subject.clone(), name.clone()));
    }
    apply.store().delete::<Topic>(LogId::CLUSTER, &(edge.to_owned(), name));
}

/// Every log that `edge` may have written, those of topics that it has since dropped included.
fn logs_of(view: &View, edge: &str) -> Result<Vec<LogId>, Fault> {
    // `0` follows `/`.
    let logs = view.scan::<logs::Log>(LogId::CLUSTER, prefix(edge)..format!("/{edge}0"));
    logs.map(|row| row.map(|(_, log)| log.id)).collect()
}

/// Ending a session clears its mark, and stops any batch of its streams that is still on its way.
fn end_sessions(apply: &mut Apply, edge: &str, logs: Vec<LogId>) -> Result<u64, Fault> {
    let (name, mut cleared) = (session_name(edge), 0);
    for log in logs {
        if let Some(session) = apply.view().get::<Session>(log, &name)? {
            session::end(apply, log, &name, &session);
            cleared += u64::from(session.progress.mark.is_some());
        }
    }
    Ok(cleared)
}

/// The log of this name is about to be destroyed.
pub(super) fn log_destroyed(apply: &mut Apply, name: &str) -> Result<(), Fault> {
    let Some(edge) = owner(name) else { return Ok(()) };
    let key = (edge.to_owned(), name.to_owned());
    let Some(topic) = apply.view().get::<Topic>(LogId::CLUSTER, &key)?.filter(|topic| !topic.removed) else {
        return Ok(());
    };
    if let Some(subject) = &topic.subject {
        apply.store().delete::<Follower>(LogId::CLUSTER, &(subject.clone(), name.to_owned()));
    }
    let changed = raise_version(apply, &key.0)?;
    apply.store().put(LogId::CLUSTER, &key, &Topic { removed: true, changed, ..topic });
    Ok(())
}

/// The subject has a new version, or has been deleted. Each follower has a log, which bounds the work.
pub(super) fn subject_changed(apply: &mut Apply, subject: &str) -> Result<(), Fault> {
    // Topics sort by edge, so each edge's version rises once.
    let mut last: Option<(String, u64)> = None;
    for (name, Follower) in pairs(apply.view(), subject, "").collect::<Result<Vec<_>, _>>()? {
        let edge = owner(&name).expect("only valid topics are registered").to_owned();
        let changed = match &last {
            Some((last, version)) if *last == edge => *version,
            _ => raise_version(apply, &edge)?,
        };
        let topic = Topic { subject: Some(subject.to_owned()), removed: false, changed };
        apply.store().put(LogId::CLUSTER, &(edge.clone(), name), &topic);
        last = Some((edge, changed));
    }
    Ok(())
}

fn raise_version(apply: &mut Apply, name: &String) -> Result<u64, Fault> {
    let mut edge: Edge = apply.view().require(LogId::CLUSTER, name)?;
    edge.version += 1;
    apply.store().put(LogId::CLUSTER, name, &edge);
    Ok(edge.version)
}
