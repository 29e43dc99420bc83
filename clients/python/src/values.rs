//! Events, queries, appends and errors, to and from the classes of `quorlog/_values.py`.
//!
//! Those classes are read by their attributes. Results are plain tuples and dictionaries, from which Python makes them.

use std::collections::BTreeMap;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString, PyTuple};
use quorlog_net::client::timers::TimerChanges;
use quorlog_net::client::{
    self, Append, Condition, Criterion, Envelope, Error, LogUid, Position, StoredEvent, Tag, TimedAppend,
    Timestamp,
};

use crate::groups::Acked;
use crate::timers::Timer;

/// The exception for `error`.
pub fn raise(error: Error) -> PyErr {
    let position = if let Error::Refused(refusal) = &error { refusal.position.map(|at| at.0) } else { None };
    let arguments = (error.code().as_str_name(), error.to_string(), position);
    Python::attach(|py| {
        let made = py.import("quorlog._errors").and_then(|errors| errors.call_method1("error_of", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// Tags and routing keys are any bytes. Python has them as text, in which a byte that is not UTF-8 is a lone surrogate.
fn bytes_of(text: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    let Ok(text) = text.cast::<PyString>() else {
        let problem = format!(
            "a tag's key, a tag's value and a routing key are each a str, and {} is not",
            text.repr()?
        );
        return Err(PyTypeError::new_err(problem));
    };
    match text.to_str() {
        Ok(text) => Ok(text.into()),
        Err(_) => Ok(text
            .call_method1("encode", ("utf-8", "surrogateescape"))?
            .extract::<PyBackedBytes>()?
            .to_vec()),
    }
}

fn text_of<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(PyString::new(py, text).into_any()),
        Err(_) => PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogateescape")),
    }
}

fn tags(tags: &Bound<'_, PyAny>) -> PyResult<Vec<Tag>> {
    let tag = |pair: PyResult<Bound<'_, PyAny>>| {
        let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = pair?.extract()?;
        Ok(Tag { key: bytes_of(&key)?, value: bytes_of(&value)? })
    };
    tags.getattr(intern!(tags.py(), "pairs"))?.try_iter()?.map(tag).collect()
}

fn tag_pairs<'py>(py: Python<'py>, tags: &[Tag]) -> PyResult<Bound<'py, PyTuple>> {
    let pairs = tags.iter().map(|tag| Ok((text_of(py, &tag.key)?, text_of(py, &tag.value)?)));
    PyTuple::new(py, pairs.collect::<PyResult<Vec<_>>>()?)
}

/// An `Event`. As a result, it is the values of that class's fields.
pub struct Event(pub client::Event);

impl FromPyObject<'_, '_> for Event {
    type Error = PyErr;

    fn extract(event: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        macro_rules! field {
            ($name:literal) => {
                event.getattr(intern!(event.py(), $name))?
            };
            ($name:literal as $expected:literal) => {
                field!($name).extract().map_err(|error| {
                    PyTypeError::new_err(format!("an event's {} must be {}: {error}", $name, $expected))
                })?
            };
        }
        let payload: PyBackedBytes = field!("payload" as "bytes or a str");
        let metadata: BTreeMap<String, String> = field!("metadata" as "a dict of str");
        let envelope: Option<(String, PyBackedBytes)> = field!("envelope" as "a str and bytes");
        Ok(Self(client::Event {
            id: field!("id" as "a str"),
            kind: field!("type" as "a str"),
            version: field!("version" as "a str"),
            timestamp: Timestamp(field!("timestamp_ms" as "an int")),
            content_type: field!("content_type" as "a str"),
            routing_key: bytes_of(&field!("routing_key"))?,
            metadata,
            tags: tags(&field!("tags"))?,
            payload: payload.to_vec(),
            envelope: envelope.map(|(door, bytes)| Envelope { door, bytes: bytes.to_vec() }),
        }))
    }
}

impl<'py> IntoPyObject<'py> for Event {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let client::Event {
            id,
            kind,
            version,
            timestamp,
            content_type,
            routing_key,
            metadata,
            tags,
            payload,
            envelope,
        } = self.0;
        let (tags, routing_key) = (tag_pairs(py, &tags)?, text_of(py, &routing_key)?);
        let envelope = envelope.map(|Envelope { door, bytes }| (door, bytes));
        (kind, payload, tags, metadata, id, version, content_type, routing_key, timestamp.0, envelope)
            .into_pyobject(py)
    }
}

/// An event with its position and its commit time.
pub type Stored = (Event, u64, i64);

pub fn stored(events: Vec<StoredEvent>) -> Vec<Stored> {
    events.into_iter().map(|stored| (Event(stored.event), stored.position.0, stored.committed.0)).collect()
}

/// A `Query`. As a result, it is the tags and the types of each criterion.
#[derive(Default)]
pub struct Query(pub client::Query);

impl FromPyObject<'_, '_> for Query {
    type Error = PyErr;

    fn extract(query: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ok(criteria) = query.getattr(intern!(query.py(), "criteria")) else {
            return Err(PyTypeError::new_err(format!("expected a quorlog.Query, not {}", query.repr()?)));
        };
        let criterion = |each: PyResult<Bound<'_, PyAny>>| {
            let (wanted, kinds): (Bound<'_, PyAny>, Vec<String>) = each?.extract()?;
            Ok(Criterion { tags: tags(&wanted)?, kinds })
        };
        Ok(Self(client::Query { criteria: criteria.try_iter()?.map(criterion).collect::<PyResult<_>>()? }))
    }
}

impl<'py> IntoPyObject<'py> for Query {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let criteria = self.0.criteria.into_iter().map(|each| Ok((tag_pairs(py, &each.tags)?, each.kinds)));
        criteria.collect::<PyResult<Vec<_>>>()?.into_pyobject(py)
    }
}

/// A log's id, as sixteen bytes.
#[derive(Clone, Copy)]
pub struct LogId(pub LogUid);

impl FromPyObject<'_, '_> for LogId {
    type Error = PyErr;

    fn extract(id: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let id = LogUid::from_bytes(&id.extract::<PyBackedBytes>()?);
        id.map(Self)
            .ok_or_else(|| PyValueError::new_err("a log_id has 16 bytes, as a read or an append gives it"))
    }
}

impl<'py> IntoPyObject<'py> for LogId {
    type Target = PyBytes;
    type Output = Bound<'py, PyBytes>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(PyBytes::new(py, &self.0.to_bytes()))
    }
}

/// An append, from the tuple that `_requests.py` makes.
pub struct Request(pub TimedAppend);

impl FromPyObject<'_, '_> for Request {
    type Error = PyErr;

    fn extract(request: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        type Parts =
            (Vec<Event>, Vec<Timer>, Vec<String>, Option<Query>, Option<u64>, Option<LogId>, Option<Acked>);
        let (events, schedule, cancel, unless, since, log_id, ack): Parts = request.extract()?;
        let has_condition = unless.is_some() || since.is_some();
        let append = Append {
            events: events.into_iter().map(|event| event.0).collect(),
            condition: has_condition
                .then(|| Condition { query: unless.unwrap_or_default().0, since: since.map(Position) }),
            log_id: log_id.map(|id| id.0),
            ack: ack.map(|ack| ack.0),
        };
        let schedule = schedule.into_iter().map(|timer| timer.0).collect();
        Ok(Self(TimedAppend { append, timers: TimerChanges { cancel, schedule } }))
    }
}

/// The fields of an `Appended`.
pub fn appended(appended: client::Appended) -> (u64, u64, LogId) {
    (appended.first.0, appended.head.0, LogId(appended.log_id))
}

/// The fields of a `LogInfo`.
pub struct LogInfo(pub client::LogInfo);

impl<'py> IntoPyObject<'py> for LogInfo {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let client::LogInfo { name, log_id, tail, head, bytes, archived, .. } = self.0;
        (name, log_id.map(LogId), tail.0, head.0, bytes, archived).into_pyobject(py)
    }
}
