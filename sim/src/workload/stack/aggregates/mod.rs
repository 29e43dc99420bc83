//! Axon Framework 4. Writers contend for a few aggregates, which they load from snapshots, and a processor tracks the log.

mod check;
mod rules;

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::TryStreamExt;
use futures::channel::mpsc::unbounded;
use futures::future::{join, join_all};
use quorlog_core::failure::{Failure, Reason};
use quorlog_proto::axon::event::event_scheduler_client::EventSchedulerClient;
use quorlog_proto::axon::event::event_store_client::EventStoreClient;
use quorlog_proto::axon::event::{
    CancelScheduledEventRequest, Event, GetAggregateEventsRequest, GetAggregateSnapshotsRequest,
    GetEventsRequest, GetFirstTokenRequest, GetLastTokenRequest, GetTokenAtRequest,
    ReadHighestSequenceNrRequest, RescheduleEventRequest, ScheduleEventRequest,
};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{MetaDataValue, SerializedObject};

use super::dial::{Link, is_passing};
use super::retried::trial::attempt;
use crate::workload::{Checked, Client, Context, Log, Workload, broken};
use check::{Call, Ending, Known, SCHEDULED, snapshot_after};

pub(super) const WORKLOAD: Workload = Workload {
    name: "aggregates",
    rare_paths: &["aggregate_conflict", "aggregate_from_snapshot"],
    run: |context| Box::pin(run(context)),
};

/// What the clients share.
struct Run {
    log: Log,
    ids: &'static [&'static str],
    /// Every event that has been made. Its index is its identifier.
    made: RefCell<Vec<Event>>,
    known: RefCell<BTreeMap<String, Known>>,
    calls: RefCell<Vec<Call>>,
}

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("aggregates").await;
    let ids = &["a", "0:a", "b"][..context.dice.pick(&[1, 2, 3])];
    let run =
        Run { log, ids, made: RefCell::default(), known: RefCell::default(), calls: RefCell::default() };
    join(join_all((0..3).map(|_| run.work(context.client()))), run.track(context.client())).await;
    context.settled().await;
    let (everything, budget) = (jepsen::history::Read::default(), context.client().draw_budget());
    let stored =
        match context.inspect(context.members()[0], |view| run.log.scan(view, &everything, budget)).await {
            Ok((stored, _)) => stored,
            Err(failure) => return broken("aggregates", format!("the log is lost: {failure}")),
        };
    let made = run.made.into_inner();
    let log = stored.iter().map(|stored| made.get(stored.event.id.parse::<usize>().ok()?).cloned());
    let Some(log) = log.collect::<Option<Vec<_>>>() else {
        return broken("aggregates", "the log has an event that nobody made");
    };
    let checked = check::check(&log, &run.calls.into_inner()).or_else(|why| broken("aggregates", why))?;
    Ok(checked + attempt(&context, "aggregates", 100, rules::script).await?)
}

impl Run {
    fn note(&self, call: Call) {
        self.calls.borrow_mut().push(call);
    }

    fn known(&self, id: &str) -> Known {
        self.known.borrow().get(id).copied().unwrap_or_default()
    }

    fn learn(&self, event: &Event) {
        let mut all = self.known.borrow_mut();
        let known = all.entry(event.aggregate_identifier.clone()).or_default();
        let count = if event.snapshot { &mut known.covered } else { &mut known.events };
        *count = (*count).max(event.aggregate_sequence_number + 1);
    }

    fn make(&self, id: &str, number: i64, kind: &str) -> Event {
        let mut made = self.made.borrow_mut();
        let serial = MetaDataValue { data: Some(Data::NumberValue(made.len() as i64)) };
        let event = Event {
            message_identifier: made.len().to_string(),
            aggregate_identifier: id.into(),
            aggregate_sequence_number: number,
            aggregate_type: id.to_uppercase(),
            payload: Some(SerializedObject { r#type: kind.into(), ..SerializedObject::default() }),
            meta_data: [("serial".into(), serial)].into(),
            ..Event::default()
        };
        made.push(event.clone());
        event
    }

    async fn work(&self, client: Client) {
        let (dice, mut link) = (&client.dice, client.link(client.any_node(), &self.log.name));
        while client.proceed().await {
            let (store, id) = (EventStoreClient::new(link.clone()), dice.pick(self.ids));
            let result = match dice.roll(..20) {
                0..2 => self.read_highest(&client, store, id).await,
                2 => self.schedule(&client, link.clone()).await,
                3..10 => {
                    self.append(&client, store, id, self.known(id).events + dice.pick(&[0, 0, 0, 0, 1])).await
                }
                _ => self.handle_command(&client, store, id).await,
            };
            if let Err(failure) = &result
                && !is_passing(failure)
            {
                client.context.world.check("aggregates", Err(failure.to_string()));
            }
            if result.is_err() || dice.chance(15) {
                link = client.link(client.any_node(), &self.log.name);
            }
        }
    }

    /// Loads the aggregate in one of the framework's ways, perhaps saves it, and adds to it.
    async fn handle_command(
        &self,
        client: &Client,
        mut store: EventStoreClient<Link>,
        id: &str,
    ) -> Result<(), Failure> {
        let (dice, known) = (&client.dice, self.known(id));
        let (from_snapshot, lists_first, mut found) = (dice.chance(80), dice.chance(50), Vec::new());
        if from_snapshot && lists_first {
            let request = GetAggregateSnapshotsRequest {
                aggregate_id: id.into(),
                initial_sequence: 0,
                max_sequence: i64::MAX,
                max_results: 1,
            };
            let listing =
                async { store.list_aggregate_snapshots(request).await?.into_inner().try_collect().await };
            found = client.hear(listing).await?;
        }
        let request = GetAggregateEventsRequest {
            aggregate_id: id.into(),
            initial_sequence: found
                .last()
                .map_or(0, |snapshot: &Event| snapshot.aggregate_sequence_number + 1),
            allow_snapshots: from_snapshot && !lists_first,
            ..GetAggregateEventsRequest::default()
        };
        let listing =
            async { store.list_aggregate_events(request).await?.into_inner().try_collect::<Vec<_>>().await };
        found.extend(client.hear(listing).await?);
        found.iter().for_each(|event| self.learn(event));
        if found.first().is_some_and(|first| first.snapshot) {
            client.context.passed("aggregate_from_snapshot");
        }
        let last = found.last().cloned();
        self.note(Call::Load { id: id.into(), known, from_snapshot, found });

        if let Some(last) = last.as_ref().filter(|last| !last.snapshot && dice.chance(30)) {
            client.hear(store.append_snapshot(Event { snapshot: false, ..snapshot_after(last) })).await?;
            self.learn(&snapshot_after(last));
        }
        self.append(client, store, id, last.map_or(0, |last| last.aggregate_sequence_number + 1)).await
    }

    async fn append(
        &self,
        client: &Client,
        mut store: EventStoreClient<Link>,
        id: &str,
        first: i64,
    ) -> Result<(), Failure> {
        let count = client.dice.pick(&[1, 1, 3]);
        let mut events =
            Vec::from_iter((first..first + count).map(|number| self.make(id, number, "Changed")));
        let other = client.dice.pick(&[self.ids, &[""]].concat());
        if other != id && client.dice.chance(40) {
            let number = if other.is_empty() { 0 } else { self.known(other).events };
            events.insert(client.dice.below(events.len() + 1), self.make(other, number, "Changed"));
        }
        let known = self.known.borrow().clone();
        let result = client.hear(store.append_event(futures::stream::iter(events.clone()))).await;
        let ending = match &result {
            Ok(confirmed) => {
                let head = confirmed.get_ref().consistency_marker.unwrap_or_default().token;
                events.iter().for_each(|event| self.learn(event));
                self.log.saw(head.cast_unsigned());
                Ending::Stored { head }
            }
            Err(Failure::Refused(refusal)) if matches!(refusal.reason, Reason::OutOfRange { .. }) => {
                client.context.passed("aggregate_conflict");
                Ending::Conflict { known, made: self.made.borrow().len() }
            }
            Err(Failure::Refused(_)) => Ending::Refused,
            Err(_) => Ending::Unknown,
        };
        self.note(Call::Append { events, ending });
        result.map(drop).or_else(|failure| if is_passing(&failure) { Err(failure) } else { Ok(()) })
    }

    async fn read_highest(
        &self,
        client: &Client,
        mut store: EventStoreClient<Link>,
        id: &str,
    ) -> Result<(), Failure> {
        let (known, request) =
            (self.known(id), ReadHighestSequenceNrRequest { aggregate_id: id.into(), from_sequence_nr: 0 });
        let highest = client.hear(store.read_highest_sequence_nr(request)).await?.into_inner().to_sequence_nr;
        self.note(Call::Highest { id: id.into(), known, highest });
        Ok(())
    }

    /// Schedules an event for the end of time, and then cancels it or brings it forward.
    async fn schedule(&self, client: &Client, link: Link) -> Result<(), Failure> {
        let (mut scheduler, event) = (EventSchedulerClient::new(link), self.make("", 0, SCHEDULED));
        let fires = client.dice.chance(60);
        self.note(Call::Append {
            events: vec![event.clone()],
            ending: if fires { Ending::Unknown } else { Ending::Refused },
        });
        let request = ScheduleEventRequest { instant: i64::MAX, event: Some(event) };
        let token = client.hear(scheduler.schedule_event(request)).await?.into_inner().token;
        if !fires {
            return client
                .hear(scheduler.cancel_scheduled_event(CancelScheduledEventRequest { token }))
                .await
                .map(drop);
        }
        client
            .hear(scheduler.reschedule_event(RescheduleEventRequest { token, instant: 0, event: None }))
            .await
            .map(drop)
    }

    /// Follows the log through one node after another, a few permits at a time.
    async fn track(&self, client: Client) {
        let mut next = 0;
        while client.proceed().await {
            let mut store = EventStoreClient::new(client.link(client.any_node(), &self.log.name));
            let seen = self.log.head.get().cast_signed();
            let tokens = async {
                let first = store.get_first_token(GetFirstTokenRequest {}).await?.into_inner().token;
                let earliest = store.get_token_at(GetTokenAtRequest { instant: 0 }).await?.into_inner().token;
                Ok([first, earliest, store.get_last_token(GetLastTokenRequest {}).await?.into_inner().token])
            };
            let Ok([first, earliest, last]) = client.hear(tokens).await else { continue };
            self.note(Call::Tokens { seen, first, earliest, last });

            let (requests, sent) = unbounded();
            let ask = |tracking_token, number_of_permits| {
                drop(requests.unbounded_send(GetEventsRequest {
                    tracking_token,
                    number_of_permits,
                    ..<_>::default()
                }));
            };
            let (from, refill, mut found) = (next, client.dice.pick(&[1, 5]), Vec::new());
            ask(from, refill);
            let Ok(mut events) = client.hear(store.list_events(sent)).await else { continue };
            while client.context.has_faults()
                && !client.dice.chance(3)
                && let Ok(Some(event)) = client.hear(events.get_mut().message()).await
            {
                found.push(event);
                next += 1;
                if (next - from) % refill == 0 {
                    ask(0, refill);
                }
            }
            self.note(Call::Track { from, found });
        }
    }
}
