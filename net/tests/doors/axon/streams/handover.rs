//! Segments that change hands, by a join, a leave, a resize or a reset.

use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{self, CreateGroup, GroupRef, Kind, Ordered, Settings, Start};
use quorlog_core::logs::{DEFAULT_LOG, LogRef};

use super::super::command;
use super::*;

fn owners(segments: &[SegmentPosition]) -> String {
    segments.iter().map(|segment| segment.client_id.as_str()).collect()
}

fn group() -> GroupRef {
    GroupRef { log: LogRef::existing(DEFAULT_LOG), name: ID.into() }
}

#[tokio::test]
async fn segments_spread_evenly_with_few_moves_and_those_of_a_dropped_client_move_at_once() {
    let streams = Streams::with(segments(6), 1).await;
    let mut a = streams.open("a", 0..6).await;
    let mut b = streams.open("b", []).await;
    a.expect((3..6).map(Seen::Closed)).await;
    assert_eq!(owners(&streams.list().await[0].segments), "aaaaaa");
    (3..6).for_each(|segment| a.ack(segment, DRAINED));
    b.expect((3..6).map(Seen::Open)).await;

    let mut c = streams.open("c", []).await;
    for (member, segment) in [(&mut a, 2), (&mut b, 5)] {
        member.expect([Seen::Closed(segment)]).await;
        member.ack(segment, DRAINED);
        c.expect([Seen::Open(segment)]).await;
    }
    assert_eq!(owners(&streams.list().await[0].segments), "aacbbc");
    drop(b);
    streams.until(|segments| ["aacacc", "aaccac"].contains(&owners(segments).as_str())).await;
}

#[tokio::test]
async fn an_ack_after_closed_counts_and_permits_start_again_with_each_assignment() {
    let streams = Streams::with(by_policy(2, "FullConcurrencyPolicy", &[]), 20).await;
    let mut a = streams.open("a", [0, 1]).await;
    a.permit(1, 3);
    let events = a.events(3).await;
    let mut b = streams.open("b", []).await;
    a.expect([Seen::Closed(1)]).await;
    a.permit(1, 100);
    a.ack(1, events[0].1);
    a.ack(1, DRAINED);
    b.expect([Seen::Open(1)]).await;
    b.permit(1, 1);
    assert_eq!(b.events(1).await, events[1..2]);
    b.leave().await;

    a.expect([Seen::Open(1)]).await;
    a.permit(1, 1);
    assert_eq!(a.events(1).await, events[1..2]);
    a.permit(0, 1);
    assert_eq!(a.events(1).await[0].0, 0);
}

#[tokio::test]
async fn a_client_has_15_seconds_to_drain() {
    let streams = Streams::with(segments(1), 1).await;
    let kind = groups::lookup(&streams.server.handle.latest().unwrap(), &group()).unwrap().settings.kind;
    assert!(matches!(kind, Kind::Ordered(Ordered { handover_ms: 15_000, .. })), "{kind:?}");
}

#[tokio::test]
async fn a_segment_that_is_not_drained_in_time_moves_and_its_former_owner_is_ignored() {
    let streams = Streams::start().await;
    streams.append(vec![Event::default(); 20]).await;
    let hasty = Ordered { handover_ms: 50, ..Ordered::new(2, LanePolicy::ByPosition) };
    let create =
        CreateGroup { group: group(), settings: Settings::new(Kind::Ordered(hasty)), start: Start::Tail };
    command(&streams.server, create).await;
    let mut a = streams.open("a", [0, 1]).await;
    a.permit(1, 2);
    let events = a.events(2).await;
    let mut b = streams.open("b", [1]).await;
    a.expect([Seen::Closed(1)]).await;
    a.ack(1, events[1].1);
    a.leave().await;
    assert!(streams.list().await[0].segments[1].position < events[0].1);
    b.expect([Seen::Open(0)]).await;
    b.permit(1, 2);
    assert_eq!(b.events(2).await, events);
}

#[tokio::test]
async fn a_live_resize_delivers_exactly_what_was_not_acked() {
    let streams = Streams::with(by_policy(2, "FullConcurrencyPolicy", &[]), 30).await;
    let mut member = streams.open("a", [0, 1]).await;
    member.permit(1, 5);
    let mut events = member.events(5).await;
    streams.update(3, "").await.unwrap();
    member.expect([Seen::Closed(0), Seen::Closed(1)]).await;
    events.truncate(4);
    member.ack(1, events[3].1);
    (0..2).for_each(|segment| member.ack(segment, DRAINED));
    member.expect((0..3).map(Seen::Open)).await;
    (0..3).for_each(|segment| member.permit(segment, 100));
    events.extend(member.events(26).await);
    events.sort_by_key(|(_, token)| *token);
    assert!(events.iter().map(|(_, token)| *token).eq(0..30), "{events:?}");
}

#[tokio::test]
async fn a_live_reset_ignores_earlier_acks_and_marks_what_had_been_done_as_replay() {
    let streams = Streams::with(segments(1), 5).await;
    let mut member = streams.open("a", [0]).await;
    member.permit(0, 10);
    member.events(5).await;
    member.ack(0, 2);
    streams.until(|segments| segments[0].position == 2).await;
    streams.reset(Some(Reset::Position(1))).await.unwrap();
    member.expect([Seen::Closed(0)]).await;
    member.ack(0, 4);
    member.ack(0, DRAINED);
    member.expect([Seen::Open(0)]).await;
    member.permit(0, 10);
    member.expect([Seen::Replay(0, 1), Seen::Replay(0, 2), Seen::Event(0, 3), Seen::Event(0, 4)]).await;
}
