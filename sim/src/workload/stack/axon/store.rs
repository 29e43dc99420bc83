//! The DCB store and its snapshots against a plain model, with sequences at and around the tail and the head.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use quorlog_core::logs::{ArchiveLog, DestroyLog};
use quorlog_core::model::{Envelope, Event, Query, Timestamp};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::dcb_snapshot_store_client::DcbSnapshotStoreClient;
use quorlog_proto::axon::dcb::snapshotted_dcb_event_store_client::SnapshottedDcbEventStoreClient;
use quorlog_proto::axon::dcb::snapshotted_source_events_response::Result as Resumed;
use quorlog_proto::axon::dcb::source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::{self, AppendEventsRequest, ConsistencyCondition, SequencedEvent};
use tonic::Code;

use crate::runtime::within;
use crate::workload::events;
use crate::workload::stack::retried::Setback;
use crate::workload::stack::retried::trial::{
    Answer, Trial, Tried, refused, refused_with, same, served, spoiled,
};
use crate::workload::stack::words::{axon_criteria, axon_event, axon_tagged, axon_tags};

const CONFLICT: &str =
    "io.axoniq.axonserver.eventstore.api.ConsistencyConditionException: Consistency condition is not met.";
const KEY: &str = "state";
const FILED_UNDER_MARKER: (&str, &str) = ("__AxonFramework__:Position-Type", "GIP");

struct Store<'a> {
    trial: &'a Trial,
    events: Vec<Event>,
    tail: i64,
    forgets: bool,
    /// Those of [`KEY`], each with the first sequence that it does not cover.
    snapshots: BTreeMap<i64, (dcb::Snapshot, i64)>,
}

pub async fn script(trial: &Trial) -> Tried {
    let dice = &trial.dice;
    let mut store =
        Store { trial, events: Vec::new(), tail: 0, forgets: dice.chance(50), snapshots: BTreeMap::new() };
    let trim_round = dice.roll(3..16);
    for round in 0..12 {
        match dice.roll(..11) {
            _ if round == trim_round => {
                store.tail = dice.roll(..=store.events.len() as u64).cast_signed();
                trial.trim(store.tail, store.forgets).await?;
            }
            choice if choice < 4 || round < 2 => store.append().await?,
            4 | 5 => store.retag().await?,
            _ => store.change_snapshots().await?,
        }
        try_join_all((0..2).map(|_| store.read())).await?;
    }
    let kept = trial.events(&trial.log).await?.into_iter().map(|stored| stored.event);
    same("the log", Vec::from_iter(kept), store.events[store.tail as usize..].to_vec())?;
    store.end().await
}

impl Store<'_> {
    fn head(&self) -> i64 {
        self.events.len() as i64
    }

    fn draw_sequence(&self) -> i64 {
        let (dice, tail, head) = (&self.trial.dice, self.tail, self.head());
        let any = dice.roll(..=head.cast_unsigned()).cast_signed();
        dice.pick(&[i64::MIN, -1, 0, 1, tail - 1, tail, any, any, any, head - 1, head, head + 1])
    }

    /// A bound of a range of snapshots.
    fn draw_bound(&self) -> i64 {
        let near = self.snapshots.keys().flat_map(|sequence| [*sequence, sequence + 1]);
        self.trial.dice.pick(&Vec::from_iter(near.chain([0, 0, -1])))
    }

    /// Where a decision from `sequence` starts.
    fn start(&self, sequence: i64) -> Answer<i64> {
        match sequence {
            ..=0 if self.tail == 0 || self.forgets => Ok(self.tail),
            _ if sequence < self.tail => refused(Code::OutOfRange),
            _ => Ok(sequence),
        }
    }

    fn matches(&self, query: &Query, from: i64) -> impl Iterator<Item = SequencedEvent> {
        let found = (0..).zip(&self.events).filter(move |(at, event)| *at >= from && query.matches(event));
        found.map(|(sequence, event)| SequencedEvent { sequence, event: Some(axon_event(event)) })
    }

    fn place(&self, sequence: i64) -> Answer<usize> {
        if (self.tail..self.head()).contains(&sequence) {
            Ok(sequence as usize)
        } else {
            refused(Code::OutOfRange)
        }
    }

    fn draw_event(&self) -> Event {
        let timestamp = Timestamp(self.trial.dice.pick(&[0, 0, -5, 10, 20, 30]));
        let envelope =
            (timestamp.0 == 0).then(|| Envelope { door: Envelope::ZERO_TIME.into(), bytes: Vec::new() });
        Event { timestamp, envelope, ..events::event(&self.trial.client.draw_event()) }
    }

    async fn append(&mut self) -> Tried {
        let (trial, dice, limits) = (self.trial, &self.trial.dice, self.trial.client.context.limits());
        let mut batch = Vec::from_iter((0..dice.pick(&[0, 1, 1, 2, 2, 3, 3, 4])).map(|_| self.draw_event()));
        let (query, marker) = (events::query(&trial.client.draw_query()), self.draw_sequence());
        let marker = dice.pick(&[marker, marker, marker, self.head(), i64::MAX]);
        let (conditions, is_too_large) = (dice.pick(&[0, 0, 0, 1, 1, 1, 1, 1, 1, 2]), dice.chance(6));
        if is_too_large && conditions < 2 {
            let (bytes, count) = dice.pick(&[(limits.event_bytes, 1), (limits.append_bytes / 5, 5)]);
            batch.extend(vec![Event { payload: vec![0; bytes], ..Event::default() }; count]);
        }
        let conflict = refused_with(Code::Cancelled, "AXONIQ-0001", CONFLICT);
        let expected = match self.start(marker) {
            _ if conditions == 2 || batch.is_empty() => refused(Code::InvalidArgument),
            _ if is_too_large => refused_with(Code::InvalidArgument, "AXONIQ-2001", ""),
            _ if conditions == 0 || marker == i64::MAX => Ok(()),
            Ok(from) if from > self.head() || self.matches(&query, from).next().is_some() => conflict,
            start => start.map(drop),
        };
        let expected = expected.map(|()| dcb::AppendEventsResponse {
            sequence_of_the_first_event: self.head(),
            transaction_size: batch.len() as i32,
            consistency_marker: self.head() + batch.len() as i64,
        });
        let message = |events: &[Event]| AppendEventsRequest {
            condition: None,
            event: events.iter().map(axon_tagged).collect(),
        };
        let mut messages = Vec::from_iter(batch.chunks(dice.pick(&[1, 2])).map(message));
        let condition =
            Some(ConsistencyCondition { consistency_marker: marker, criterion: axon_criteria(&query) });
        for _ in 0..conditions {
            let alone = AppendEventsRequest { condition: condition.clone(), event: Vec::new() };
            messages.insert(dice.below(messages.len() + 1), alone);
        }
        let found = trial.one(DcbEventStoreClient::new(trial.link()).append(stream::iter(messages))).await?;
        same(("Append", batch.len(), conditions, condition, self.tail), &found, &expected)?;
        self.events.extend(batch.into_iter().filter(|_| found.is_ok()));
        Ok(())
    }

    async fn retag(&mut self) -> Tried {
        let (trial, adds) = (self.trial, self.trial.dice.chance(50));
        let sequence = trial.dice.pick(&[self.draw_sequence(), self.tail, self.head() - 1]);
        let tags = Vec::from_iter(trial.client.draw_tags(100).iter().map(|text| events::tag(text)));
        let (mut store, tag) = (DcbEventStoreClient::new(trial.link()), axon_tags(&tags));
        let found = if adds {
            trial.one(store.add_tags(dcb::AddTagsRequest { sequence, tag })).await?.map(drop)
        } else {
            trial.one(store.remove_tags(dcb::RemoveTagsRequest { sequence, tag })).await?.map(drop)
        };
        let expected = self.place(sequence).map(|place| {
            let held = &mut self.events[place].tags;
            held.retain(|tag| adds || !tags.contains(tag));
            held.extend(Vec::from_iter(tags.into_iter().filter(|tag| adds && !held.contains(tag))));
        });
        same(("a change of tags", sequence), found, expected)
    }

    async fn change_snapshots(&mut self) -> Tried {
        let (trial, dice) = (self.trial, &self.trial.dice);
        let mut store = DcbSnapshotStoreClient::new(trial.link());
        if dice.chance(20) {
            let to_sequence = self.draw_bound();
            self.snapshots.retain(|sequence, _| *sequence >= to_sequence);
            let request = dcb::DeleteSnapshotsRequest { key: KEY.into(), to_sequence };
            return served(trial.one(store.delete(request)).await?).map(drop);
        }
        let (sequence, prune, is_under_marker) = (self.draw_sequence(), dice.chance(20), dice.chance(30));
        let (key, value) = if is_under_marker { FILED_UNDER_MARKER } else { ("by", "script") };
        let snapshot = dice.chance(93).then(|| dcb::Snapshot {
            name: "State".into(),
            version: "2".into(),
            payload: dice.roll(..).to_string().into(),
            timestamp: 77,
            metadata: [(key.into(), value.into())].into(),
        });
        let request =
            dcb::AddSnapshotRequest { key: KEY.into(), sequence, prune, snapshot: snapshot.clone() };
        let expected = match snapshot.filter(|_| sequence >= 0) {
            None => refused(Code::InvalidArgument),
            Some(_) if sequence > self.head() => refused(Code::OutOfRange),
            Some(snapshot) => {
                self.snapshots.retain(|other, _| !prune || *other > sequence);
                self.snapshots
                    .insert(sequence, (snapshot, self.head().min(sequence + i64::from(!is_under_marker))));
                Ok(())
            }
        };
        same(&request, trial.one(store.add(request.clone())).await?.map(drop), expected)
    }

    async fn read(&self) -> Tried {
        let (trial, dice, sequence) = (self.trial, &self.trial.dice, self.draw_sequence());
        let (mut store, mut saved) =
            (DcbEventStoreClient::new(trial.link()), DcbSnapshotStoreClient::new(trial.link()));
        let query = if dice.chance(40) { Query::all() } else { events::query(&trial.client.draw_query()) };
        let (criterion, last) = (axon_criteria(&query), self.snapshots.last_key_value());
        let asked = |call| (call, sequence, self.tail..self.head(), &query);
        match dice.roll(..13) {
            0..3 => {
                let found = trial
                    .all(store.source(dcb::SourceEventsRequest { from_sequence: sequence, criterion }))
                    .await?;
                let expected = self.start(sequence).and_then(|from| {
                    if from > self.head() {
                        return refused_with(
                            Code::OutOfRange,
                            "",
                            "Start sequence cannot be larger than end sequence",
                        );
                    }
                    let results = self
                        .matches(&query, from)
                        .map(Sourced::Event)
                        .chain([Sourced::ConsistencyMarker(self.head())]);
                    Ok(results.map(|result| dcb::SourceEventsResponse { result: Some(result) }).collect())
                });
                same(asked("Source"), found, expected)
            }
            3..5 => {
                let due = Vec::from_iter(self.matches(&query, sequence.max(self.tail)).map(Some));
                let request = dcb::StreamEventsRequest { from_sequence: sequence, criterion };
                let found = async {
                    store
                        .stream(request)
                        .await?
                        .into_inner()
                        .take(due.len())
                        .map_ok(|it| it.event)
                        .try_collect()
                        .await
                };
                let found = trial.hear(found).await?;
                same(
                    asked("Stream"),
                    found,
                    if (0..self.tail).contains(&sequence) { refused(Code::OutOfRange) } else { Ok(due) },
                )
            }
            5 => {
                let found = trial.one(store.get_tags(dcb::GetTagsRequest { sequence })).await?;
                same(
                    asked("GetTags"),
                    found.map(|it| it.tag),
                    self.place(sequence).map(|at| axon_tags(&self.events[at].tags)),
                )
            }
            6 => {
                let timestamp = dice.pick(&[-5, 0, 1, 10, 11, 30, 31]);
                let found = trial.one(store.get_sequence_at(dcb::GetSequenceAtRequest { timestamp })).await?;
                let first =
                    (self.tail..self.head()).find(|at| self.events[*at as usize].timestamp.0 >= timestamp);
                same(
                    ("GetSequenceAt", timestamp),
                    found.map(|it| it.sequence),
                    Ok(first.unwrap_or(self.head())),
                )
            }
            7 => {
                let tail = served(trial.one(store.get_tail(dcb::GetTailRequest {})).await?)?.sequence;
                let head = served(trial.one(store.get_head(dcb::GetHeadRequest {})).await?)?.sequence;
                same("GetTail and GetHead", tail..head, self.tail..self.head())
            }
            8..10 => {
                let (from_sequence, to_sequence) = (self.draw_bound(), self.draw_bound());
                let request = dcb::ListSnapshotsRequest { key: KEY.into(), from_sequence, to_sequence };
                let wanted = self
                    .snapshots
                    .range(from_sequence..)
                    .rev()
                    .filter(|(at, _)| to_sequence == 0 || **at < to_sequence);
                let listed = wanted.map(|(&sequence, (snapshot, _))| dcb::ListSnapshotsResponse {
                    key: KEY.into(),
                    sequence,
                    snapshot: Some(snapshot.clone()),
                });
                same(&request, trial.all(saved.list(request.clone())).await?, Ok(listed.collect()))
            }
            10 => {
                let expected = last.map_or(
                    refused_with(Code::NotFound, "", "No snapshot found"),
                    |(&sequence, (snapshot, _))| {
                        Ok(dcb::GetLastSnapshotResponse {
                            key: KEY.into(),
                            sequence,
                            snapshot: Some(snapshot.clone()),
                        })
                    },
                );
                same(
                    "GetLast",
                    trial.one(saved.get_last(dcb::GetLastSnapshotRequest { key: KEY.into() })).await?,
                    expected,
                )
            }
            _ => {
                let request = dcb::SnapshottedSourceRequest { snapshot_key: KEY.into(), criterion };
                let found =
                    trial.all(SnapshottedDcbEventStoreClient::new(trial.link()).source(request)).await?;
                let expected = self.start(last.map_or(0, |(_, (_, next))| *next)).map(|from| {
                    let first =
                        last.map(|(_, (snapshot, _))| Resumed::Snapshot(snapshot.clone())).into_iter();
                    let results = first
                        .chain(self.matches(&query, from).map(Resumed::Event))
                        .chain([Resumed::ConsistencyMarker(self.head())]);
                    results
                        .map(|result| dcb::SnapshottedSourceEventsResponse { result: Some(result) })
                        .collect()
                });
                same((asked("Source from a snapshot"), last), found, expected)
            }
        }
    }

    /// An archived log takes no append. A destroyed one ends its streams in a way that makes clients ask again.
    async fn end(&self) -> Tried {
        let (trial, log) = (self.trial, self.trial.log.target());
        let mut store = DcbEventStoreClient::new(trial.link());
        let expected = if trial.dice.chance(40) {
            trial.write(ArchiveLog { log }).await?;
            refused(Code::FailedPrecondition)
        } else {
            let request = dcb::StreamEventsRequest { from_sequence: self.head(), criterion: Vec::new() };
            let mut events = served(trial.one(store.stream(request)).await?)?;
            trial.write(DestroyLog { log }).await?;
            match within(trial.patience_ms(), events.message()).await.ok_or(Setback::Silence)? {
                Err(status) if status.code() == Code::Unavailable => {}
                other => return Err(spoiled(format!("the stream of a destroyed log gave {other:?}"))),
            }
            refused_with(Code::NotFound, "AXONIQ-1302", "")
        };
        let request = AppendEventsRequest { condition: None, event: vec![dcb::TaggedEvent::default()] };
        same("an append to a closed log", trial.one(store.append(stream::iter([request]))).await?, expected)
    }
}
