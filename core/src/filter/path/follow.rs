//! Finds the values that a path selects.

use std::cmp::Ordering;

use serde_json::Value;

use super::{Operand, Path, Segment, Selector, Test};
use crate::bounded::{Json, Meter, Node, Spent};
use crate::filter::value::Comparison;

type Visitor<'v, 'a> = &'v mut dyn FnMut(Node<'a>);

/// What an operand stands for.
#[derive(Clone, Copy)]
enum Found<'a> {
    Nothing,
    Null,
    Boolean(bool),
    Number(f64),
    String(&'a str),
    /// An array or an object.
    Parts(Node<'a>),
}

impl Path {
    /// Shows `visitor` each value that the path selects in `root`, in order. It pays for reading each scalar once.
    pub fn visit<'a>(&self, root: Node<'a>, meter: &Meter, visitor: Visitor<'_, 'a>) -> Result<(), Spent> {
        follow(&self.0, root, meter, visitor)
    }
}

/// Each call goes one level into the document, whose nesting bounds the stack.
fn follow<'a>(
    segments: &[Segment],
    node: Node<'a>,
    meter: &Meter,
    visitor: Visitor<'_, 'a>,
) -> Result<(), Spent> {
    let Some((Segment { selector, descends }, rest)) = segments.split_first() else {
        return meter.spend(4 + node.text().len() / 16).map(|()| visitor(node));
    };
    meter.spend(2)?;
    let mut next = |part| follow(rest, part, meter, visitor);
    let items = if matches!(node.json(), Json::Array) { node.count() as i64 } else { 0 };
    let from_start = |index: i64| if index < 0 { index + items } else { index };
    match selector {
        Selector::Name(name) => {
            meter.spend(node.get_steps(name)).and_then(|()| node.get(name).map_or(Ok(()), next))?
        }
        Selector::Wildcard => node.parts().try_for_each(next)?,
        &Selector::Index(index) if (0..items).contains(&from_start(index)) => {
            next(node.part(from_start(index) as usize))?
        }
        &Selector::Slice { start, end, step: step @ 1.. } => {
            let [start, end] =
                [start.unwrap_or(0), end.unwrap_or(items)].map(|it| from_start(it).clamp(0, items));
            (start..end).step_by(step as usize).try_for_each(|index| next(node.part(index as usize)))?;
        }
        &Selector::Slice { start, end, step: step @ ..=-1 } => {
            let [start, end] = [start.unwrap_or(items), end.unwrap_or(-items - 1)]
                .map(|it| from_start(it).clamp(-1, items - 1));
            let mut indexes = (end + 1..=start).rev().step_by(step.unsigned_abs() as usize);
            indexes.try_for_each(|index| next(node.part(index as usize)))?;
        }
        Selector::Filter(test) => {
            node.parts().try_for_each(|part| if test.holds(part, meter)? { next(part) } else { Ok(()) })?;
        }
        Selector::Index(_) | Selector::Slice { .. } => {}
    }
    if *descends { node.parts().try_for_each(|part| follow(segments, part, meter, visitor)) } else { Ok(()) }
}

impl Test {
    fn holds(&self, node: Node, meter: &Meter) -> Result<bool, Spent> {
        meter.spend(1)?;
        let any_is = |tests: &[Self], wanted: bool| {
            tests.iter().try_fold(false, |found, test| Ok(found || test.holds(node, meter)? == wanted))
        };
        Ok(match self {
            Self::Any(tests) => any_is(tests, true)?,
            Self::All(tests) => !any_is(tests, false)?,
            Self::Not(test) => !test.holds(node, meter)?,
            Self::Exists(path) => count(path, node, meter)?.0 > 0,
            Self::Compare(comparison, left, right) => {
                compare(*comparison, left.find(node, meter)?, right.find(node, meter)?, meter)?
            }
        })
    }
}

/// How many values `path` selects, and the last.
fn count<'a>(path: &Path, node: Node<'a>, meter: &Meter) -> Result<(usize, Option<Node<'a>>), Spent> {
    let mut found = (0, None);
    path.visit(node, meter, &mut |each| found = (found.0 + 1, Some(each)))?;
    Ok(found)
}

impl Operand {
    fn find<'a>(&'a self, node: Node<'a>, meter: &Meter) -> Result<Found<'a>, Spent> {
        Ok(match self {
            Self::Literal(Value::String(text)) => Found::String(text),
            Self::Literal(Value::Bool(truth)) => Found::Boolean(*truth),
            Self::Literal(other) => other.as_f64().map_or(Found::Null, Found::Number),
            Self::Count(path) => Found::Number(count(path, node, meter)?.0 as f64),
            Self::Only(path) => match count(path, node, meter)? {
                (1, Some(only)) => match only.json() {
                    Json::Null => Found::Null,
                    Json::Boolean(truth) => Found::Boolean(truth),
                    Json::Number(_) => {
                        only.number().and_then(|it| it.as_f64()).map_or(Found::Nothing, Found::Number)
                    }
                    Json::String(text) => Found::String(text),
                    Json::Array | Json::Object => Found::Parts(only),
                },
                _ => Found::Nothing,
            },
            Self::Length(operand) => match operand.find(node, meter)? {
                Found::String(text) => Found::Number(text.chars().count() as f64),
                Found::Parts(node) => Found::Number(node.count() as f64),
                _ => Found::Nothing,
            },
        })
    }
}

/// Unequal booleans, arrays or objects count as greater, as they do for the library. A group's lanes depend on it.
fn compare(comparison: Comparison, left: Found, right: Found, meter: &Meter) -> Result<bool, Spent> {
    let unordered = |is_equal| Some(if is_equal { Ordering::Equal } else { Ordering::Greater });
    let order = match (left, right) {
        (Found::Nothing, Found::Nothing) => return Ok(comparison == Comparison::Equal),
        (Found::Null, Found::Null) => Some(Ordering::Equal),
        (Found::Boolean(left), Found::Boolean(right)) => unordered(left == right),
        (Found::Number(left), Found::Number(right)) => left.partial_cmp(&right),
        (Found::String(left), Found::String(right)) => Some(left.cmp(right)),
        (Found::Parts(left), Found::Parts(right))
            if matches!(left.json(), Json::Array) == matches!(right.json(), Json::Array) =>
        {
            meter.spend(left.write_steps() + right.write_steps())?;
            unordered(are_equal(left, right))
        }
        _ => None,
    };
    Ok(order.map_or(comparison == Comparison::Unequal, |order| comparison.accepts(order)))
}

fn are_equal(left: Node, right: Node) -> bool {
    let parts = || {
        left.count() == right.count()
            && left.parts().zip(right.parts()).all(|(left, right)| are_equal(left, right))
    };
    match (left.json(), right.json()) {
        (Json::Null, Json::Null) => true,
        (Json::Boolean(left), Json::Boolean(right)) => left == right,
        (Json::Number(_), Json::Number(_)) => left.number() == right.number(),
        (Json::String(left), Json::String(right)) => left == right,
        (Json::Array, Json::Array) => parts(),
        (Json::Object, Json::Object) => {
            parts() && (0..left.count()).all(|at| left.name(at).text() == right.name(at).text())
        }
        _ => false,
    }
}
