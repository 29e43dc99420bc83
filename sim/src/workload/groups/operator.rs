//! What is done to a group and its log while the members work: resizes, resets, replays, evictions, trims, and
//! changes of tags.

use quorlog_core::Command;
use quorlog_core::append::Append;
use quorlog_core::groups::{self, EvictMember, Kind, ReplayParked, ResetGroup, Start, Update, UpdateGroup};
use quorlog_core::logs::TrimLog;
use quorlog_core::model::{Event, Position, Tag};
use quorlog_core::read::Budget;
use quorlog_core::tags::AddTags;

use super::check::Step;
use super::{MOST_EVENTS, Setup, WANTED};
use crate::workload::Client;

/// A flood has more events of one key than a queue has room for.
const FLOOD_APPENDS: usize = 22;
const EVENTS_PER_FLOOD_APPEND: usize = 100;

/// Resets and trims each excuse much, so a run has at most one kind of them, and many have neither.
#[derive(Clone, Copy, PartialEq)]
enum Upset {
    None,
    Resets,
    Trims,
    FloodAndTrims,
}

pub(super) struct Operator<'a> {
    client: Client,
    setup: &'a Setup,
    upset: Upset,
}

impl<'a> Operator<'a> {
    pub fn new(client: Client, setup: &'a Setup) -> Self {
        let survives_trims =
            matches!(setup.settings.kind, Kind::Shared(_)) && !setup.context.starts_in_old_format();
        let upset = match client.dice.below(100) {
            _ if setup.output.is_some() => Upset::None,
            0..30 => Upset::Resets,
            30..50 if survives_trims => Upset::Trims,
            50..70 if survives_trims => Upset::FloodAndTrims,
            _ => Upset::None,
        };
        Self { client, setup, upset }
    }

    pub async fn manage(&self) {
        let (client, context) = (&self.client, &self.setup.context);
        if self.upset == Upset::FloodAndTrims {
            self.setup.is_flooded.set(true);
            self.flood().await;
        }
        // Parking is judged only up to the first replay.
        let replays = client.dice.chance(50);
        while client.proceed().await {
            context.sleep_ms(client.dice.roll(..=context.beats(5))).await;
            let group = self.setup.group.clone();
            match (client.dice.below(10), self.upset, &self.setup.settings.kind) {
                (0..4, Upset::Resets, _) => self.reset().await,
                (0..4, Upset::Trims | Upset::FloodAndTrims, _) => {
                    self.trim(|tail, head| head.min(tail + client.dice.roll(..30))).await;
                }
                (4, ..) => self.evict().await,
                (5, ..) => self.retag().await,
                (.., Kind::Ordered(_)) => {
                    let update = Update { lanes: Some(client.dice.roll(1..=6) as u32), ..Update::default() };
                    self.write(UpdateGroup { group, update }).await;
                }
                (.., Kind::Shared(_)) if replays => {
                    self.setup.before_requeueing(client.read(client.node()).await.ok());
                    self.write(ReplayParked { group, range: Position(0)..Position(u64::MAX), most: 2 }).await;
                }
                (.., Kind::Shared(_)) => {}
            }
        }
    }

    /// Appends the flood, of which faults may cost any part.
    pub async fn flood(&self) {
        let event = Event { kind: WANTED.into(), routing_key: "a".into(), ..Event::default() };
        for _ in 0..FLOOD_APPENDS {
            self.write(Append::new(self.setup.input.target(), vec![event.clone(); EVENTS_PER_FLOOD_APPEND]))
                .await;
        }
    }

    /// Leaves few enough events of a flood for one member to finish off.
    pub async fn trim_flood(&self) {
        while !self.trim(|_, head| head.saturating_sub(MOST_EVENTS + 20)).await {
            self.client.back_off().await;
        }
    }

    /// Says whether the command is known to have been applied.
    async fn write(&self, command: impl Into<Command>) -> bool {
        self.client.write(self.client.node(), command).await.is_ok()
    }

    async fn reset(&self) {
        let Self { client, setup, .. } = self;
        setup.before_requeueing(client.read(client.node()).await.ok());
        let start = client.dice.pick(&[0, 0, client.dice.roll(..40)]);
        let step = setup.record(Step::Reset { start, done: false });
        let done =
            self.write(ResetGroup { group: setup.group.clone(), start: Start::At(Position(start)) }).await;
        setup.steps.borrow_mut()[step] = Step::Reset { start, done };
    }

    /// Trims to where `choose` says, given the last trim and the head. The checker gets the events first.
    async fn trim(&self, choose: impl FnOnce(u64, u64) -> u64) -> bool {
        let Self { client, setup, .. } = self;
        let scan =
            |view| setup.input.scan(view, &Default::default(), Budget { events: 1000, bytes: usize::MAX });
        let Ok((events, head)) = client.read(client.node()).await.and_then(scan) else { return false };
        let known = setup.trimmed.borrow().len() as u64;
        let below = choose(known, head);
        let doomed = events.into_iter().filter(|stored| (known..below).contains(&stored.position.0));
        setup.trimmed.borrow_mut().extend(doomed);
        setup.record(Step::Trim { below });
        self.write(TrimLog { log: setup.input.target(), below: Position(below) }).await
    }

    async fn evict(&self) {
        let Self { client, setup, .. } = self;
        let found = client.read(client.node()).await.and_then(|view| groups::lookup(&view, &setup.group));
        let members =
            Vec::from_iter(found.into_iter().flat_map(|group| group.members).map(|member| member.id));
        if !members.is_empty() {
            self.write(EvictMember { group: setup.group.clone(), member: client.dice.pick(&members) }).await;
        }
    }

    /// An event with no routing key is keyed by its first tag, so this would move it to another lane.
    async fn retag(&self) {
        for _ in 0..4 {
            let position = Position(self.client.dice.roll(..MOST_EVENTS));
            let tags = vec![Tag::new("late", position.to_string())];
            self.write(AddTags { log: self.setup.input.target(), position, tags }).await;
        }
    }
}
