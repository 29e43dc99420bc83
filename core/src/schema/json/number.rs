//! Numbers as JSON Schema compares them.

use std::cmp::Ordering;

use serde_json::Value;

use crate::bounded::{Meter, Node, Spent};

/// A number by its value: 1 and 1.0 are the same, and no integer is rounded.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Whole(i128),
    /// A fraction, or a number beyond [`Number::WHOLE_BELOW`].
    Other(f64),
}

impl Number {
    const WHOLE_BELOW: f64 = 1e30;

    pub fn of(value: &Value) -> Option<Self> {
        let number = value.as_number()?;
        number.as_i128().map(Self::Whole).or(number.as_f64().map(|float| {
            let is_whole = float.fract() == 0.0 && float.abs() < Self::WHOLE_BELOW;
            if is_whole { Self::Whole(float as i128) } else { Self::Other(float) }
        }))
    }

    /// `node` is a number.
    pub fn read(node: Node, meter: &Meter) -> Result<Self, Spent> {
        meter.spend(1 + node.text().len() / 2)?;
        Ok(Self::of(&node.number().into()).expect("a document's numbers parse"))
    }

    /// The ways to write it, which draft 4 tells apart.
    pub fn spellings(self) -> Vec<Value> {
        let Self::Whole(whole) = self else { return vec![self.rounded().into()] };
        let float = (whole as f64 as i128 == whole).then(|| self.rounded().into());
        serde_json::Number::from_i128(whole).map(Value::Number).into_iter().chain(float).collect()
    }

    pub fn rounded(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Other(float) => float,
        }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Whole(ours), Self::Whole(theirs)) => ours.cmp(theirs),
            // Only a large integer is rounded, and that takes it past no fraction.
            _ => self.rounded().total_cmp(&other.rounded()),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}
