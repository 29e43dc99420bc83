//! A plain model of what both filter languages share: values, comparisons, and events to test.
//!
//! A [`Term`] is drawn as its text and as its value for each event at once, so the model has no parser.

use quorlog_core::model::{Event, Position, StoredEvent, Tag, Timestamp};
use serde_json::{Value as Json, json};

use crate::Dice;

pub const TEXTS: [&str; 12] = ["", "a", "ab", "Ab", "b%", "é_b", "2", "10", "true", "a\"b\\", "it's", "a\nb"];
pub const NUMBERS: [f64; 7] = [0.0, 1.0, 2.0, 2.0, 2.5, 10.0, -3.0];
pub const COMPARISONS: [&str; 8] = ["=", "=", "!=", "<>", "<", "<=", ">", ">="];
pub const KINDS: [&str; 2] = ["a", "Ab"];

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Missing,
    Truth(bool),
    Number(f64),
    Text(String),
    List(Vec<Value>),
}

impl Value {
    pub fn of(json: &Json) -> Self {
        match json {
            Json::Null => Self::Missing,
            Json::Bool(truth) => Self::Truth(*truth),
            Json::Number(number) => number.as_f64().map_or(Self::Missing, Self::Number),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => Self::List(items.iter().map(Self::of).collect()),
            Json::Object(_) => Self::Text(json.to_string()),
        }
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.parse().ok().filter(|number: &f64| number.is_finite()),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<String> {
        match self {
            Self::Truth(truth) => Some(truth.to_string()),
            Self::Number(number) => Some(number.to_string()),
            Self::Text(text) => Some(text.clone()),
            Self::Missing | Self::List(_) => None,
        }
    }

    pub fn truth(&self) -> Option<bool> {
        self.text()?.parse().ok()
    }

    /// Whether the text of the value, or of any of its items, passes `test`.
    pub fn has_text(&self, test: impl Fn(&str) -> bool) -> bool {
        let items = if let Self::List(items) = self { items } else { std::slice::from_ref(self) };
        items.iter().filter_map(Self::text).any(|text| test(&text))
    }

    /// As in SQL, where nothing holds of a missing value.
    pub fn compare(&self, symbol: &str, other: &Self) -> bool {
        let order = match (self, other) {
            (Self::Missing, _) | (_, Self::Missing) => None,
            _ if ["!=", "<>"].contains(&symbol) => return !self.compare("=", other),
            (Self::List(ours), Self::List(theirs)) => {
                let is_equal = ours.iter().zip(theirs).all(|(ours, theirs)| ours.compare("=", theirs));
                return symbol == "=" && ours.len() == theirs.len() && is_equal;
            }
            (Self::List(items), _) => return items.iter().any(|item| item.compare(symbol, other)),
            (_, Self::List(items)) => return items.iter().any(|item| self.compare(symbol, item)),
            (Self::Text(ours), Self::Text(theirs)) => Some(ours.cmp(theirs)),
            (Self::Truth(_), _) | (_, Self::Truth(_)) => {
                self.truth().zip(other.truth()).map(|(a, b)| a.cmp(&b))
            }
            _ => self.number().zip(other.number()).and_then(|(a, b)| a.partial_cmp(&b)),
        };
        order.is_some_and(|order| symbol.contains(['<', '=', '>'][(order as i8 + 1) as usize]))
    }
}

/// A part of a filter.
pub struct Term {
    pub text: String,
    /// One for each event.
    pub values: Vec<Value>,
}

impl Term {
    pub fn of(
        text: impl Into<String>,
        events: &[StoredEvent],
        value: impl Fn(&StoredEvent) -> Option<Value>,
    ) -> Self {
        Self {
            text: text.into(),
            values: events.iter().map(|it| value(it).unwrap_or(Value::Missing)).collect(),
        }
    }

    pub fn map(&self, text: String, value: impl Fn(&Value) -> Option<Value>) -> Self {
        self.with(self, text, |ours, _| value(ours))
    }

    pub fn with(&self, other: &Self, text: String, value: impl Fn(&Value, &Value) -> Option<Value>) -> Self {
        let pairs = self.values.iter().zip(&other.values);
        Self {
            text,
            values: pairs.map(|(ours, theirs)| value(ours, theirs).unwrap_or(Value::Missing)).collect(),
        }
    }

    pub fn enclosed(self) -> Self {
        Self { text: format!("({})", self.text), ..self }
    }

    pub fn passes(&self) -> Vec<bool> {
        self.values.iter().map(|value| value.truth() == Some(true)).collect()
    }
}

/// Conditions from `draw`, joined by `and` and `or` with no parentheses.
pub fn draw_clauses(dice: &Dice, draw: &dyn Fn() -> Term) -> Term {
    let join = |keyword: &str, draw: &dyn Fn() -> Term| {
        (0..dice.pick(&[0, 0, 0, 0, 1, 1, 2])).fold(draw(), |left, _| {
            let right = draw();
            left.with(
                &right,
                format!("{} {} {}", left.text, in_any_case(dice, keyword), right.text),
                |a, b| {
                    let [a, b] = [a, b].map(|value| value.truth() == Some(true));
                    Some(Value::Truth(if keyword == "or" { a || b } else { a && b }))
                },
            )
        })
    };
    join("or", &|| join("and", draw))
}

pub fn in_any_case(dice: &Dice, keyword: &str) -> String {
    if dice.chance(50) { keyword.to_uppercase() } else { keyword.to_lowercase() }
}

pub fn payload(stored: &StoredEvent) -> Json {
    serde_json::from_slice(&stored.event.payload).unwrap_or_default()
}

/// Events from position 0 on, whose fields are often equal, missing, or of another type.
pub fn draw_events(dice: &Dice) -> Vec<StoredEvent> {
    let text = || dice.pick(&TEXTS);
    let event = |position| {
        let fields = [
            ("n", dice.pick(&[json!(1), json!(2), json!(2.5), json!(10), json!("2"), json!(null)])),
            ("s", json!(text())),
            ("order", dice.pick(&[json!(true), json!(false), json!("true"), json!({"x": 2})])),
            ("l", dice.pick(&[json!([]), json!([2]), json!([1, 2]), json!([2, "a", 10])])),
        ];
        let object = Json::from_iter(fields.into_iter().filter(|_| dice.chance(80))).to_string();
        let keys = ["n", "s", "m", "trace-id", "a.b"].into_iter().filter(|_| dice.chance(70));
        let metadata = keys.map(|key| (key, text())).chain([("json", &*object)]);
        let event = Event {
            id: text().into(),
            kind: dice.pick(&KINDS).into(),
            version: dice.pick(&["1", "1.2", "1.2.3", "1.20.0", "10.2", "2.0.0", ""]).into(),
            timestamp: Timestamp(dice.pick(&[0, 1, 2, 10])),
            routing_key: dice.pick(&["", text()]).into(),
            metadata: metadata.map(|(key, value)| (key.into(), value.into())).collect(),
            tags: dice.shuffled(TEXTS)[..dice.below(4)]
                .iter()
                .map(|value| Tag::new(dice.pick(&["t", "t", "u"]), *value))
                .collect(),
            payload: if dice.chance(85) { object.clone().into() } else { text().into() },
            ..Event::default()
        };
        StoredEvent { position: Position(position), committed: Timestamp(7), counter: 99, event }
    };
    (0..10).map(event).collect()
}
