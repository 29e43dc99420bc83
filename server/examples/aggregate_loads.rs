//! Measures what the length of an aggregate adds to loading it from a snapshot, and to appending to it.
//!
//! Run `aggregate_loads ADDRESS` against a node with no tokens. It fills a new log with an aggregate of 1,000 events and
//! one of 100,000, each with a snapshot ten events before its end, and then times calls on the two in turn. It fails if
//! the long one takes more than twice as long as the short one.

use std::error::Error;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::{TryStreamExt, stream};
use quorlog_proto::axon::SerializedObject;
use quorlog_proto::axon::event::event_store_client::EventStoreClient;
use quorlog_proto::axon::event::{Event, GetAggregateEventsRequest, GetAggregateSnapshotsRequest};
use quorlog_proto::native::CreateLogRequest;
use quorlog_proto::native::logs_client::LogsClient;
use tonic::Request;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

const LENGTHS: [i64; 2] = [1000, 100_000];
const AFTER_SNAPSHOT: i64 = 10;
const SNAPSHOT_EVERY: i64 = 1000;
const ROUNDS: i64 = 1000;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Clone, Copy, Debug)]
enum Work {
    /// One call, as the framework makes with no snapshot filter.
    LoadInOneCall,
    /// The snapshot and then the events, as it does under Spring Boot.
    LoadInTwoCalls,
    Append,
}

struct Store {
    client: EventStoreClient<Channel>,
    log: AsciiMetadataValue,
}

/// An aggregate is named after its length.
fn event(length: i64, number: i64) -> Event {
    Event {
        aggregate_identifier: length.to_string(),
        aggregate_sequence_number: number,
        aggregate_type: "Account".into(),
        payload: Some(SerializedObject {
            r#type: "Paid".into(),
            revision: "1".into(),
            data: vec![7; 200].into(),
        }),
        ..Event::default()
    }
}

impl Store {
    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("axoniq-context", self.log.clone());
        request
    }

    async fn append(&mut self, length: i64, numbers: Range<i64>) -> Outcome<()> {
        self.client
            .append_event(self.request(stream::iter(numbers.map(move |number| event(length, number)))))
            .await?;
        Ok(())
    }

    async fn load(&mut self, length: i64, in_one_call: bool) -> Outcome<()> {
        let (aggregate_id, mut found) = (length.to_string(), Vec::<Event>::new());
        if !in_one_call {
            let newest = GetAggregateSnapshotsRequest {
                aggregate_id: aggregate_id.clone(),
                initial_sequence: 0,
                max_sequence: i64::MAX,
                max_results: 1,
            };
            found = self
                .client
                .list_aggregate_snapshots(self.request(newest))
                .await?
                .into_inner()
                .try_collect()
                .await?;
        }
        let initial_sequence = found.last().map_or(0, |snapshot| snapshot.aggregate_sequence_number + 1);
        let rest = GetAggregateEventsRequest {
            aggregate_id,
            initial_sequence,
            allow_snapshots: in_one_call,
            ..<_>::default()
        };
        let rest = self.client.list_aggregate_events(self.request(rest)).await?.into_inner();
        found.extend(rest.try_collect::<Vec<_>>().await?);
        if found.len() as i64 != 1 + AFTER_SNAPSHOT {
            return Err(format!("a load gave {} messages", found.len()).into());
        }
        Ok(())
    }

    /// The median time for each length.
    async fn measure(&mut self, work: Work) -> Outcome<[Duration; 2]> {
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            for (length, times) in LENGTHS.into_iter().zip(&mut times) {
                let start = Instant::now();
                match work {
                    Work::LoadInOneCall => self.load(length, true).await?,
                    Work::LoadInTwoCalls => self.load(length, false).await?,
                    Work::Append => self.append(length, length + round..length + round + 1).await?,
                }
                times.push(start.elapsed());
            }
        }
        Ok(times.map(|mut times| *times.select_nth_unstable(ROUNDS as usize / 2).1))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let address = std::env::args().nth(1).ok_or("usage: aggregate_loads HOST:PORT")?;
    let channel = Endpoint::from_shared(format!("http://{address}"))?.connect().await?;
    let log = format!("aggregate-loads-{}", fastrand::u32(..));
    LogsClient::new(channel.clone()).create_log(CreateLogRequest { log: log.clone(), first: 0 }).await?;
    let mut store = Store { client: EventStoreClient::new(channel), log: log.parse()? };
    for length in LENGTHS {
        for end in (SNAPSHOT_EVERY..=length).step_by(SNAPSHOT_EVERY as usize) {
            store.append(length, end - SNAPSHOT_EVERY..end).await?;
            store.client.append_snapshot(store.request(event(length, end - 1 - AFTER_SNAPSHOT))).await?;
        }
    }
    let mut worst: f64 = 0.0;
    for work in [Work::LoadInOneCall, Work::LoadInTwoCalls, Work::Append] {
        let [short, long] = store.measure(work).await?;
        let ratio = long.div_duration_f64(short);
        println!("{work:?}: {short:.1?} with 1,000 events, {long:.1?} with 100,000; ratio {ratio:.2}");
        worst = worst.max(ratio);
    }
    if worst > 2.0 { Err("the long aggregate takes more than twice as long".into()) } else { Ok(()) }
}
