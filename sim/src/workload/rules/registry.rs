//! The schema registry in every mode, and each kind of write to a log that enforces a subject.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use quorlog_core::append::Append;
use quorlog_core::dedup::AppendUnique;
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::model::{Event, Timestamp};
use quorlog_core::read::View;
use quorlog_core::schemas::{
    self, AddVersion, AddedVersion, DeleteSubject, DeleteSubjectExactly, EnforceSubject, Fingerprint, Mode,
    SchemaType, UnenforceSubject,
};
use quorlog_core::sessions::{OpenSession, SessionStep};
use quorlog_core::timers::{
    CarriedTimers, CreateTimer, NewTimer, Offsets, PlannedTimer, ScheduleTimer, TimerChanges,
};
use quorlog_core::{Command, Outcome};

use super::trial::{DAY_MS, Step, Trial, answer, same, unless};
use crate::clock::START_MS;
use crate::workload::Log;

const NO_SUBJECT: Reason = Reason::NotFound(Thing::Schema);

/// A JSON Schema of a range of integers. The type `number` ignores the same text.
#[derive(Clone, PartialEq)]
struct Version(SchemaType, RangeInclusive<u64>);

impl Version {
    fn text(&self) -> String {
        format!(r#"{{"type": "integer", "minimum": {}, "maximum": {}}}"#, self.1.start(), self.1.end())
    }

    fn allows(&self, number: u64) -> bool {
        self.0 == SchemaType::Number || self.1.contains(&number)
    }

    fn reads(&self, writer: &Self) -> bool {
        self.0 == writer.0 && writer.1.clone().all(|number| self.allows(number))
    }
}

struct Subject {
    id: u64,
    mode: Mode,
    versions: Vec<Version>,
}

struct Model<'a> {
    trial: &'a Trial,
    log: Log,
    subjects: BTreeMap<String, Subject>,
    /// Of every subject that there has been.
    ids: Vec<u64>,
    enforced: Option<String>,
    /// The next step of a session, where none can expire.
    step: Option<SessionStep>,
    /// The appends that a session or a key has stored, with their answers.
    retries: Vec<(Command, Outcome)>,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, log) = (&trial.dice, trial.create_log().await?);
    let epoch =
        trial.must(OpenSession { log: log.target(), name: "writer".into(), lasting: false }).await?.epoch;
    let step = (!trial.forgets_soon()).then(|| SessionStep {
        name: "writer".into(),
        epoch,
        seq_no: 1,
        chained: false,
    });
    let (subjects, ids, enforced, retries) = Default::default();
    let mut model = Model { trial, log, subjects, ids, enforced, step, retries };
    while trial.goes_on(36).await {
        let (log, subject) =
            (model.log.target(), format!("{}{}", trial.name, dice.pick(&["a", "a", "a", "b"])));
        let (id, is_enforced) =
            (model.subjects.get(&subject).map(|it| it.id), model.enforced.as_ref() == Some(&subject));
        match dice.roll(..30) {
            0 => {
                trial.must(UnenforceSubject { log }).await?;
                model.enforced = None;
            }
            1 => {
                let answer = trial.write(DeleteSubject { subject: subject.clone() }).await?;
                if unless(answer, &[(id.is_none(), NO_SUBJECT), (is_enforced, Reason::FailedPrecondition)])?
                    .is_some()
                {
                    model.subjects.remove(&subject);
                }
            }
            2..4 if !model.ids.is_empty() => {
                let meant = dice.pick(&model.ids);
                let answer =
                    trial.write(DeleteSubjectExactly { subject: subject.clone(), id: meant }).await?;
                if unless(answer, &[(id == Some(meant) && is_enforced, Reason::FailedPrecondition)])?
                    .is_some()
                {
                    model.subjects.retain(|name, it| (name, it.id) != (&subject, meant));
                }
            }
            roll if roll == 4 || roll < 15 && model.enforced.is_none() && id.is_some() => {
                let answer = trial.write(EnforceSubject { log, subject: subject.clone() }).await?;
                if unless(answer, &[(id.is_none(), NO_SUBJECT)])?.is_some() {
                    model.enforced = Some(subject.clone());
                }
            }
            4..18 if model.enforced.is_some() => model.write().await?,
            _ => model.add(&subject).await?,
        }
        model.compare(&trial.view().await?, &subject)?;
    }
    Ok(())
}

impl Model<'_> {
    async fn add(&mut self, name: &str) -> Step {
        let (trial, dice) = (self.trial, &self.trial.dice);
        let kind = if dice.chance(10) { SchemaType::Number } else { SchemaType::JsonSchema };
        let new = Version(kind, dice.roll(..2)..=dice.roll(2..4));
        let given =
            dice.chance(50).then(|| dice.pick(&[Mode::None, Mode::Backward, Mode::Forward, Mode::Full]));
        let answer = trial.write(AddVersion::new(name, kind, new.text(), given)).await?;
        let (mode, versions) =
            self.subjects.get(name).map_or((Mode::Backward, &[][..]), |it| (it.mode, &it.versions));
        let (mode, is_new) = (given.unwrap_or(mode), versions.last() != Some(&new));
        // An earlier version binds it only in a direction in which the latest keeps to that version.
        let breaks = |keeps: fn(&Version, &Version) -> bool| {
            versions.iter().any(|old| !keeps(&new, old) && keeps(&versions[versions.len() - 1], old))
        };
        let is_incompatible = matches!(mode, Mode::Backward | Mode::Full)
            && breaks(|new, old| new.reads(old))
            || matches!(mode, Mode::Forward | Mode::Full) && breaks(|new, old| old.reads(new));
        let Some(added) = unless(answer, &[(is_incompatible, Reason::FailedPrecondition)])? else {
            return Ok(());
        };
        if versions.is_empty() {
            same("whether an id is used again", self.ids.contains(&added.id), false)?;
            self.ids.push(added.id);
        }
        let subject =
            self.subjects.entry(name.into()).or_insert(Subject { id: added.id, mode, versions: Vec::new() });
        subject.mode = mode;
        subject.versions.extend(is_new.then_some(new));
        same(
            "the answer",
            added,
            AddedVersion { id: subject.id, version: subject.versions.len() as u32, is_new },
        )?;
        let created = schemas::lookup(&trial.view().await?, name, None)?.created;
        if is_new { trial.just_now("the time of a version", created) } else { Ok(()) }
    }

    async fn write(&mut self) -> Step {
        let (trial, dice, log) = (self.trial, &self.trial.dice, self.log.target());
        // A retry gets its first answer, whatever the schema has become.
        if let Some((command, first)) = self.retries.last().filter(|_| dice.chance(30)) {
            return same(
                "the answer to a retry",
                trial.send(command.clone().into()).await?.as_ref(),
                Ok(first),
            );
        }
        let latest = self.enforced.as_ref().and_then(|name| self.subjects[name].versions.last());
        let (number, due) = (dice.roll(..5), Timestamp(START_MS + DAY_MS));
        let [fitting, event] =
            [1, number].map(|number| Event { payload: number.to_string().into(), ..Event::default() });
        let (timer, offsets) = (NewTimer::at(due, event.clone()), |_: &str| Ok(Offsets::default()));
        let mut append = Append::new(log.clone(), dice.shuffled([fitting.clone(), event.clone()]));
        let command: Command = match dice.roll(..8) {
            0 => AppendUnique::new(log, event).into(),
            1 => ScheduleTimer::new(log, due, event).into(),
            2 => CreateTimer::new(
                log,
                PlannedTimer::new(timer, offsets).expect("it has no cron expression"),
                None,
            )
            .into(),
            3 => {
                let schedule = dice.shuffled([NewTimer::at(due, fitting.clone()), timer]);
                let timers = CarriedTimers::plan(TimerChanges { cancel: Vec::new(), schedule }, offsets);
                Append { timers, ..Append::new(log, vec![fitting]) }.into()
            }
            roll => {
                match &mut self.step {
                    Some(step) if roll < 6 => {
                        append.session = Some(step.clone());
                        step.seq_no += 1;
                        self.retries.retain(
                            |(command, _)| matches!(command, Command::Append(it) if it.key.is_some()),
                        );
                    }
                    Some(_) => append.key = Some(trial.steps().to_string()),
                    None => {}
                }
                append.into()
            }
        };
        let answer = trial.send(command.clone().into()).await?;
        let outcome =
            unless(answer, &[(latest.is_some_and(|latest| !latest.allows(number)), Reason::Invalid)])?;
        let is_safe = matches!(&command, Command::Append(it) if it.session.is_some() || it.key.is_some());
        self.retries.extend(outcome.filter(|_| is_safe).map(|outcome| (command, outcome)));
        Ok(())
    }

    fn compare(&self, view: &View, name: &str) -> Step {
        let (trial, subject) = (self.trial, self.subjects.get(name));
        let (after, most) = (trial.dice.pick(&[&trial.name[..], name]), trial.dice.pick(&[1, 2]));
        let listed =
            schemas::list(view, after, most)?.into_iter().filter(|(name, _)| name.starts_with(&trial.name));
        let expected = self.subjects.iter().filter(|(name, _)| name.as_str() > after).take(most);
        same(
            "the subjects",
            Vec::from_iter(
                listed.map(|(name, it)| (name, it.id, it.mode, it.latest as usize, Some(it.kind))),
            ),
            expected
                .map(|(name, it)| {
                    (name.clone(), it.id, it.mode, it.versions.len(), it.versions.last().map(|it| it.0))
                })
                .collect(),
        )?;
        same(
            "the subject in force",
            &schemas::enforced_by(view, self.log.uid.log)?.map(|(name, _)| name),
            &self.enforced,
        )?;
        for (name, subject) in &self.subjects {
            let logs = Vec::from_iter((self.enforced.as_ref() == Some(name)).then(|| self.log.name.clone()));
            same(("the logs that enforce", name), schemas::enforcers(view, subject.id, 9)?, logs)?;
        }
        let count = subject.map_or(0, |subject| subject.versions.len());
        let number = trial.dice.chance(70).then(|| trial.dice.below(count + 2));
        let found = answer(schemas::lookup(view, name, number.map(|number| number as u32)))?;
        let number = number.unwrap_or(count);
        let expected = subject.and_then(|subject| {
            let version = subject.versions.get(number.checked_sub(1)?)?;
            Some((
                subject.id,
                number,
                subject.mode,
                version.0,
                Fingerprint::of(&version.text()),
                version.text(),
            ))
        });
        let found = found.map(|it| (it.id, it.version as usize, it.mode, it.kind, it.fingerprint, it.text));
        same(("a version", number), found, expected.ok_or(NO_SUBJECT))
    }
}
