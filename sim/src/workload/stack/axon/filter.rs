//! Axon's filter language against a plain model. Compiling and testing need no node, so a run tries many filters.

use quorlog_core::filters::Filter;
use quorlog_core::model::StoredEvent;
use serde_json::Value as Json;

use super::values::Value::{self, List, Missing, Number, Text, Truth};
use super::values::{self, COMPARISONS, NUMBERS, TEXTS, Term, draw_clauses, in_any_case};
use crate::Dice;
use crate::workload::{Checked, broken};

const PROMISE: &str = "filters";
const FILTERS: usize = 80;

type Pattern = (&'static str, fn(&str) -> bool);
const PATTERNS: [Pattern; 4] = [
    ("a", |text| text == "a"),
    ("a|10", |text| text == "a" || text == "10"),
    ("(?i)ab?", |text| ["a", "ab"].contains(&&*text.to_lowercase())),
    (r"\d+", |text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())),
];

pub fn check(dice: &Dice) -> Checked {
    let events = &values::draw_events(dice);
    for _ in 0..FILTERS {
        let term = Drawer { dice, events }.clauses(1);
        let found = Filter::parse_axon(&term.text)
            .map(|filter| Vec::from_iter(events.iter().map(|it| filter.matches(it))));
        if found != Ok(term.passes()) {
            return broken(
                PROMISE,
                format!("{:?} gave {found:?}, and not {:?}, of {events:?}", term.text, term.passes()),
            );
        }
    }
    let mut large = events[0].clone();
    large.event.payload = vec![b'1'; 2000];
    for (text, expected) in edges(dice) {
        let found =
            Filter::parse_axon(&text).map(|filter| filter.matches(&large)).map_err(|error| error.column);
        if found != expected {
            return broken(PROMISE, format!("{text:.200} gave {found:?}, and not {expected:?}"));
        }
    }
    Ok(FILTERS)
}

/// Filters at the limits of the language, with their verdicts on a large event or the columns of their faults.
fn edges(dice: &Dice) -> Vec<(String, Result<bool, usize>)> {
    let fixed = [
        (" ", Ok(true)),
        ("9007199254740993 = 9007199254740992", Ok(false)),
        ("9007199254740993 * 3 / 3 - 1 + 1 > 9007199254740992", Ok(true)),
        ("1e1 = 10", Ok(true)),
        ("\"é\" = nothing", Err(7)),
        ("token", Err(1)),
        ("token = 1 and 2", Err(15)),
        ("not length(token)", Err(5)),
        ("token = 1 2", Err(11)),
        ("token not = 1", Err(11)),
        ("(token = 1", Err(11)),
        ("token in [1 2]", Err(13)),
        ("token = \"a", Err(9)),
        ("token match payloadType", Err(13)),
        ("token match \"(\"", Err(13)),
        ("1 = left(token)", Err(5)),
        ("1 = lower(token, token)", Err(5)),
        ("1 = substring(token)", Err(5)),
        ("1 = concat()", Err(5)),
        ("contains(token)", Err(1)),
        ("nottrue", Err(1)),
    ];
    let past = dice.below(2);
    let at_limit = |column| if past == 0 { Ok(true) } else { Err(column) };
    let nested = format!("{}true{}", "(".repeat(64 + past), ")".repeat(64 + past));
    let costly = dice.pick(&[
        (format!("{}true", "1 match \"1\" and ".repeat(32 + past)), at_limit(32 * 16 + 9)),
        (["upper(payloadData) = \"x\""; 400].join(" or "), Ok(true)),
        (["upper(payloadData) = \"x\""; 250].join(" or "), Ok(false)),
    ]);
    let limits = [
        (nested, at_limit(65)),
        (["(true)"; 65].join(" and "), Ok(true)),
        (format!("true{}", " ".repeat((16 << 10) - 4 + past)), at_limit((16 << 10) + 1)),
        costly,
    ];
    fixed.map(|(text, verdict)| (text.to_owned(), verdict)).into_iter().chain(limits).collect()
}

struct Drawer<'a> {
    dice: &'a Dice,
    events: &'a [StoredEvent],
}

fn one_or_list(mut items: Vec<Value>) -> Option<Value> {
    if items.len() > 1 { Some(List(items)) } else { items.pop() }
}

fn negated(term: &Term, text: String) -> Term {
    term.map(text, |value| Some(Truth(value.truth() != Some(true))))
}

impl Drawer<'_> {
    fn word(&self, keyword: &str) -> String {
        in_any_case(self.dice, keyword)
    }

    fn clauses(&self, depth: u32) -> Term {
        draw_clauses(self.dice, &|| {
            let test = if depth > 0 && self.dice.chance(12) {
                self.clauses(depth - 1).enclosed()
            } else {
                self.test()
            };
            (0..self.dice.pick(&[0, 0, 0, 0, 1, 2]))
                .fold(test, |it, _| negated(&it, format!("{} {}", self.word("not"), it.text)))
        })
    }

    fn test(&self) -> Term {
        let (dice, is_negated) = (self.dice, self.dice.chance(30));
        let infix = |left: &Term, keyword: &str, right: &str, test: Term| match keyword {
            _ if is_negated => {
                negated(&test, format!("{} {} {} {right}", left.text, self.word("not"), self.word(keyword)))
            }
            "contains" | "match" if dice.chance(50) => {
                Term { text: format!("{}({}, {right})", self.word(keyword), left.text), ..test }
            }
            _ => Term { text: format!("{} {} {right}", left.text, self.word(keyword)), ..test },
        };
        let (left, right) = (self.operand(), if dice.chance(60) { self.literal() } else { self.operand() });
        match dice.roll(..16) {
            0..2 => {
                let list = self.list();
                let is_in = |value: &Value, list: &Value| matches!(list, List(items) if items.iter().any(|item| value.compare("=", item)));
                infix(
                    &left,
                    "in",
                    &list.text,
                    left.with(&list, String::new(), |a, b| Some(Truth(is_in(a, b)))),
                )
            }
            2..4 => {
                let contains = |whole: &Value, part: &Value| match whole {
                    List(_) => Some(Truth(whole.compare("=", part))),
                    _ => Some(Truth(whole.text()?.contains(&part.text()?))),
                };
                infix(&left, "contains", &right.text, left.with(&right, String::new(), contains))
            }
            4 => {
                let (pattern, test) = dice.pick(&PATTERNS);
                infix(
                    &left,
                    "match",
                    &format!("\"{pattern}\""),
                    left.map(String::new(), |it| Some(Truth(it.has_text(test)))),
                )
            }
            5 => self.path(),
            choice => {
                let (left, symbol) = (if choice < 10 { self.sum(1) } else { left }, dice.pick(&COMPARISONS));
                let right = if choice < 10 { self.number() } else { right };
                let holds = |a: &Value, b: &Value| {
                    if ["!=", "<>"].contains(&symbol) { !a.compare("=", b) } else { a.compare(symbol, b) }
                };
                left.with(&right, format!("{} {symbol} {}", left.text, right.text), |a, b| {
                    Some(Truth(holds(a, b)))
                })
            }
        }
    }

    fn sum(&self, depth: u32) -> Term {
        let factor = || match self.dice.roll(..12) {
            0 if depth > 0 => self.sum(0).enclosed(),
            1 => {
                let field = self.field();
                field.map(format!("-{}", field.text), |value| Some(Number(-value.number()?)))
            }
            2 => self.field(),
            3..7 => Term::of("token", self.events, |it| Some(Number(it.position.0 as f64))),
            _ => self.number(),
        };
        self.chain(&['+', '-'], &|| self.chain(&['*', '/', '%'], &factor))
    }

    fn chain(&self, operators: &[char], draw: &dyn Fn() -> Term) -> Term {
        (0..self.dice.pick(&[0, 0, 1, 1, 2])).fold(draw(), |left, _| {
            let (operator, right) = (self.dice.pick(operators), draw());
            left.with(&right, format!("{} {operator} {}", left.text, right.text), |a, b| {
                let (a, b) = (a.number()?, b.number()?);
                let result = [a + b, a - b, a * b, a / b, a % b]["+-*/%".find(operator)?];
                result.is_finite().then_some(Number(result))
            })
        })
    }

    fn operand(&self) -> Term {
        let (dice, field) = (self.dice, self.field());
        let call = |name, rest: String| format!("{}({}{rest})", self.word(name), field.text);
        match dice.roll(..16) {
            0 => field.map(call("lower", String::new()), |it| Some(Text(it.text()?.to_lowercase()))),
            1 => field.map(call("upper", String::new()), |it| Some(Text(it.text()?.to_uppercase()))),
            2..4 => field.map(call("length", String::new()), |it| {
                Some(Number(
                    if let List(items) = it { items.len() } else { it.text()?.chars().count() } as f64
                ))
            }),
            4..6 => {
                let (start, end) =
                    (dice.pick(&[-1, 0, 1, 2]), dice.chance(70).then(|| dice.pick(&[0, 1, 2, 3])));
                let bounds = format!(", {start}{}", end.map(|end| format!(", {end}")).unwrap_or_default());
                field.map(call("substring", bounds), |it| {
                    let (text, range) = (it.text()?, start..end.unwrap_or(i32::MAX));
                    Some(Text(
                        (0..)
                            .zip(text.chars())
                            .filter(|(at, _)| range.contains(at))
                            .map(|(_, letter)| letter)
                            .collect(),
                    ))
                })
            }
            6 => {
                let other = self.literal();
                field.with(&other, call("concat", format!(", {}", other.text)), |a, b| {
                    Some(Text(a.text()? + &b.text()?))
                })
            }
            7 => self.list(),
            _ => field,
        }
    }

    fn list(&self) -> Term {
        let items = Vec::from_iter((0..self.dice.below(4)).map(|_| self.literal()));
        let text = Vec::from_iter(items.iter().map(|item| &*item.text)).join(", ");
        Term::of(format!("[{text}]"), self.events, |_| {
            Some(List(items.iter().map(|item| item.values[0].clone()).collect()))
        })
    }

    fn number(&self) -> Term {
        let number = self.dice.pick(&NUMBERS);
        Term::of(number.to_string(), self.events, |_| Some(Number(number)))
    }

    fn literal(&self) -> Term {
        let (text, truth) = (self.dice.pick(&TEXTS), self.dice.chance(50));
        let quoted = format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        match self.dice.roll(..10) {
            0 => Term::of(self.word(&truth.to_string()), self.events, |_| Some(Truth(truth))),
            1..5 => self.number(),
            _ => Term::of(quoted, self.events, |_| Some(Text(text.into()))),
        }
    }

    fn field(&self) -> Term {
        let fields = [
            "token",
            "timestamp",
            "eventIdentifier",
            "payloadType",
            "payloadRevision",
            "payloadData",
            "aggregateIdentifier",
            "metaData.n",
            "metaData.a.b",
            "metaData.\"trace-id\"",
            "tags.t",
            "tags.t",
        ];
        let (name, text) =
            (self.dice.pick(&fields), |bytes: &[u8]| Text(String::from_utf8_lossy(bytes).into()));
        if self.dice.chance(25) {
            return self.path();
        }
        Term::of(name, self.events, |StoredEvent { position, event, .. }| match name {
            "token" => Some(Number(position.0 as f64)),
            "timestamp" => Some(Number(event.timestamp.0 as f64)),
            "eventIdentifier" => Some(Text(event.id.clone())),
            "payloadType" => Some(Text(event.kind.clone())),
            "payloadRevision" => Some(Text(event.version.clone())),
            "payloadData" => Some(text(&event.payload)),
            "aggregateIdentifier" => {
                let first_tag = event.tags.first().filter(|_| event.routing_key.is_empty());
                Some(text(first_tag.map_or(&event.routing_key, |tag| &tag.value)))
            }
            "tags.t" => one_or_list(
                event.tags.iter().filter(|tag| tag.key == b"t").map(|tag| text(&tag.value)).collect(),
            ),
            _ => event.metadata.get(name["metaData.".len()..].trim_matches('"')).cloned().map(Text),
        })
    }

    fn path(&self) -> Term {
        let path = self.dice.pick(&["n", "s", "order", "order.x", "l", "l[*]"]);
        let source = self.dice.pick(&["payloadData", "payloadData", "metaData.json"]);
        Term::of(format!("{}({source}, \"$.{path}\")", self.word("jsonpath")), self.events, |stored| {
            let root: Json = if source == "payloadData" {
                values::payload(stored)
            } else {
                stored.event.metadata["json"].parse().ok()?
            };
            match (path, Value::of(&root["l"])) {
                ("l[*]", List(items)) => one_or_list(items),
                ("l[*]", _) => Some(Missing),
                _ => root.pointer(&format!("/{}", path.replace('.', "/"))).map(Value::of),
            }
        })
    }
}
