//! What a workload is given: the cluster's addresses, the journal, the time and its own dice.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use quorlog_net::client::{self, Client, Code, Config, Query, Selection};
use tokio::time::sleep;
use tonic::transport::{Channel, Endpoint};

use super::calls::stored;
use crate::harness::journal::Journal;
use crate::harness::{Tally, cluster};
use crate::history::{Call, Drained, Event, OpId, Outcome, Refusal, Stored};

/// Shorter than a fault may last, so that some outcomes stay unknown.
pub(super) const CALL_LIMIT: Duration = Duration::from_millis(2500);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What all workloads and the nemesis share.
pub(in crate::harness) struct Stage {
    pub journal: Journal,
    addresses: Vec<String>,
    time: Duration,
    think: Duration,
    healed: Cell<bool>,
    clients: Cell<u32>,
    events: Cell<u64>,
}

impl Stage {
    /// Starts the clock.
    pub fn new(addresses: Vec<String>, time: Duration, think: Duration) -> Self {
        let (healed, clients, events) = Default::default();
        Self { journal: Journal::start(), addresses, time, think, healed, clients, events }
    }

    pub fn is_over(&self) -> bool {
        self.journal.elapsed() >= self.time
    }

    /// Says that no more faults will come.
    pub fn declare_healed(&self) {
        self.healed.set(true);
    }

    pub async fn healed(&self) {
        while !self.healed.get() {
            sleep(RETRY_PAUSE).await;
        }
    }
}

pub(in crate::harness) struct Context<'a> {
    stage: &'a Stage,
    random: RefCell<fastrand::Rng>,
    tally: Cell<Tally>,
}

impl<'a> Context<'a> {
    pub fn new(stage: &'a Stage, random: fastrand::Rng) -> Self {
        Self { stage, random: random.into(), tally: Cell::default() }
    }

    pub fn tally(&self) -> Tally {
        self.tally.get()
    }

    pub fn roll(&self, range: Range<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub fn chance(&self, percent: u64) -> bool {
        self.roll(0..100) < percent
    }

    /// Pauses, and says whether there is time for another call.
    pub async fn proceed(&self) -> bool {
        sleep(self.stage.think * self.roll(0..200) as u32 / 100).await;
        !self.stage.is_over()
    }

    /// A client's number in the history.
    pub fn caller(&self) -> u32 {
        self.stage.clients.replace(self.stage.clients.get() + 1)
    }

    /// An event with an id of its own, and nothing else.
    pub fn event(&self) -> Event {
        Event { id: self.stage.events.replace(self.stage.events.get() + 1), ..Event::default() }
    }

    /// A connection to any one node, with no retries.
    pub fn channel(&self) -> Channel {
        let address = &self.stage.addresses[self.roll(0..self.stage.addresses.len() as u64) as usize];
        let endpoint = Endpoint::from_shared(format!("http://{address}"));
        endpoint.expect("the cluster's addresses are valid").timeout(CALL_LIMIT).connect_lazy()
    }

    /// A client that starts with any node, and moves on when that fails.
    pub fn client(&self) -> Client {
        let mut addresses = self.stage.addresses.clone();
        self.random.borrow_mut().shuffle(&mut addresses);
        connect(Config::new(addresses).timeout(CALL_LIMIT))
    }

    /// A client of each node alone.
    pub fn pinned_clients(&self, timeout: Duration) -> Vec<Client> {
        self.stage.addresses.iter().map(|address| connect(Config::new([address]).timeout(timeout))).collect()
    }

    pub fn invoke(&self, caller: u32, log: &str, call: impl Into<Call>) -> OpId {
        self.stage.journal.write(|recorder, now| recorder.invoke(now, caller, log, call))
    }

    pub fn complete(&self, id: OpId, outcome: Outcome) {
        self.tally.update(|mut tally| {
            match outcome {
                Outcome::Ok(_) => tally.ok += 1,
                Outcome::Refused(Refusal::Conflict { .. } | Refusal::NoLog) => tally.conflicts += 1,
                Outcome::Refused(_) | Outcome::Unknown => tally.failed += 1,
            }
            tally
        });
        self.stage.journal.write(|recorder, now| recorder.complete(now, id, outcome));
    }

    /// Counts a call of a kind that the history does not hold.
    pub fn count<T, E>(&self, result: Result<T, E>) -> Result<T, E> {
        let Tally { ok, conflicts, failed } = self.tally.get();
        let succeeded = u64::from(result.is_ok());
        self.tally.set(Tally { ok: ok + succeeded, conflicts, failed: failed + 1 - succeeded });
        result
    }

    /// Waits until no earlier call can still take effect. A node passes on its writes in order, so those
    /// that it holds are behind us once a new one has gone through it.
    pub async fn settle(&self) {
        self.stage.healed().await;
        sleep(5 * RETRY_PAUSE).await;
        let clients = self.pinned_clients(CALL_LIMIT);
        join_all(clients.iter().map(|client| insist(|| client.append("barrier", client::Event::default()))))
            .await;
    }

    /// All that each node holds of `log`.
    pub async fn copies(&self, log: &str) -> Vec<Selection> {
        let read = async |client: &Client| match client.read_all(log, Query::all()).await {
            Err(error) if error.code() == Code::NotFound => Ok(Selection::default()),
            result => result,
        };
        let clients = self.pinned_clients(4 * CALL_LIMIT);
        join_all(clients.iter().map(|client| insist(|| read(client)))).await
    }

    /// Records what each node holds of `log`, and gives one copy. The checkers see that they are equal.
    pub async fn drain(&self, log: &str) -> Vec<Stored> {
        let mut events = Vec::new();
        for (node, copy) in self.copies(log).await.into_iter().enumerate() {
            events = copy.events.iter().map(stored).collect();
            let (log, node, head) = (log.to_owned(), cluster::name(node), copy.head.0);
            let drained = Drained { log, node, tail: 0, head, events: events.clone() };
            self.stage.journal.write(|recorder, _| recorder.drained(drained));
        }
        events
    }
}

fn connect(config: Config) -> Client {
    Client::new(config).expect("the cluster's addresses are valid")
}

/// Calls until it succeeds. The run's own limit ends this if it never does.
pub(super) async fn insist<T, E, Answer: Future<Output = Result<T, E>>>(call: impl Fn() -> Answer) -> T {
    loop {
        match call().await {
            Ok(answer) => return answer,
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}
