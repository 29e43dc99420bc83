//! Sessions and idempotency keys: takeovers, chains, refusals that use a seq_no, and retries at the edge of what is kept.

use std::collections::BTreeMap;

use quorlog_core::Guarded;
use quorlog_core::append::Append;
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::logs::{ArchiveLog, DeclareTrimmed, TrimLog, TrimmedEvents};
use quorlog_core::model::{Condition, Event, Position, Query, Timestamp};
use quorlog_core::sessions::{self, DeleteSession, Digest, Kind, OpenSession, Opened, SessionStep};

use super::trial::{Answer, Step, Trial, UNKNOWN, answer, events_from, same, unless};
use crate::workload::{Log, events};

const NAMES: [&str; 4] = ["a", "a", "a", "ab"];

/// The first position of an append, and the one after its last.
type Placed = (u64, u64);

#[derive(Default)]
struct Session {
    /// Of each holder, oldest first.
    epochs: Vec<u64>,
    /// One for each seq_no.
    appends: Vec<(Append, Answer<Placed>)>,
    digest: Digest,
    halted: bool,
    lasting: bool,
    /// Whether it has been used since the last view.
    is_fresh: bool,
}

struct Model<'a> {
    trial: &'a Trial,
    log: Log,
    events: Vec<Event>,
    /// The commit time of each event that a view has shown.
    committed: Vec<Timestamp>,
    sessions: BTreeMap<String, Session>,
    /// Every epoch that has been given.
    epochs: Vec<u64>,
    keys: BTreeMap<String, (Append, Placed)>,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, log) = (&trial.dice, trial.create_log().await?);
    let (events, committed, sessions, epochs, keys) = Default::default();
    let mut model = Model { trial, log, events, committed, sessions, epochs, keys };
    while trial.goes_on(28).await {
        let (name, mut told) = (dice.pick(&NAMES).to_owned(), Vec::new());
        match dice.roll(..30) {
            0 => {
                let answer =
                    trial.write(DeleteSession { log: model.log.target(), name: name.clone() }).await?;
                unless(
                    answer,
                    &[(model.sessions.remove(&name).is_none(), Reason::NotFound(Thing::Session))],
                )?;
            }
            roll if roll < 5 || !model.sessions.contains_key(&name) => model.open(name).await?,
            _ => {
                let step = |_| {
                    let append = model.draw();
                    (append.clone(), model.apply(append))
                };
                let (appends, expected): (Vec<_>, Vec<_>) = (0..dice.pick(&[1, 2, 5, 12])).map(step).unzip();
                let answers = trial.burst(appends).await?;
                let placed = answers.iter().map(|answer| answer.map(|it| (it.first.0, it.head.0)));
                same("the answers", Vec::from_iter(placed), expected)?;
                told.extend(answers.into_iter().flatten());
            }
        }
        model.compare().await?;
        for it in told {
            same("an answer", (it.log, it.committed), (model.log.uid, model.committed[it.first.0 as usize]))?;
        }
    }
    model.retry_after_changes().await
}

impl Model<'_> {
    /// A retry gets its first answer, even if the log would no longer take the append or has let go of its events.
    async fn retry_after_changes(&mut self) -> Step {
        let (trial, log, head) = (self.trial, self.log.target(), self.events.len() as u64);
        let trimmed = trial.dice.pick(&[TrimmedEvents::Count, TrimmedEvents::Forget]);
        trial.must(DeclareTrimmed { log: log.clone(), trimmed }).await?;
        let changes: Vec<Guarded> = vec![
            TrimLog { log: log.clone(), below: Position(trial.dice.roll(..=head)) }.into(),
            ArchiveLog { log }.into(),
        ];
        for change in trial.dice.shuffled(changes) {
            unless(trial.send(change).await?, &[])?;
            let keyed = self.keys.values().map(|(append, _)| append);
            let last = self.sessions.values().filter_map(|session| Some(&session.appends.last()?.0));
            for retry in Vec::from_iter(keyed.chain(last).cloned()) {
                let answer = trial.write(retry.clone()).await?.map(|it| (it.first.0, it.head.0));
                same("the answer to a retry", answer, self.apply(retry))?;
            }
        }
        Ok(())
    }

    async fn open(&mut self, name: String) -> Step {
        let lasting = self.trial.dice.chance(30);
        let opened =
            self.trial.must(OpenSession { log: self.log.target(), name: name.clone(), lasting }).await?;
        same("whether the epoch is the highest", self.epochs.last() < Some(&opened.epoch), true)?;
        self.epochs.push(opened.epoch);
        let session = self.sessions.entry(name).or_default();
        session.epochs.push(opened.epoch);
        (session.halted, session.lasting, session.is_fresh) = (false, session.lasting || lasting, true);
        let (log, last_seq_no, digest) = (self.log.uid, session.appends.len() as u64, session.digest);
        same("the session", opened, Opened { log, last_seq_no, events: digest.end(), digest, ..opened })
    }

    fn draw(&self) -> Append {
        let Trial { client, dice, .. } = self.trial;
        let count = dice.pick(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 0]);
        let events =
            (0..count).map(|_| Event { id: dice.roll(..).to_string(), ..events::labels(dice.roll(..)) });
        // At most the last event matches.
        let since = Some(Position((self.events.len() as u64).saturating_sub(dice.roll(..2))));
        let condition = dice.chance(20).then(|| Condition { query: Query::all(), since });
        let new = Append { condition, ..Append::new(self.log.target(), events.collect()) };
        if dice.chance(12) {
            let key = format!("key {}", dice.roll(..6));
            let earlier = self.keys.get(&key).filter(|_| dice.chance(60));
            return earlier.map_or(Append { key: Some(key), ..new }, |(append, _)| append.clone());
        }
        let (name, none) = (dice.pick(&NAMES), Session::default());
        let Session { epochs, appends, .. } = self.sessions.get(name).unwrap_or(&none);
        let epoch =
            epochs.last().filter(|_| dice.chance(92)).copied().unwrap_or_else(|| dice.pick(&self.epochs));
        let (last, kept) = (appends.len() as u64, client.context.limits().session_results.into());
        let used = last.saturating_sub(dice.pick(&[0, 1, kept - 1, kept - 1, kept, dice.roll(..kept)]));
        let seq_no = match dice.roll(..20) {
            0..3 if used > 0 => return appends[used as usize - 1].0.clone(),
            3..5 => used,
            5 => last + 2,
            _ => last + 1,
        };
        let step = SessionStep { name: name.into(), epoch, seq_no, chained: dice.chance(30) };
        Append { session: Some(step), key: dice.chance(2).then(|| "key".into()), ..new }
    }

    fn apply(&mut self, append: Append) -> Answer<Placed> {
        let events = Vec::from_iter(append.events.iter().map(|event| event.to_event()));
        let is_invalid = events.is_empty() || append.key.is_some() && append.session.is_some();
        let head = self.events.len() as u64;
        let result = match append.condition.as_ref().and_then(|condition| condition.since) {
            _ if is_invalid => Err(Reason::Invalid),
            Some(position) if position.0 < head => Err(Reason::ConditionNotMet { position }),
            _ => Ok((head, head + events.len() as u64)),
        };
        let Some(step) = append.session.clone() else {
            let key = append.key.clone().expect("it has a key or a session");
            if let Some((earlier, placed)) = self.keys.get(&key).filter(|_| !is_invalid) {
                return if earlier.events == append.events {
                    Ok(*placed)
                } else {
                    Err(Reason::AlreadyExists)
                };
            }
            self.keys.insert(key, (append, result?));
            self.events.extend(events);
            return result;
        };
        if step.seq_no == 0 {
            return Err(Reason::Invalid);
        }
        let session = self.sessions.get_mut(&step.name).filter(|session| session.epochs[0] <= step.epoch);
        let session = session.ok_or(Reason::SessionExpired)?;
        let (last, holds) = (session.appends.len() as u64, session.epochs.last() == Some(&step.epoch));
        if let Some((earlier, answer)) = session.appends.get(step.seq_no as usize - 1) {
            let is_own = earlier.session.as_ref().is_some_and(|earlier| earlier.epoch == step.epoch);
            return match answer {
                _ if last - step.seq_no >= self.trial.client.context.limits().session_results.into() => {
                    Err(UNKNOWN)
                }
                _ if !is_own => Err(if holds { Reason::FailedPrecondition } else { Reason::Fenced }),
                Ok(_) if !is_invalid && earlier.events != append.events => Err(Reason::FailedPrecondition),
                first => *first,
            };
        }
        if !holds || step.seq_no != last + 1 {
            return Err(if holds { Reason::OutOfOrder } else { Reason::Fenced });
        }
        let result = if step.chained && session.halted { Err(Reason::FailedPrecondition) } else { result };
        (session.halted, session.is_fresh) = (result.is_err(), true);
        session.appends.push((append, result));
        if result.is_ok() {
            events.iter().for_each(|event| session.digest.push(event));
            if !session.lasting {
                session.digest = Digest::empty_at(session.digest.end());
            }
            self.events.extend(events);
        }
        result
    }

    async fn compare(&mut self) -> Step {
        let (trial, log, seen) = (self.trial, self.log.target(), self.committed.len());
        let view = trial.view().await?;
        let stored = events_from(&view, &log.name, seen as u64)?;
        self.committed.extend(stored.iter().map(|stored| stored.committed));
        same(
            "the new events",
            &Vec::from_iter(stored.into_iter().map(|it| it.event))[..],
            &self.events[seen..],
        )?;

        let (after, most) = (trial.dice.pick(&["", "", "a"]), trial.dice.pick(&[1, 9]));
        let listed = sessions::list(&view, &log, after, most)?.into_iter().map(|(name, _)| name);
        let names = self.sessions.keys().filter(|name| name.as_str() > after).take(most).cloned();
        same("the list", Vec::from_iter(listed), names.collect())?;
        for name in ["a", "ab"].map(String::from) {
            let found = answer(sessions::lookup(&view, &log, &name))?;
            let session = self.sessions.get_mut(&name);
            let found = unless(found, &[(session.is_none(), Reason::NotFound(Thing::Session))])?;
            let Some((found, session)) = found.zip(session) else { continue };
            same(
                &name,
                (Some(&found.epoch), found.last_seq_no as usize, found.events, found.lasting, found.kind),
                (
                    session.epochs.last(),
                    session.appends.len(),
                    session.digest.end(),
                    session.lasting,
                    Kind::Native,
                ),
            )?;
            if std::mem::take(&mut session.is_fresh) && trial.has_steady_time() {
                trial.just_now("the last use", found.last_used)?;
                let idle_ms = trial.client.context.limits().session_idle_ms;
                same("the end", found.expires(), Some(found.last_used.after_ms(idle_ms)))?;
            }
        }
        Ok(())
    }
}
