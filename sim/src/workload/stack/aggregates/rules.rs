//! The aggregate store against a plain model: numbers and bounds at their edges, snapshots, trims, and every field.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures::future::try_join_all;
use futures::stream;
use quorlog_core::append::Append;
use quorlog_core::model::{self, Tag, Timestamp};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::event::event_store_client::EventStoreClient;
use quorlog_proto::axon::event::{self, Event, EventWithToken, GetEventsRequest, PayloadDescription};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{MetaDataValue, SerializedObject, dcb};
use tonic::Code;

use crate::workload::stack::retried::trial::{Answer, Trial, Tried, refused, refused_with, same};
use crate::workload::stack::words::axon_tags;

const IDS: [&str; 2] = ["0:a", "a"];

struct Store<'a> {
    trial: &'a Trial,
    /// Each event as this door shows it, and as the others do.
    log: Vec<(Event, model::Event)>,
    tail: i64,
    forgets: bool,
    /// By the token of the last event that each covers.
    snapshots: BTreeMap<i64, Event>,
}

pub async fn script(trial: &Trial) -> Tried {
    let dice = &trial.dice;
    let mut store =
        Store { trial, log: Vec::new(), tail: 0, forgets: dice.chance(50), snapshots: BTreeMap::new() };
    let trim_round = dice.roll(5..16);
    for round in 0..14 {
        match dice.roll(..12) {
            _ if round == trim_round => {
                let near_snapshots = store.snapshots.keys().flat_map(|token| [token + 1, token + 2]);
                let edges = near_snapshots.chain([1, store.head() / 2, store.head()]);
                store.tail = dice.pick(&Vec::from_iter(edges)).min(store.head());
                trial.trim(store.tail, store.forgets).await?;
            }
            choice if choice < 6 || round < 2 => store.append().await?,
            6 => store.meddle().await?,
            _ => store.save().await?,
        }
        try_join_all((0..2).map(|_| store.read())).await?;
    }
    let kept = trial.events(&trial.log).await?.into_iter().map(|stored| stored.event);
    let shown = kept.map(|event| (event.has_timestamp(), model::Event { envelope: None, ..event }));
    let expected = store.log[store.tail as usize..].iter().map(|(_, event)| (true, event.clone()));
    same("the log", Vec::from_iter(shown), expected.collect())
}

impl Store<'_> {
    fn head(&self) -> i64 {
        self.log.len() as i64
    }

    /// With their tokens.
    fn kept(&self) -> impl Iterator<Item = (i64, &Event)> {
        (0..).zip(&self.log).skip(self.tail as usize).map(|(token, (event, _))| (token, event))
    }

    fn chain(&self, id: &str) -> impl Iterator<Item = (i64, &Event)> {
        self.kept().filter(move |(_, event)| event.aggregate_identifier == id)
    }

    /// Newest first.
    fn saved(&self, id: &str, numbers: RangeInclusive<i64>) -> impl Iterator<Item = (&i64, &Event)> {
        let is_wanted = move |it: &Event| {
            it.aggregate_identifier == id && numbers.contains(&it.aggregate_sequence_number)
        };
        self.snapshots.iter().rev().filter(move |(_, snapshot)| is_wanted(snapshot))
    }

    /// The number of the aggregate's next event, unless a trim has put that in doubt.
    fn next(&self, id: &str) -> Answer<i64> {
        match (self.chain(id).last(), self.saved(id, 0..=i64::MAX).next()) {
            (Some((_, last)), _) => Ok(last.aggregate_sequence_number + 1),
            (_, Some((token, last))) if self.forgets || token + 1 >= self.tail => {
                Ok(last.aggregate_sequence_number + 1)
            }
            _ if self.forgets || self.tail == 0 => Ok(0),
            _ => refused(Code::OutOfRange),
        }
    }

    /// The token of an event, or `None` if the aggregate has not reached it.
    fn locate(&self, id: &str, number: i64) -> Answer<Option<i64>> {
        match self.chain(id).find(|(_, event)| event.aggregate_sequence_number == number) {
            None if number < self.next(id)? => refused(Code::OutOfRange),
            found => Ok(found.map(|(token, _)| token)),
        }
    }

    fn draw_number(&self, id: &str) -> i64 {
        let (dice, next) = (&self.trial.dice, self.next(id).unwrap_or(1));
        let saved = self.saved(id, 0..=i64::MAX).map(|(_, it)| it.aggregate_sequence_number);
        let any = dice.roll(..=next.cast_unsigned()).cast_signed();
        dice.pick(&Vec::from_iter(saved.flat_map(|it| [it - 1, it, it + 1]).chain([
            -1,
            0,
            0,
            any,
            any,
            any,
            next - 1,
            next,
        ])))
    }

    fn draw_event(&self, id: &str, number: i64) -> (Event, model::Event) {
        let dice = &self.trial.dice;
        let object = |data: &[u8]| {
            Data::BytesValue(SerializedObject {
                r#type: "T".into(),
                revision: "1".into(),
                data: data.to_vec().into(),
            })
        };
        let mut values = vec![
            ("text", Some(Data::TextValue("7".into())), Some("7")),
            ("number", Some(Data::NumberValue(-7)), Some("-7")),
            ("flag", Some(Data::BooleanValue(true)), Some("true")),
            ("fraction", Some(Data::DoubleValue(0.5)), Some("0.5")),
            ("object", Some(object(b"{}")), Some("{}")),
            ("bytes", Some(object(&[0xff, 0xfe])), Some("//4=")),
            ("null", None, None),
        ];
        values.retain(|_| dice.chance(25));
        let tags = [Tag::new("_aggregate", id), Tag::new("_aggregate_number", format!("{number}:{id}"))];
        let plain = model::Event {
            id: dice.roll(..1000).to_string(),
            kind: dice.pick(&["Opened", "Closed"]).into(),
            version: dice.pick(&["", "2"]).into(),
            timestamp: Timestamp(dice.pick(&[0, 10, 20, 30])),
            routing_key: id.into(),
            metadata: values.iter().filter_map(|&(key, _, text)| Some((key.into(), text?.into()))).collect(),
            tags: tags.into_iter().filter(|_| !id.is_empty()).collect(),
            payload: vec![dice.roll(..256) as u8; dice.below(3)],
            ..<_>::default()
        };
        let event = Event {
            message_identifier: plain.id.clone(),
            aggregate_identifier: id.into(),
            aggregate_sequence_number: number,
            aggregate_type: dice.pick(&["", "Account"]).into(),
            timestamp: plain.timestamp.0,
            payload: Some(SerializedObject {
                r#type: plain.kind.clone(),
                revision: plain.version.clone(),
                data: plain.payload.clone().into(),
            }),
            meta_data: values
                .into_iter()
                .map(|(key, data, _)| (key.into(), MetaDataValue { data }))
                .collect(),
            snapshot: false,
        };
        (event, plain)
    }

    async fn append(&mut self) -> Tried {
        let (trial, dice) = (self.trial, &self.trial.dice);
        let wrong = refused_with(Code::OutOfRange, "AXONIQ-2000", "[AXONIQ-2000] ");
        let (mut batch, mut numbers, mut expected) =
            (Vec::new(), BTreeMap::<&str, (i64, i64)>::new(), Ok(()));
        for _ in 0..dice.pick(&[0, 1, 1, 2, 3, 3, 4, 4]) {
            let id = dice.pick(&[IDS[0], IDS[1], IDS[1], IDS[1], ""]);
            let error = if dice.chance(9) { dice.pick(&[-1, 1]) } else { 0 };
            let number = numbers.get(id).map_or(self.next(id).unwrap_or(0), |(_, last)| last + 1) + error;
            if !id.is_empty() {
                if number < 0 || error != 0 && numbers.contains_key(id) {
                    expected = wrong.clone();
                }
                numbers.entry(id).or_insert((number, number)).1 = number;
            }
            batch.push(self.draw_event(id, number));
        }
        for (id, (first, _)) in numbers {
            expected = expected
                .and(self.next(id))
                .and_then(|next| if next == first { Ok(()) } else { wrong.clone() });
        }
        let events = Vec::from_iter(batch.iter().map(|(event, _)| event.clone()));
        let found =
            trial.one(EventStoreClient::new(trial.link()).append_event(stream::iter(events.clone()))).await?;
        self.log.extend(batch.into_iter().filter(|_| expected.is_ok()));
        let found = found.map(|it| (it.success, it.consistency_marker.map(|marker| marker.token)));
        same(events, found, expected.map(|()| (true, Some(self.head()))))
    }

    /// Another door can give an event one of an aggregate's tags, which does not make it a part. It cannot change them.
    async fn meddle(&mut self) -> Tried {
        let (trial, (mut event, plain)) = (self.trial, self.draw_event(IDS[1], self.draw_number(IDS[1])));
        let tags = vec![trial.dice.pick(&plain.tags)];
        let request = dcb::AddTagsRequest { sequence: self.head(), tag: axon_tags(&tags) };
        let plain = model::Event { tags, timestamp: Timestamp(20), ..plain };
        let as_text = |(key, text)| (key, MetaDataValue { data: Some(Data::TextValue(text)) });
        event.meta_data = plain.metadata.clone().into_iter().map(as_text).collect();
        let Event { message_identifier, payload, meta_data, .. } = event;
        trial.write(Append::new(trial.log.target(), vec![plain.clone()])).await?;
        self.log
            .push((Event { message_identifier, payload, meta_data, timestamp: 20, ..<_>::default() }, plain));
        let found = trial.one(DcbEventStoreClient::new(trial.link()).add_tags(request)).await?;
        same("adding an aggregate's tag", found, refused(Code::InvalidArgument))
    }

    async fn save(&mut self) -> Tried {
        let id = if self.trial.dice.chance(5) { "" } else { self.trial.dice.pick(&[IDS[0], IDS[1], IDS[1]]) };
        let number = self.draw_number(id);
        let (snapshot, _) = self.draw_event(id, number);
        let found = self
            .trial
            .one(EventStoreClient::new(self.trial.link()).append_snapshot(snapshot.clone()))
            .await?;
        let expected = match self.locate(id, number) {
            _ if id.is_empty() || number < 0 => refused(Code::InvalidArgument),
            Ok(Some(token)) => {
                self.snapshots.insert(token, Event { snapshot: true, ..snapshot });
                Ok(true)
            }
            _ => refused(Code::OutOfRange),
        };
        same(("AppendSnapshot", id, number), found.map(|it| it.success), expected)
    }

    fn load(&self, request: &event::GetAggregateEventsRequest) -> Answer<Vec<Event>> {
        let (id, start) = (&request.aggregate_id, request.initial_sequence.max(0));
        let last = if request.max_sequence > 0 { request.max_sequence } else { i64::MAX };
        let snapshot =
            self.saved(id, start..=last).map(|(_, it)| it).next().filter(|_| request.allow_snapshots);
        let numbers = snapshot.map_or(start, |it| it.aggregate_sequence_number + 1)..=last;
        if !numbers.is_empty() {
            self.locate(id, *numbers.start())?;
        }
        let events =
            self.chain(id).map(|(_, it)| it).filter(|it| numbers.contains(&it.aggregate_sequence_number));
        Ok(snapshot.into_iter().chain(events).cloned().collect())
    }

    async fn read(&self) -> Tried {
        let (trial, dice, mut store) =
            (self.trial, &self.trial.dice, EventStoreClient::new(self.trial.link()));
        let id = dice.pick(&[IDS[0], IDS[1], IDS[1], IDS[1], "unknown"]);
        let initial_sequence = dice.pick(&[0, self.draw_number(id)]);
        let (aggregate_id, max_sequence) =
            (id.to_owned(), dice.pick(&[i64::MAX, 0, self.draw_number(id), self.draw_number(id)]));
        match dice.roll(..12) {
            0..4 => {
                let allow_snapshots = dice.chance(65);
                let request = event::GetAggregateEventsRequest {
                    aggregate_id,
                    initial_sequence,
                    allow_snapshots,
                    max_sequence,
                    min_token: 0,
                };
                same(
                    &request,
                    trial.all(store.list_aggregate_events(request.clone())).await?,
                    self.load(&request),
                )
            }
            4..7 => {
                let max_results = dice.pick(&[0, 0, 1, 2]);
                let request = event::GetAggregateSnapshotsRequest {
                    aggregate_id,
                    initial_sequence,
                    max_sequence,
                    max_results,
                };
                let wanted = self.saved(id, initial_sequence..=max_sequence).map(|(_, it)| it.clone());
                let expected = wanted.take(if max_results == 0 { usize::MAX } else { max_results as usize });
                same(
                    &request,
                    trial.all(store.list_aggregate_snapshots(request.clone())).await?,
                    Ok(expected.collect()),
                )
            }
            7 => {
                let request = event::ReadHighestSequenceNrRequest { aggregate_id, from_sequence_nr: 0 };
                let found = trial.one(store.read_highest_sequence_nr(request)).await?;
                same(("ReadHighestSequenceNr", id), found.map(|it| it.to_sequence_nr + 1), self.next(id))
            }
            8 => {
                let instant = dice.pick(&[0, 1, 10, 20, 21, 31]);
                let found = [
                    trial.one(store.get_first_token(event::GetFirstTokenRequest {})).await?,
                    trial.one(store.get_last_token(event::GetLastTokenRequest {})).await?,
                    trial.one(store.get_token_at(event::GetTokenAtRequest { instant })).await?,
                ];
                let at = self
                    .kept()
                    .find(|(_, it)| it.timestamp >= instant)
                    .map_or(self.head(), |(token, _)| token);
                same(
                    ("the tokens", instant),
                    found,
                    [self.tail, self.head() - 1, at].map(|token| Ok(event::TrackingToken { token })),
                )
            }
            _ => self.track().await,
        }
    }

    /// A processor gets as many events as it has given permits for. Only those of a type that it excludes may be missing,
    /// and never the last.
    async fn track(&self) -> Tried {
        let (trial, dice, tail) = (self.trial, &self.trial.dice, self.tail);
        let tracking_token = dice.pick(&[0, 0, 1, tail - 1, tail, (tail + self.head()) / 2]);
        let wanted = self.kept().filter(|(token, _)| *token >= tracking_token);
        let mut due =
            Vec::from_iter(wanted.map(|(token, it)| EventWithToken { token, event: Some(it.clone()) }));
        let excluded =
            dice.chance(50).then(|| PayloadDescription { r#type: "Opened".into(), revision: "2".into() });
        if excluded.is_none() {
            due.truncate(dice.below(due.len() + 1));
        }
        let (permits, blacklist) = (due.len() as i64, Vec::from_iter(excluded.clone()));
        let requests = [
            GetEventsRequest { tracking_token, number_of_permits: permits / 2, blacklist, ..<_>::default() },
            GetEventsRequest { number_of_permits: permits - permits / 2, ..<_>::default() },
        ];
        let mut call = trial
            .open(requests, async |said| EventStoreClient::new(trial.link()).list_events(said).await)
            .await?;
        let asked = ("ListEvents", tracking_token, tail, &excluded);
        if (1..tail).contains(&tracking_token) {
            return same(asked, call.answer().await?, refused(Code::OutOfRange));
        }
        if excluded.is_none() {
            return same(asked, call.finish().await?, due.into_iter().map(Ok).collect());
        }
        let mut found = Vec::<EventWithToken>::new();
        while found.last().map(|it| it.token) < due.last().map(|it| it.token) {
            found.push(call.next().await?);
        }
        let is_excluded = |token: i64| {
            let (_, plain) = &self.log[token as usize];
            (&*plain.kind, &*plain.version) == ("Opened", "2")
        };
        due.retain(|it| !is_excluded(it.token) || found.contains(it));
        same(asked, found, due)
    }
}
