//! The operations that are measured, each with its check. Equal seeds give every side the same events.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use anyhow::ensure;
use fastrand::Rng;

use super::events::{Digest, Event, Roster};
use super::meter::{self, Extent, Load, Measured};
use crate::clients::{Client, Guard};

const PRELOAD_BATCH_EVENTS: u64 = 1000;
const PRELOAD_IN_FLIGHT: u32 = 4;
/// Rounds count from 1, and their seeds with them.
const PRELOAD_SEED: u64 = 0;

/// Appends that keep account of what they write, until [`Appends::check`] reads it back.
pub struct Appends<'a> {
    client: &'a Client,
    guard: Guard,
    seed: u64,
    random: RefCell<Rng>,
    head: u64,
    written: RefCell<Digest>,
    answered: Cell<u64>,
}

impl<'a> Appends<'a> {
    /// The seed must be new to the store, or its students are not.
    pub async fn begin(client: &'a Client, guard: Guard, seed: u64) -> anyhow::Result<Self> {
        let (random, head) = (RefCell::new(Rng::with_seed(seed)), client.head().await?);
        Ok(Self { client, guard, seed, random, head, written: RefCell::default(), answered: Cell::new(0) })
    }

    /// Appends events of new students, `batch` at a time.
    pub async fn run(&self, load: Load, batch: usize) -> anyhow::Result<Measured> {
        self.write(load, |_, random| (0..batch).map(|_| Event::of_new_student(random)).collect()).await
    }

    /// How many events have been stored so far.
    pub fn answered(&self) -> u64 {
        self.answered.get()
    }

    pub fn written(&self) -> Digest {
        *self.written.borrow()
    }

    async fn write(
        &self,
        load: Load,
        make: impl Fn(u64, &mut Rng) -> Vec<Event>,
    ) -> anyhow::Result<Measured> {
        meter::run(load, async |number| {
            let events = make(number, &mut self.random.borrow_mut());
            let count = events.len() as u64;
            events.iter().for_each(|event| self.written.borrow_mut().add(&event.payload));
            self.client.append(events, self.guard).await?;
            self.answered.set(self.answered.get() + count);
            Ok(count)
        })
        .await
    }

    pub async fn check(self) -> anyhow::Result<Digest> {
        if self.guard == Guard::NewStudent {
            // A condition that is put wrongly might cost the server nothing.
            let first = Event::of_new_student(&mut Rng::with_seed(self.seed));
            let again = self.client.append(vec![first], self.guard).await;
            ensure!(again.is_err(), "a student was stored twice, so the condition has no effect");
        }
        let found = self.client.read_since(self.head).await?;
        found.check_is(self.written.into_inner())?;
        Ok(found)
    }
}

pub async fn preload(client: &Client, roster: Roster) -> anyhow::Result<()> {
    let appends = Appends::begin(client, Guard::None, PRELOAD_SEED).await?;
    let extent = Extent::operations(roster.events.div_ceil(PRELOAD_BATCH_EVENTS));
    let batch = |number, random: &mut Rng| {
        let first = number * PRELOAD_BATCH_EVENTS;
        let numbers = first..roster.events.min(first + PRELOAD_BATCH_EVENTS);
        numbers.map(|nth| Event::of(roster.student_of(nth), random)).collect()
    };
    appends.write(Load { in_flight: PRELOAD_IN_FLIGHT, extent }, batch).await?;
    appends.check().await.map(drop)
}

/// Reads students of the roster, chosen at random.
pub async fn read_students(
    client: &Client,
    roster: Roster,
    load: Load,
    seed: u64,
) -> anyhow::Result<Measured> {
    let random = RefCell::new(Rng::with_seed(seed));
    meter::run(load, async |_| {
        let nth = random.borrow_mut().u64(..roster.events);
        let (found, expected) = (client.read_student(roster.student_of(nth)).await?, roster.events_like(nth));
        ensure!(found as u64 == expected, "a student has {found} events, not {expected}");
        Ok(1)
    })
    .await
}

/// Reads the whole log once.
pub async fn scan(client: &Client, roster: Roster) -> anyhow::Result<Measured> {
    let start = Instant::now();
    let found = client.read_since(0).await?.events;
    ensure!(found == roster.events, "a scan found {found} events, not {}", roster.events);
    Ok(Measured::once(found, start.elapsed()))
}
