//! Groups through every door, with members that are slow, hang, fail events and crash. A member knows no leases
//! here, so the checker holds a group to what any client can see: no event is skipped, none overtakes another of its
//! key, an orderly close keeps the last ack, and a calm cluster delivers at once.
//!
//! Once the faults are over, drills check each door's answers exactly.

mod axon;
mod ensign;
mod member;

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures::future::{join, join_all, try_join};
use jepsen::history::{self, Append};
use quorlog_core::failure::Reason;
use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{
    self, CreateGroup, GroupInfo, GroupRef, Guarantee, Kind, Ordered, Settings, Shared, Start,
};

use self::member::Member;
use super::streams::{Door, PROBES, PROMPT_MS};
use crate::workload::groups::drill;
use crate::workload::groups::native::consuming;
use crate::workload::{Checked, Client, Context, Log, Workload, broken};

pub(super) const ORDERED: Workload = Workload {
    name: "ordered_consumers",
    rare_paths: &[],
    run: |context| Box::pin(run(context, "ordered_consumers", false)),
};

pub(super) const SHARED: Workload = Workload {
    name: "shared_consumers",
    rare_paths: &[],
    run: |context| Box::pin(run(context, "shared_consumers", true)),
};

const GROUP: &str = "workers";
const WANTED: &str = "opened";

/// Few enough for one member to finish off.
const MOST_EVENTS: u64 = 60;

/// What the members saw and did, in the order of real time.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Given {
        position: u64,
        id: u64,
    },
    Acked(u64),
    /// The only member has closed, and was told that its ack of this event is stored.
    Kept(u64),
}

struct Run {
    log: Log,
    is_shared: bool,
    steps: RefCell<Vec<Step>>,
}

async fn run(context: Context, name: &str, is_shared: bool) -> Checked {
    let (client, dice) = (context.client(), &context.dice);
    let run = Run { log: client.create_log(name).await, is_shared, steps: RefCell::default() };
    let mut settings = Settings::new(if is_shared {
        let guarantee = dice.pick(&[Guarantee::AtLeastOnce, Guarantee::AtLeastOnce, Guarantee::OneAtATime]);
        Kind::Shared(Shared {
            guarantee,
            delivery_timeout_ms: context.beats(dice.pick(&[4, 10])),
            max_deliveries: u32::MAX,
            backoff_ms: 10,
        })
    } else {
        Kind::Ordered(Ordered {
            handover_ms: context.beats(2),
            ..Ordered::new(dice.roll(1..=4) as u32, LanePolicy::ByRoutingKey)
        })
    });
    let is_filtered = !is_shared && dice.chance(50);
    if is_filtered {
        settings.filter.text = format!("payloadType = {WANTED:?}");
    }
    let create = CreateGroup { group: run.group(), settings, start: Start::Tail };
    while client
        .write(client.node(), create.clone())
        .await
        .is_err_and(|failure| failure.reason() != Some(Reason::AlreadyExists))
    {
        client.back_off().await;
    }
    let write = async |client: Client| {
        while run.log.head.get() < MOST_EVENTS && client.proceed().await {
            run.append(&client, client.draw_events()).await;
        }
    };
    join(write(context.client()), join_all((0..2).map(|_| run.consume(context.client())))).await;
    context.settled().await;

    let ((), drills) = join(run.finish_off(&client), Box::pin(run_drills(&context, is_shared))).await;
    let prompt = drills? + run.check_prompt(&client).await?;
    run.finish_off(&client).await;
    let stored = context
        .drain(&run.log)
        .await
        .unwrap_or_default()
        .into_iter()
        .map(|stored| client.witness(&stored).event);
    let inputs: Vec<_> =
        stored.map(|event| (!is_filtered || event.kind == WANTED).then_some(event)).collect();
    let steps = run.steps.take();
    check(&inputs, &steps, is_shared)
        .map_or_else(|why| broken("group", format!("in {name}, {why}")), |()| Ok(prompt + steps.len()))
}

async fn run_drills(context: &Context, is_shared: bool) -> Checked {
    let (foreign, native) = (context.client(), context.client());
    let (first, second) = if is_shared {
        try_join(
            drill::run(foreign, "topics", ensign::drill),
            drill::run(native, "stalls", consuming::stalled),
        )
        .await?
    } else {
        try_join(drill::run(foreign, "streams", axon::drill), drill::run(native, "lanes", consuming::ordered))
            .await?
    };
    Ok(first + second)
}

impl Run {
    fn group(&self) -> GroupRef {
        GroupRef { log: self.log.target(), name: GROUP.into() }
    }

    async fn info(&self, context: &Context) -> GroupInfo {
        context
            .inspect(context.members()[0], |view| groups::lookup(&view, &self.group()))
            .await
            .expect("nobody deletes the group")
    }

    async fn append(&self, client: &Client, mut events: Vec<history::Event>) -> bool {
        events.iter_mut().for_each(|event| event.key = Some(client.dice.pick(&["a", "b", "c", "d"]).into()));
        client.append(client.node(), &self.log, Append { events, ..Append::default() }).await.is_ok()
    }

    async fn join(&self, client: &Client) -> Option<Member> {
        let door = client.dice.pick(&[Door::Native, if self.is_shared { Door::Ensign } else { Door::Axon }]);
        let joined = Member::join(client, door, &self.log.name).await;
        if joined.is_err() {
            client.back_off().await;
        }
        joined.ok()
    }

    /// Waits for an event, works on it for `work_ms`, and answers. Gives its position if it has acked it, and fails
    /// if the member has.
    async fn take(
        &self,
        client: &Client,
        member: &mut Member,
        wait_ms: u64,
        work_ms: u64,
    ) -> Result<Option<u64>, ()> {
        let Some(next) = member.next(client, wait_ms).await else { return Ok(None) };
        let (position, event, receipt) = next.map_err(drop)?;
        self.steps.borrow_mut().push(Step::Given { position, id: client.identify(position, event).id });
        client.context.sleep_ms(work_ms).await;
        let is_done = !(self.is_shared && client.context.has_faults() && client.dice.chance(15));
        self.steps.borrow_mut().extend(is_done.then_some(Step::Acked(position)));
        member.answer(receipt, is_done);
        Ok(is_done.then_some(position))
    }

    /// Is one member after another.
    async fn consume(&self, client: Client) {
        let (dice, beat) = (&client.dice, client.context.beats(1));
        while client.proceed().await {
            let Some(mut member) = self.join(&client).await else { continue };
            for _ in 0..dice.roll(1..20) {
                let work_ms = if dice.chance(4) { 5 * beat } else { dice.pick(&[0, 0, beat / 4]) };
                if !client.context.has_faults()
                    || self.take(&client, &mut member, beat, work_ms).await.is_err()
                {
                    break;
                }
            }
            if dice.chance(50) {
                drop(member.close(&client).await);
            }
        }
    }

    /// A member that is the group's only one.
    async fn join_alone(&self, client: &Client) -> Member {
        loop {
            let members = self.info(&client.context).await.members;
            for member in &members {
                drop(client.native().evict_member(&self.log.name, GROUP, member.id).await);
            }
            if members.is_empty()
                && let Some(member) = self.join(client).await
            {
                return member;
            }
        }
    }

    /// Consumes until the group says that nothing is left, with members that each close right after an ack.
    async fn finish_off(&self, client: &Client) {
        while self.info(&client.context).await.lag_events > 0 {
            let (mut member, mut last) = (self.join_alone(client).await, None);
            for _ in 0..client.dice.pick(&[3, 40]) {
                last = self.take(client, &mut member, client.context.beats(4), 0).await.ok().flatten();
                if last.is_none() {
                    break;
                }
            }
            if member.close(client).await.is_ok() {
                self.steps.borrow_mut().extend(last.map(Step::Kept));
                self.check_closed(&client.context).await;
            }
        }
    }

    /// Once its only member has closed, no ack of a shared group is still on its way.
    async fn check_closed(&self, context: &Context) {
        let lag = self.info(context).await.lag_events;
        context.sleep_ms(context.beats(1) / 2).await;
        let later = self.info(context).await.lag_events;
        if self.is_shared && later < lag {
            let why = format!("after a close, the lag of {} fell from {lag} to {later}", self.log.name);
            context.world.check("group", Err(why));
        }
    }

    async fn check_prompt(&self, client: &Client) -> Checked {
        let (mut member, mut slow) = (self.join_alone(client).await, 0);
        while slow < PROBES {
            client.context.sleep_ms(100).await;
            let is_stored = self
                .append(client, vec![history::Event { kind: WANTED.into(), ..client.draw_event() }])
                .await;
            match self.take(client, &mut member, PROMPT_MS, 0).await {
                Ok(Some(_)) if slow == 0 && client.dice.chance(50) => {}
                Ok(Some(_)) => return Ok(member.close(client).await.map_or(0, |()| 1)),
                Ok(None) => {
                    slow += usize::from(is_stored);
                    _ = self.take(client, &mut member, 2 * PROMPT_MS, 0).await;
                }
                Err(()) => member = self.join_alone(client).await,
            }
        }
        broken(
            "prompt delivery",
            format!(
                "a member of {} got nothing within {PROMPT_MS} ms of an append, {PROBES} times",
                self.log.name
            ),
        )
    }
}

/// Judges a group that says it has finished. `inputs` has each event of the log that passes the filter.
fn check(inputs: &[Option<history::Event>], steps: &[Step], is_shared: bool) -> Result<(), String> {
    // A shared group waits for the ack of a key's last event. An ordered one may send both at once.
    let (mut passed, mut acked, mut kept) =
        (vec![false; inputs.len()], vec![false; inputs.len()], BTreeSet::new());
    for &step in steps {
        match step {
            Step::Given { position, id } => {
                let event =
                    inputs.get(position as usize).and_then(Option::as_ref).filter(|event| event.id == id);
                let event = event.ok_or(format!(
                    "a member was given an event at {position} that is not there, or is filtered out"
                ))?;
                let has_key = |earlier: &usize| {
                    inputs[*earlier].as_ref().is_some_and(|earlier| earlier.key == event.key)
                };
                if let Some(earlier) =
                    (0..position as usize).rfind(has_key).filter(|&earlier| !passed[earlier])
                {
                    return Err(format!("event {position} overtook {earlier}, which has the same key"));
                }
                if kept.contains(&position) {
                    return Err(format!(
                        "event {position} came again, after a close that said its ack was stored"
                    ));
                }
                passed[position as usize] |= !is_shared;
            }
            Step::Acked(position) => (passed[position as usize], acked[position as usize]) = (true, true),
            Step::Kept(position) => drop(kept.insert(position)),
        }
    }
    match inputs.iter().zip(acked).position(|(input, is_acked)| input.is_some() && !is_acked) {
        Some(position) => {
            Err(format!("event {position} was skipped: the group has finished, and nobody acked it"))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skip_an_overtaking_a_lost_last_ack_and_a_stray_event_are_rejected() {
        let event =
            |id| Some(history::Event { id, kind: WANTED.into(), tags: Vec::new(), key: Some("k".into()) });
        let (inputs, given) = ([event(0), event(1), None], |position| Step::Given { position, id: position });
        let good = [given(0), Step::Acked(0), given(1), Step::Acked(1), Step::Kept(1)];
        assert_eq!(check(&inputs, &good, true), Ok(()));
        for (steps, words) in [
            (good[..3].to_vec(), "1 was skipped"),
            (vec![given(0), given(1)], "overtook"),
            ([&good[..], &[given(1)]].concat(), "came again"),
            (vec![given(2)], "filtered out"),
        ] {
            assert!(check(&inputs, &steps, true).unwrap_err().contains(words), "{steps:?}");
        }
    }
}
