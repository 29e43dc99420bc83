//! What is wrong with a schema or a payload, and at which field.

use std::fmt;

use super::NESTING;
use crate::bounded::Malformed;

/// Flaws are stored in answers, and quote what users wrote, so each part is cut to this.
const PART_CHARS: usize = 300;

/// A reason to refuse a schema or a payload. It prints as one short line with no control character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// Names from the outermost in, joined by dots. Empty for the whole.
    field: String,
    problem: String,
}

impl Flaw {
    pub(super) fn new(problem: impl fmt::Display) -> Self {
        let problem = problem.to_string();
        let mut plain = String::new();
        for each in problem.chars().take(PART_CHARS) {
            if each.is_control() { plain.extend(each.escape_default()) } else { plain.push(each) }
        }
        if problem.chars().nth(PART_CHARS).is_some() {
            plain.push('…');
        }
        Self { field: String::new(), problem: plain }
    }

    pub(super) fn too_deep() -> Self {
        Self::new(format!("it is nested more than {NESTING} deep"))
    }

    pub(super) fn too_large(limit_bytes: usize) -> Self {
        Self::new(format!(
            "compiled, it would pass the limit of {} MiB of memory; make it smaller or less deeply nested",
            limit_bytes >> 20
        ))
    }

    /// The same flaw, seen from the thing that has the field `name`.
    pub(super) fn within(mut self, name: &str) -> Self {
        let dot = if name.is_empty() || self.field.is_empty() { "" } else { "." };
        self.field = name.chars().chain(dot.chars()).chain(self.field.chars()).take(PART_CHARS).collect();
        self
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.field.len() + self.problem.len()
    }

    /// The field at fault, or nothing if it is the whole.
    pub fn field(&self) -> &str {
        &self.field
    }
}

impl From<Malformed> for Flaw {
    fn from(malformed: Malformed) -> Self {
        match malformed {
            Malformed::TooDeep => Self::too_deep(),
            Malformed::Syntax(problem) => Self::new(format!("it is not JSON: {problem}")),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "field {:?}: ", self.field)?;
        }
        f.write_str(&self.problem)
    }
}
