//! Groups, with their filters and lane policies.

use std::collections::BTreeMap;
use std::ops::Range;

use quorlog_model::filter::{
    Fallback, FilterSource, LanePolicy, Language, Parameter, ParameterValue, Property,
};
use quorlog_model::groups::{
    Ack, GroupId, GroupKey, Guarantee, Kind, LeaseId, MemberId, Ordered, Receipt, Replayed, Settings, Shared,
    SharedChange, Start,
};

use crate::codec::layout;
use crate::machine::groups::backlog::{Backlog, Backlogged};
use crate::machine::groups::catalog::{Definition, Named};
use crate::machine::groups::commands::{
    CreateGroup, DeleteGroup, EnqueueEvents, EvictMember, JoinGroup, LeaveGroup, ReplayParked, ReportLanes,
    ReportStall, ResetGroup, SettleEvents, UpdateGroup,
};
use crate::machine::groups::group::{AlarmSubject, Group, GroupRef, GroupState, Ticket};
use crate::machine::groups::history::{History, LaneProgress};
use crate::machine::groups::lanes::{Holding, LaneReport, Progress, Roster};
use crate::machine::groups::members::{Member, TicketHolder};
use crate::machine::groups::offers::{Candidates, Offered, Offers};
use crate::machine::groups::parked::{Parked, ParkedSummary};
use crate::machine::groups::queue::{Consumer, Item, Lease, Leases, Nack, Queue, Retry, Settlement, Waiting};
use crate::machine::groups::settings::Update;
use crate::machine::logs::LogRef;
use crate::model::{Envelope, LogId, LogUid, NodeId, Position, Timestamp};

layout! {
    enum LanePolicy {
        0 => Single,
        1 => ByPosition,
        2 => ByRoutingKey,
        3 => ByMetadata(Vec<String>),
        4 => ByProperty(Vec<Property>),
        5 => ByTags(Vec<String>),
    }
    struct Property { kind: String, path: String, fallback: Fallback }
    enum Fallback { 0 => Single, 1 => ByPosition, 2 => ByRoutingKey }
    enum Language { 0 => Axon, 1 => EnSql }
    struct FilterSource { language: Language, text: String, parameters: Vec<Parameter> }
    struct Parameter { name: String, value: ParameterValue }
    enum ParameterValue {
        0 => Integer(i64),
        1 => FloatBits(u64),
        2 => Boolean(bool),
        3 => Bytes(Vec<u8>),
        4 => Text(String),
    }
    struct Receipt { lease_id: LeaseId, position: Position }
    struct Ack { group: GroupKey, member: MemberId, receipts: Vec<Receipt> }
    struct Named(u64)
    struct Definition {
        settings: Settings,
        created: Timestamp,
        #[since(2, else = false)]
        guarantee_is_chosen: bool,
    }
    struct LaneProgress(Vec<Vec<Position>>)
    struct History { acked: LaneProgress, replayed: LaneProgress }
    struct LaneReport { lane: u32, lease_id: LeaseId, next: Position, error: Option<String>, drained: bool }
    struct Progress { next: Position, error: Option<String> }
    struct Holding { member: MemberId, lease_id: LeaseId, closed_until: Option<Timestamp>, void: bool }
    struct Roster {
        members: Vec<MemberId>,
        lanes: Vec<Option<Holding>>,
        wanted_lanes: u32,
        handover_ms: u64,
        review: Option<Timestamp>,
        #[since(2, else = Ordered::STALL_TIMEOUT_MS)]
        stall_timeout_ms: u64,
        #[since(2, else = Vec::new())]
        stalled: Vec<MemberId>,
        #[since(2, else = 0)]
        recoveries: u32,
    }
    struct Member {
        node: NodeId,
        client: String,
        ticket: Ticket,
        #[since(2, else = false)]
        evicted: bool,
    }
    struct TicketHolder { group: Group, member: MemberId }
    struct GroupId(u64)
    struct MemberId(u64)
    struct LeaseId(u64)
    struct Ticket(u64)
    struct GroupRef { log: LogRef, name: String }
    struct GroupKey { log: LogUid, id: GroupId }
    struct Group { log: LogId, id: u64 }
    enum GroupState { 0 => Ordered(Roster), 1 => Shared(Queue) }
    enum AlarmSubject {
        0 => Review(Group),
        1 => Sweep { group: Group, from: Position },
        2 => EndMembers { node: NodeId, from: Ticket, below: MemberId },
        #[since(2, "a key's backlog")]
        3 => SweepBacklogs { group: Group, resets: u64, key: u32, from: Position },
    }
    struct Replayed { queued: u32, trimmed: u32, remaining: u64 }
    struct Parked { item: Item, error: String, parked: Timestamp }
    struct ParkedSummary { count: u64, bounds: Range<Position> }
    struct Candidates { range: Range<Position>, events: Vec<(Position, Option<u32>)> }
    struct Offered(Vec<(Position, Option<u32>)>)
    struct Offers { rows: Range<u64>, events: usize, from: Position }
    struct Settlement {
        member: MemberId,
        resets: u64,
        acks: Vec<Range<Position>>,
        nacks: Vec<Nack>,
        allowed: Option<u64>,
        #[since(2, else = None)]
        queued_from: Option<LeaseId>,
    }
    struct Nack { position: Position, lease_id: LeaseId, error: String, elsewhere: bool }
    struct Item {
        position: Position,
        key: Option<u32>,
        deliveries: u32,
        failures: u32,
        #[since(2, else = 0)]
        joint_failures: u32,
        #[since(2, else = false)]
        alone: bool,
    }
    struct Backlog { first: Position, count: u64 }
    struct Backlogged {}
    struct Waiting { item: Item, retry: Option<Retry> }
    struct Retry { former: MemberId, rest_until: Timestamp, shun_until: Timestamp }
    struct Consumer {
        member: MemberId,
        node: NodeId,
        held: u32,
        granted: u64,
        allowed: u64,
        #[since(2, else = false)]
        isolated: bool,
    }
    struct Lease { lease_id: LeaseId, due: Timestamp, items: Vec<Item> }
    struct Leases(Vec<Lease>)
    struct Queue {
        settings: Shared,
        resets: u64,
        frontier: Position,
        replay_below: Position,
        waiting: Vec<Waiting>,
        busy: Vec<u32>,
        consumers: Vec<Consumer>,
        turn: usize,
        parked: ParkedSummary,
        leases_due: Option<Timestamp>,
        review: Option<Timestamp>,
        #[since(2, else = BTreeMap::new())]
        backlogs: BTreeMap<u32, Backlog>,
        #[since(2, else = 0)]
        expired: u64,
        #[since(2, else = Offers::default())]
        offers: Offers,
        #[since(2, else = true)]
        format_1_rules: bool,
    }
    struct Settings { kind: Kind, filter: FilterSource, display_name: String, door: Option<Envelope> }
    enum Kind { 0 => Ordered(Ordered), 1 => Shared(Shared) }
    struct Ordered {
        lanes: u32,
        policy: LanePolicy,
        handover_ms: u64,
        #[since(2, "a group's own stall time-out", else = Ordered::STALL_TIMEOUT_MS)]
        stall_timeout_ms: u64,
    }
    struct SharedChange {
        guarantee: Option<Guarantee>,
        delivery_timeout_ms: Option<u64>,
        max_deliveries: Option<u32>,
        backoff_ms: Option<u64>,
    }
    struct Shared { guarantee: Guarantee, delivery_timeout_ms: u64, max_deliveries: u32, backoff_ms: u64 }
    enum Guarantee { 0 => AtMostOnce, 1 => AtLeastOnce, 2 => OneAtATime }
    enum Start { 0 => Tail, 1 => Head, 2 => At(Position), 3 => Time(Timestamp) }
    struct Update {
        lanes: Option<u32>,
        shared: Option<Shared>,
        display_name: Option<String>,
        door: Option<Envelope>,
        #[since(2, else = None)]
        change: Option<SharedChange>,
        #[since(2, "a group's own stall time-out", else = None)]
        stall_timeout_ms: Option<u64>,
    }
    struct CreateGroup { group: GroupRef, settings: Settings, start: Start }
    struct UpdateGroup { group: GroupRef, update: Update }
    struct ResetGroup { group: GroupRef, start: Start }
    struct DeleteGroup { group: GroupRef }
    struct ReplayParked { group: GroupRef, range: Range<Position>, most: u32 }
    struct JoinGroup {
        group: GroupKey,
        ticket: Ticket,
        client: String,
        #[since(2, else = false)]
        relies_on_default: bool,
    }
    struct EvictMember { group: GroupRef, member: MemberId }
    struct ReportStall { group: GroupKey, member: MemberId, leases: Vec<LeaseId> }
    struct LeaveGroup { ticket: Ticket }
    struct ReportLanes { group: GroupKey, reports: Vec<LaneReport> }
    struct EnqueueEvents { group: GroupKey, candidates: Candidates }
    struct SettleEvents { group: GroupKey, settlement: Settlement }
}
