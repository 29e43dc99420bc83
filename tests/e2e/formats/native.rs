//! The part of the story that needs the native API: large contents, kept answers, and groups at work.

use std::slice;

use prost::Message;
use quorlog_net::client::groups::{
    Consume, Consumer, Fallback, FilterSource, GroupUpdate, Guarantee, Kind, LanePolicy, Language, Ordered,
    Property, Settings, Shared, Start,
};
use quorlog_net::client::{Append, Client, Event, Position, Query, Tag, Timestamp};
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::schemas_client::SchemasClient;
use quorlog_proto::native::{
    self, AppendRequest, DeleteSubjectRequest, OpenSessionRequest, SeriesStep, SessionStep,
};
use quorlog_tests::Node;

use crate::{event, payloads};

const QUEUE: Shared = Shared {
    guarantee: Guarantee::AtLeastOnce,
    delivery_timeout_ms: 3_600_000,
    max_deliveries: 1,
    backoff_ms: 7,
};

/// Blocks that compress, and more positions under one tag than one entry of the index holds.
fn bulk() -> Vec<Event> {
    let numbered = |number: i64| Event {
        kind: "Counted".into(),
        timestamp: Timestamp(number * 1000 + 1),
        tags: vec![Tag::new("parity", (number % 2).to_string())],
        ..event(format!("number {number} of a long and repetitive series of events"))
    };
    (0..300).map(numbered).collect()
}

/// Too large to lie among other rows.
fn large_snapshot() -> String {
    "state ".repeat(3000)
}

fn by_property() -> Settings {
    let property = Property { kind: "Placed".into(), path: "$.id".into(), fallback: Fallback::ByPosition };
    let ordered = Ordered { handover_ms: 1234, ..Ordered::new(3, LanePolicy::ByProperty(vec![property])) };
    let filter = FilterSource {
        language: Language::EnSql,
        text: "SELECT * FROM t WHERE region = 'eu'".into(),
        parameters: Vec::new(),
    };
    Settings { filter, ..Settings::new(Kind::Ordered(ordered)) }
}

/// Sends the three appends of one session. The second fails its condition, and the third a limit.
async fn send_steps(node: &Node, half: &str) {
    let plain = native::Event { payload: "once".into(), ..Default::default() };
    let tag = |number: u32| native::Tag { key: "k".into(), value: number.to_string().into() };
    let overtagged = native::Event { tags: (0..257).map(tag).collect(), ..Default::default() };
    let any_event = native::Condition { query: None, since: Some(0) };
    let session = node.run(&["session", "show", &format!("{half}_steps"), "steps", "--output=json"]).json();
    let (epoch, mut answers) = (session["epoch"].as_u64().unwrap(), Vec::new());
    for (seq_no, event, condition) in
        [(1, plain.clone(), None), (2, plain, Some(any_event)), (3, overtagged, None)]
    {
        let session = Some(SessionStep { name: "steps".into(), epoch, seq_no, chained: false });
        let request = AppendRequest {
            log: format!("{half}_steps"),
            events: vec![event.encode_to_vec().into()],
            condition,
            session,
            ..Default::default()
        };
        let answer = EventsClient::new(node.root_channel()).append(request).await;
        answers.push(answer.map(|answer| answer.into_inner().head).map_err(|status| status.code()));
    }
    assert_eq!(answers, [Ok(1), Err(tonic::Code::Aborted), Err(tonic::Code::ResourceExhausted)]);
}

/// Sends the one append of a series, which the story refused by its condition. With none, it must get the same answer.
pub async fn send_in_series(node: &Node, half: &str, condition: Option<native::Condition>) {
    let request = AppendRequest {
        log: format!("people_{half}"),
        events: vec![native::Event::default().encode_to_vec().into()],
        condition,
        series: Some(SeriesStep { since: 1, id: half.len() as u64, seq_no: 1 }),
        ..Default::default()
    };
    let refusal = EventsClient::new(node.root_channel()).append(request).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Aborted, "{refusal}");
}

async fn join(client: &Client, log: &str, group: &str, kind: Kind, limit: u64) -> Consumer {
    let create = Some((Settings::new(kind), Start::Tail));
    let consume = Consume { client: "worker".into(), create, limit: Some(limit), ..Consume::default() };
    client.consume(log, group, consume).await.unwrap()
}

/// Returns members that still hold work.
pub async fn write(node: &Node, half: &str) -> [Consumer; 2] {
    let (client, jobs, bulk_log) = (node.client(), &format!("{half}_jobs"), &format!("{half}_bulk"));
    client.append(bulk_log, bulk()).await.unwrap();
    node.run(&["snapshot", "add", bulk_log, "large", "299", &large_snapshot()]).ok();
    let open =
        OpenSessionRequest { log: format!("{half}_steps"), name: "steps".into(), ..Default::default() };
    EventsClient::new(node.root_channel()).open_session(open).await.unwrap();
    send_steps(node, half).await;
    let whichever = DeleteSubjectRequest { subject: format!("{half}_gone_too"), id: None };
    SchemasClient::new(node.root_channel()).delete_subject(whichever).await.unwrap();
    client.create_group(bulk_log, "by_property", by_property(), Start::Tail).await.unwrap();

    // Of the five jobs, the odd ones fail and are parked, and then the second of those is replayed.
    let mut worker = join(&client, jobs, "queue", Kind::Shared(QUEUE), 5).await;
    while let Some(batch) = worker.next().await.unwrap() {
        for delivery in &batch.deliveries {
            match delivery.receipt().position.0 {
                odd @ (1 | 3) => worker.nack(delivery, format!("job {odd} failed")),
                _ => worker.ack(batch.ack_of(slice::from_ref(delivery))),
            }
        }
    }
    worker.close().await.unwrap();
    node.run(&["group", "replay", jobs, "queue", "--position=3"]).ok();
    let renamed =
        GroupUpdate { shared: Some(QUEUE), display_name: Some("The queue".into()), ..GroupUpdate::default() };
    client.update_group(jobs, "queue", renamed).await.unwrap();

    let one_lane = || Kind::Ordered(Ordered::new(1, LanePolicy::Single));
    let mut stuck = join(&client, jobs, "stuck", one_lane(), 1).await;
    stuck.next().await.unwrap().unwrap();
    stuck.report(0, "cannot go on");
    stuck.close().await.unwrap();

    let mut copier = join(&client, jobs, "copier", one_lane(), 1).await;
    let ack = copier.next().await.unwrap().unwrap().ack();
    client.append(&format!("{half}_copies"), Append::from(event("copy of a")).acking(ack)).await.unwrap();

    let patient = Shared { guarantee: Guarantee::OneAtATime, max_deliveries: 5, ..QUEUE };
    let mut holder = join(&client, jobs, "held", Kind::Shared(patient), 1).await;
    holder.next().await.unwrap().unwrap();
    [copier, holder]
}

pub async fn check(node: &Node, half: &str) {
    let (client, bulk_log) = (node.client(), &format!("{half}_bulk"));
    let all = client.read_all(bulk_log, Query::default()).await.unwrap().events;
    assert_eq!(Vec::from_iter(all.into_iter().map(|stored| stored.event)), bulk());
    let odd = client.read_all(bulk_log, Query::tagged(Tag::new("parity", "1"))).await.unwrap().events;
    assert!(odd.iter().map(|stored| stored.position.0).eq((1..300).step_by(2)));
    assert_eq!(client.position_at(bulk_log, Timestamp(122_500)).await.unwrap(), Position(123));
    assert_eq!(node.run(&["snapshot", "show", bulk_log, "large"]).text(), large_snapshot());

    // Each retry gets its first answer, and stores nothing.
    send_steps(node, half).await;
    assert_eq!(
        payloads(&client.read_all(&format!("{half}_steps"), Query::default()).await.unwrap().events),
        ["once"]
    );

    assert_eq!(client.group(bulk_log, "by_property").await.unwrap().settings, by_property());
    assert_eq!(
        client.group(&format!("{half}_jobs"), "queue").await.unwrap().settings.kind,
        Kind::Shared(QUEUE)
    );
}
