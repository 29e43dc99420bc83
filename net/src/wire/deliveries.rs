//! What a group tells its member, to and from the messages of the native API.

use std::iter::repeat_n;

use quorlog_model::groups::{BlockDeliveries, Delivery, LeaseId, MemberId, Notice};
use quorlog_model::{Position, StoredRef};
use quorlog_proto::native::ConsumeResponse;
use quorlog_proto::native::consume_response::{self, Deliveries, Lane, Response};
use tonic::Status;

use super::blocks::{Received, malformed};
use super::packed::Packed;

/// Deliveries whose events have been written out as messages.
#[derive(Default)]
pub struct PackedDeliveries {
    pub events: Packed,
    pub rest: Vec<Delivery<()>>,
}

fn message(Delivery { lease_id, lane, attempt, replay, .. }: &Delivery<()>) -> consume_response::Delivery {
    let (grant, lane, attempt, replay) = (lease_id.0, *lane, *attempt, *replay);
    consume_response::Delivery { grant, lane, attempt, replay, ..Default::default() }
}

/// One of the two forms in which a response has its deliveries.
pub trait Form {
    fn into_message(self) -> Deliveries;
}

impl Form for PackedDeliveries {
    fn into_message(self) -> Deliveries {
        let Self { events, rest } = self;
        let with_event = |(delivery, event)| consume_response::Delivery { event, ..message(delivery) };
        Deliveries {
            deliveries: rest.iter().zip(events.into_messages()).map(with_event).collect(),
            ..Deliveries::default()
        }
    }
}

impl Form for BlockDeliveries {
    fn into_message(self) -> Deliveries {
        let counted =
            |(delivery, count)| consume_response::Delivery { count: count as u32, ..message(delivery) };
        Deliveries {
            deliveries: self.runs().map(counted).collect(),
            blocks: self.events.into_bytes().into(),
            ..Deliveries::default()
        }
    }
}

pub fn notice_message(notice: Notice<impl Form>) -> Response {
    match notice {
        Notice::Opened { lane, lease_id, from } => {
            Response::Opened(Lane { lane, grant: lease_id.0, from: from.0 })
        }
        Notice::Closed { lane, lease_id } => Response::Closed(Lane { lane, grant: lease_id.0, from: 0 }),
        Notice::Events { member, deliveries } => {
            Response::Events(Deliveries { member: member.0, ..deliveries.into_message() })
        }
    }
}

pub(crate) fn notice(message: ConsumeResponse) -> Result<Option<Notice<ReceivedDeliveries>>, Status> {
    let Some(response) = message.response else { return Ok(None) };
    Ok(Some(match response {
        Response::Joined(_) => return Ok(None),
        Response::Opened(Lane { lane, grant, from }) => {
            Notice::Opened { lane, lease_id: LeaseId(grant), from: Position(from) }
        }
        Response::Closed(Lane { lane, grant, .. }) => Notice::Closed { lane, lease_id: LeaseId(grant) },
        Response::Events(events) => {
            Notice::Events { member: MemberId(events.member), deliveries: ReceivedDeliveries::new(events)? }
        }
    }))
}

/// Deliveries that have arrived, and have yet to be decoded.
pub(crate) struct ReceivedDeliveries {
    events: Received,
    /// How they are delivered, each way with the number of events that it holds for.
    runs: Vec<(Delivery<()>, usize)>,
}

impl ReceivedDeliveries {
    fn new(Deliveries { deliveries, blocks, .. }: Deliveries) -> Result<Self, Status> {
        let are_messages = blocks.is_empty();
        let messages: Vec<_> =
            deliveries.iter().take_while(|_| are_messages).map(|each| each.event.clone()).collect();
        let run = |&consume_response::Delivery { grant, lane, attempt, replay, count, .. }| {
            let delivery = Delivery { stored: (), lease_id: LeaseId(grant), lane, attempt, replay };
            (delivery, if are_messages { 1 } else { count as usize })
        };
        let (events, runs) = (Received::new(&messages, blocks)?, Vec::from_iter(deliveries.iter().map(run)));
        if runs.iter().map(|(_, count)| count).sum::<usize>() != events.count() {
            return Err(malformed());
        }
        Ok(Self { events, runs })
    }

    pub fn count(&self) -> usize {
        self.events.count()
    }

    pub fn visit(&self, mut visit: impl FnMut(Delivery<&StoredRef>)) -> Result<(), Status> {
        let mut next = self.ways();
        self.events.visit(|stored| visit(next().of(stored)))
    }

    pub fn to_vec(&self) -> Result<Vec<Delivery>, Status> {
        let mut next = self.ways();
        self.events.map(|stored| next().of(stored))
    }

    /// Gives how each event in turn is delivered.
    fn ways<'a>(&'a self) -> impl FnMut() -> &'a Delivery<()> {
        let mut ways = self.runs.iter().flat_map(|(way, count)| repeat_n(way, *count));
        move || ways.next().expect("they were counted")
    }
}

#[cfg(test)]
mod tests {
    use quorlog_model::{Event, StoredEvent};

    use super::*;

    fn deliveries_in_both_forms() -> (Vec<Delivery>, [Deliveries; 2]) {
        let (mut all, mut packed, mut blocks) =
            (Vec::new(), PackedDeliveries::default(), BlockDeliveries::default());
        for (position, lane) in [(3, 0), (4, 0), (9, 1), (5, 0)] {
            let way = Delivery { stored: (), lease_id: LeaseId(7), lane, attempt: 2, replay: lane == 1 };
            let event = Event { payload: vec![position as u8], ..Event::default() };
            let stored = StoredEvent { position: Position(position), event, ..StoredEvent::default() };
            packed.events.push(&stored.borrowed());
            packed.rest.push(way.clone());
            blocks.run_of(&way).push(&StoredEvent { counter: 99, ..stored.clone() }.borrowed());
            all.push(way.of(stored));
        }
        (all, [packed.into_message(), blocks.into_message()])
    }

    #[test]
    fn both_forms_read_as_the_same_deliveries() {
        let (all, [packed, blocks]) = deliveries_in_both_forms();
        assert_eq!(Vec::from_iter(blocks.deliveries.iter().map(|run| run.count)), [2, 1, 1]);
        assert_eq!(ReceivedDeliveries::new(packed).unwrap().to_vec().unwrap(), all);
        assert_eq!(ReceivedDeliveries::new(blocks).unwrap().to_vec().unwrap(), all);
    }

    #[test]
    fn counts_that_do_not_add_up_to_the_events_are_refused() {
        for count in [1, 3] {
            let (_, [_, mut blocks]) = deliveries_in_both_forms();
            blocks.deliveries[0].count = count;
            assert!(ReceivedDeliveries::new(blocks).is_err());
        }
    }
}
