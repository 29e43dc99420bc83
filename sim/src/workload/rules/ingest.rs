//! An agent's or an edge's records: repeats, gaps, new lives, late records of the life before, and those that are set aside.

use std::cmp::Reverse;

use quorlog_core::append::Append;
use quorlog_core::edges::{Declaration, RegisterEdge, ResetEdge};
use quorlog_core::failure::Reason;
use quorlog_core::ingest::{Chain, Mark, OpenAgent, OpenTopic, Progress, Record, StoreRecords};
use quorlog_core::limits::Limits;
use quorlog_core::logs::{ArchiveLog, LogRef};
use quorlog_core::model::{Envelope, Event, Timestamp};
use quorlog_core::read::View;
use quorlog_core::schemas::{AddVersion, EnforceSubject, SchemaType};
use quorlog_core::sessions::{self, DeleteSession, OpenSession, SessionStep};

use super::trial::{Step, Trial, answer, events_from, same, unless};

const REASON_KEY: &str = "quorlog.rejected_reason";
const PART_KEY: &str = "quorlog.rejected_part";

type Sent = (Mark, Event);

fn rank(mark: Mark) -> (u64, Reverse<u64>) {
    (mark.number, Reverse(mark.following))
}

#[derive(Clone, Default)]
struct Life {
    earlier: u64,
    /// Of the records of this life and those before it.
    latest: Timestamp,
    records: Vec<Sent>,
    /// How many of the oldest records are not remembered, but for the first.
    forgotten: usize,
}

impl Life {
    fn began(&self) -> Timestamp {
        self.records.first().map_or(Timestamp(0), |(_, event)| event.timestamp)
    }

    fn is_passed_by(&self, mark: Mark) -> bool {
        self.records.last().is_none_or(|(last, _)| rank(mark) > rank(*last))
    }

    /// Whether it has had this very record, if it remembers one with that mark.
    fn has_had(&self, (mark, event): &Sent, is_edge: bool) -> Option<bool> {
        let (_, had) =
            self.records[self.forgotten..].iter().chain(self.records.first()).find(|(had, _)| had == mark)?;
        Some(
            (had.timestamp, &had.payload) == (event.timestamp, &event.payload)
                && (!is_edge || had.metadata == event.metadata),
        )
    }
}

/// A session, from its start to its deletion or its reset.
#[derive(Clone, Default)]
struct Session {
    present: Life,
    previous: Option<Life>,
    progress: Progress,
    events: u64,
    batches: u64,
}

impl Session {
    /// How many lives came before that of the record, unless it is a repeat.
    fn take(&mut self, record: &Sent, is_edge: bool) -> Option<u64> {
        let (mark, time, began) = (record.0, record.1.timestamp, self.present.began());
        let previous = self.previous.as_ref().filter(|previous| previous.began() != began);
        if previous.is_some_and(|previous| previous.has_had(record, is_edge) == Some(true)) {
            return None;
        }
        let is_late = previous.is_some_and(|it| it.is_passed_by(mark) && it.latest <= time && time < began);
        if !is_late && !self.present.is_passed_by(mark) {
            let Life { earlier, latest, ref records, forgotten } = self.present;
            let is_passed_over = mark.number == 0 || rank(mark) > rank(records[forgotten].0);
            if self.present.has_had(record, is_edge).unwrap_or(time <= latest && !is_passed_over) {
                return None;
            }
            let next = Life { earlier: earlier + 1, latest, ..Life::default() };
            self.previous = Some(std::mem::replace(&mut self.present, next));
            self.progress.restarts += 1;
        }
        let life = self.previous.as_mut().filter(|_| is_late).unwrap_or(&mut self.present);
        life.latest = life.latest.max(time);
        life.records.push(record.clone());
        Some(life.earlier)
    }
}

struct Model<'a> {
    trial: &'a Trial,
    log: LogRef,
    is_edge: bool,
    /// Whether the log takes only UTF-8.
    enforces: bool,
    session: Session,
    sent: Vec<Sent>,
    /// The heads of the log, and of the one beside it.
    heads: [u64; 2],
    takes_rejected: bool,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, name) = (&trial.dice, &trial.name);
    // An agent's session could expire.
    let (is_edge, enforces) = (trial.forgets_soon() || dice.chance(30), dice.chance(40));
    let log = LogRef::or_create(format!("/{name}/records"));
    if is_edge {
        let topics = vec![Declaration { topic: log.name.clone(), subject: None }];
        trial.must(RegisterEdge { edge: name.clone(), topics }).await?;
    }
    if enforces {
        trial.must(AddVersion::new(name, SchemaType::String, "", None)).await?;
        trial.must(EnforceSubject { log: log.clone(), subject: name.clone() }).await?;
    }
    let (session, sent, heads) = Default::default();
    let mut model =
        Model { trial, log: log.clone(), is_edge, enforces, session, sent, heads, takes_rejected: true };
    let mut chain = model.open(None).await?;
    while trial.goes_on(28).await {
        let session = chain.session().to_owned();
        match dice.roll(..30) {
            0..2 => {
                let next = model.open(Some(session)).await?;
                model.refuse(std::mem::replace(&mut chain, next), Reason::Fenced).await?;
            }
            2..4 => {
                let Session { present, batches, .. } = std::mem::take(&mut model.session);
                if is_edge {
                    trial.must(ResetEdge { edge: name.clone(), topic: None }).await?;
                    model.session.present.earlier = present.earlier + u64::from(batches > 0);
                } else {
                    trial.must(DeleteSession { log: log.clone(), name: session.clone() }).await?;
                }
                let next = model.open(Some(session)).await?;
                model.refuse(std::mem::replace(&mut chain, next), Reason::SessionExpired).await?;
            }
            4 => {
                let mut ahead = chain.clone();
                batch(trial, &mut ahead, &[]);
                model.refuse(ahead, Reason::OutOfOrder).await?;
            }
            5 => {
                let (name, seq_no) = (session.clone(), model.session.batches + 1);
                let step = SessionStep { name, epoch: chain.epoch(), seq_no, chained: false };
                let append =
                    Append { session: Some(step), ..Append::new(log.clone(), vec![Event::default()]) };
                same(
                    "an append in a session of records",
                    trial.write(append).await?,
                    Err(Reason::FailedPrecondition),
                )?;
                let opened =
                    trial.write(OpenSession { log: log.clone(), name: session, lasting: false }).await?;
                same("an opening through another door", opened, Err(Reason::FailedPrecondition))?;
            }
            6 if model.heads[1] > 0 => {
                trial.must(ArchiveLog { log: LogRef::existing(model.rejected_log()) }).await?;
                model.takes_rejected = false;
            }
            _ => model.store(&mut chain).await?,
        }
    }
    Ok(())
}

/// One batch with all of `records`.
fn batch(trial: &Trial, chain: &mut Chain, records: &[Sent]) -> StoreRecords {
    let limits =
        Limits { batch_bytes: usize::MAX, append_bytes: usize::MAX, ..trial.client.context.limits().clone() };
    let records = records.iter().map(|(mark, event)| Record::new(*mark, event.clone()));
    chain.next_batch(&mut records.peekable(), &limits)
}

impl Model<'_> {
    fn rejected_log(&self) -> String {
        format!("{}.rejected", self.log.name)
    }

    async fn open(&self, session: Option<String>) -> Step<Chain> {
        let chain = match self.is_edge {
            true => self.trial.must(OpenTopic { topic: self.log.name.clone() }).await?,
            false => self.trial.must(OpenAgent { log: self.log.clone(), session }).await?,
        };
        same("the mark", chain.found(), self.session.progress.mark).map(|()| chain)
    }

    async fn refuse(&self, mut chain: Chain, reason: Reason) -> Step {
        let held = answer(chain.check_held(&self.trial.view().await?))?;
        unless(held, &[(reason != Reason::OutOfOrder, reason)])?;
        let batch = batch(self.trial, &mut chain, &[self.draw(&self.session)]);
        same("a batch out of turn", self.trial.write(batch).await?, Err(reason))
    }

    fn draw(&self, Session { present, previous, .. }: &Session) -> Sent {
        let (dice, limit) = (&self.trial.dice, self.trial.client.context.limits().event_bytes);
        let (last, latest) = (present.records.last().map(|(mark, _)| *mark), present.latest.0.max(100));
        let highest = last.map_or(0, |last| last.number);
        let (mark, time) = match (dice.roll(..20), last, previous) {
            (0..5, ..) if !self.sent.is_empty() => {
                let (mark, mut event) =
                    dice.pick(&self.sent[self.sent.len().saturating_sub(dice.pick(&[2, 6, 99]))..]);
                match dice.roll(..10) {
                    0 => event.timestamp.0 -= 1,
                    1 => event.payload.push(b'!'),
                    2 => drop(event.metadata.insert("key".into(), "other".into())),
                    3 => {
                        event.metadata =
                            event.metadata.into_values().map(|value| ("other".into(), value)).collect()
                    }
                    _ => {}
                }
                return (mark, event);
            }
            (5..7, ..) => (Mark::of(dice.roll(..=highest)), latest + dice.pick(&[-1, 0, 1, 3])),
            (7..10, _, Some(previous)) => {
                let (highest, began) =
                    (previous.records.last().map_or(0, |(mark, _)| mark.number), present.began().0);
                (
                    Mark::of(highest + dice.pick(&[0, 1, 1])),
                    dice.pick(&[previous.latest.0 - 1, previous.latest.0, began - 1, began]),
                )
            }
            (_, Some(Mark { number, following: more @ 1.. }), _) => {
                (Mark { number, following: more - 1 }, latest)
            }
            _ => {
                let number = last.map_or(0, |_| highest + 1) + dice.pick(&[0, 0, 1]);
                (
                    Mark { number, following: if self.is_edge { dice.pick(&[0, 0, 0, 2]) } else { 0 } },
                    latest + dice.pick(&[-2, 0, 1]),
                )
            }
        };
        let mut event = Event {
            id: format!("record:{}", mark.number),
            timestamp: Timestamp(time),
            routing_key: "route".into(),
            metadata: [("key".into(), "value".into())].into(),
            payload: vec![dice.pick(b"aabbcc\xff")],
            envelope: Some(Envelope { door: "door".into(), bytes: "sealed".into() }),
            ..Event::default()
        };
        let filler = |bytes: usize| (0..bytes).map(|at| char::from(b'a' + (at % 23) as u8));
        match dice.roll(..100) {
            0 => drop(event.metadata.insert("large".into(), filler(limit).collect())),
            1..3 => {
                let bytes = limit - event.size_bytes() + dice.pick(&[0, 1, limit]);
                event.payload.extend(filler(bytes).map(|letter| letter as u8));
            }
            _ => {}
        }
        (mark, event)
    }

    async fn store(&mut self, chain: &mut Chain) -> Step {
        let (trial, limit) = (self.trial, self.trial.client.context.limits().event_bytes);
        let (mut session, mut records, mut stored, mut rejected) =
            (self.session.clone(), Vec::new(), Vec::new(), Vec::new());
        for _ in 0..trial.dice.pick(&[0, 1, 1, 2, 4, 6]) {
            let record = self.draw(&session);
            records.push(record.clone());
            self.sent.extend((record.1.size_bytes() < limit / 2).then(|| record.clone()));
            let (taken, (_, mut event)) = (session.take(&record, self.is_edge), record);
            let Some(earlier) = taken else { continue };
            event.id.extend((earlier > 0).then(|| format!("@{}", earlier + 1)));
            let fits = event.size_bytes() <= limit && !(self.enforces && event.payload.contains(&0xff));
            if fits { &mut stored } else { &mut rejected }.push(event);
        }
        let mut next = chain.clone();
        let answer = trial.write(batch(trial, &mut next, &records)).await?;
        if let Some(progress) =
            unless(answer, &[(!rejected.is_empty() && !self.takes_rejected, Reason::ReadOnly)])?
        {
            let (mark, total) =
                (session.present.records.last().map(|(mark, _)| *mark), &mut session.progress);
            let (skipped, restarts) = (
                records.len() - stored.len() - rejected.len(),
                total.restarts - self.session.progress.restarts,
            );
            same(
                "the answer",
                progress,
                Progress { mark, skipped: skipped as u64, rejected: rejected.len() as u64, restarts },
            )?;
            (total.mark, total.skipped, total.rejected) =
                (mark, total.skipped + progress.skipped, total.rejected + progress.rejected);
            (session.events, session.batches) = (session.events + stored.len() as u64, session.batches + 1);
            for life in session.previous.iter_mut().chain([&mut session.present]).filter(|_| !self.is_edge) {
                life.forgotten = life.records.len().saturating_sub(1);
            }
            (self.session, *chain) = (session, next.clone());
        } else {
            (stored, rejected) = Default::default();
        }

        let view = trial.view().await?;
        let found = sessions::lookup(&view, &self.log, &chain.session().to_owned())?;
        let Session { progress, events, batches, .. } = self.session;
        same("the session", (found.progress, found.events, found.last_seq_no), (progress, events, batches))?;
        same("whether it never expires", found.expires().is_none(), self.is_edge)?;
        if *chain == next {
            trial.just_now("the last use", found.last_used)?;
        }
        same("the new events", self.new_events(&view, 0)?, stored)?;
        let mut parts = self.new_events(&view, 1)?.into_iter();
        rejected.into_iter().try_for_each(|record| compare_parts(&mut parts, record, limit))?;
        same("a further rejected event", parts.next(), None)
    }

    fn new_events(&mut self, view: &View, which: usize) -> Step<Vec<Event>> {
        let stored =
            events_from(view, &[self.log.name.clone(), self.rejected_log()][which], self.heads[which])?;
        self.heads[which] += stored.len() as u64;
        Ok(stored.into_iter().map(|stored| stored.event).collect())
    }
}

/// Takes the events that stand for `record` off `parts`.
fn compare_parts(parts: &mut impl Iterator<Item = Event>, mut record: Event, limit: usize) -> Step {
    let (mut joined, mut number, mut count) = (None::<Event>, 0, 1);
    while number < count
        && let Some(mut part) = parts.next()
    {
        number += 1;
        same(
            "whether a part fits and has a reason",
            (part.size_bytes() <= limit, part.metadata.remove(REASON_KEY).is_some()),
            (true, true),
        )?;
        let label = part.metadata.remove(PART_KEY);
        count = label.as_ref().and_then(|label| label.strip_prefix("1/")?.parse().ok()).unwrap_or(count);
        same("a part", (&part.id, label), (&record.id, (count > 1).then(|| format!("{number}/{count}"))))?;
        match &mut joined {
            Some(first) => first.payload.extend(part.payload),
            None => joined = Some(part),
        }
    }
    if record.size_bytes() - record.payload.len() > limit {
        let metadata =
            record.metadata.into_iter().flat_map(|(key, value)| [key.into_bytes(), value.into_bytes()]);
        let fields = [record.payload, record.routing_key, record.envelope.unwrap_or_default().bytes]
            .into_iter()
            .chain(metadata);
        let payload = fields
            .flat_map(|field| [format!("{}:", field.len()).into_bytes(), field, vec![b',']])
            .flatten()
            .collect();
        let content_type = "application/x-netstrings".into();
        record =
            Event { id: record.id, timestamp: record.timestamp, content_type, payload, ..Event::default() };
    }
    same("a rejected record", joined, Some(record))
}
