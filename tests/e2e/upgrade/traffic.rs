//! Clients of every kind that work through an upgrade, and the check that each thing happened exactly once.
//!
//! One set of workers knows all nodes and never stops, so its retries cross from one release to the other. Each node
//! also has a set of its own, which rests only while that node is down. No call of either may fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use prost::Message;
use quorlog_net::client::groups::{Consume, Kind, LanePolicy, Ordered, Settings, Shared, Start};
use quorlog_net::client::{
    Append, Client, Code, Condition, Config, Event, Query, Tag, Timestamp, WriterOptions,
};
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{self, AppendRequest, ReadRequest};
use quorlog_tests::{Node, PATIENCE, wait_for};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::ROOT_TOKEN;
use crate::formats::now_ms;
use crate::{event, payloads};

const PLAIN: &str = "plain";
const SEATS: &str = "seats";
const JOBS: &str = "jobs";
/// Each of these is a group on `JOBS`, and the log to which its members copy what they get.
const ORDERED: &str = "ordered";
const SHARED: &str = "shared";
const APPENDED: [&str; 5] = [PLAIN, SEATS, JOBS, ORDERED, SHARED];
const TIMERS: &str = "timers";

const PAUSE: Duration = Duration::from_millis(40);

/// All that has been acknowledged.
#[derive(Default)]
struct Ledger {
    /// For each log, the position that each append was told and its payload.
    appended: BTreeMap<&'static str, Vec<(u64, String)>>,
    scheduled: Vec<String>,
}

impl Ledger {
    fn of(&self, log: &str) -> &[(u64, String)] {
        self.appended.get(log).map_or(&[], Vec::as_slice)
    }

    fn counts(&self) -> Vec<usize> {
        APPENDED.iter().map(|log| self.of(log).len()).chain([self.scheduled.len()]).collect()
    }
}

#[derive(Clone)]
struct Worker {
    name: String,
    client: Client,
    ledger: Arc<Mutex<Ledger>>,
    stop: watch::Receiver<bool>,
}

impl Worker {
    /// A test that has failed drops the sender, which also ends the work.
    async fn goes_on(&self) -> bool {
        sleep(PAUSE).await;
        self.stop.has_changed().is_ok() && !*self.stop.borrow()
    }

    fn note(&self, log: &'static str, first: u64, payloads: impl IntoIterator<Item = String>) {
        self.ledger.lock().appended.entry(log).or_default().extend((first..).zip(payloads));
    }

    /// Races the others for the next seat. Whoever wins, the seat is then taken.
    async fn book_seats(self) {
        while self.goes_on().await {
            let seat = self.client.log(SEATS).await.unwrap().head;
            let tag = Tag::new("seat", seat.0.to_string());
            let book = || {
                let free = Condition { query: Query::tagged(tag.clone()), since: None };
                let booking = Append::from(Event { tags: vec![tag.clone()], ..event(&self.name) });
                self.client.append(SEATS, booking.unless(free))
            };
            match book().await {
                Ok(booked) => {
                    assert_eq!(booked.first, seat, "a seat is booked twice");
                    self.note(SEATS, seat.0, [self.name.clone()]);
                }
                Err(error) => assert_eq!(error.conflict(), Some(seat), "{error}"),
            }
            assert_eq!(book().await.unwrap_err().conflict(), Some(seat));
        }
    }

    /// Resumes a named session, which must know how far it had come, and keeps a few appends in flight.
    async fn write_jobs(self) {
        let options = WriterOptions { session: Some(self.name.clone()), chained: true };
        let mut writer = self.client.writer(JOBS, options).await.unwrap();
        let is_own = |(_, job): &&(u64, String)| job.starts_with(&self.name);
        let mut count = self.ledger.lock().of(JOBS).iter().filter(is_own).count() as u64;
        assert_eq!(writer.stored_events(), count, "the session of {}", self.name);
        while self.goes_on().await {
            let mut pending = Vec::new();
            for _ in 0..4 {
                let key = format!("{}/{}", self.name, count % 7);
                let job = format!("{key} {count}");
                pending.push((
                    writer.send(Event { routing_key: key.into(), ..event(&job) }).await.unwrap(),
                    job,
                ));
                count += 1;
            }
            for (answer, job) in pending {
                self.note(JOBS, answer.await.unwrap().first.0, [job]);
            }
        }
    }

    /// Copies jobs with appends that carry their acks. A member that has lost its grants joins again.
    async fn copy_jobs(mut self, group: &'static str) {
        loop {
            let mut consumer = self.client.consume(JOBS, group, Consume::default()).await.unwrap();
            loop {
                let batch = tokio::select! {
                    biased;
                    _ = self.stop.wait_for(|&stop| stop) => return,
                    batch = consumer.next() => batch.unwrap().unwrap(),
                };
                let jobs = payloads(&Vec::from_iter(batch.deliveries.iter().map(|it| it.stored.clone())));
                let copies = Append::from(Vec::from_iter(jobs.iter().map(event))).acking(batch.ack());
                match self.client.append(group, copies).await {
                    Ok(copied) => self.note(group, copied.first.0, jobs),
                    Err(error) if error.code() == Code::StaleAck => break,
                    Err(error) => panic!("{} cannot copy for the {group} group: {error}", self.name),
                }
            }
        }
    }

    /// Some timers are due at once, and some after the next restart.
    async fn set_timers(self) {
        let mut count = 0;
        while self.goes_on().await {
            let due = Timestamp(now_ms() + count % 10 * 300);
            let payload = format!("{} {count} {}", self.name, due.0);
            self.client.schedule(TIMERS, due, event(&payload)).await.unwrap();
            self.ledger.lock().scheduled.push(payload);
            count += 1;
        }
    }

    /// Appends and reads back with no session and no retry, so that any failed call shows.
    fn call_plainly(self, node: &Node) -> JoinHandle<()> {
        let mut events = EventsClient::new(node.root_channel());
        tokio::spawn(async move {
            while self.goes_on().await {
                let plain = native::Event { payload: self.name.clone().into(), ..Default::default() };
                let append = AppendRequest {
                    log: PLAIN.into(),
                    events: vec![plain.encode_to_vec().into()],
                    ..Default::default()
                };
                let first = events.append(append).await.expect(&self.name).into_inner().first;
                self.note(PLAIN, first, [self.name.clone()]);

                let read = ReadRequest {
                    log: PLAIN.into(),
                    from: Some(first),
                    limit: Some(1),
                    ..Default::default()
                };
                let (mut responses, mut found) = (events.read(read).await.expect(&self.name).into_inner(), 0);
                while let Some(response) = responses.message().await.expect(&self.name) {
                    found += response.events.len();
                }
                assert_eq!(found, 1, "{} does not show the event at {first}", self.name);
            }
        })
    }
}

/// The workers that share one client.
struct Workers {
    stop: watch::Sender<bool>,
    tasks: Vec<JoinHandle<()>>,
}

impl Workers {
    async fn stop(self) {
        self.stop.send_replace(true);
        timeout(PATIENCE, try_join_all(self.tasks)).await.expect("the workers' last calls").unwrap();
    }
}

pub struct Traffic {
    ledger: Arc<Mutex<Ledger>>,
    workers: BTreeMap<String, Workers>,
}

impl Traffic {
    pub async fn start(nodes: &[Node]) -> Self {
        let config = Config::new(nodes.iter().map(Node::address)).timeout(PATIENCE).token(ROOT_TOKEN);
        let client = Client::new(config).unwrap();
        client.create_log(SEATS).await.unwrap();
        let ordered = Kind::Ordered(Ordered::new(8, LanePolicy::ByRoutingKey));
        for (group, kind) in [(ORDERED, ordered), (SHARED, Kind::Shared(Shared::default()))] {
            client.create_group(JOBS, group, Settings::new(kind), Start::Tail).await.unwrap();
        }
        let mut traffic = Self { ledger: Arc::default(), workers: BTreeMap::new() };
        traffic.start_workers("roaming", client, None);
        nodes.iter().for_each(|node| traffic.enter(node));
        traffic.advance();
        traffic
    }

    /// Starts the workers of a node that is ready.
    pub fn enter(&mut self, node: &Node) {
        self.start_workers(&node.name, node.client(), Some(node));
    }

    /// Stops the workers of a node that is about to go down.
    pub async fn leave(&mut self, node: &Node) {
        self.workers.remove(&node.name).unwrap().stop().await;
    }

    /// Waits until every kind of work has had some more acknowledged.
    pub fn advance(&self) {
        let before = self.ledger.lock().counts();
        wait_for("the traffic to advance", || {
            let mut tasks = self.workers.values().flat_map(|workers| &workers.tasks);
            assert!(!tasks.any(JoinHandle::is_finished), "a worker has failed");
            let now = self.ledger.lock().counts();
            now.iter().zip(&before).all(|(now, before)| *now >= before + 15).then_some(())
        });
    }

    /// Stops, and lets the groups and the timers finish through `node`.
    pub async fn finish(mut self, node: &Node) -> Outcome {
        for workers in std::mem::take(&mut self.workers).into_values() {
            workers.stop().await;
        }
        let (stop, worker) = self.worker("last", node.client());
        let tasks = [ORDERED, SHARED].map(|group| tokio::spawn(worker.clone().copy_jobs(group))).into();
        // A lane passes the events of other lanes only while it has a member.
        let jobs = self.ledger.lock().of(JOBS).len();
        for group in [ORDERED, SHARED] {
            wait_for(&format!("the {group} group to finish"), || {
                (node.run(&["group", "show", JOBS, group, "--output=json"]).json()["next"] == jobs)
                    .then_some(())
            });
        }
        Workers { stop, tasks }.stop().await;
        wait_for("the timers to fire", || {
            node.run(&["timer", "list", TIMERS, "--output=json"]).json_lines().is_empty().then_some(())
        });
        Outcome(std::mem::take(&mut *self.ledger.lock()))
    }

    fn worker(&self, name: &str, client: Client) -> (watch::Sender<bool>, Worker) {
        let (stopper, stop) = watch::channel(false);
        (stopper, Worker { name: name.into(), client, ledger: self.ledger.clone(), stop })
    }

    fn start_workers(&mut self, name: &str, client: Client, node: Option<&Node>) {
        let (stop, worker) = self.worker(name, client);
        let mut tasks = vec![
            tokio::spawn(worker.clone().book_seats()),
            tokio::spawn(worker.clone().write_jobs()),
            tokio::spawn(worker.clone().copy_jobs(ORDERED)),
            tokio::spawn(worker.clone().copy_jobs(SHARED)),
            tokio::spawn(worker.clone().set_timers()),
        ];
        tasks.extend(node.map(|node| worker.call_plainly(node)));
        self.workers.insert(name.into(), Workers { stop, tasks });
    }
}

/// What the traffic must have left.
pub struct Outcome(Ledger);

impl Outcome {
    pub async fn check(&self, node: &Node) {
        let (client, name) = (node.client(), &node.name);
        let read = async |log: &str| client.read_all(log, Query::all()).await.unwrap().events;
        for log in APPENDED {
            let events = read(log).await;
            let stored = Vec::from_iter(events.iter().map(|stored| stored.position.0).zip(payloads(&events)));
            assert!(
                stored == sorted(self.0.of(log).to_vec()),
                "{log} on {name} is not what was acknowledged"
            );
        }

        // The sort is stable, so this compares the order within each routing key.
        let by_key = |mut jobs: Vec<String>| {
            jobs.sort_by_key(|job| job.split_once(' ').unwrap().0.to_owned());
            jobs
        };
        let jobs = by_key(payloads(&read(JOBS).await));
        for group in [ORDERED, SHARED] {
            assert!(
                by_key(payloads(&read(group).await)) == jobs,
                "the {group} group lost, repeated or moved a job"
            );
            let info = client.group(JOBS, group).await.unwrap();
            assert_eq!((info.next.0, info.parked), (jobs.len() as u64, 0), "the {group} group on {name}");
        }
        let fired = sorted(payloads(&read(TIMERS).await));
        assert!(fired == sorted(self.0.scheduled.clone()), "on {name}, a timer has fired twice or never");
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
