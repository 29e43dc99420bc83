//! Offers that differ from earlier ones in a single part, under every policy, while the policy changes and the log is trimmed.

use std::collections::{BTreeMap, BTreeSet};

use quorlog_core::append::Append;
use quorlog_core::dedup::{self, AppendUnique, CreateDedupLog, DedupOutcome, Policy, SetDedupPolicy};
use quorlog_core::failure::Reason;
use quorlog_core::logs::{ArchiveLog, NAME_BYTES, TrimLog};
use quorlog_core::model::{Event, Position, Tag, Timestamp};

use super::trial::{Step, Trial, events_from, same, unless};
use crate::Dice;
use crate::workload::Log;

/// Values of a JSON field that are easily taken for each other. Equal ones have the same number, and one that makes an
/// event no duplicate has 0.
const VALUES: &[&[(&str, u8)]] = &[
    &[("1", 1), ("1.0", 1), (r#""1""#, 2), ("1.5", 3), ("-1", 4)],
    &[("true", 5), (r#""true""#, 6), ("false", 7), ("null", 0), (r#""null""#, 8)],
    &[("[1,2]", 9), ("[1, 2.0]", 9), ("[2,1]", 10), ("[[1],2]", 11), ("[[1,2]]", 12)],
    &[
        (r#"{"x":1,"y":2}"#, 13),
        (r#"{"y":2, "x":1}"#, 13),
        (r#"{"x":1,"z":2}"#, 14),
        (r#"{"x":1,"y":3}"#, 15),
    ],
    &[
        (r#"{"x":{"y":1}}"#, 16),
        (r#"{"x":{},"y":1}"#, 17),
        ("{}", 18),
        ("[]", 19),
        ("[null]", 20),
        ("[1e30]", 0),
    ],
    &[
        ("9007199254740992", 21),
        ("9007199254740993", 22),
        ("9007199254740992e0", 0),
        ("-1e30", 0),
        ("1e15", 23),
    ],
];

/// The types that have a tally.
const TYPES: usize = 256;

/// An event, and the numbers of the values of its fields `a` and `b`.
#[derive(Clone)]
struct Offer {
    event: Event,
    fields: [(&'static str, u8); 2],
}

#[derive(Default)]
struct Model {
    policy: Policy,
    changed: Option<Timestamp>,
    /// The position of the event that has each content.
    originals: BTreeMap<Vec<String>, u64>,
    /// The events, the duplicates and the bytes of each type.
    tallies: BTreeMap<(String, String, String), [u64; 3]>,
    duplicates: u64,
    events: Vec<Event>,
    committed: Vec<Timestamp>,
    tail: u64,
    archived: bool,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, mut model) = (&trial.dice, Model { policy: draw_policy(&trial.dice), ..Model::default() });
    let log = Log::of(
        &trial.must(CreateDedupLog { name: trial.name.clone(), policy: model.policy.clone() }).await?,
    );
    let (mut offers, mut is_changed) = (vec![Offer::new(dice)], model.policy != Policy::Off);
    let has_many_types = trial.is_calm && dice.chance(6);
    while trial.goes_on(24).await {
        let view = trial.view().await?;
        let active = dedup::active_policy(&view, log.uid.log)?;
        if std::mem::take(&mut is_changed) {
            model.changed = active.changed.or(Some(Timestamp(0)));
            trial.just_now("the change of the policy", active.changed.unwrap_or_default())?;
        }
        same("the policy", (&active.policy, active.changed), (&model.policy, model.changed))?;

        let (target, head) = (log.target(), model.events.len() as u64);
        match dice.roll(..20) {
            _ if trial.steps() == 22 => {
                model.archived = trial.must(ArchiveLog { log: target }).await?.archived
            }
            _ if has_many_types && trial.steps() == 20 => {
                let typed = |number: usize| Offer {
                    event: Event { version: number.to_string(), ..Event::default() },
                    fields: [("", 0); 2],
                };
                for some in Vec::from_iter((model.tallies.len()..TYPES + 2).map(typed)).chunks(16) {
                    model.offer(trial, &log, some).await?;
                }
            }
            0..3 => {
                let count = dice.pick(&[0, 32, 33]);
                let many = Policy::Keys((0..count).map(|number| number.to_string()).collect());
                let policy =
                    dice.pick(&[model.policy.clone(), draw_policy(dice), draw_policy(dice), many.clone()]);
                let objections =
                    [(policy == many && count != 32, Reason::Invalid), (model.archived, Reason::ReadOnly)];
                let answer = trial.write(SetDedupPolicy { log: target, policy: policy.clone() }).await?;
                if unless(answer, &objections)?.is_some() && policy != model.policy {
                    (model.policy, model.originals, is_changed) = (policy, BTreeMap::new(), true);
                }
            }
            3..5 => {
                model.tail = dice.roll(model.tail..=head);
                trial.must(TrimLog { log: target, below: Position(model.tail) }).await?;
            }
            5 if !model.archived => {
                offers.push(dice.pick(&offers).changed(dice));
                let event = offers[offers.len() - 1].event.clone();
                model.committed.push(trial.must(Append::new(target, vec![event.clone()])).await?.committed);
                model.events.push(event);
            }
            _ => {
                let from = offers.len();
                for _ in 0..dice.roll(1..=8) {
                    offers.push(
                        dice.pick(&offers[offers.len().saturating_sub(dice.pick(&[1, 4, 99]))..])
                            .changed(dice),
                    );
                }
                model.offer(trial, &log, &offers[from..]).await?;
            }
        }
    }
    Ok(())
}

fn draw_policy(dice: &Dice) -> Policy {
    let names =
        BTreeSet::from_iter(dice.pick(&[&["a"][..], &["a", "b"]]).iter().map(|name| (*name).to_owned()));
    match dice.roll(..12) {
        0 => Policy::Off,
        1 => Policy::Payload,
        2..4 => Policy::Whole,
        4..6 => Policy::PayloadAndKeys(names),
        6..8 => Policy::Keys(names),
        _ => Policy::Fields(names),
    }
}

impl Offer {
    fn new(dice: &Dice) -> Self {
        let metadata = ["a", "b"].map(|key| (key.to_owned(), "x".to_owned())).into();
        let fields = [(); 2].map(|()| dice.pick(VALUES)[0]);
        Self { event: Event { metadata, ..Event::default() }, fields }.with_payload(0)
    }

    fn with_payload(mut self, other: u64) -> Self {
        let [(a, _), (b, _)] = self.fields;
        self.event.payload = format!(r#"{{"a":{a},"b":{b},"c":{other}}}"#).into();
        self
    }

    /// The same with one part drawn again, or with a letter moved from one part to the next.
    fn changed(mut self, dice: &Dice) -> Self {
        let (event, text) = (&mut self.event, dice.pick(&["", "x", "xx"]).to_owned());
        match dice.roll(..20) {
            0 => event.kind = text,
            1 => event.version = text,
            2 => event.content_type = text,
            3 => std::mem::swap(&mut event.kind, &mut event.version),
            4 => {
                event.kind = "k".repeat(
                    (NAME_BYTES + dice.below(2))
                        .saturating_sub(event.version.len() + event.content_type.len()),
                )
            }
            5..8 => drop(event.metadata.insert(dice.pick(&["a", "b", "c", "d"]).into(), text)),
            8 => {
                let moved = event.metadata.remove(dice.pick(&["a", "b", "c"]));
                event.metadata.extend(moved.map(|value| ("d".to_owned(), value)));
            }
            9 => event.metadata.extend([("a".into(), "xx"[text.len()..].into()), ("b".into(), text)]),
            10 => {
                (event.id, event.tags, event.timestamp) =
                    (text.clone(), vec![Tag::new("t", text)], Timestamp(dice.roll(..9) as i64))
            }
            11 => return self.with_payload(dice.roll(..3)),
            12 if dice.chance(50) => {
                (event.payload, self.fields) = (dice.pick(&["", "[1]", "{}"]).into(), [("null", 0); 2]);
            }
            _ => {
                let field = &mut self.fields[dice.pick(&[0, 0, 1])];
                let alike = VALUES.iter().find(|values| values.contains(field)).filter(|_| dice.chance(80));
                *field = dice.pick(alike.unwrap_or(&dice.pick(VALUES)));
                return self.with_payload(0);
            }
        }
        // A long type would make all that follow from it costly.
        if self.event.kind.len() + self.event.version.len() > 4 && dice.chance(70) {
            (self.event.kind, self.event.version) = Default::default();
        }
        self
    }

    /// `None` if it can be no duplicate.
    fn content(&self, policy: &Policy) -> Option<Vec<String>> {
        let Event { kind, version, content_type, metadata, payload, .. } = &self.event;
        let payload = String::from_utf8_lossy(payload).into_owned();
        let values =
            |keys: &BTreeSet<String>| Vec::from_iter(keys.iter().map(|key| metadata.get(key).cloned()));
        let parts = match policy {
            Policy::Off => vec![None],
            Policy::Whole => vec![Some(format!("{:?}", (payload, kind, version, content_type, metadata)))],
            Policy::Payload => vec![Some(payload)],
            Policy::PayloadAndKeys(keys) => [values(keys), vec![Some(payload)]].concat(),
            Policy::Keys(keys) => values(keys),
            Policy::Fields(names) => self.fields[..names.len()]
                .iter()
                .map(|(_, value)| (*value > 0).then(|| value.to_string()))
                .collect(),
        };
        parts.into_iter().collect()
    }
}

impl Model {
    async fn offer(&mut self, trial: &Trial, log: &Log, offers: &[Offer]) -> Step {
        let commands = offers.iter().map(|offer| AppendUnique::new(log.target(), offer.event.clone()));
        let (answers, seen, mut last) = (trial.burst(commands.collect()).await?, self.events.len(), None);
        for (offer, answer) in offers.iter().zip(answers) {
            let Some(outcome) = unless(answer, &[(self.archived, Reason::ReadOnly)])? else { continue };
            let (event, content, head) =
                (&offer.event, offer.content(&self.policy), self.events.len() as u64);
            let original = content
                .as_ref()
                .and_then(|it| self.originals.get(it))
                .filter(|at| **at >= self.tail)
                .copied();
            let found = match outcome {
                DedupOutcome::Stored(appended) => {
                    self.committed.push(appended.committed);
                    (appended.first.0, None)
                }
                DedupOutcome::Duplicate { original, committed } => (original.0, Some(committed)),
            };
            let expected = (original.unwrap_or(head), original.map(|at| self.committed[at as usize]));
            same((&self.policy, event), found, expected)?;
            let counts = if original.is_some() { [0, 1, 0] } else { [1, 0, event.payload.len() as u64] };
            self.duplicates += counts[1];
            if original.is_none() {
                self.originals.extend(content.map(|content| (content, head)));
                self.events.push(event.clone());
            }
            let key = (event.kind.clone(), event.version.clone(), event.content_type.clone());
            let has_room = self.tallies.len() < TYPES || self.tallies.contains_key(&key);
            if has_room && key.0.len() + key.1.len() + key.2.len() <= NAME_BYTES {
                let tally = self.tallies.entry(last.insert(key).clone()).or_default();
                *tally = std::array::from_fn(|at| tally[at] + counts[at]);
            }
        }
        let view = trial.view().await?;
        let stored =
            Vec::from_iter(events_from(&view, &log.name, seen as u64)?.into_iter().map(|it| it.event));
        same("the new events", &stored[..], &self.events[seen..])?;
        same("the duplicates", dedup::duplicates(&view, log.uid.log)?, self.duplicates)?;
        let tallies = dedup::tallies(&view, log.uid.log)?;
        if let Some((_, tally)) = tallies.iter().find(|(key, _)| Some(key) == last.as_ref()) {
            trial.just_now("the last offer of a type", tally.changed)?;
        }
        let counts = tallies.into_iter().map(|(key, it)| (key, [it.events, it.duplicates, it.payload_bytes]));
        same("the tallies", &counts.collect(), &self.tallies)
    }
}
