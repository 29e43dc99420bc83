//! A lone node against a plain model of its logs.
//!
//! The calendar moves only when a step says so, and the model knows every stamp. Most nodes put their background
//! jobs off for as long as they can, so reads meet several sets of changes that wait for their checkpoints.

mod draw;
mod erasing;
mod files;
mod model;
mod place;
mod reads;

use std::cell::Cell;
use std::collections::BTreeSet;

use quorlog_core::erasure::{ErasedEvents, PurgeLog, Purging};
use quorlog_core::limits::Limits;
use quorlog_core::logs::REVIEW_PAUSE_MS;
use quorlog_core::model::Timestamp;
use quorlog_core::node::{Config, Timing};
use quorlog_core::read::View;
use quorlog_core::tokens::{CreateToken, Grant, RevokeToken, Right, SecretHash};
use quorlog_core::{Command, Request, TakeCheckpoint, Version, membership};

use self::draw::{Draw, NAMES, REJECTED};
use self::files::Backups;
use self::model::Model;
use self::reads::{Reading, Subscriber, judged};
use super::cluster::{Cluster, Host, TIMING};
use super::{Verdict, require, same};
use crate::secrets::Secrets;
use crate::{Dice, observer, plan};

const STEP_COUNT: usize = 64;

type Step = fn(&mut Run) -> Verdict;

/// Each kind of step, with its usual weight.
const STEPS: &[(&str, usize, Step)] = &[
    ("an append", 12, |run| run.command(|draw| draw.append(0))),
    ("a conditional append", 6, |run| run.command(|draw| draw.append(100))),
    ("a change of tags", 6, |run| run.command(|draw| draw.retag())),
    ("a burst of writes", 3, Run::burst),
    ("a change to the catalog", 8, |run| run.command(|draw| draw.manage())),
    ("a policy", 3, |run| run.command(|draw| draw.retain())),
    ("an erasure", 4, Run::erase),
    ("a change of a token", 1, Run::change_token),
    ("a checkpoint", 4, |run| run.cluster.change(0, TakeCheckpoint).map(drop)),
    ("a wait", 6, Run::wait),
    ("a purge", 1, Run::purge),
    ("a restart", 1, Run::restart),
    ("a backup", 2, Run::back_up),
    ("a restore", 1, Run::restore),
    ("a recovery", 1, Run::recover),
];

struct Run {
    dice: Dice,
    cluster: Cluster,
    model: Model,
    /// The log that the present step is about.
    name: String,
    last_number: Cell<u64>,
    /// A scan that stands still over several steps.
    slow_read: Option<Reading>,
    subscribers: Vec<Subscriber>,
    backups: Backups,
}

pub(super) fn run(dice: &Dice) -> Verdict<usize> {
    let mut run = Run::start(dice)?;
    let weighted = STEPS.iter().flat_map(|step| std::iter::repeat_n(step, step.1 * dice.pick(&[1, 1, 1, 3])));
    let steps = Vec::from_iter(weighted);
    for number in 0..STEP_COUNT {
        let (name, _, step) = dice.pick(&steps);
        run.choose_log();
        if *observer::VERBOSE {
            println!("step {number} is {name}, with the log {:?}", run.name);
        }
        step(&mut run).and_then(|()| run.read()).map_err(|why| format!("at step {number}, {name}: {why}"))?;
    }
    reads::whole(&run.model, &run.view()?)?;
    run.finish_with_files().map(|()| STEP_COUNT)
}

impl Run {
    fn start(dice: &Dice) -> Verdict<Self> {
        let limits = Limits {
            event_bytes: 600,
            append_bytes: 16 << 10,
            tags_per_event: dice.pick(&[3, 3, 11]),
            criteria_per_query: 10,
            logs: dice.pick(&[3, 5]),
            page_bytes: 512,
            reserve_bytes: 0,
            ..Limits::default()
        };
        let (limits, has_first_format) = (plan::draw_sizes(limits, dice), dice.chance(20));
        let mut cluster = Cluster::new(dice);
        cluster.calendar_runs = false;
        cluster.add(Config {
            limits: limits.clone(),
            timing: Timing { stall_ms: u32::MAX.into(), ..TIMING },
            version: if has_first_format { Version::FIRST } else { Version::NEWEST },
            ..Config::alone("lone", 0)
        });
        if dice.chance(70) {
            cluster.hosts[0].runs = |job| job.is_urgent() || job.keeps_wal();
            cluster.hosts[0].is_lazy = true;
        }
        cluster.start(0)?;
        cluster.until_ready()?;
        let (id, now) = (membership::cluster_id(&cluster.hosts[0].view()?)?, cluster.now.wall);
        let model = Model { limits, cluster: id, now, has_first_format, ..Model::default() };
        let (name, last_number, slow_read, subscribers, backups) = Default::default();
        Ok(Self { dice: dice.clone(), cluster, model, name, last_number, slow_read, subscribers, backups })
    }

    fn host(&mut self) -> &mut Host {
        &mut self.cluster.hosts[0]
    }

    fn view(&self) -> Verdict<View> {
        self.cluster.hosts[0].view()
    }

    fn choose_log(&mut self) {
        if self.name.is_empty() || self.dice.chance(25) {
            let existing = self.dice.shuffled(self.model.logs.keys()).pop().filter(|_| self.dice.chance(60));
            self.name = existing.map_or(self.dice.pick(&NAMES), |name| name).to_owned();
        }
    }

    fn draw(&self) -> Draw<'_> {
        Draw { dice: &self.dice, model: &self.model, name: self.name.clone(), last_number: &self.last_number }
    }

    fn command(&mut self, draw: fn(&Draw) -> Command) -> Verdict {
        self.commands(vec![draw(&self.draw())])
    }

    /// Writes of events to one log keep their order, however much work each needs before it is proposed.
    fn burst(&mut self) -> Verdict {
        let draw = self.draw();
        let commands = (0..4).map(|_| if self.dice.chance(30) { draw.retag() } else { draw.append(50) });
        self.commands(commands.collect())
    }

    fn commands(&mut self, commands: Vec<Command>) -> Verdict {
        let ids = Vec::from_iter(commands.iter().map(|command| self.cluster.submit(0, command.clone())));
        for (id, command) in ids.into_iter().zip(&commands) {
            let (found, expected) = (self.cluster.answer(id)?, self.model.apply(command).map_err(Some));
            same("the answer", found, expected)
                .map_err(|why| format!("{why}, for {:.1500}", format!("{command:?}")))?;
        }
        Ok(())
    }

    fn erase(&mut self) -> Verdict {
        self.finish_slow_read()?;
        let erasure = self.draw().erasure();
        let mut found = Ok(ErasedEvents::default());
        let planned = judged(erasure.clone().plan(&self.view()?, &self.model.limits))?;
        for first in planned.inspect_err(|reason| found = Err(Some(*reason))).unwrap_or_default() {
            let mut next = Some(first);
            while let (Some(step), Ok(sum)) = (next.take(), &mut found) {
                let rehearsed = step.rehearse(&self.view()?)?;
                match self.cluster.write(0, step.clone())? {
                    Ok(outcome) => same("the answer that a dry run foretold", outcome, rehearsed.into())?,
                    Err(reason) => {
                        found = Err(reason);
                        break;
                    }
                }
                let ErasedEvents { events, untagged, unchanged, .. } = rehearsed;
                (sum.events, sum.untagged, sum.unchanged) =
                    (sum.events + events, sum.untagged + untagged, sum.unchanged + unchanged);
                next = step.advance(rehearsed);
            }
        }
        same(format_args!("the result of {erasure:?}"), found, self.model.erase(&erasure).map_err(Some))
    }

    fn change_token(&mut self) -> Verdict {
        let name = self.dice.pick(&["one", "two"]).to_owned();
        if self.model.tokens.remove(&name).is_some() {
            return self.cluster.change(0, RevokeToken { name }).map(drop);
        }
        let number = self.dice.roll(..);
        self.model.tokens.insert(name.clone(), number);
        let (secret, grants) = (SecretHash::of(&number.to_string()), vec![Grant::new(Right::Admin, "*")]);
        self.cluster.change(0, CreateToken { name, secret, grants }).map(drop)
    }

    /// Lets every job run, also those that wait for a tick.
    fn finish_jobs(&mut self) {
        for _ in 0..3 {
            self.cluster.tick();
            while self.cluster.run_late_job() {}
        }
    }

    fn wait(&mut self) -> Verdict {
        let until_expiry = self.draw().log().and_then(|log| {
            let expires = log.events().next()?.committed.after_ms(log.info.retention.max_age_ms?);
            u64::try_from(expires.0 - self.model.now.0 - self.dice.pick(&[0, 0, 1])).ok()
        });
        let ms = until_expiry
            .filter(|_| self.dice.chance(50))
            .unwrap_or(self.dice.pick(&[1, 400, 600, 1000, 2500]));
        self.finish_slow_read()?;
        self.cluster.leap(ms, ms as i64);
        self.finish_jobs();
        self.follow_reviews()?;
        if ms >= REVIEW_PAUSE_MS { self.check_space() } else { Ok(()) }
    }

    /// Moves the model to the present time. A log may exceed its policy only for the pause between two reviews.
    fn follow_reviews(&mut self) -> Verdict {
        let (view, now) = (self.view()?, self.cluster.now.wall);
        let before: Timestamp = std::mem::replace(&mut self.model.now, now);
        for (name, log) in &mut self.model.logs {
            let (found, due) = (view.require_span(log.info.uid.log)?.tail, log.policy_tail(now));
            let since = log.exceeds_since.take().unwrap_or(before);
            if found != due && found == log.info.tail && now < since.after_ms(REVIEW_PAUSE_MS) {
                log.exceeds_since = Some(since);
            } else {
                same(format_args!("the tail of {name:?} under {:?}", log.info.retention), found, due)?;
                log.trim(due);
            }
        }
        Ok(())
    }

    fn purge(&mut self) -> Verdict {
        self.finish_slow_read()?;
        let answer = self.cluster.write(0, PurgeLog { name: self.name.clone() })?.map(PurgeLog::answer);
        same("the refusal", answer.err(), self.model.check_format().err().map(Some))?;
        let Ok(Purging::Requested(index)) = answer else {
            return require(answer.is_err(), "it is unfinished");
        };
        self.cluster.until("the purge", |cluster| {
            let status = cluster.hosts[0].status().ok().and_then(|status| status.purge_status(index));
            status.is_some_and(|status| !status.purged.is_empty())
        })?;
        let logs = [self.name.clone(), self.name.clone() + REJECTED].map(|name| self.model.logs.get(&name));
        let trimmed = logs.into_iter().flatten().flat_map(|log| &log.trimmed_secrets);
        self.check_gone(trimmed.chain(&self.model.dead_secrets))
    }

    fn check_gone<'a>(&self, numbers: impl IntoIterator<Item = &'a u64>) -> Verdict {
        let mut secrets = Secrets::default();
        secrets.add(numbers.into_iter().copied());
        same(
            "the file with a purged secret",
            self.cluster.hosts[0].disk.lock().search(|bytes| secrets.find(bytes)),
            None,
        )
    }

    fn stop(&mut self) -> Verdict {
        self.finish_slow_read().map(|()| self.host().lose_power())
    }

    /// Starts the node on the newest release.
    fn start_again(&mut self) -> Verdict {
        (self.host().config.version, self.model.has_first_format) = (Version::NEWEST, false);
        self.cluster.start(0)?;
        self.cluster.until_ready()?;
        self.finish_jobs();
        self.follow_reviews()?;
        reads::whole(&self.model, &self.view()?)
    }

    fn restart(&mut self) -> Verdict {
        self.stop()?;
        self.start_again()
    }

    fn finish_slow_read(&mut self) -> Verdict {
        self.slow_read.take().map_or(Ok(()), |reading| reading.finish(&self.view()?, &self.dice))
    }

    /// Reading unpacks events and files postings, so it is left out after some steps.
    fn read(&mut self) -> Verdict {
        if self.dice.chance(20) {
            self.cluster.run_late_job();
        }
        if self.dice.chance(30) {
            return Ok(());
        }
        let view = self.view()?;
        let raised = self.host().signals.replace(BTreeSet::new());
        for subscriber in std::mem::take(&mut self.subscribers) {
            self.subscribers.extend(subscriber.catch_up(&self.model, &view, raised.as_ref(), &self.dice)?);
        }
        if self.dice.chance(25) {
            self.subscribers.truncate(2);
            let subscriber = Subscriber::begin(&self.draw(), &view)?;
            self.subscribers.splice(..0, subscriber);
        }
        reads::sample(&self.draw(), &view)?;
        match Reading::begin(&self.draw(), &view)? {
            Some(reading) if self.dice.chance(30) => {
                self.finish_slow_read().map(|()| self.slow_read = Some(reading))
            }
            Some(reading) => reading.finish(&view, &self.dice),
            None => Ok(()),
        }
    }
}
