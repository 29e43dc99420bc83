//! What expressions evaluate to, and how values compare.
//!
//! Metadata and tags are always text, so text that meets a number or a boolean is read as one.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::bounded::Meter;

#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    /// An absent field, JSON's null, or a result that makes no sense.
    Missing,
    Boolean(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List(Vec<Value<'a>>),
}

/// Whole numbers stay exact, as positions and ids outgrow a float.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Whole(i128),
    Float(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    /// As in SQL, false if either side is missing.
    Unequal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Whole).ok().or_else(|| Self::finite(text.parse().ok()?))
    }

    pub fn finite(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self::Float(float))
    }

    fn float(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Float(float) => float,
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Whole(left), Self::Whole(right)) => Some(left.cmp(&right)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }
}

impl Operator {
    /// Exact where it can be, else a float. Dividing by zero gives nothing.
    pub fn apply(self, left: Number, right: Number) -> Option<Number> {
        if let (Number::Whole(left), Number::Whole(right)) = (left, right)
            && let Some(exact) = self.exactly(left, right)
        {
            return Some(Number::Whole(exact));
        }
        let (left, right) = (left.float(), right.float());
        Number::finite(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        })
    }

    fn exactly(self, left: i128, right: i128) -> Option<i128> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => left.checked_div(right).filter(|quotient| quotient * right == left),
            Self::Remainder => left.checked_rem(right),
        }
    }
}

impl Comparison {
    /// A list against a single value holds if any of its items does. Two lists are only equal or not.
    pub fn holds(self, left: &Value, right: &Value, meter: &Meter) -> bool {
        match (left, right) {
            _ if meter.spend(1).is_err() => false,
            (Value::Missing, _) | (_, Value::Missing) => false,
            _ if self == Self::Unequal => !Self::Equal.holds(left, right, meter),
            (Value::List(left), Value::List(right)) => {
                self == Self::Equal
                    && left.len() == right.len()
                    && left.iter().zip(right).all(|(left, right)| self.holds(left, right, meter))
            }
            (Value::List(items), _) => items.iter().any(|item| self.holds(item, right, meter)),
            (_, Value::List(items)) => items.iter().any(|item| self.holds(left, item, meter)),
            _ => {
                // Two texts are compared up to the end of the shorter. One that meets a number is read to its own.
                let (ours, theirs) = (left.text_bytes(), right.text_bytes());
                let steps = if matches!((left, right), (Value::Text(_), Value::Text(_))) {
                    ours.min(theirs) / 64
                } else {
                    (ours + theirs) / 8
                };
                meter.spend(steps).is_ok() && left.order(right).is_some_and(|order| self.accepts(order))
            }
        }
    }

    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

impl<'a> Value<'a> {
    pub fn whole(number: impl Into<i128>) -> Self {
        Self::Number(Number::Whole(number.into()))
    }

    /// Nothing, the one item, or a list of them.
    pub fn of_each(mut items: Vec<Self>) -> Self {
        if items.len() > 1 { Self::List(items) } else { items.pop().unwrap_or(Self::Missing) }
    }

    /// The items of a list, or else the value alone.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    pub fn text_bytes(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }

    pub fn number(&self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => Number::parse(text),
            _ => None,
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        match self {
            Self::Boolean(boolean) => Some(*boolean),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text)),
            Self::Boolean(boolean) => Some(boolean.to_string().into()),
            Self::Number(Number::Whole(whole)) => Some(whole.to_string().into()),
            Self::Number(Number::Float(float)) => Some(float.to_string().into()),
            Self::Missing | Self::List(_) => None,
        }
    }

    fn order(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(left), Value::Text(right)) => Some(left[..].cmp(&right[..])),
            (Self::Boolean(_), _) | (_, Value::Boolean(_)) => Some(self.boolean()?.cmp(&other.boolean()?)),
            _ => self.number()?.order(other.number()?),
        }
    }
}
