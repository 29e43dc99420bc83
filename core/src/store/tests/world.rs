//! A store and its model, changed together by a seeded generator.

use std::sync::Arc;

use fastrand::Rng;
use quickcheck::{Gen, QuickCheck};

use super::disk::TestDisk;
use super::model::{self, KEYS, Model, ModelLog, Note};
use crate::codec::Version;
use crate::disk::Files;
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::model::{Event, LogId, Position, StoredEvent, Timestamp, Uptime};
use crate::store::{Store, StoreDone, StoreJob};

/// With this, a store is busy at some times and quiet at others.
const MS_PER_ENTRY: u64 = 3000;

/// Checks `property` on the same `cases` seeds in every run.
pub fn for_seeds(cases: u64, property: fn(u64)) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(cases).quickcheck(property);
}

pub struct World {
    pub disk: Arc<TestDisk>,
    pub files: Files,
    pub store: Store,
    pub model: Model,
    /// Decides the changes, and nothing else, so that worlds of one seed go through the same states.
    changes: Rng,
    jobs: Vec<StoreJob>,
    done: Vec<StoreDone>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut world = Self { changes: Rng::with_seed(seed), ..Self::with_limits(&Limits::tiny()) };
        world.store.set_version(if seed.is_multiple_of(4) { Version::FIRST } else { Version::NEWEST });
        world
    }

    pub fn with_limits(limits: &Limits) -> Self {
        let disk = Arc::new(TestDisk::default());
        let files = Files::new(disk.clone());
        let (store, changes) = (Store::open(files.clone(), limits).unwrap(), Rng::with_seed(0));
        Self { disk, files, store, model: Model::default(), changes, jobs: Vec::new(), done: Vec::new() }
    }

    /// A world after `checkpoints` rounds of [`World::advance`].
    pub fn grown(seed: u64, checkpoints: usize) -> Self {
        let mut world = Self::new(seed);
        (0..checkpoints).for_each(|_| world.advance());
        world
    }

    /// A few changes, and their checkpoint.
    pub fn advance(&mut self) {
        (0..20).for_each(|_| self.change());
        self.store.freeze();
        self.settle();
    }

    /// Applies one entry.
    pub fn change(&mut self) {
        let Self { store, model, changes: rng, .. } = self;
        model.applied.index = model.applied.index.next();
        let log = rng.choice(model.logs.keys().copied()).filter(|_| model.logs.len() > 2 || rng.u8(..8) > 0);
        let (scope, key) = (log.filter(|_| rng.bool()).unwrap_or(LogId::CLUSTER), rng.u32(..KEYS));
        match (log.and_then(|log| Some((log, model.logs.get_mut(&log)?))), rng.u8(..100)) {
            (None, _) => {
                model.last_log += 1;
                model.logs.insert(LogId(model.last_log), ModelLog::default());
                store.create_log(LogId(model.last_log));
            }
            (Some((log, _)), 0) => {
                model.logs.remove(&log);
                model.rows.retain(|(scope, _), _| *scope != log);
                store.destroy_log(log);
            }
            (Some((log, kept)), 1..4) => {
                let tail = rng.u64(..kept.events.len() as u64 + 3);
                kept.tail = tail.clamp(kept.tail, kept.events.len() as u64);
                store.trim(log, Position(tail)).unwrap();
            }
            (Some((log, kept)), 4..14) => {
                let (position, tags) = (rng.usize(..=kept.events.len()), model::tags(rng, 3));
                if let Some((stored, _)) = kept.events.get_mut(position) {
                    stored.event.tags = tags.clone();
                }
                store.set_tags(log, Position(position as u64), tags).unwrap();
            }
            (_, 14..35) => {
                let note = Note(bytes(rng));
                store.put(scope, &key, &note);
                model.rows.insert((scope, key), note);
            }
            (_, 35..48) => {
                store.delete::<Note>(scope, &key);
                model.rows.remove(&(scope, key));
            }
            (Some((log, kept)), _) => append(store, log, kept, rng),
        }
        store.set_applied(model.applied);
    }

    /// Starts, runs or finishes one job, so that jobs overlap in every order.
    pub fn stir(&mut self, rng: &mut Rng) {
        self.store.set_time(Uptime::default().after_ms(self.model.applied.index.0 * MS_PER_ENTRY));
        match rng.u8(..3) {
            0 => self.jobs.extend(self.store.poll_job()),
            1 if !self.jobs.is_empty() => {
                self.done.push(self.jobs.remove(rng.usize(..self.jobs.len())).run())
            }
            2 if !self.done.is_empty() => {
                self.store.finish(self.done.remove(rng.usize(..self.done.len()))).unwrap()
            }
            _ => {}
        }
        assert_eq!(self.store.jobs_running(), self.jobs.len() + self.done.len());
    }

    /// Runs jobs until none is due.
    pub fn settle(&mut self) {
        for done in self.done.drain(..).chain(self.jobs.drain(..).map(StoreJob::run)) {
            self.store.finish(done).unwrap();
        }
        settle(&mut self.store);
    }

    #[must_use]
    pub fn reopened(mut self) -> Self {
        self.store = Store::reopen(Some(self.store), self.files.clone(), &Limits::tiny(), None).unwrap();
        self
    }

    pub fn check(&self) {
        self.model.check(self.store.view(), &mut Rng::with_seed(self.model.applied.index.0)).unwrap();
    }

    pub fn names(&self, prefix: &str) -> Vec<String> {
        self.files.list().unwrap().into_iter().filter(|name| name.starts_with(prefix)).collect()
    }
}

pub fn settle(store: &mut Store) {
    while let Some(job) = store.poll_job() {
        store.finish(job.run()).unwrap();
    }
}

/// Mostly short, at times longer than a block, and half the time compressible.
fn bytes(rng: &mut Rng) -> Vec<u8> {
    let (most, highest) = (if rng.u8(..8) == 0 { 400 } else { 30 }, if rng.bool() { 0 } else { u8::MAX });
    (0..rng.usize(..most)).map(|_| rng.u8(..=highest)).collect()
}

fn append(store: &mut Store, log: LogId, kept: &mut ModelLog, rng: &mut Rng) {
    let (head, counter, committed) = (kept.events.len() as u64, rng.u64(..1000), Timestamp(rng.i64(..)));
    let event = |_| Event {
        kind: model::kind(rng),
        tags: model::tags(rng, 3),
        timestamp: Timestamp(head as i64 + rng.i64(-50..50)),
        payload: bytes(rng),
        ..Event::default()
    };
    let events: Vec<_> = (0..counter % 7).map(event).collect();
    assert_eq!(store.append(log, PackedEvents::of(&events), committed, counter, drop).0, Position(head));
    for (event, nth) in events.into_iter().zip(0..) {
        let stored = StoredEvent { position: Position(head + nth), committed, counter: counter + nth, event };
        kept.events.push((stored.clone(), model::stored_bytes(&stored)));
    }
}
