//! Functions of values. Lengths and offsets count characters, from 0.

use std::ops::RangeInclusive;

use super::subject::Subject;
use super::value::{Comparison, Number, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    /// Whether text has a part, or a list an item.
    Contains,
    Lower,
    Upper,
    Length,
    /// From a start up to an end, or to the end of the text.
    Substring,
    Concat,
}

impl Function {
    /// How many arguments it takes.
    pub fn arity(self) -> RangeInclusive<usize> {
        match self {
            Self::Lower | Self::Upper | Self::Length => 1..=1,
            Self::Contains => 2..=2,
            Self::Substring => 2..=3,
            Self::Concat => 1..=usize::MAX,
        }
    }

    pub fn call(self, arguments: &[Value], subject: &Subject) -> Option<Value<'static>> {
        let first = arguments.first()?;
        let bytes_per_step = if matches!(self, Self::Lower | Self::Upper | Self::Substring) { 2 } else { 16 };
        subject.spend(arguments.iter().map(Value::text_bytes).sum::<usize>() / bytes_per_step)?;
        match (self, first) {
            (Self::Contains, Value::List(_)) => {
                Some(Value::Boolean(Comparison::Equal.holds(first, arguments.get(1)?, &subject.meter)))
            }
            (Self::Contains, _) => Some(Value::Boolean(first.text()?.contains(&*arguments.get(1)?.text()?))),
            (Self::Lower, _) => subject.built(first.text()?.to_lowercase()),
            (Self::Upper, _) => subject.built(first.text()?.to_uppercase()),
            (Self::Length, Value::List(items)) => Some(Value::whole(items.len() as u64)),
            (Self::Length, _) => Some(Value::whole(first.text()?.chars().count() as u64)),
            (Self::Substring, _) => {
                let start = offset(arguments.get(1)?)?;
                let end = arguments.get(2).map_or(Some(usize::MAX), offset)?;
                subject.built(first.text()?.chars().take(end).skip(start).collect())
            }
            (Self::Concat, _) => {
                let parts: Vec<_> = arguments.iter().map(Value::text).collect::<Option<_>>()?;
                subject.hold(parts.iter().map(|part| part.len()).sum())?;
                Some(Value::Text(parts.concat().into()))
            }
        }
    }
}

fn offset(value: &Value) -> Option<usize> {
    match value.number()? {
        Number::Whole(whole) => Some(usize::try_from(whole.max(0)).unwrap_or(usize::MAX)),
        Number::Float(_) => None,
    }
}
