//! Groups, with real cursors for members.

mod backlogs;
mod failures;
mod objects;
mod offers;
mod ordered;
mod shared;
mod stalls;
mod upgrades;

use std::collections::BTreeMap;

use quorlog_core::Command;
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{
    self, Ack, CreateGroup, Cursor, DeleteGroup, Delivery, EvictMember, Feedback, GroupInfo, GroupRef,
    Guarantee, Joining, Kind, LeaveGroup, Notice, Permits, ResetGroup, Resolved, Settings, SharedChange,
    Start, Terms, Ticket, Update, UpdateGroup,
};
use quorlog_core::limits::Limits;
use quorlog_core::logs::{DestroyLog, LogRef, TrimLog};
use quorlog_core::model::{Event, Position, Tag};
use quorlog_core::read::Budget;
use quorlog_core::tags::{AddTags, RemoveTags};

use crate::cluster::Cluster;
use crate::{LOG, append, position, store};

const BUDGET: Budget = Budget { events: 100, bytes: 1 << 20 };
const STALE: Result<u64, Reason> = Err(Reason::NotFound(Thing::Lease));

/// A cluster with one group, which is managed through node 0.
struct Fixture {
    cluster: Cluster,
    tickets: u64,
}

struct Member {
    node: usize,
    cursor: Cursor,
    /// The lanes that have been opened or closed since this was last emptied.
    lane_news: Vec<(&'static str, u32)>,
}

fn group() -> GroupRef {
    GroupRef { log: LogRef::or_create(LOG), name: "g".into() }
}

fn positions(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.stored.position.0).collect()
}

impl Fixture {
    fn new(nodes: usize, kind: Kind) -> Self {
        Self::with_settings(nodes, Settings::new(kind))
    }

    fn with_settings(nodes: usize, settings: Settings) -> Self {
        let mut fixture = Self { cluster: Cluster::found(nodes, Limits::default()), tickets: 0 };
        fixture.command(CreateGroup { group: group(), settings, start: Start::Tail }).unwrap();
        fixture
    }

    fn command(&mut self, command: impl Into<Command>) -> Result<quorlog_core::Outcome, Failure> {
        self.cluster.write(0, command)
    }

    /// Appends an event for each routing key. An empty one is no key.
    fn append<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) {
        let event = |key: &str| Event { routing_key: key.into(), kind: key.into(), ..Event::default() };
        let append = Append::new(LogRef::existing(LOG), keys.into_iter().map(event).collect());
        self.cluster.write(0, append).unwrap();
    }

    fn trim(&mut self, tail: u64) {
        self.cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(tail) }).unwrap();
    }

    fn info(&mut self) -> GroupInfo {
        groups::lookup(&self.cluster.read(0).unwrap(), &group()).unwrap()
    }

    fn join(&mut self, node: usize, permits: Permits) -> Member {
        self.tickets += 1;
        let cursor = Cursor::new(&self.info(), Ticket(self.tickets), "c".into(), permits).unwrap();
        let mut member = Member { node, cursor, lane_news: Vec::new() };
        self.flush(&mut member);
        member
    }

    /// Writes the member's commands, and says whether there were any.
    fn flush(&mut self, member: &mut Member) -> bool {
        let mut wrote = false;
        while let Some(command) = member.cursor.next_command() {
            let result = self.cluster.write(member.node, command.clone());
            member.cursor.answered(command, result).unwrap();
            wrote = true;
        }
        wrote
    }

    /// Runs the member until it has nothing more to do, and returns what it has delivered.
    fn try_run(&mut self, member: &mut Member) -> Result<Vec<Delivery>, Failure> {
        let mut delivered = Vec::new();
        loop {
            let view = self.cluster.read(member.node).unwrap();
            for notice in member.cursor.advance(&view, BUDGET, true)? {
                match notice {
                    Notice::Opened { lane, .. } => member.lane_news.push(("opened", lane)),
                    Notice::Closed { lane, .. } => member.lane_news.push(("closed", lane)),
                    Notice::Events { deliveries, .. } => delivered.extend(deliveries),
                }
            }
            if !self.flush(member) && !member.cursor.has_more() {
                return Ok(delivered);
            }
        }
    }

    fn run(&mut self, member: &mut Member) -> Vec<Delivery> {
        self.try_run(member).unwrap()
    }

    fn tell(&mut self, member: &mut Member, feedback: impl IntoIterator<Item = Feedback>) {
        feedback.into_iter().for_each(|each| member.cursor.feed(each));
        self.flush(member);
    }

    fn ack(&mut self, member: &mut Member, deliveries: &[Delivery]) {
        self.tell(member, deliveries.iter().map(|delivery| Feedback::Ack(delivery.receipt())));
    }

    fn leave(&mut self, mut member: Member) {
        member.cursor.close();
        self.flush(&mut member);
        assert!(member.cursor.has_left());
    }

    /// Appends to another log, with an ack of `delivery`.
    fn answer(&mut self, member: &Member, delivery: &Delivery) -> Result<u64, Reason> {
        let (group, receipts) = (self.info().key, vec![delivery.receipt()]);
        let ack = Some(Ack { group, member: member.cursor.member().unwrap(), receipts });
        let append = Append { ack, ..Append::new(LogRef::or_create("out"), vec![Event::default()]) };
        position(self.cluster.write(0, append))
    }
}

fn both_kinds() -> [Kind; 2] {
    [ordered::lanes(2), Kind::Shared(groups::Shared::default())]
}

#[test]
fn an_ordered_group_behind_the_tail_is_told_so_until_it_is_reset() {
    let mut fixture = Fixture::new(1, ordered::lanes(2));
    fixture.append(["a", "b", "c"]);
    fixture.trim(2);
    let mut member = fixture.join(0, Permits::Unlimited);
    let failure = fixture.try_run(&mut member).unwrap_err();
    assert_eq!(failure.reason(), Some(Reason::Trimmed { tail: Position(2) }));
    assert!(fixture.info().is_behind_tail());
    fixture.leave(member);

    fixture.command(ResetGroup { group: group(), start: Start::Tail }).unwrap();
    let mut member = fixture.join(0, Permits::Unlimited);
    assert_eq!(positions(&fixture.run(&mut member)), [2]);
}

#[test]
fn lag_counts_only_the_events_that_the_log_keeps() {
    for kind in both_kinds() {
        let mut fixture = Fixture::new(1, kind);
        fixture.append([""; 1000]);
        let mut member = fixture.join(0, Permits::Unlimited);
        fixture.run(&mut member);
        for (tail, lag) in [(100, 900), (990, 10), (1000, 0)] {
            fixture.trim(tail);
            assert_eq!(fixture.info().lag_events, lag);
        }
        assert_eq!(fixture.info().oldest_pending, None);
    }
}

#[test]
fn a_filter_and_a_lane_go_by_the_tags_that_an_event_was_stored_with() {
    let by_tag = Kind::Ordered(groups::Ordered::new(16, LanePolicy::ByTags(vec!["team".into()])));
    for kind in [by_tag, Kind::Shared(groups::Shared::default())] {
        let mut settings = Settings::new(kind);
        settings.filter.text = r#"tags.team = "red""#.into();
        let mut fixture = Fixture::with_settings(1, settings);
        let (log, team) = (LogRef::existing(LOG), |name| vec![Tag::new("team", name)]);
        let events = ["red", "blue", "red"].map(|name| Event { tags: team(name), ..Event::default() });
        fixture.command(Append::new(log.clone(), events.into())).unwrap();
        for (position, old, new) in [(Position(0), "red", "blue"), (Position(1), "blue", "red")] {
            fixture.command(RemoveTags { log: log.clone(), position, tags: team(old) }).unwrap();
            fixture.command(AddTags { log: log.clone(), position, tags: team(new) }).unwrap();
        }
        let mut member = fixture.join(0, Permits::Unlimited);
        let deliveries = fixture.run(&mut member);
        assert_eq!((positions(&deliveries), deliveries[0].lane), (vec![0, 2], deliveries[1].lane));
        assert_eq!(
            deliveries[0].stored.event.tags,
            team("blue"),
            "it is delivered as any read would give it"
        );
    }
}

#[test]
fn a_consumer_joins_only_a_group_that_promises_what_it_asks_for() {
    use Guarantee::{AtLeastOnce, AtMostOnce, OneAtATime};
    let shared = |guarantee| Kind::Shared(groups::Shared { guarantee, ..groups::Shared::default() });
    let all = [
        Terms::Any,
        Terms::Ordered(None),
        Terms::Ordered(Some(LanePolicy::ByRoutingKey)),
        Terms::Ordered(Some(LanePolicy::Single)),
        Terms::Shared(None),
        Terms::Shared(Some(AtLeastOnce)),
        Terms::Shared(Some(AtMostOnce)),
        Terms::Shared(Some(OneAtATime)),
    ];
    for (kind, expected) in [
        (ordered::lanes(2), "yyy....."),
        (shared(AtLeastOnce), "y...yy.."),
        (shared(AtMostOnce), "y...y.y."),
        (shared(OneAtATime), "y...yy.y"),
    ] {
        let view = Fixture::new(1, kind).cluster.read(0).unwrap();
        let verdict = |terms| match (Joining { group: group(), create: None, terms }).resolve(&view) {
            Ok(Resolved::Join(_)) => 'y',
            Err(failure) if failure.reason() == Some(Reason::FailedPrecondition) => '.',
            other => panic!("{other:?}"),
        };
        assert_eq!(String::from_iter(all.clone().map(verdict)), expected);
    }
}

#[test]
fn a_change_of_one_setting_leaves_what_was_changed_since_it_was_read() {
    let seen = groups::Shared::default();
    let mut fixture = Fixture::new(1, Kind::Shared(seen));
    for change in [
        SharedChange { max_deliveries: Some(3), ..SharedChange::default() },
        SharedChange { delivery_timeout_ms: Some(5), ..SharedChange::default() },
    ] {
        fixture.command(UpdateGroup { group: group(), update: Update::changing(seen, change) }).unwrap();
    }
    let expected = groups::Shared { max_deliveries: 3, delivery_timeout_ms: 5, ..seen };
    assert_eq!(fixture.info().settings.kind, Kind::Shared(expected));
}

#[test]
fn an_evicted_member_loses_what_it_holds_at_once_and_does_not_come_back_by_itself() {
    for kind in both_kinds() {
        let mut fixture = Fixture::new(1, kind);
        fixture.append(["a", "b"]);
        let mut hung = fixture.join(0, Permits::Unlimited);
        let held = fixture.run(&mut hung);
        let mut next = fixture.join(0, Permits::Unlimited);
        let evict = EvictMember { group: group(), member: hung.cursor.member().unwrap() };
        fixture.command(evict.clone()).unwrap();
        fixture.ack(&mut hung, &held);
        assert_eq!(fixture.take(&mut next), [0, 1]);

        assert_eq!(fixture.try_run(&mut hung).unwrap_err().reason(), Some(Reason::Unavailable));
        assert_eq!(fixture.command(evict).unwrap_err().reason(), Some(Reason::FailedPrecondition));
        fixture.leave(hung);
        assert_eq!(fixture.info().members.len(), 1);
    }
}

#[test]
fn deleting_a_group_or_destroying_its_log_ends_its_members() {
    let destroy = Command::from(DestroyLog { log: LogRef::existing(LOG) });
    for kind in both_kinds() {
        for (command, gone) in
            [(DeleteGroup { group: group() }.into(), Thing::Group), (destroy.clone(), Thing::Log)]
        {
            let mut fixture = Fixture::new(1, kind.clone());
            let mut member = fixture.join(0, Permits::Unlimited);
            fixture.cluster.write(0, command).unwrap();
            let settings = Settings::new(kind.clone());
            fixture.command(CreateGroup { group: group(), settings, start: Start::Tail }).unwrap();

            assert_eq!(fixture.try_run(&mut member).unwrap_err().reason(), Some(Reason::NotFound(gone)));
            fixture.leave(member);
            assert_eq!(fixture.info().members, []);
        }
    }
}

#[test]
fn only_the_first_append_that_acks_a_delivery_is_stored() {
    for kind in both_kinds() {
        let mut fixture = Fixture::new(1, kind);
        fixture.append(["a", "b"]);
        let mut first = fixture.join(0, Permits::Unlimited);
        let deliveries = fixture.run(&mut first);
        assert_eq!(fixture.answer(&first, &deliveries[0]), Ok(0));
        assert_eq!(fixture.answer(&first, &deliveries[0]), STALE);

        fixture.command(LeaveGroup { ticket: Ticket(1) }).unwrap();
        let mut second = fixture.join(0, Permits::Unlimited);
        let again = fixture.run(&mut second);
        assert_eq!(positions(&again), [1]);
        assert_eq!(fixture.answer(&first, &deliveries[1]), STALE);
        assert_eq!(fixture.answer(&second, &again[0]), Ok(1));
    }
}

#[test]
fn events_that_the_filter_drops_count_as_done() {
    for kind in both_kinds() {
        let mut settings = Settings::new(kind);
        settings.filter.text = r#"payloadType = "b""#.into();
        let mut fixture = Fixture::with_settings(1, settings);
        fixture.append(["a", "b", "a"]);
        let mut member = fixture.join(0, Permits::Unlimited);
        let deliveries = fixture.run(&mut member);
        assert_eq!(positions(&deliveries), [1]);
        member.cursor.tick();
        fixture.run(&mut member);
        assert!(fixture.info().next <= Position(1), "progress waits for the ack");

        fixture.ack(&mut member, &deliveries);
        fixture.append(["a"; 300]);
        fixture.run(&mut member);
        member.cursor.tick();
        fixture.run(&mut member);
        let info = fixture.info();
        assert_eq!((info.next, info.lag_events, info.oldest_pending), (Position(303), 0, None));
    }
}

#[test]
fn lag_is_given_in_events_and_in_time() {
    for kind in both_kinds() {
        let mut fixture = Fixture::new(1, kind);
        fixture.append(["a", "a"]);
        fixture.cluster.run_for(1000);
        fixture.append(["a"]);
        let info = fixture.info();
        let now = quorlog_core::read::log_time(&fixture.cluster.read(0).unwrap()).unwrap();
        assert_eq!(info.lag_events, 3);
        assert!((1000..1100).contains(&info.lag_ms(now)), "{}", info.lag_ms(now));
    }
}

#[test]
fn all_members_of_a_silent_node_are_ended_and_no_others() {
    let mut fixture = Fixture::new(3, ordered::lanes(4));
    let doomed: Vec<_> = (0..70).map(|_| fixture.join(1, Permits::Unlimited)).collect();
    let survivor = fixture.join(2, Permits::Unlimited);
    fixture.cluster.kill(1);
    fixture.cluster.run_for(6000);
    let held: BTreeMap<_, _> = fixture.info().members.iter().map(|member| (member.id, member.held)).collect();
    assert_eq!(held, [(survivor.cursor.member().unwrap(), 4)].into());
    drop(doomed);
}

#[test]
fn a_cursor_whose_member_was_ended_joins_again() {
    for kind in both_kinds() {
        let mut fixture = Fixture::new(1, kind);
        fixture.append(["a"]);
        let mut member = fixture.join(0, Permits::Unlimited);
        let first = fixture.run(&mut member);
        fixture.command(LeaveGroup { ticket: Ticket(1) }).unwrap();
        let second = fixture.run(&mut member);
        assert_eq!(positions(&second), [0]);
        assert!(second[0].lease_id > first[0].lease_id);
    }
}

#[test]
fn bad_settings_are_refused() {
    let mut fixture = Fixture::new(1, ordered::lanes(1));
    let mut create = |name: &str, settings| {
        let named = GroupRef { name: name.into(), ..group() };
        fixture.command(CreateGroup { group: named, settings, start: Start::Tail }).unwrap_err().reason()
    };
    let mut bad_filter = Settings::new(ordered::lanes(1));
    bad_filter.filter.text = "payloadType =".into();
    assert_eq!(create("g", Settings::new(ordered::lanes(1))), Some(Reason::AlreadyExists));
    assert_eq!(create("", Settings::new(ordered::lanes(1))), Some(Reason::Invalid));
    assert_eq!(create("h", Settings::new(ordered::lanes(0))), Some(Reason::Invalid));
    assert_eq!(create("h", Settings::new(ordered::lanes(1025))), Some(Reason::LimitExceeded));
    assert_eq!(create("h", bad_filter), Some(Reason::BadFilter));
}

#[test]
fn an_append_cannot_ack_a_delivery_in_the_name_of_another_group() {
    let mut fixture = Fixture::new(1, Kind::Shared(groups::Shared::default()));
    let other = GroupRef { name: "other".into(), ..group() };
    let settings = Settings::new(Kind::Shared(groups::Shared::default()));
    fixture.command(CreateGroup { group: other.clone(), settings, start: Start::Tail }).unwrap();
    fixture.append([""]);
    let mut member = fixture.join(0, Permits::PerMember);
    fixture.tell(&mut member, [Feedback::Permit(1)]);
    let delivery = fixture.run(&mut member).remove(0);

    let group = groups::lookup(&fixture.cluster.read(0).unwrap(), &other).unwrap().key;
    let ack = Ack { group, member: member.cursor.member().unwrap(), receipts: vec![delivery.receipt()] };
    assert_eq!(store(&mut fixture.cluster, 0, Append { ack: Some(ack), ..append("answer") }), STALE);
    assert_eq!(fixture.answer(&member, &delivery), Ok(0));
}
