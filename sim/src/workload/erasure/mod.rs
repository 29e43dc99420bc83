//! Events with secrets are erased, trimmed and destroyed. Once a node says that it has purged, its disk is searched.

mod check;

use std::cell::{Cell, RefCell};

use futures::future::{join, join_all, try_join3};
use jepsen::history::Read;
use quorlog_core::Outcome;
use quorlog_core::append::Append;
use quorlog_core::erasure::{Erasure, PurgeLog, Purging};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::logs::{DestroyLog, TrimLog};
use quorlog_core::model::{Position, Query, RaftIndex, StoredEvent};
use quorlog_core::node::Health;
use quorlog_core::read::{Budget, View};
use quorlog_core::timers::ScheduleTimer;

use self::check::{CUSTOMERS, Orders, customer, number};
use super::{Checked, Client, Context, Log, Workload, broken};
use crate::machine::Machine;
use crate::secrets::Secrets;

pub(super) const WORKLOAD: Workload = Workload {
    name: "erasure",
    rare_paths: &["segment_purged", "runs_purged", "purged", "disk_searched", "secret_seen"],
    run: |context| Box::pin(run(context)),
};

const ALL: Budget = Budget { events: usize::MAX, bytes: usize::MAX };

struct Shop {
    log: Log,
    last_number: Cell<u64>,
    erasing: RefCell<Orders>,
    untagging: RefCell<Orders>,
    /// Of the events that are known to be erased, trimmed or destroyed.
    gone: RefCell<Secrets>,
    /// What each purge that has been asked for must take.
    purges: RefCell<Vec<(RaftIndex, Secrets)>>,
}

async fn run(context: Context) -> Checked {
    crate::lockstep::logs(&context.dice)?;
    let (last_number, erasing, untagging, gone, purges) = Default::default();
    let shop = Shop {
        log: context.client().create_log("erasure").await,
        last_number,
        erasing,
        untagging,
        gone,
        purges,
    };
    let writers = join_all((0..2).map(|_| shop.write(context.client())));
    let others = try_join3(shop.operate(context.client()), shop.read(context.client()), shop.watch(&context));
    let (_, reads, searches) = join(writers, others).await.1?;
    context.settled().await;

    let (client, mut kept) = (context.client(), Secrets::default());
    let index = loop {
        match shop.purge(&client).await {
            Ok(index) => break index,
            Err(failure) if failure.reason() == Some(Reason::FailedPrecondition) => return Ok(reads),
            Err(_) => client.back_off().await,
        }
    };
    for node in context.members() {
        let machine = &context.world.machines[node.0];
        while purged_by(machine) < index {
            context.sleep_ms(context.beats(1) / 4).await;
        }
        search(&context, machine, &shop.gone.borrow())?;
        let found = context.inspect(node, |view| shop.look(view)).await;
        let events =
            found.map_err(|failure| failure.to_string()).flatten().or_else(|why| broken("erasure", why))?;
        shop.check(&events, &shop.erasing.borrow(), &shop.untagging.borrow())?;
        // The search must be able to find something.
        kept.add(events.iter().filter(|stored| !stored.event.is_erased()).map(number));
        if machine.disk.lock().search(|bytes| kept.find(bytes)).is_some() {
            context.passed("secret_seen");
        }
    }
    while context.world.plan.has_store && objects_purged(&context) < index {
        context.sleep_ms(context.beats(1) / 4).await;
    }
    Ok(reads + searches + search_bucket(&context, &shop.gone.borrow())?)
}

/// The last purge that any node says the object store has been through.
fn objects_purged(context: &Context) -> RaftIndex {
    let claim = |machine: &Machine| machine.state.peek().status.as_ref()?.objects_purged;
    context.world.machines.iter().filter_map(claim).max().unwrap_or_default()
}

fn search_bucket(context: &Context, secrets: &Secrets) -> Checked {
    let objects = context.world.bucket.0.lock();
    match objects.iter().find_map(|(name, bytes)| Some((name, secrets.find(bytes)?))) {
        Some((name, number)) => {
            broken("erasure", format!("the store counts as purged, and {name} has event {number}"))
        }
        None => Ok(usize::from(!objects.is_empty())),
    }
}

/// The last purge that the machine's node says is done. One that is fetching files makes no such claim.
fn purged_by(machine: &Machine) -> RaftIndex {
    let state = machine.state.peek();
    let status = state
        .status
        .as_ref()
        .filter(|status| status.health == Health::Ready && status.damaged_files.is_empty());
    let own = status.and_then(|status| status.contacts.iter().find(|contact| contact.id == status.id));
    own.filter(|_| state.process.as_ref().is_some_and(|process| process.is_alive()))
        .map(|own| own.purged)
        .unwrap_or_default()
}

fn search(context: &Context, machine: &Machine, secrets: &Secrets) -> Checked {
    if secrets.is_empty() {
        return Ok(0);
    }
    context.passed("disk_searched");
    let found = machine.disk.lock().search(|bytes| secrets.find(bytes));
    found.map_or(Ok(1), |(file, number)| {
        broken(
            "erasure",
            format!("{} says that it has purged, and its file {file} has event {number}", machine.name),
        )
    })
}

impl Shop {
    fn draw_append(&self, client: &Client, log: &Log) -> (Append, std::ops::Range<u64>) {
        // The largest go through the WAL in pieces.
        let (count, filler_bytes) = client.dice.pick(&[(1, 0), (1, 0), (2, 20), (4, 0), (1, 700), (6, 700)]);
        let first = self.last_number.replace(self.last_number.get() + count);
        let events = (first..first + count).map(|number| check::event(number, filler_bytes));
        (Append::new(log.target(), events.collect()), first..first + count)
    }

    async fn write(&self, client: Client) {
        while client.proceed().await {
            let (append, numbers) = self.draw_append(&client, &self.log);
            if client.dice.chance(10) {
                // A timer's event waits in a row of the store.
                let due = client.context.wall().after_ms(client.dice.roll(..client.context.beats(2)));
                let timer = ScheduleTimer::new(self.log.target(), due, check::event(numbers.start, 0));
                drop(client.write(client.node(), timer).await);
            } else if let Ok(Outcome::Appended(appended)) = client.write(client.node(), append).await {
                self.log.saw(appended.head.0);
            }
        }
    }

    async fn operate(&self, client: Client) -> Checked {
        let mut side_logs = 0..;
        while client.proceed().await {
            let done = match client.dice.roll(..60) {
                #[cfg(not(madsim))]
                0..2 if client.context.world.plan.tier == crate::Tier::Stack => {
                    self.erase_through_door(&client).await?;
                    continue;
                }
                0..5 => self.erase(&client).await,
                5 => self.trim(&client).await,
                6 => self.destroy(&client, side_logs.next().expect("it has no end")).await,
                _ => continue,
            };
            if done.is_ok() && client.dice.chance(70) {
                drop(self.purge(&client).await);
            }
        }
        Ok(0)
    }

    /// An erasure, and the events that it must cover. It is noted as aimed at them.
    fn draw_erasure(&self, client: &Client, view: View) -> Result<(Erasure, Vec<u64>), Failure> {
        let (dice, events) = (&client.dice, self.log.scan(view, &Read::default(), ALL)?.0);
        let (mut positions, who) = (Vec::new(), dice.roll(..CUSTOMERS));
        let query = if events.is_empty() || dice.chance(60) {
            Query::tagged(customer(who))
        } else {
            positions.extend((0..dice.roll(1..4)).map(|_| events[dice.below(events.len())].position));
            Query::all()
        };
        let untag = Vec::from_iter((positions.is_empty() && dice.chance(40)).then(|| customer(who)));
        for orders in [&self.erasing, &self.untagging].into_iter().take(1 + untag.len()) {
            orders.borrow_mut().customers.extend(positions.is_empty().then_some(who));
            orders.borrow_mut().positions.extend(positions.iter().map(|position| position.0));
        }
        let is_covered = |stored: &&StoredEvent| {
            query.matches(&stored.event) && (positions.is_empty() || positions.contains(&stored.position))
        };
        let covered = events.iter().filter(is_covered).map(number).collect();
        Ok((Erasure { log: self.log.target(), query, positions, untag, below: None }, covered))
    }

    fn note_erased(&self, erasure: &Erasure, covered: Vec<u64>) {
        for orders in [&self.erasing, &self.untagging].into_iter().take(1 + erasure.untag.len()) {
            orders.borrow_mut().done.extend(&covered);
        }
        self.gone.borrow_mut().add(covered);
    }

    async fn erase(&self, client: &Client) -> Result<(), Failure> {
        let view = client.read(client.node()).await?;
        let (erasure, covered) = self.draw_erasure(client, view.clone())?;
        let steps = erasure.clone().plan(&view, client.context.limits())?;
        drop(view);
        for first in steps {
            let mut next = Some(first);
            while let Some(step) = next {
                let Outcome::Erased(answer) = client.write(client.node(), step.clone()).await? else {
                    unreachable!("an erasure's outcome")
                };
                next = step.advance(answer);
            }
        }
        self.note_erased(&erasure, covered);
        Ok(())
    }

    /// With the Rust client, whose answer names the members that have purged.
    #[cfg(not(madsim))]
    async fn erase_through_door(&self, client: &Client) -> Checked {
        use quorlog_net::client::Erase;
        let (context, native, name) = (&client.context, client.native(), &self.log.name);
        let drawn = client.read(client.node()).await.and_then(|view| self.draw_erasure(client, view));
        let Ok((erasure, covered)) = drawn else { return Ok(0) };
        let Erasure { query, positions, untag: remove_tags, .. } = erasure.clone();
        let erases = client.dice.chance(70);
        let call = async {
            if erases {
                native.erase(name, Erase { query, positions, remove_tags, dry_run: false }, |_| {}).await
            } else {
                native.purge_log(name, |_| {}).await
            }
        };
        let Some(Ok(done)) = crate::runtime::within(context.beats(6), call).await else { return Ok(0) };
        if erases {
            self.note_erased(&erasure, covered);
        }
        let named = context.world.machines.iter().filter(|machine| done.purged.contains(&machine.name));
        // Since it said so, one may have been put back to an old copy, or have begun to fetch a file.
        let steady =
            named.filter(|machine| purged_by(machine) > RaftIndex(0) && !machine.state.peek().is_unsound);
        steady.map(|machine| search(context, machine, &self.gone.borrow())).sum()
    }

    async fn trim(&self, client: &Client) -> Result<(), Failure> {
        let events = self.log.scan(client.read(client.node()).await?, &Read::default(), ALL)?.0;
        let trimmed = &events[..client.dice.below(events.len() / 2 + 1)];
        let below = trimmed.last().map_or(Position(0), |last| last.position.next());
        client.write(client.node(), TrimLog { log: self.log.target(), below }).await?;
        self.gone.borrow_mut().add(trimmed.iter().map(number));
        Ok(())
    }

    async fn destroy(&self, client: &Client, nth: u64) -> Result<(), Failure> {
        let log = client.create_log(&format!("erasure_{nth}")).await;
        let (append, numbers) = self.draw_append(client, &log);
        client.write(client.node(), append).await?;
        client.context.sleep_ms(client.dice.roll(..client.context.beats(1))).await;
        client.write(client.node(), DestroyLog { log: log.target() }).await?;
        self.gone.borrow_mut().add(numbers);
        Ok(())
    }

    async fn purge(&self, client: &Client) -> Result<RaftIndex, Failure> {
        loop {
            let command = PurgeLog { name: self.log.name.clone() };
            if let Outcome::Purging(Purging::Requested(index)) = client.write(client.node(), command).await? {
                self.purges.borrow_mut().push((index, self.gone.borrow().clone()));
                return Ok(index);
            }
        }
    }

    /// Searches each disk as soon as its node claims a purge that it did not at the last look.
    async fn watch(&self, context: &Context) -> Checked {
        let (mut claims, mut searches) = (vec![RaftIndex(0); context.world.machines.len()], 0);
        let mut bucket_claim = RaftIndex(0);
        while context.has_faults() {
            context.sleep_ms(context.world.plan.timing.tick_ms()).await;
            let claim = objects_purged(context);
            if std::mem::replace(&mut bucket_claim, claim) != claim
                && let Some((_, secrets)) = self.purges.borrow().iter().rfind(|(index, _)| *index <= claim)
            {
                searches += search_bucket(context, secrets)?;
            }
            for (machine, earlier) in context.world.machines.iter().zip(&mut claims) {
                let claim = purged_by(machine);
                if std::mem::replace(earlier, claim) != claim
                    && let Some((_, secrets)) =
                        self.purges.borrow().iter().rfind(|(index, _)| *index <= claim)
                {
                    searches += search(context, machine, secrets)?;
                }
            }
        }
        Ok(searches)
    }

    async fn read(&self, client: Client) -> Checked {
        let mut checked = 0;
        while client.proceed().await {
            if client.dice.chance(85) {
                continue;
            }
            let done = [&self.erasing, &self.untagging].map(|orders| orders.borrow().done.clone());
            let Ok(found) = client.read(client.node()).await.and_then(|view| self.look(view)) else {
                continue;
            };
            // What was done before the read must show, and only what was aimed at before its end may.
            let [erased, untagged] = done;
            let erasing = Orders { done: erased, ..self.erasing.borrow().clone() };
            let untagging = Orders { done: untagged, ..self.untagging.borrow().clone() };
            checked += self.check(&found.or_else(|why| broken("erasure", why))?, &erasing, &untagging)?;
        }
        Ok(checked)
    }

    /// The log's events, if the index, which judges conditions, agrees with them.
    fn look(&self, view: View) -> Result<Result<Vec<StoredEvent>, String>, Failure> {
        let in_either_form = Budget { events: ALL.events - view.applied().index.0 as usize % 2, ..ALL };
        let (events, head) = self.log.scan(view.clone(), &Read::default(), in_either_form)?;
        let kept = Position(head - events.len() as u64)..Position(head);
        for query in (0..CUSTOMERS).map(customer).map(Query::tagged) {
            let expected =
                events.iter().find(|stored| query.matches(&stored.event)).map(|stored| stored.position);
            let page = view.read(self.log.uid.log, &query, kept.clone(), ALL)?;
            let found = page.events.first().map(|stored| stored.position);
            if page.rest.is_empty()
                && !page.events.iter().eq(events.iter().filter(|stored| query.matches(&stored.event)))
            {
                return Ok(Err(format!(
                    "{query:?} finds other events than have its tag, from {found:?} and {expected:?}"
                )));
            }
        }
        Ok(Ok(events))
    }

    fn check(&self, events: &[StoredEvent], erasing: &Orders, untagging: &Orders) -> Checked {
        let checked = events.iter().try_for_each(|stored| check::check(stored, erasing, untagging));
        checked.map(|()| 1).or_else(|why| broken("erasure", why))
    }
}
