//! Which events a read or a group delivers, and which of them stay in order. The server compiles both.

use crate::Timestamp;

/// Narrows a read or a subscription beyond its query. The default passes every event.
///
/// No index answers it: the node tests each event that the query matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReadFilter {
    /// A condition in the language of groups' filters, such as `payloadData contains "ada"`. Empty passes all.
    pub expression: String,
    /// Only events whose [time](crate::Event::time) is this or later.
    pub since: Option<Timestamp>,
    /// Only events whose time is before this.
    pub until: Option<Timestamp>,
}

impl ReadFilter {
    /// Whether there is nothing to test.
    pub fn is_empty(&self) -> bool {
        self.expression.is_empty() && self.since.is_none() && self.until.is_none()
    }
}

/// The language of a [`FilterSource`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    /// Axon's filter language.
    #[default]
    Axon,
    /// A whole `SELECT`.
    EnSql,
}

/// A filter as it is stored. The default passes every event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FilterSource {
    /// How to read the text.
    pub language: Language,
    /// As the user wrote it.
    pub text: String,
    /// Only EnSQL refers to these.
    pub parameters: Vec<Parameter>,
}

/// A value that a query refers to by place (`?`, `$1`) or by name (`:name`, `@name`, `$name`).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// May be empty.
    pub name: String,
    /// Never read as part of the query's text.
    pub value: ParameterValue,
}

/// The value of a [`Parameter`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParameterValue {
    /// A whole number.
    Integer(i64),
    /// By [`f64::to_bits`], so that every source equals itself.
    FloatBits(u64),
    /// True or false.
    Boolean(bool),
    /// Compared as text, so they must be UTF-8.
    Bytes(Vec<u8>),
    /// Text.
    Text(String),
}

/// How an ordered group spreads events over its lanes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LanePolicy {
    /// One lane for all events.
    #[default]
    Single,
    /// No two events need be in order.
    ByPosition,
    /// By the routing key, else the value of the first tag.
    ByRoutingKey,
    /// By the values of these metadata keys together.
    ByMetadata(Vec<String>),
    /// By the first of these that the event has. If it has none, by the fallback of the first property of
    /// its type, or else of the first property.
    ByProperty(Vec<Property>),
    /// By the first values of these tag keys together.
    ByTags(Vec<String>),
}

/// Where one type of event keeps its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    /// The type.
    pub kind: String,
    /// A JSONPath to text, a number or a boolean in the payload.
    pub path: String,
    /// For an event that has none.
    pub fallback: Fallback,
}

/// The policies that take no parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// As [`LanePolicy::Single`].
    Single,
    /// As [`LanePolicy::ByPosition`].
    ByPosition,
    /// As [`LanePolicy::ByRoutingKey`].
    ByRoutingKey,
}
