//! quorlog through its Axon door: one gRPC call for each append.

use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::{
    self, AppendEventsRequest, ConsistencyCondition, Criterion, Tag, TaggedEvent, TagsAndNamesCriterion,
};
use tonic::transport::Channel;

use super::Guard;
use crate::load::Event;

pub struct Axon(DcbEventStoreClient<Channel>);

fn tag(key: &'static str, value: String) -> Tag {
    Tag { key: key.into(), value: value.into() }
}

impl Axon {
    pub fn new(channel: Channel) -> Self {
        Self(DcbEventStoreClient::new(channel))
    }

    pub async fn append(&self, events: Vec<Event>, guard: Guard) -> anyhow::Result<()> {
        let condition = (guard == Guard::NewStudent).then(|| {
            let student =
                TagsAndNamesCriterion { name: Vec::new(), tag: vec![tag("student", events[0].student.id())] };
            ConsistencyCondition {
                consistency_marker: 0,
                criterion: vec![Criterion { tags_and_names: Some(student) }],
            }
        });
        let convert = |event: Event| TaggedEvent {
            tag: vec![tag("student", event.student.id()), tag("course", event.course.id())],
            event: Some(dcb::Event {
                name: Event::KIND.into(),
                payload: event.payload.into(),
                ..Default::default()
            }),
        };
        let request = AppendEventsRequest { condition, event: events.into_iter().map(convert).collect() };
        self.0.clone().append(futures::stream::iter([request])).await?;
        Ok(())
    }
}
