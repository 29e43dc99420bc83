//! Writers that race to offer the same few payloads to a log that stores each once, while it is trimmed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use futures::future::{join, join_all};
use jepsen::history::Read;
use quorlog_core::Outcome;
use quorlog_core::dedup::{self, AppendUnique, DedupOutcome, Policy, SetDedupPolicy};
use quorlog_core::failure::Failure;
use quorlog_core::logs::{self, TrimLog};
use quorlog_core::model::{Event, Position, StoredEvent};
use quorlog_core::read::{Budget, View};

use super::{Checked, Client, Context, Log, Workload, broken};

pub(super) const WORKLOAD: Workload = Workload {
    name: "contents",
    rare_paths: &["content_repeated", "content_forgotten"],
    run: |context| Box::pin(run(context)),
};

/// What the clients have seen. An offer's number, which is its event's id, is its place here.
#[derive(Default)]
struct Record {
    offers: RefCell<Vec<Attempt>>,
    /// The highest trims that have been answered, and that have been sent. The tail lies between them.
    trim_done: Cell<u64>,
    trim_sent: Cell<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Attempt {
    content: u64,
    ending: Ending,
    /// Bounds on the tail at the moment that the offer took effect.
    least_tail: u64,
    most_tail: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Stored(u64),
    DuplicateOf(u64),
    Refused,
    Unknown,
}

/// What one node holds at the end.
#[derive(Clone, Debug)]
struct Held {
    tail: u64,
    /// From the tail on, each event's offer.
    kept: Vec<usize>,
    counted_events: u64,
    counted_duplicates: u64,
}

async fn run(context: Context) -> Checked {
    crate::lockstep::scenarios(&context.dice)?;
    let (first, record) = (context.client(), Record::default());
    let log = first.create_log("contents").await;
    let set_policy = SetDedupPolicy { log: log.target(), policy: Policy::Payload };
    while first.write(first.node(), set_policy.clone()).await.is_err() {
        first.back_off().await;
    }
    let writers = join_all((0..3).map(|_| write(context.client(), &log, &record)));
    join(writers, trim(first, &log, &record)).await;
    context.settled().await;

    let mut offers = record.offers.take();
    offers.iter_mut().for_each(|offer| offer.most_tail = offer.most_tail.min(record.trim_sent.get()));
    for node in context.members() {
        let held = context.inspect(node, |view| held(view, &log)).await;
        if let Err(why) = held.map_err(|failure| failure.to_string()).and_then(|held| check(&offers, &held)) {
            return broken("dedup by content", format!("on {node}, {why}"));
        }
    }
    Ok(offers.len())
}

async fn write(client: Client, log: &Log, record: &Record) {
    while client.proceed().await {
        let number = record.offers.borrow().len();
        let content = draw_content(&client, record);
        let (ending, least_tail) = (Ending::Unknown, record.trim_done.get());
        record.offers.borrow_mut().push(Attempt { content, ending, least_tail, most_tail: u64::MAX });

        let event = Event { id: number.to_string(), payload: content.to_string().into(), ..Event::default() };
        let ending = match client.write(client.node(), AppendUnique::new(log.target(), event)).await {
            Ok(Outcome::Dedup(DedupOutcome::Stored(appended))) => {
                log.saw(appended.head.0);
                Ending::Stored(appended.first.0)
            }
            Ok(Outcome::Dedup(DedupOutcome::Duplicate { original, .. })) => Ending::DuplicateOf(original.0),
            Ok(_) => unreachable!("an offer's outcome"),
            Err(Failure::Refused(_)) => Ending::Refused,
            Err(_) => continue,
        };
        let offer = &mut record.offers.borrow_mut()[number];
        (offer.ending, offer.most_tail) = (ending, record.trim_sent.get());
    }
}

/// Mostly a content that the others are offering now. Else one from long ago, or the last that a trim has freed.
fn draw_content(client: &Client, record: &Record) -> u64 {
    let (dice, offers) = (&client.dice, record.offers.borrow());
    let freed = record.trim_done.get().checked_sub(1).map(Ending::Stored);
    match offers.iter().find(|offer| Some(offer.ending) == freed).filter(|_| dice.chance(30)) {
        Some(offer) => offer.content,
        None => {
            let newest = offers.len() as u64 / 2;
            newest.saturating_sub(dice.roll(..=dice.pick(&[1, 3, 12, newest])))
        }
    }
}

async fn trim(client: Client, log: &Log, record: &Record) {
    while client.proceed().await {
        if client.dice.chance(8) {
            let tail = client.draw_position(log).min(log.head.get());
            record.trim_sent.set(record.trim_sent.get().max(tail));
            let command = TrimLog { log: log.target(), below: Position(tail) };
            if client.write(client.node(), command).await.is_ok() {
                record.trim_done.set(record.trim_done.get().max(tail));
            }
        }
    }
}

fn held(view: View, log: &Log) -> Result<Held, Failure> {
    let offer = |stored: &StoredEvent| stored.event.id.parse().unwrap_or(usize::MAX);
    Ok(Held {
        tail: logs::lookup(&view, &log.target())?.map_or(0, |info| info.tail.0),
        counted_events: dedup::tallies(&view, log.uid.log)?.iter().map(|(_, tally)| tally.events).sum(),
        counted_duplicates: dedup::duplicates(&view, log.uid.log)?,
        kept: log
            .scan(view, &Read::default(), Budget { events: 1000, bytes: usize::MAX })?
            .0
            .iter()
            .map(offer)
            .collect(),
    })
}

fn check(offers: &[Attempt], held: &Held) -> Result<(), String> {
    let stored = stored_offers(offers, held)?;
    let mut last_with = BTreeMap::new();
    for (&position, offer) in &stored {
        if let Some(earlier) =
            last_with.insert(offer.content, position).filter(|earlier| *earlier >= offer.most_tail)
        {
            return Err(format!(
                "content {} is stored at {position}, while {earlier} still had it",
                offer.content
            ));
        }
    }
    for (number, offer) in offers.iter().enumerate() {
        let Ending::DuplicateOf(original) = offer.ending else { continue };
        let may_be_it = |other: &Attempt| other.ending == Ending::Unknown && other.content == offer.content;
        let has_content = match stored.get(&original) {
            Some(original) => original.content == offer.content,
            None => original < held.tail && offers.iter().any(may_be_it),
        };
        if !has_content || original < offer.least_tail {
            return Err(format!(
                "offer {number} was dropped for position {original}, which did not have its content"
            ));
        }
    }
    let count =
        |wanted: fn(Ending) -> bool| offers.iter().filter(|offer| wanted(offer.ending)).count() as u64;
    let head = held.tail + held.kept.len() as u64;
    let (Held { counted_events, counted_duplicates, .. }, not_refused) =
        (held, count(|end| end != Ending::Refused));
    let least_duplicates = count(|ending| matches!(ending, Ending::DuplicateOf(_)));
    if *counted_events != head
        || *counted_duplicates < least_duplicates
        || head + counted_duplicates > not_refused
    {
        return Err(format!(
            "{counted_events} events and {counted_duplicates} duplicates are counted, with {head} stored"
        ));
    }
    Ok(())
}

/// The offer at each position where it is known, from the answers and from what is kept.
fn stored_offers(offers: &[Attempt], held: &Held) -> Result<BTreeMap<u64, Attempt>, String> {
    let (mut stored, mut places) = (BTreeMap::new(), BTreeMap::new());
    for (position, &number) in (held.tail..).zip(&held.kept) {
        let may_be_here =
            |offer: &&Attempt| [Ending::Stored(position), Ending::Unknown].contains(&offer.ending);
        match offers.get(number).filter(may_be_here) {
            Some(offer) if places.insert(number, position).is_none() => stored.insert(position, *offer),
            _ => return Err(format!("offer {number} is at position {position}, and should not be")),
        };
    }
    for (number, offer) in offers.iter().enumerate() {
        let Ending::Stored(position) = offer.ending else { continue };
        let is_there = match position < held.tail {
            true => stored.insert(position, *offer).is_none(),
            false => places.contains_key(&number),
        };
        if !is_there {
            return Err(format!("offer {number} was answered as stored at {position}, and is not there"));
        }
    }
    Ok(stored)
}

#[cfg(test)]
mod tests {
    use super::Ending::*;
    use super::*;

    /// Content 7 is stored, repeated, trimmed and stored again. Content 8 is stored with no answer.
    fn good() -> (Vec<Attempt>, Held) {
        let offers =
            [(7, Stored(0), 0), (7, DuplicateOf(0), 0), (8, Unknown, 1), (7, Stored(2), 1), (9, Refused, 1)];
        let offer = |(content, ending, tail)| Attempt { content, ending, least_tail: tail, most_tail: tail };
        (
            offers.map(offer).into(),
            Held { tail: 1, kept: vec![2, 3], counted_events: 3, counted_duplicates: 1 },
        )
    }

    #[test]
    fn each_way_to_break_the_promise_is_caught() {
        type Spoil = fn(&mut [Attempt], &mut Held);
        let spoilers: [(Spoil, &str); 9] = [
            (|offers, _| offers[3].most_tail = 0, "still had it"),
            (|offers, _| offers[1].content = 8, "did not have its content"),
            (|offers, _| offers[1].least_tail = 1, "did not have its content"),
            (|offers, _| offers[2].ending = Refused, "should not be"),
            (|_, held| held.kept = vec![2, 2], "should not be"),
            (|_, held| held.kept = vec![2], "is not there"),
            (|_, held| held.counted_events = 4, "are counted"),
            (|_, held| held.counted_duplicates = 0, "are counted"),
            (|_, held| held.counted_duplicates = 2, "are counted"),
        ];
        assert_eq!(check(&good().0, &good().1), Ok(()));
        for (spoil, expected) in spoilers {
            let (mut offers, mut held) = good();
            spoil(&mut offers, &mut held);
            let verdict = check(&offers, &held);
            assert!(verdict.as_ref().is_err_and(|why| why.contains(expected)), "{expected}: {verdict:?}");
        }
    }
}
