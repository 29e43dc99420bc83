//! The registry of edges: registrations that change, subjects and logs that come and go, resets, and what an edge is told.

use std::collections::{BTreeMap, BTreeSet};

use quorlog_core::edges::{self, Admission, Declaration, DeleteEdge, RegisterEdge, ResetEdge};
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::ingest::{Chain, Mark, OpenTopic, Record};
use quorlog_core::logs::{ArchiveLog, DestroyLog, LogRef};
use quorlog_core::model::Event;
use quorlog_core::read::View;
use quorlog_core::schemas::{AddVersion, DeleteSubject, SchemaType};

use super::trial::{Step, Trial, answer, same, unless};

const NO_LOG: Reason = Reason::NotFound(Thing::Log);
const NO_EDGE: Reason = Reason::NotFound(Thing::Edge);

#[derive(Default)]
struct Edge {
    version: u64,
    topics: BTreeMap<String, Topic>,
}

struct Topic {
    subject: Option<String>,
    removed: bool,
    /// The version that brought its last change.
    changed: u64,
}

#[derive(Default)]
struct TopicLog {
    archived: bool,
    /// The stream that holds the edge's session, and whether the session has a mark.
    session: Option<(Chain, bool)>,
}

#[derive(Default)]
struct Model {
    edges: BTreeMap<String, Edge>,
    logs: BTreeMap<String, TopicLog>,
    subjects: BTreeSet<String>,
}

/// One of two names, of which the second sorts just past all that start with the first and a slash.
fn draw_name(trial: &Trial) -> String {
    format!("{}{}", trial.name, trial.dice.pick(&["", "", "0"]))
}

fn draw_topic(trial: &Trial, edge: &str) -> String {
    format!("/{edge}/{}", trial.dice.pick(&["a", "a", "b", "c-_"]))
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, mut model) = (&trial.dice, Model::default());
    while trial.goes_on(36).await {
        let (edge, subject) = (draw_name(trial), draw_name(trial));
        let (topic, is_known) = (draw_topic(trial, &edge), model.edges.contains_key(&edge));
        let (log, has_log) = (LogRef::existing(&topic), model.logs.contains_key(&topic));
        match dice.roll(..30) {
            0..2 if has_log => {
                trial.must(DestroyLog { log }).await?;
                model.logs.remove(&topic);
                model.announce(|name, it| *name == topic && !std::mem::replace(&mut it.removed, true));
            }
            2 if has_log && dice.chance(50) => {
                model.logs.entry(topic).or_default().archived =
                    trial.must(ArchiveLog { log }).await?.archived;
            }
            3..8 => {
                if dice.chance(30) && model.subjects.remove(&subject) {
                    trial.must(DeleteSubject { subject: subject.clone() }).await?;
                } else {
                    trial
                        .must(AddVersion::new(&subject, SchemaType::Bytes, trial.steps().to_string(), None))
                        .await?;
                    model.subjects.insert(subject.clone());
                }
                model.announce(|_, it| !it.removed && it.subject.as_ref() == Some(&subject));
            }
            8..11 => {
                let topic = dice.chance(50).then(|| draw_topic(trial, &draw_name(trial)));
                let is_own = topic.as_ref().is_none_or(|topic| topic.starts_with(&edges::prefix(&edge)));
                let has_log = topic.as_ref().is_none_or(|topic| model.logs.contains_key(topic));
                let answer = trial.write(ResetEdge { edge: edge.clone(), topic: topic.clone() }).await?;
                if let Some(cleared) =
                    unless(answer, &[(!is_own, Reason::Invalid), (!is_known, NO_EDGE), (!has_log, NO_LOG)])?
                {
                    same(
                        "the marks that a reset has cleared",
                        cleared,
                        model.reset(&topic.unwrap_or(edges::prefix(&edge))),
                    )?;
                }
            }
            11 => {
                unless(trial.write(DeleteEdge { edge: edge.clone() }).await?, &[(!is_known, NO_EDGE)])?;
                model.edges.remove(&edge);
                model.reset(&edges::prefix(&edge));
            }
            12..22 if has_log => model.write(trial, &edge, topic).await?,
            _ => model.register(trial, edge).await?,
        }
        model.compare(trial, &trial.view().await?)?;
    }
    let edge = dice.pick(&[
        String::new(),
        "a/b".into(),
        "a b".into(),
        format!("{:x<255}", trial.name),
        "x".repeat(256),
    ]);
    let answer = trial.write(RegisterEdge { edge: edge.clone(), topics: Vec::new() }).await?;
    unless(answer, &[(edge.len() != 255, Reason::Invalid)]).map(drop)
}

impl Model {
    /// Raises the version of each edge that has a topic which `changes`, once.
    fn announce(&mut self, changes: impl Fn(&String, &mut Topic) -> bool) {
        for Edge { version, topics } in self.edges.values_mut() {
            let next = *version + 1;
            for (name, topic) in topics {
                if changes(name, topic) {
                    (*version, topic.changed) = (next, next);
                }
            }
        }
    }

    /// Ends the sessions in the logs whose names start with `prefix`, and counts their marks.
    fn reset(&mut self, prefix: &str) -> u64 {
        let logs = self.logs.iter_mut().filter(|(name, _)| name.starts_with(prefix));
        logs.filter_map(|(_, log)| log.session.take()).map(|(_, has_mark)| u64::from(has_mark)).sum()
    }

    async fn register(&mut self, trial: &Trial, name: String) -> Step {
        let dice = &trial.dice;
        let old = self.edges.remove(&name).unwrap_or_default();
        let kept = old.topics.iter().filter(|_| dice.chance(80));
        let mut declared = Vec::from_iter(
            kept.map(|(topic, it)| Declaration { topic: topic.clone(), subject: it.subject.clone() }),
        );
        for _ in 0..dice.pick(&[0, 1, 2, 3]) {
            let odd = [draw_topic(trial, &draw_name(trial)), format!("/{name}/a/b"), format!("/{name}/")];
            let topic = if dice.chance(15) { dice.pick(&odd) } else { draw_topic(trial, &name) };
            let subject =
                dice.chance(70).then(|| if dice.chance(5) { String::new() } else { draw_name(trial) });
            declared.insert(dice.below(declared.len() + 1), Declaration { topic, subject });
        }
        let registered = trial.must(RegisterEdge { edge: name.clone(), topics: declared.clone() }).await?;

        let (mut wanted, mut admissions) = (BTreeMap::new(), Vec::new());
        for Declaration { topic, subject } in declared {
            let is_valid = topic
                .strip_prefix(&format!("/{name}/"))
                .is_some_and(|it| !it.is_empty() && !it.contains('/'))
                && subject != Some(String::new())
                && wanted.get(&topic).is_none_or(|first| *first == subject)
                && self.logs.get(&topic).is_none_or(|log| !log.archived);
            admissions.push(
                is_valid.then(|| {
                    if self.logs.contains_key(&topic) { Admission::Found } else { Admission::Created }
                }),
            );
            if is_valid {
                self.logs.entry(topic.clone()).or_default();
                wanted.insert(topic, subject);
            }
        }
        let is_same = |name: &String, old: &Topic| !old.removed && wanted.get(name) == Some(&old.subject);
        let is_unchanged =
            wanted.len() == old.topics.len() && old.topics.iter().all(|(name, old)| is_same(name, old));
        let version = (old.version + u64::from(!is_unchanged)).max(1);
        let topic = |(name, subject): (&String, &Option<String>)| {
            let changed = match old.topics.get(name) {
                Some(old) if is_same(name, old) => old.changed,
                Some(old) if old.subject.is_some() || subject.is_some() => version,
                _ => 0,
            };
            (name.clone(), Topic { subject: subject.clone(), removed: false, changed })
        };
        self.edges.insert(name.clone(), Edge { version, topics: wanted.iter().map(topic).collect() });
        let found = registered.topics.into_iter().map(|it| it.refusal().is_none().then_some(it));
        same("the registration", (registered.version, found.collect()), (version, admissions))?;
        trial.just_now("the time of registration", edges::lookup(&trial.view().await?, &name)?.registered)
    }

    /// Opens a stream, or sends a record on one that is open.
    async fn write(&mut self, trial: &Trial, edge: &str, topic: String) -> Step {
        let is_registered =
            self.edges.get(edge).and_then(|edge| edge.topics.get(&topic)).is_some_and(|it| !it.removed);
        let log = self.logs.entry(topic.clone()).or_default();
        let objections = [(!is_registered, NO_LOG), (log.archived, Reason::ReadOnly)];
        if log.session.is_none() {
            log.session =
                unless(trial.write(OpenTopic { topic }).await?, &objections)?.map(|chain| (chain, false));
        }
        if let Some((chain, has_mark)) = log.session.as_mut().filter(|_| trial.dice.chance(70)) {
            let (mut next, record) = (chain.clone(), Record::new(Mark::of(0), Event::default()));
            let batch = next.next_batch(&mut [record].into_iter().peekable(), trial.client.context.limits());
            if unless(trial.write(batch).await?, &objections)?.is_some() {
                (*chain, *has_mark) = (next, true);
            }
        }
        Ok(())
    }

    fn compare(&self, trial: &Trial, view: &View) -> Step {
        // The first sorts just below the names of this trial.
        let after = &trial.dice.pick(&[format!("{}^", trial.name.trim_end_matches('_')), trial.name.clone()]);
        let most = trial.dice.pick(&[1, 2]);
        let listed =
            edges::list(view, after, most)?.into_iter().filter(|(name, _)| name.starts_with(&trial.name));
        let expected = self.edges.iter().filter(|(name, _)| *name > after).take(most);
        same(
            "the edges",
            Vec::from_iter(listed.map(|(name, edge)| (name, edge.version, edge.topics as usize))),
            expected.map(|(name, edge)| (name.clone(), edge.version, edge.topics.len())).collect(),
        )?;
        let shown = |(name, topic): (String, edges::Topic)| (name, topic.subject, topic.removed);
        for name in [trial.name.clone(), format!("{}0", trial.name)] {
            let none = Edge::default();
            let Edge { version, topics } = self.edges.get(&name).unwrap_or(&none);
            let those = |is_wanted: &dyn Fn(&String, &Topic) -> bool| {
                let wanted = topics.iter().filter(|(name, topic)| is_wanted(name, topic));
                Vec::from_iter(
                    wanted.map(|(name, topic)| (name.clone(), topic.subject.clone(), topic.removed)),
                )
            };
            let after = trial.dice.pick(&[String::new(), draw_topic(trial, &name)]);
            let found =
                edges::topics(view, &name, &after).map(|row| row.map(shown)).collect::<Result<_, _>>()?;
            same(("the topics", &name, &after), found, those(&|name, _| *name > after))?;
            for knows in version.saturating_sub(2)..=version + 1 {
                let news = those(&|_, it| {
                    if knows > *version { it.removed || it.subject.is_some() } else { it.changed > knows }
                });
                let found = answer(edges::changes(view, &name, knows))?;
                let found = found.map(|(version, topics)| (version, topics.into_iter().map(shown).collect()));
                same(
                    ("the changes", &name, knows),
                    found,
                    if *version > 0 { Ok((*version, news)) } else { Err(NO_EDGE) },
                )?;
            }
            for (topic, log) in self.logs.iter().filter(|(topic, _)| topic.starts_with(&edges::prefix(&name)))
            {
                let found =
                    edges::session(view, &name, topic)?.map(|(_, session)| session.progress.mark.is_some());
                same(
                    ("whether it has a mark", topic),
                    found,
                    log.session.as_ref().map(|(_, has_mark)| *has_mark),
                )?;
            }
        }
        Ok(())
    }
}
