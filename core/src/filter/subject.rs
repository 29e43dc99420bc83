//! An event under test, and the work and the memory that testing it may take.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};

use super::expression::Field;
use super::lanes::routing_key;
use super::path::Path;
use super::value::{Number, Value};
use crate::bounded::{Document, Json, Meter, Node, Pattern, Threads};
use crate::model::{EventRef, StoredEvent};

/// The steps that one event may take, and what each of its bytes adds.
const EVENT_STEPS: usize = 200_000;
const STEPS_PER_BYTE: usize = 64;

/// The text and lists that may be held at once. A short filter could otherwise ask for a thousand copies of a
/// large payload.
const BUILT_BYTES: usize = 32 << 20;

/// A payload that is nested deeper counts as no JSON.
const PAYLOAD_NESTING: usize = 127;

pub(super) fn meter_for(event: &EventRef) -> Meter {
    Meter::new(EVENT_STEPS + STEPS_PER_BYTE * event.size_bytes())
}

pub(super) fn parse_json(bytes: &[u8]) -> Option<Document<'_>> {
    Document::parse(bytes, PAYLOAD_NESTING).ok()
}

/// Its payload is decoded at most once, and only if the filter asks. Once `meter` is spent, nothing that has
/// been evaluated counts.
pub(super) struct Subject<'a> {
    pub meter: Meter,
    stored: &'a StoredEvent,
    text: OnceCell<Cow<'a, str>>,
    json: OnceCell<Option<Document<'a>>>,
    threads: RefCell<Threads>,
    room_bytes: Cell<usize>,
}

impl<'a> Subject<'a> {
    pub fn new(stored: &'a StoredEvent) -> Self {
        let (text, json, threads) = Default::default();
        Self {
            meter: meter_for(&stored.event.borrowed()),
            stored,
            text,
            json,
            threads,
            room_bytes: Cell::new(BUILT_BYTES),
        }
    }

    pub fn json(&self) -> Option<Node<'_>> {
        self.json.get_or_init(|| parse_json(&self.stored.event.payload)).as_ref().map(Document::root)
    }

    pub fn spend(&self, steps: usize) -> Option<()> {
        self.meter.spend(steps).ok()
    }

    /// Pays for reading `value` as a number.
    pub fn read<'v>(&self, value: Value<'v>) -> Option<Value<'v>> {
        self.spend(value.text_bytes() / 8).map(|()| value)
    }

    /// Counts `bytes` against [`BUILT_BYTES`], and pays for filling them.
    pub fn hold(&self, bytes: usize) -> Option<()> {
        let room = self.room_bytes.get().checked_sub(bytes).ok_or_else(|| self.meter.exhaust()).ok()?;
        self.room_bytes.set(room);
        self.spend(bytes / 16)
    }

    /// Runs `work`, which drops all that it builds.
    pub fn briefly<T: Copy>(&self, work: impl FnOnce() -> T) -> T {
        let room = self.room_bytes.get();
        let result = work();
        self.room_bytes.set(room);
        result
    }

    pub fn built(&self, text: String) -> Option<Value<'static>> {
        self.hold(text.len()).map(|()| Value::Text(text.into()))
    }

    pub fn is_match(&self, pattern: &Pattern, text: &str) -> bool {
        pattern.is_match(text, &mut self.threads.borrow_mut(), &self.meter) == Ok(true)
    }

    fn lossy(&self, bytes: &'a [u8]) -> Option<Value<'a>> {
        self.spend(bytes.len() / 16)?;
        match String::from_utf8_lossy(bytes) {
            Cow::Owned(text) => self.built(text),
            borrowed => Some(Value::Text(borrowed)),
        }
    }

    pub fn field(&self, field: &Field) -> Option<Value<'_>> {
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
            Field::RoutingKey => self.lossy(routing_key(&event.borrowed()))?,
            Field::Metadata(key) => text(event.metadata.get(key)?),
            Field::Tag(key) => {
                self.spend(event.tags.len() / 2)?;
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
    fn convert<'n>(&self, node: Node<'n>) -> Option<Value<'n>> {
        Some(match node.json() {
            Json::Null => Value::Missing,
            Json::Boolean(boolean) => Value::Boolean(boolean),
            Json::Number(text) => {
                let number = self.spend(1 + text.len() / 2).and_then(|()| node.number())?;
                Value::Number(number.as_i128().map(Number::Whole).or(number.as_f64().map(Number::Float))?)
            }
            Json::String(text) => Value::Text(text.into()),
            Json::Array => Value::List(self.convert_all(node.count(), node.parts())?),
            Json::Object => {
                self.spend(node.write_steps())?;
                let mut text = String::new();
                node.write(&mut text);
                self.built(text)?
            }
        })
    }

    fn convert_all<'n>(&self, count: usize, nodes: impl Iterator<Item = Node<'n>>) -> Option<Vec<Value<'n>>> {
        self.hold(count * size_of::<Value>())?;
        let mut values = Vec::with_capacity(count);
        for node in nodes {
            values.push(self.convert(node)?);
        }
        Some(values)
    }

    pub fn query<'n>(&self, root: Node<'n>, path: &Path) -> Option<Value<'n>> {
        let mut found = Vec::new();
        let mut keep = |node| found.extend(self.hold(size_of::<Node>()).map(|()| node));
        path.visit(root, &self.meter, &mut keep).ok()?;
        self.convert_all(found.len(), found.into_iter()).map(Value::of_each)
    }

    /// As [`Subject::query`], on JSON that is not the payload.
    pub fn query_text(&self, text: &str, path: &Path) -> Option<Value<'static>> {
        self.hold(8 * text.len())?;
        self.spend(2 * text.len())?;
        self.owned(self.query(parse_json(text.as_bytes())?.root(), path)?)
    }

    fn owned(&self, value: Value) -> Option<Value<'static>> {
        Some(match value {
            Value::Missing => Value::Missing,
            Value::Boolean(boolean) => Value::Boolean(boolean),
            Value::Number(number) => Value::Number(number),
            Value::Text(text) => self.built(text.into_owned())?,
            Value::List(items) => {
                Value::List(items.into_iter().map(|item| self.owned(item)).collect::<Option<_>>()?)
            }
        })
    }
}
