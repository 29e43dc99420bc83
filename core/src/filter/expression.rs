//! The tree that both languages compile to, and its evaluation.
//!
//! Chains of `and`, `or` and arithmetic are flat, so only nesting, which is limited, deepens the stack.

use std::borrow::Cow;

use super::function::Function;
use super::path::Path;
use super::subject::Subject;
use super::value::{Comparison, Operator, Value};
use crate::bounded::Pattern;

#[derive(Debug)]
pub(super) enum Expression {
    Literal(Value<'static>),
    Field(Field),
    List(Vec<Expression>),
    Arithmetic(Box<Expression>, Vec<(Operator, Expression)>),
    Call(Function, Vec<Expression>),
    Path(Box<Expression>, Path),
    Compare(Comparison, Box<[Expression; 2]>),
    /// Whether an item of the first equals one of the rest.
    In(Box<Expression>, Vec<Expression>),
    Matches(Box<Expression>, Pattern),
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

impl Expression {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Literal(Value::Text(text.into().into()))
    }

    pub fn compare(comparison: Comparison, left: Self, right: Self) -> Self {
        Self::Compare(comparison, Box::new([left, right]))
    }

    /// About the memory of its tree and its patterns. Its texts are no longer than its source.
    pub fn size_bytes(&self) -> usize {
        let sum = |all: &[Self]| all.iter().map(Self::size_bytes).sum::<usize>();
        size_of::<Self>()
            + match self {
                Self::Literal(_) | Self::Field(_) => 0,
                Self::List(all) | Self::Call(_, all) | Self::All(all) | Self::Any(all) => sum(all),
                Self::Arithmetic(first, rest) => {
                    first.size_bytes() + rest.iter().map(|(_, operand)| operand.size_bytes()).sum::<usize>()
                }
                Self::Path(inner, _) | Self::Not(inner) => inner.size_bytes(),
                Self::Compare(_, both) => sum(&both[..]),
                Self::In(item, list) => item.size_bytes() + sum(list),
                Self::Matches(text, pattern) => text.size_bytes() + pattern.size_bytes(),
            }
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
        subject.briefly(|| self.value(subject).boolean() == Some(true))
    }

    fn value<'a>(&'a self, subject: &'a Subject) -> Value<'a> {
        self.evaluate(subject).unwrap_or(Value::Missing)
    }

    fn evaluate<'a>(&'a self, subject: &'a Subject) -> Option<Value<'a>> {
        subject.spend(2)?;
        let number = |each: &Self| subject.briefly(|| subject.read(each.value(subject))?.number());
        let values = |each: &'a [Self]| each.iter().map(|one| one.value(subject)).collect::<Vec<_>>();
        Some(match self {
            Self::Literal(Value::Text(text)) => Value::Text(Cow::Borrowed(text)),
            Self::Literal(value) => value.clone(),
            Self::Field(field) => subject.field(field)?,
            Self::List(items) => Value::List(values(items)),
            Self::Arithmetic(first, rest) => {
                let step = |left, (operator, right): &(Operator, Self)| operator.apply(left, number(right)?);
                Value::Number(rest.iter().try_fold(number(first)?, step)?)
            }
            Self::Call(function, arguments) => function.call(&values(arguments), subject)?,
            Self::Path(source, path) => match **source {
                Self::Field(Field::Payload) => subject.query(subject.json()?, path)?,
                _ => subject.query_text(&source.value(subject).text()?, path)?,
            },
            Self::Compare(comparison, sides) => Value::Boolean(comparison.holds(
                &sides[0].value(subject),
                &sides[1].value(subject),
                &subject.meter,
            )),
            Self::In(sought, among) => {
                let sought = sought.value(subject);
                Value::Boolean(among.iter().any(|each| {
                    subject.briefly(|| Comparison::Equal.holds(&sought, &each.value(subject), &subject.meter))
                }))
            }
            Self::Matches(source, pattern) => {
                let is_match = |item: &Value| {
                    subject
                        .spend(8)
                        .and_then(|()| item.text())
                        .is_some_and(|text| subject.is_match(pattern, &text))
                };
                Value::Boolean(source.value(subject).items().iter().any(is_match))
            }
            Self::Not(condition) => Value::Boolean(!condition.holds(subject)),
            Self::All(conditions) => Value::Boolean(conditions.iter().all(|each| each.holds(subject))),
            Self::Any(conditions) => Value::Boolean(conditions.iter().any(|each| each.holds(subject))),
        })
    }
}
