//! A compiled EnSQL query, and what it does to an event that passes.

use serde_json::Value as Json;

use super::subject::parse_json;
use super::{Filter, FilterError, Parameter, ensql};
use crate::model::Event;

/// `SELECT columns FROM topic.kind.version WHERE … OFFSET offset LIMIT limit`.
#[derive(Clone, Debug)]
pub struct Select {
    /// As written. Finding the log is the caller's work.
    pub topic: String,
    /// The one type asked for.
    pub kind: Option<String>,
    /// One to three numbers with dots. `1.2` passes version `1.2` and every `1.2.x`.
    pub version: Option<String>,
    /// Empty for `*`.
    pub columns: Vec<Column>,
    /// Tests the type, the version and the `WHERE`.
    pub filter: Filter,
    /// How many events that pass the filter are skipped.
    pub offset: u64,
    /// The most events to return.
    pub limit: Option<u64>,
    /// The `WHERE`, with its grouping shown and its parameters filled in.
    pub(super) condition: Option<String>,
}

/// One field of a projection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// A top-level field of a JSON payload, else a metadata key.
    pub field: String,
    /// Its alias, or else the field's own name.
    pub name: String,
}

impl Select {
    /// Compiles `text`, and binds `parameters` into it.
    pub fn parse(text: &str, parameters: &[Parameter]) -> Result<Self, FilterError> {
        ensql::parse(text, parameters)
    }

    /// The columns of `event` as a JSON object, in order, with null for any it lacks. `None` for `*`.
    pub fn project(&self, event: &Event) -> Option<Vec<u8>> {
        if self.columns.is_empty() {
            return None;
        }
        let payload = parse_json(&event.payload);
        let mut object = String::new();
        for Column { field, name } in &self.columns {
            object.push(if object.is_empty() { '{' } else { ',' });
            object += &format!("{}:", Json::from(name.as_str()));
            match payload.as_ref().and_then(|payload| payload.root().get(field)) {
                Some(value) => value.write(&mut object),
                None => object += &Json::from(event.metadata.get(field).cloned()).to_string(),
            }
        }
        Some((object + "}").into_bytes())
    }

    /// What the query does, a step to a line.
    pub fn explain(&self) -> String {
        let column = |Column { field, name }: &Column| {
            if field == name { format!("{field:?}") } else { format!("{field:?} as {name:?}") }
        };
        let columns = self.columns.iter().map(column).collect::<Vec<_>>().join(", ");
        let steps = [
            Some(format!("read topic {:?} in order", self.topic)),
            self.kind.as_ref().map(|kind| format!("keep type {kind:?}")),
            self.version.as_ref().map(|version| format!("keep version {version}")),
            self.condition.as_ref().map(|condition| format!("keep {condition}")),
            (self.offset > 0).then(|| format!("skip {}", self.offset)),
            self.limit.map(|limit| format!("stop after {limit}")),
            Some(format!("return {}", if columns.is_empty() { "whole events" } else { &columns })),
        ];
        steps.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }
}
