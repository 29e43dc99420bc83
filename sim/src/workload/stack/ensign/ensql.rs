//! EnSQL against a plain model. Compiling and testing need no node, so a run tries many queries.

use std::cell::{Cell, RefCell};

use quorlog_core::filters::{Filter, FilterSource, Language, Parameter, ParameterValue, Select};
use quorlog_core::model::StoredEvent;
use serde_json::json;

use crate::Dice;
use crate::workload::stack::axon::values::Value::{self, Number, Text, Truth};
use crate::workload::stack::axon::values::{
    self, COMPARISONS, KINDS, NUMBERS, TEXTS, Term, draw_clauses, in_any_case,
};
use crate::workload::{Checked, broken};

const PROMISE: &str = "EnSQL";
const QUERIES: usize = 50;
const FIELDS: [&str; 7] = ["n", "s", "order", "l", "m", "\"trace-id\"", "absent"];

/// A query, and what it means for some events.
#[derive(Debug)]
pub struct Query {
    pub text: String,
    pub parameters: Vec<Parameter>,
    pub limit: Option<usize>,
    offset: usize,
    passes: Vec<bool>,
    /// Each field, and its name in the result.
    columns: Vec<(&'static str, String)>,
}

impl Query {
    /// With `is_bare`, it has only an offset and a limit.
    pub fn draw(dice: &Dice, topic: &str, events: &[StoredEvent], is_bare: bool) -> Self {
        let (word, sometimes) =
            (|keyword| in_any_case(dice, keyword), |percent| !is_bare && dice.chance(percent));
        let (mut listed, mut columns) = (Vec::new(), Vec::new());
        for field in dice.shuffled(FIELDS).into_iter().take(if sometimes(40) { 3 } else { 0 }) {
            let alias = dice.chance(30).then(|| format!("alias_{}", columns.len()));
            listed
                .push(alias.as_ref().map_or(field.into(), |alias| format!("{field} {} {alias}", word("as"))));
            columns.push((field.trim_matches('"'), alias.unwrap_or(field.trim_matches('"').into())));
        }
        let listed = if listed.is_empty() { "*".into() } else { listed.join(", ") };
        let topic = if dice.chance(30) { format!("\"{topic}\"") } else { topic.into() };
        let mut text = format!("{} {listed} {} {topic}", word("select"), word("from"));
        let (kind, version) = (
            sometimes(25).then(|| dice.pick(&KINDS)),
            sometimes(20).then(|| dice.pick(&["1", "1.2", "1.2.3", "2"])),
        );
        let step = kind.or(sometimes(20).then_some("*"));
        let letter = if step.is_some() { dice.pick(&["", "v"]) } else { "" };
        text.extend(
            step.map(|step| format!(".{step}")).into_iter().chain(version.map(|it| format!(".{letter}{it}"))),
        );
        let drawer = Drawer { dice, events, parameters: RefCell::default(), is_in_order: Cell::new(true) };
        let condition = sometimes(80).then(|| drawer.clauses(1));
        text.extend(condition.as_ref().map(|it| format!(" {} {}", word("where"), it.text)));
        let holds = condition.map_or(vec![true; events.len()], |it| it.passes());
        let passes = events.iter().zip(holds).map(|(StoredEvent { event, .. }, holds)| {
            let is_version =
                version.is_none_or(|it| format!("{}.", event.version).starts_with(&format!("{it}.")));
            holds && is_version && kind.is_none_or(|kind| kind == event.kind)
        });
        let (offset, limit) =
            ((is_bare || dice.chance(35)).then(|| dice.below(3)), dice.chance(40).then(|| dice.below(4)));
        for (keyword, count) in dice.shuffled([("offset", offset), ("limit", limit)]) {
            text.extend(count.map(|count| format!(" {} {count}", word(keyword))));
        }
        text += dice.pick(&["", ";"]);
        Self {
            text,
            parameters: drawer.parameters.take(),
            limit,
            offset: offset.unwrap_or(0),
            passes: passes.collect(),
            columns,
        }
    }

    /// The events that it gives, each with the data that takes the place of its own.
    pub fn results<'a>(&self, events: &'a [StoredEvent]) -> Vec<(&'a StoredEvent, Option<Vec<u8>>)> {
        let passing = events.iter().zip(&self.passes).filter(|(_, passes)| **passes);
        let given = passing.skip(self.offset).take(self.limit.unwrap_or(usize::MAX));
        given.map(|(stored, _)| (stored, self.project(stored))).collect()
    }

    fn project(&self, stored: &StoredEvent) -> Option<Vec<u8>> {
        let members = Vec::from_iter(
            self.columns.iter().map(|(name, alias)| format!("\"{alias}\":{}", field(stored, name))),
        );
        (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")).into())
    }
}

fn field(stored: &StoredEvent, name: &str) -> serde_json::Value {
    values::payload(stored).get(name).cloned().unwrap_or(json!(stored.event.metadata.get(name)))
}

pub fn check(dice: &Dice) -> Checked {
    let events = &values::draw_events(dice);
    for _ in 0..QUERIES {
        let query = Query::draw(dice, "a-topic", events, false);
        let source = FilterSource {
            language: Language::EnSql,
            text: query.text.clone(),
            parameters: query.parameters.clone(),
        };
        let found = Select::parse(&source.text, &source.parameters).and_then(|select| {
            let filter = Filter::compile(&source)?;
            let rows =
                Vec::from_iter(events.iter().map(|it| (filter.matches(it), select.project(&it.event))));
            Ok((select.topic, select.offset as usize, select.limit.map(|limit| limit as usize), rows))
        });
        let rows = events.iter().zip(&query.passes).map(|(stored, passes)| (*passes, query.project(stored)));
        if found != Ok(("a-topic".into(), query.offset, query.limit, rows.collect())) {
            return broken(PROMISE, format!("{query:?} gave {found:?} of {events:?}"));
        }
    }
    let values = [
        ParameterValue::FloatBits(f64::NAN.to_bits()),
        ParameterValue::Bytes(vec![0xff]),
        ParameterValue::Text("x".repeat(9000)),
    ];
    let parameters = values.map(|value| Parameter { name: String::new(), value });
    let conditions = [
        "n = $1",
        "n = $2",
        "n = $0",
        "n = $4",
        "n = :a",
        "n = $3 OR s = $3",
        "n",
        "n LIKE s",
        "(n = 1",
        "limit = 1",
    ];
    let endings =
        ["LIMIT -1", "LIMIT 1.5", "LIMIT 1 LIMIT 2", "OFFSET 1 OFFSET 2", "; LIMIT 1", ".a.b", ".1.2.3.4"];
    let wrong = conditions
        .map(|it| format!("* FROM t WHERE {it}"))
        .into_iter()
        .chain(endings.map(|it| format!("* FROM t {it}")));
    let mut wrong = wrong.chain(["n, n AS s FROM t", "n, s AS n FROM t", "FROM t"].map(String::from));
    match wrong.find(|text| Select::parse(&format!("SELECT {text}"), &parameters).is_ok()) {
        Some(text) => broken(PROMISE, format!("SELECT {text} was accepted")),
        None => Ok(QUERIES),
    }
}

struct Drawer<'a> {
    dice: &'a Dice,
    events: &'a [StoredEvent],
    parameters: RefCell<Vec<Parameter>>,
    /// Whether each parameter so far is a `?`, so that another `?` would mean the next one.
    is_in_order: Cell<bool>,
}

impl Drawer<'_> {
    fn clauses(&self, depth: u32) -> Term {
        let dice = self.dice;
        draw_clauses(dice, &|| match dice.roll(..10) {
            0 if depth > 0 => self.clauses(depth - 1).enclosed(),
            1..4 => {
                let (field, keyword) = (self.field(), dice.pick(&["like", "ilike"]));
                let pattern = dice.pick(&[
                    "a", "a%", "%b", "A_", "_", "%", "a_b", "b\\%", "%\\_%", "É%", "2_5", "a.", "%b\\",
                ]);
                let text = format!(
                    "{} {} {}",
                    field.text,
                    in_any_case(dice, keyword),
                    self.literal(Text(pattern.into())).text
                );
                let letters = |text: &str| {
                    Vec::from_iter(if keyword == "like" { text.into() } else { text.to_lowercase() }.chars())
                };
                field.map(text, |value| {
                    Some(Truth(value.has_text(|text| is_like(&letters(text), &letters(pattern)))))
                })
            }
            _ => {
                let (text, number) = (Text(dice.pick(&TEXTS).into()), Number(dice.pick(&NUMBERS)));
                let value = dice.pick(&[text.clone(), text, number.clone(), number, Truth(dice.chance(50))]);
                let mut sides =
                    [self.field(), if dice.chance(15) { self.field() } else { self.literal(value) }];
                sides.rotate_left(dice.chance(20).into());
                let ([left, right], symbol) = (sides, dice.pick(&COMPARISONS));
                left.with(&right, format!("{} {symbol} {}", left.text, right.text), |a, b| {
                    Some(Truth(a.compare(symbol, b)))
                })
            }
        })
    }

    fn field(&self) -> Term {
        let name = self.dice.pick(&[FIELDS[0], FIELDS[1], self.dice.pick(&FIELDS)]);
        Term::of(name, self.events, |stored| Some(Value::of(&field(stored, name.trim_matches('"')))))
    }

    /// It is written out, or else given as a parameter.
    fn literal(&self, value: Value) -> Term {
        let (dice, mut parameters) = (self.dice, self.parameters.borrow_mut());
        let mut text = value.text().unwrap_or_default();
        if dice.chance(50) {
            let bound = match value {
                Number(number) if number.fract() == 0.0 => ParameterValue::Integer(number as i64),
                Number(number) => ParameterValue::FloatBits(number.to_bits()),
                Truth(truth) => ParameterValue::Boolean(truth),
                _ if dice.chance(30) => ParameterValue::Bytes(text.into()),
                _ => ParameterValue::Text(text),
            };
            let place = parameters.len() + 1;
            self.is_in_order.set(self.is_in_order.get() && dice.chance(60));
            text = if self.is_in_order.get() {
                "?".into()
            } else {
                format!("{}{place}", dice.pick(&["$", "$", ":p", "@p", "$p"]))
            };
            let name = if text.contains('p') && dice.chance(30) { text.clone() } else { format!("p{place}") };
            parameters.push(Parameter { name, value: bound });
        } else if matches!(value, Text(_)) {
            text = format!("'{}'", text.replace('\'', "''"));
        }
        Term::of(text, self.events, |_| Some(value.clone()))
    }
}

fn is_like(text: &[char], pattern: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| is_like(&text[skipped..], rest)),
        ['_', rest @ ..] => !text.is_empty() && is_like(&text[1..], rest),
        ['\\', letter, rest @ ..] | [letter, rest @ ..] => {
            text.first() == Some(letter) && is_like(&text[1..], rest)
        }
    }
}
