//! Timers with every option, scheduled, moved, cancelled and retried.
//!
//! Each is due days ago or days ahead, so it fires at once or never, however wrong a clock is.

use quorlog_core::Command;
use quorlog_core::append::Append;
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::logs::{ArchiveLog, DeclareTrimmed, TrimLog, TrimmedEvents};
use quorlog_core::model::{Condition, Criterion, Event, Position, Query, Timestamp};
use quorlog_core::read::{Budget, View};
use quorlog_core::timers::{
    self, CancelTimer, CarriedTimers, CreateTimer, Created, Cursor, Due, NewTimer, Offsets, PlannedTimer,
    Repeat, ScheduleTimer, Since, Timer, TimerChanges, TimerState, TimerToken, Unless,
};

use super::trial::{DAY_MS, Step, Trial, answer, events_from, same, unless};
use crate::clock::START_MS;
use crate::workload::{Log, events};

const NAMES: [&str; 3] = ["a", "b", "c"];
const KINDS: [&str; 5] = ["v", "w", "x", "y", "z"];
const NOW: Timestamp = Timestamp(START_MS);
const INTERVAL_MS: i64 = 10 * DAY_MS;

/// The one cron expression, and its times before and after the run.
const EACH_JULY: &str = "0 0 1 7 *";
const JULYS: [Timestamp; 2] = [Timestamp(20_635 * DAY_MS), Timestamp(21_000 * DAY_MS)];

struct Model<'a> {
    trial: &'a Trial,
    log: Log,
    /// In the order in which they were scheduled.
    timers: Vec<Timer>,
    /// Each request that has used an id, its timer, and whether that replaced another.
    claims: Vec<(Command, usize, bool)>,
    events: Vec<Event>,
    tail: Position,
    trimmed: TrimmedEvents,
    has_judged: bool,
    archived: bool,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, log) = (&trial.dice, trial.create_log().await?);
    let (timers, claims, events, tail, trimmed, has_judged, archived) = Default::default();
    let mut model = Model { trial, log, timers, claims, events, tail, trimmed, has_judged, archived };
    while trial.goes_on(36).await {
        let (log, seen) = (model.log.target(), model.events.len());
        match dice.roll(..20) {
            _ if trial.steps() == 32 => model.archived = trial.must(ArchiveLog { log }).await?.archived,
            0..2 if !model.claims.is_empty() => match dice.pick(&model.claims).0 {
                Command::CreateTimer(it) => model.create(it).await?,
                Command::ScheduleTimer(it) => {
                    let mut other = it.clone();
                    match dice.roll(..6) {
                        0 => other.due = it.due.after_ms(1),
                        1 => other.event = Some(model.draw_event()),
                        2 => other.replaces = Some("other".into()),
                        _ => {}
                    }
                    model.schedule(other).await?;
                }
                _ => unreachable!("no other request has an id"),
            },
            0..6 => {
                let new = model.draw_timer(dice.chance(70).then(|| dice.pick(&NAMES)), false);
                let planned =
                    PlannedTimer::new(new, |_| Ok(Offsets::default())).expect("the expression is valid");
                model.create(CreateTimer::new(log, planned, model.draw_id())).await?;
            }
            6..12 => {
                let (event, id) = (dice.chance(40).then(|| model.draw_event()), model.draw_id());
                let replaces = dice.chance(85).then(|| model.draw_text());
                let plain = ScheduleTimer::new(log, model.draw_due(), Event::default());
                model.schedule(ScheduleTimer { event, replaces, id, ..plain }).await?;
            }
            12..14 => {
                let token = model.draw_text();
                let found = trial.must(CancelTimer { log, token: token.clone() }).await?;
                same(
                    "the state",
                    found.map(wordless),
                    model.find(&token).map(|at| model.timers[at].state.clone()),
                )?;
                model.stop(&token, TimerState::Cancelled);
            }
            14..18 => model.append().await?,
            _ => model.trim().await?,
        }
        model.compare(seen).await?;
    }
    Ok(())
}

fn wordless(state: TimerState) -> TimerState {
    if matches!(state, TimerState::Parked(_)) { TimerState::Parked(String::new()) } else { state }
}

/// The first time of a timer that starts at `start`.
fn first_time(repeat: &Option<Repeat>, start: Timestamp) -> Timestamp {
    if matches!(repeat, Some(Repeat::Cron { .. })) { JULYS[usize::from(start > JULYS[0])] } else { start }
}

fn end(timer: &mut Timer, state: TimerState) {
    (timer.state, timer.event, timer.unless, timer.repeat) = (state, None, None, None);
}

impl Model<'_> {
    fn head(&self) -> Position {
        Position(self.events.len() as u64)
    }

    fn draw_event(&self) -> Event {
        let event = events::event(&self.trial.client.draw_event());
        Event { kind: self.trial.dice.pick(&KINDS).into(), ..event }
    }

    fn draw_due(&self) -> Timestamp {
        Timestamp(START_MS + DAY_MS * self.trial.dice.pick(&[-305, -25, -1, 1, 1, 2, 5]))
    }

    fn draw_id(&self) -> Option<String> {
        self.trial.dice.chance(50).then(|| format!("id {}", self.trial.dice.roll(..30)))
    }

    /// A name or a token, most often of a timer that waits.
    fn draw_text(&self) -> String {
        let dice = &self.trial.dice;
        let waits = dice.chance(80);
        let timers = Vec::from_iter(self.timers.iter().filter(|timer| !waits || timer.state.is_waiting()));
        match (!timers.is_empty() && dice.chance(90)).then(|| dice.pick(&timers)) {
            // The same number, from another cluster.
            Some(timer) if dice.chance(8) => {
                let mut token = timer.token.to_string();
                let last = token.pop();
                token + if last == Some('1') { "2" } else { "1" }
            }
            Some(timer) => timer.name.clone().filter(|_| dice.chance(50)).unwrap_or(timer.token.to_string()),
            None => dice.pick(&NAMES).into(),
        }
    }

    fn draw_timer(&self, name: Option<&str>, is_carried: bool) -> NewTimer {
        let (dice, tail, head) = (&self.trial.dice, self.tail.0, self.head().0);
        let starts = [0, tail.saturating_sub(1), tail, tail, head.saturating_sub(1), head, head + 1];
        let since = if dice.chance(30) { Since::Scheduled } else { Since::At(Position(dice.pick(&starts))) };
        let criterion = Criterion { kinds: vec![dice.pick(&KINDS).into()], tags: Vec::new() };
        let cron = Repeat::Cron { expression: EACH_JULY.into(), time_zone: String::new() };
        let repeat = dice.pick(&[None, None, Some(Repeat::EveryMs(INTERVAL_MS as u64)), Some(cron)]);
        let is_delayed = !is_carried && !matches!(repeat, Some(Repeat::Cron { .. })) && dice.chance(25);
        NewTimer {
            event: self.draw_event(),
            due: if is_delayed { Due::AfterMs(3 * DAY_MS as u64) } else { Due::At(self.draw_due()) },
            name: name.map(String::from),
            unless: dice.chance(60).then(|| Unless { query: Query { criteria: vec![criterion] }, since }),
            repeat,
        }
    }

    fn find(&self, text: &str) -> Option<usize> {
        self.timers
            .iter()
            .rposition(|timer| timer.name.as_deref() == Some(text) || timer.token.to_string() == text)
    }

    /// Ends the timer `text` if it waits, and gives it as it was.
    fn stop(&mut self, text: &str, state: TimerState) -> Option<Timer> {
        let at = self.find(text).filter(|&at| self.timers[at].state.is_waiting())?;
        let before = self.timers[at].clone();
        end(&mut self.timers[at], state);
        Some(before)
    }

    /// The request that has used `id`, its timer, and whether that replaced another.
    fn claim(&self, id: &Option<String>) -> Option<(&Command, &Timer, bool)> {
        let mut claims =
            self.claims.iter().map(|(command, at, replaced)| (command, &self.timers[*at], *replaced));
        claims.find(|(_, timer, _)| timer.id == *id)
    }

    fn objections(&self, new: &NewTimer) -> [(bool, Reason); 3] {
        let since = match new.unless {
            Some(Unless { since: Since::At(since), .. }) => since,
            _ => self.head(),
        };
        [
            (self.archived, Reason::ReadOnly),
            (since > self.head(), Reason::OutOfRange { head: self.head() }),
            (since < self.tail && self.trimmed != TrimmedEvents::Forget, Reason::Trimmed { tail: self.tail }),
        ]
    }

    fn add(&mut self, timer: Timer, request: Command, replaced: bool) -> Step {
        same("the timers with the new token", self.find(&timer.token.to_string()), None)?;
        self.claims.extend(timer.id.is_some().then_some((request, self.timers.len(), replaced)));
        self.timers.push(timer);
        Ok(())
    }

    /// The timer that `new` becomes at `start`, and whether it replaces another.
    fn begin(&mut self, new: NewTimer, token: TimerToken, start: Timestamp) -> (Timer, bool) {
        let NewTimer { event, name, unless, repeat, .. } = new;
        let replaced = name.as_ref().and_then(|name| self.stop(name, TimerState::Replaced(token))).is_some();
        let unless = unless.map(|Unless { query, since }| Condition {
            query,
            since: Some(if let Since::At(since) = since { since } else { self.head() }),
        });
        self.has_judged |= unless.is_some();
        let (due, state, event) = (first_time(&repeat, start), TimerState::Pending, Some(event));
        (Timer { token, id: None, due, state, event, name, unless, repeat, firings: 0 }, replaced)
    }

    async fn create(&mut self, request: CreateTimer) -> Step {
        let (answer, new) = (self.trial.write(request.clone()).await?, request.planned.timer().clone());
        let (id, request) = (request.id.clone(), Command::from(request));
        if let Some((first, &Timer { token, due, .. }, replaced)) = self.claim(&id) {
            let again = if *first == request {
                Ok(Created { token, replaced, due })
            } else {
                Err(Reason::AlreadyExists)
            };
            return same("the answer to a used id", answer, again);
        }
        let Some(created) = unless(answer, &self.objections(&new))? else { return Ok(()) };
        let start = match new.due {
            Due::At(time) => time,
            Due::AfterMs(ms) => {
                self.trial.view().await?;
                self.trial.just_now("the start of a delay", Timestamp(created.due.0 - ms as i64))?;
                created.due
            }
        };
        let (timer, replaced) = self.begin(new, created.token, start);
        same("the answer", created, Created { due: timer.due, replaced, ..created })?;
        self.add(Timer { id, ..timer }, request, replaced)
    }

    async fn schedule(&mut self, request: ScheduleTimer) -> Step {
        let answer = self.trial.write(request.clone()).await?.map(|it| (it.token, it.replaced));
        let (ScheduleTimer { due, event, replaces, id, .. }, request) =
            (request.clone(), Command::from(request));
        if event.is_none() && replaces.is_none() {
            return same("the answer to a timer with no event", answer, Err(Reason::Invalid));
        }
        if let Some((first, timer, replaced)) = self.claim(&id) {
            let again =
                if *first == request { Ok((timer.token, replaced)) } else { Err(Reason::AlreadyExists) };
            return same("the answer to a used id", answer, again);
        }
        let old = replaces.as_ref().and_then(|text| self.find(text));
        let has_event = event.is_some() || old.is_some_and(|old| self.timers[old].state.is_waiting());
        let objections = [(self.archived, Reason::ReadOnly), (!has_event, Reason::NotFound(Thing::Timer))];
        let Some((token, replaced)) = unless(answer, &objections)? else { return Ok(()) };
        let old = replaces.and_then(|text| self.stop(&text, TimerState::Replaced(token)));
        same("whether it has replaced a timer", replaced, old.is_some())?;
        let (kept, name, unless, repeat) =
            old.map(|old| (old.event, old.name, old.unless, old.repeat)).unwrap_or_default();
        let (due, state, event) = (first_time(&repeat, due), TimerState::Pending, event.or(kept));
        self.add(Timer { token, id, due, state, event, name, unless, repeat, firings: 0 }, request, replaced)
    }

    /// Its timers have names of their own, by which the model learns their tokens.
    async fn append(&mut self) -> Step {
        let (trial, log, event) = (self.trial, self.log.target(), self.draw_event());
        let names = trial.dice.shuffled(NAMES).into_iter().take(trial.dice.below(4));
        let schedule = Vec::from_iter(names.map(|name| self.draw_timer(Some(name), true)));
        let cancel = Vec::from_iter((0..trial.dice.below(3)).map(|_| self.draw_text()));
        let changes = TimerChanges { cancel: cancel.clone(), schedule: schedule.clone() };
        let last = (self.has_judged && self.head() > self.tail && trial.dice.chance(15))
            .then(|| Position(self.head().0 - 1));
        let append = Append {
            timers: CarriedTimers::plan(changes, |_| Ok(Offsets::default())),
            condition: last.map(|last| Condition { query: Query::all(), since: Some(last) }),
            ..Append::new(log.clone(), vec![event.clone()])
        };
        let mut objections = Vec::from_iter(schedule.iter().flat_map(|new| self.objections(new)));
        objections.extend(last.map(|position| (true, Reason::ConditionNotMet { position })));
        objections.push((self.archived, Reason::ReadOnly));
        if unless(trial.write(append.clone()).await?, &objections)?.is_none() {
            return Ok(());
        }
        self.events.push(event);
        for text in cancel {
            self.stop(&text, TimerState::Cancelled);
        }
        let view = trial.view().await?;
        for new in schedule {
            let (Some(name), Due::At(start)) = (&new.name, new.due) else { unreachable!("it is drawn so") };
            let token = timers::get(&view, &log, name)?.token;
            let (timer, replaced) = self.begin(new, token, start);
            self.add(timer, append.clone().into(), replaced)?;
        }
        Ok(())
    }

    async fn trim(&mut self) -> Step {
        let (trial, log) = (self.trial, self.log.target());
        let below = Position(trial.dice.roll(self.tail.0..=self.head().0));
        let is_undeclared = below > self.tail && self.has_judged && self.trimmed == TrimmedEvents::Undeclared;
        let trim = TrimLog { log: log.clone(), below };
        if unless(trial.write(trim.clone()).await?, &[(is_undeclared, Reason::FailedPrecondition)])?.is_none()
        {
            self.trimmed =
                trial.dice.pick(&[TrimmedEvents::Count, TrimmedEvents::Count, TrimmedEvents::Forget]);
            trial.must(DeclareTrimmed { log, trimmed: self.trimmed }).await?;
            trial.must(trim).await?;
        }
        self.tail = below;
        Ok(())
    }

    /// The timers that wait, in the order in which they fire.
    fn waiting(&self) -> Vec<usize> {
        let mut waiting =
            Vec::from_iter((0..self.timers.len()).filter(|&at| self.timers[at].state.is_waiting()));
        waiting.sort_by_key(|&at| self.timers[at].due);
        waiting
    }

    fn fire(&mut self, at: usize) {
        let (head, timer) = (self.head(), &mut self.timers[at]);
        if let Some(Condition { query, since: Some(since) }) = &timer.unless {
            if *since < self.tail && self.trimmed != TrimmedEvents::Forget {
                timer.state = TimerState::Parked(String::new());
                return;
            }
            let mut searched = since.0.max(self.tail.0)..head.0;
            if let Some(found) = searched.find(|&position| query.matches(&self.events[position as usize])) {
                return end(timer, TimerState::Skipped(Position(found)));
            }
        }
        self.events.extend(timer.event.clone());
        timer.firings += 1;
        match timer.repeat {
            Some(Repeat::EveryMs(_)) => {
                timer.due.0 += ((NOW.0 - timer.due.0) / INTERVAL_MS + 1) * INTERVAL_MS
            }
            Some(Repeat::Cron { .. }) => timer.due = JULYS[1],
            None => end(timer, TimerState::Fired(head)),
        }
    }

    /// Waits for the timers that are due. Views have shown the first `seen` events.
    async fn compare(&mut self, seen: usize) -> Step {
        let (trial, log, appended) = (self.trial, self.log.target(), self.events.len());
        let is_due = |timer: &Timer| timer.state == TimerState::Pending && timer.due < NOW;
        let due = Vec::from_iter(self.waiting().into_iter().filter(|&at| is_due(&self.timers[at])));
        let mut view = trial.view().await?;
        for &at in &due {
            while is_due(&timers::get(&view, &log, &self.timers[at].token.to_string())?) {
                trial.client.context.sleep_ms(5).await;
                view = trial.view().await?;
            }
            self.fire(at);
        }
        let stored =
            Vec::from_iter(events_from(&view, &log.name, seen as u64)?.into_iter().map(|it| it.event));
        for (expected, fired) in self.events[appended..].iter_mut().zip(stored.iter().skip(appended - seen)) {
            trial.just_now("the time of firing", fired.timestamp)?;
            expected.timestamp = fired.timestamp;
        }
        same("the new events", &stored[..], &self.events[seen..])?;

        let some = self.timers.iter().rev().enumerate().filter(|(age, _)| *age < 3 || trial.dice.chance(15));
        let texts = some.map(|(_, timer)| timer.token.to_string()).chain(NAMES.map(String::from));
        for text in texts {
            let found =
                answer(timers::get(&view, &log, &text))?.map(|it| Timer { state: wordless(it.state), ..it });
            let expected = self.find(&text).map(|at| self.timers[at].clone());
            same(&text, found, expected.ok_or(Reason::NotFound(Thing::Timer)))?;
        }
        self.compare_list(&view)
    }

    fn compare_list(&self, view: &View) -> Step {
        let waiting = Vec::from_iter(self.waiting().into_iter().map(|at| self.timers[at].clone()));
        let pending = waiting.iter().filter(|timer| timer.state == TimerState::Pending).count();
        let (events, bytes) = self.trial.dice.pick(&[(2, usize::MAX), (99, usize::MAX), (99, 0)]);
        let (mut rest, mut cursor) = (&waiting[..], None);
        loop {
            let page = timers::list(view, &self.log.target(), cursor, Budget { events, bytes })?;
            same(
                "the counts",
                [page.pending, page.parked],
                [pending, waiting.len() - pending].map(|it| it as u64),
            )?;
            let found =
                Vec::from_iter(page.timers.into_iter().map(|it| Timer { state: wordless(it.state), ..it }));
            let expected;
            (expected, rest) = rest.split_at(rest.len().min(if bytes == 0 { 1 } else { events }));
            same(
                "a page, and whether it is the last",
                (&found[..], page.next.is_none()),
                (expected, rest.is_empty()),
            )?;
            let Some(next) = page.next else { return Ok(()) };
            same("a cursor", Cursor::parse(&next.to_string()), Ok(next))?;
            cursor = Some(next);
        }
    }
}
