//! The tree that both languages compile to, and its evaluation.
//!
//! Chains of `and`, `or` and arithmetic are flat, so only nesting, which is limited, deepens the stack.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use regex::Regex;
use serde_json::Value as Json;
use serde_json_path::JsonPath;

use super::function::Function;
use super::lanes::routing_key;
use super::value::{Comparison, Number, Operator, Value};
use crate::model::StoredEvent;

/// The text and lists that one evaluation may build; later ones are missing. A short filter could
/// otherwise ask for a thousand copies of a large payload.
const BUILT_BYTES: usize = 128 << 20;

#[derive(Debug)]
pub(super) enum Expression {
    Literal(Value<'static>),
    Field(Field),
    List(Vec<Expression>),
    Arithmetic(Box<Expression>, Vec<(Operator, Expression)>),
    Call(Function, Vec<Expression>),
    Path(Box<Expression>, JsonPath),
    Compare(Comparison, Box<[Expression; 2]>),
    /// Whether an item of the first equals one of the rest.
    In(Box<Expression>, Vec<Expression>),
    Matches(Box<Expression>, Regex),
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
}

#[derive(Debug)]
pub(super) enum Field {
    Position,
    Id,
    Kind,
    Version,
    Payload,
    Timestamp,
    RoutingKey,
    Metadata(String),
    /// Every value of this tag key.
    Tag(String),
    /// A top-level field of a JSON payload, else a metadata key.
    Named(String),
}

/// An event under test. Its payload is decoded at most once, and only if the filter asks.
pub(super) struct Subject<'a> {
    stored: &'a StoredEvent,
    text: OnceCell<Cow<'a, str>>,
    json: OnceCell<Option<Json>>,
    room_bytes: Cell<usize>,
}

impl<'a> Subject<'a> {
    pub fn new(stored: &'a StoredEvent) -> Self {
        Self { stored, text: OnceCell::new(), json: OnceCell::new(), room_bytes: Cell::new(BUILT_BYTES) }
    }

    fn json(&self) -> Option<&Json> {
        self.json.get_or_init(|| serde_json::from_slice(&self.stored.event.payload).ok()).as_ref()
    }

    /// Counts `bytes` against [`BUILT_BYTES`]. Gives nothing once they are used up.
    pub fn spend(&self, bytes: usize) -> Option<()> {
        self.room_bytes.set(self.room_bytes.get().saturating_sub(bytes));
        (self.room_bytes.get() > 0).then_some(())
    }

    pub fn built(&self, text: String) -> Option<Value<'static>> {
        self.spend(text.len()).map(|()| Value::Text(text.into()))
    }

    fn lossy(&self, bytes: &'a [u8]) -> Option<Value<'a>> {
        match String::from_utf8_lossy(bytes) {
            Cow::Owned(text) => self.built(text),
            borrowed => Some(Value::Text(borrowed)),
        }
    }

    fn field(&self, field: &Field) -> Option<Value<'_>> {
        let event = &self.stored.event;
        let text = |text: &'a String| Value::Text(text.into());
        Some(match field {
            Field::Position => Value::whole(self.stored.position.0),
            Field::Id => text(&event.id),
            Field::Kind => text(&event.kind),
            Field::Version => text(&event.version),
            Field::Payload => {
                Value::Text(Cow::Borrowed(self.text.get_or_init(|| String::from_utf8_lossy(&event.payload))))
            }
            Field::Timestamp => Value::whole(event.timestamp.0),
            Field::RoutingKey => self.lossy(routing_key(event))?,
            Field::Metadata(key) => text(event.metadata.get(key)?),
            Field::Tag(key) => {
                let tags = event.tags.iter().filter(|tag| tag.key == key.as_bytes());
                Value::of_each(tags.map(|tag| self.lossy(&tag.value)).collect::<Option<_>>()?)
            }
            Field::Named(name) => match self.json().and_then(|json| json.get(name)) {
                Some(json) => self.convert(json)?,
                None => text(event.metadata.get(name)?),
            },
        })
    }

    /// An object becomes its JSON text.
    fn convert(&self, json: &Json) -> Option<Value<'static>> {
        self.spend(size_of::<Value>())?;
        Some(match json {
            Json::Null => Value::Missing,
            Json::Bool(boolean) => Value::Boolean(*boolean),
            Json::Number(number) => {
                Value::Number(number.as_i128().map(Number::Whole).or(number.as_f64().map(Number::Float))?)
            }
            Json::String(text) => self.built(text.clone())?,
            Json::Array(items) => {
                Value::List(items.iter().map(|item| self.convert(item)).collect::<Option<_>>()?)
            }
            Json::Object(_) => self.built(json.to_string())?,
        })
    }

    fn query(&self, json: &Json, path: &JsonPath) -> Option<Value<'static>> {
        path.query(json)
            .into_iter()
            .map(|found| self.convert(found))
            .collect::<Option<_>>()
            .map(Value::of_each)
    }
}

impl Expression {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Literal(Value::Text(text.into().into()))
    }

    pub fn compare(comparison: Comparison, left: Self, right: Self) -> Self {
        Self::Compare(comparison, Box::new([left, right]))
    }

    /// Whether it can be true or false.
    pub fn is_condition(&self) -> bool {
        match self {
            Self::Literal(value) => matches!(value, Value::Boolean(_)),
            Self::Call(function, _) => *function == Function::Contains,
            Self::Field(_) | Self::List(_) | Self::Arithmetic(..) => false,
            Self::Path(..) | Self::Compare(..) | Self::In(..) | Self::Matches(..) => true,
            Self::Not(_) | Self::All(_) | Self::Any(_) => true,
        }
    }

    pub fn holds(&self, subject: &Subject) -> bool {
        self.value(subject).boolean() == Some(true)
    }

    fn value<'a>(&'a self, subject: &'a Subject) -> Value<'a> {
        self.evaluate(subject).unwrap_or(Value::Missing)
    }

    fn evaluate<'a>(&'a self, subject: &'a Subject) -> Option<Value<'a>> {
        let values = |each: &'a [Self]| each.iter().map(|one| one.value(subject)).collect::<Vec<_>>();
        Some(match self {
            Self::Literal(Value::Text(text)) => Value::Text(Cow::Borrowed(text)),
            Self::Literal(value) => value.clone(),
            Self::Field(field) => subject.field(field)?,
            Self::List(items) => Value::List(values(items)),
            Self::Arithmetic(first, rest) => {
                let step = |left, (operator, right): &(Operator, Self)| {
                    operator.apply(left, right.value(subject).number()?)
                };
                Value::Number(rest.iter().try_fold(first.value(subject).number()?, step)?)
            }
            Self::Call(function, arguments) => function.call(&values(arguments), subject)?,
            Self::Path(source, path) => match **source {
                Self::Field(Field::Payload) => subject.query(subject.json()?, path)?,
                _ => subject.query(&serde_json::from_str(&source.value(subject).text()?).ok()?, path)?,
            },
            Self::Compare(comparison, sides) => {
                Value::Boolean(comparison.holds(&sides[0].value(subject), &sides[1].value(subject)))
            }
            Self::In(sought, among) => {
                let sought = sought.value(subject);
                Value::Boolean(
                    among.iter().any(|each| Comparison::Equal.holds(&sought, &each.value(subject))),
                )
            }
            Self::Matches(source, pattern) => {
                let is_match = |item: &Value| item.text().is_some_and(|text| pattern.is_match(&text));
                Value::Boolean(source.value(subject).items().iter().any(is_match))
            }
            Self::Not(condition) => Value::Boolean(!condition.holds(subject)),
            Self::All(conditions) => Value::Boolean(conditions.iter().all(|each| each.holds(subject))),
            Self::Any(conditions) => Value::Boolean(conditions.iter().any(|each| each.holds(subject))),
        })
    }
}
