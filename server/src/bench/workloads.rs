//! The operations that are measured, each with its check.

use std::cell::{Cell, RefCell};
use std::num::Wrapping;

use anyhow::ensure;
use fastrand::Rng;
use quorlog_net::client::{Append, Client, Code, Condition, Criterion, Event, Position, Query, Read};

use super::events::{Roster, event, fingerprint, student};
use super::meter::{self, Extent, Load, Measured};

const PRELOAD_BATCH_EVENTS: u64 = 1000;
const PRELOAD_IN_FLIGHT: u32 = 4;

/// The log under test.
pub(super) struct Target<'a> {
    client: &'a Client,
    log: &'a str,
    random: RefCell<Rng>,
}

/// A count and a sum of fingerprints, which do not depend on order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Digest {
    events: u64,
    sum: Wrapping<u64>,
}

impl Digest {
    fn with(self, payload: &[u8]) -> Self {
        Self { events: self.events + 1, sum: self.sum + Wrapping(fingerprint(payload)) }
    }
}

impl<'a> Target<'a> {
    pub(super) fn new(client: &'a Client, log: &'a str, seed: u64) -> Self {
        Self { client, log, random: RefCell::new(Rng::with_seed(seed)) }
    }

    async fn head(&self) -> anyhow::Result<Position> {
        match self.client.log(self.log).await {
            Err(error) if error.code() == Code::NotFound => Ok(Position(0)),
            info => Ok(info?.head),
        }
    }

    /// Fills an empty log. One that is long enough is taken to have been filled by an earlier run.
    pub(super) async fn preload(&self, events: u64) -> anyhow::Result<()> {
        let head = self.head().await?.0;
        if head >= events {
            return Ok(());
        }
        ensure!(
            head == 0,
            "log {:?} has {head} events; it must be empty or have at least {events}",
            self.log
        );
        let roster = Roster { events };
        let extent = Extent::Operations(events.div_ceil(PRELOAD_BATCH_EVENTS));
        let batch = |number: u64| {
            let first = number * PRELOAD_BATCH_EVENTS;
            let random = &mut self.random.borrow_mut();
            let numbers = first..events.min(first + PRELOAD_BATCH_EVENTS);
            numbers.map(|nth| event(random, roster.student_of(nth))).collect::<Vec<_>>().into()
        };
        self.write("preload", Load { in_flight: PRELOAD_IN_FLIGHT, extent }, batch).await.map(drop)
    }

    pub(super) async fn append(
        &self,
        load: Load,
        events: u32,
        conditional: bool,
    ) -> anyhow::Result<Measured> {
        let append = |_| {
            let random = &mut self.random.borrow_mut();
            let new_event = |_| {
                let student = student(random.u64(..));
                event(random, student)
            };
            let events: Vec<_> = (0..events).map(new_event).collect();
            let same_student =
                |event: &Event| Criterion { tags: event.tags[..1].to_vec(), kinds: Vec::new() };
            let query = conditional.then(|| Query { criteria: events.iter().map(same_student).collect() });
            Append {
                events,
                condition: query.map(|query| Condition { query, since: None }),
                ..Append::default()
            }
        };
        self.write(if conditional { "conditional" } else { "append" }, load, append).await
    }

    /// Measures appends, and then reads back what they wrote.
    async fn write(
        &self,
        label: &'static str,
        load: Load,
        make: impl Fn(u64) -> Append,
    ) -> anyhow::Result<Measured> {
        let start = self.head().await?;
        let written = Cell::new(Digest::default());
        let measured = meter::run(label, load, async |number| {
            let append = make(number);
            let events = append.events.len() as u64;
            written.set(append.events.iter().fold(written.get(), |sum, event| sum.with(&event.payload)));
            self.client.append(self.log, append).await?;
            Ok(events)
        });
        let measured = measured.await?;
        let (written, found) = (written.get(), self.digest_from(start).await?);
        ensure!(
            found == written,
            "the {} events read back are not the {} written; is another writer using log {:?}?",
            found.events,
            written.events,
            self.log
        );
        Ok(measured)
    }

    async fn digest_from(&self, from: Position) -> anyhow::Result<Digest> {
        let mut reader = self.client.read(self.log, Read { from: Some(from), ..Read::default() }).await?;
        let mut digest = Digest::default();
        while reader.visit_next(|stored| digest = digest.with(stored.event.payload)).await? {}
        Ok(digest)
    }

    pub(super) async fn read(&self, load: Load, preloaded: u64) -> anyhow::Result<Measured> {
        let roster = Roster { events: preloaded };
        let read = async |_| {
            let nth = self.random.borrow_mut().u64(..preloaded);
            let events = self.client.read_all(self.log, Query::tagged(roster.student_of(nth))).await?.events;
            let (found, expected) = (events.len() as u64, roster.events_like(nth));
            ensure!(
                found == expected,
                "a student has {found} events, not {expected}; was log {:?} filled with --preload {preloaded}?",
                self.log
            );
            Ok(found)
        };
        meter::run("read", load, read).await
    }

    pub(super) async fn scan(&self, load: Load) -> anyhow::Result<Measured> {
        let info = self.client.log(self.log).await?;
        let expected = info.head.0.saturating_sub(info.tail.0);
        let scan = async |_| {
            let found = self.digest_from(info.tail).await?.events;
            ensure!(found == expected, "a scan found {found} events, not {expected}; is the log in use?");
            Ok(found)
        };
        meter::run("scan", load, scan).await
    }
}
