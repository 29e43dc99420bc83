//! Checks payloads against a JSON Schema, within an [`Allowance`].
//!
//! `compile` turns each subschema into a list of [`Check`]s, in which drafts no longer differ. `run` walks a
//! payload once, and keeps only the first fault that it meets, which `explain` puts into words. A test and a
//! fuzz target hold its verdicts to the library's.

mod canonical;
mod compile;
mod explain;
mod run;

use super::leaf::Leaf;
use super::number::Number;
use crate::bounded::Document;
use crate::schema::{Allowance, Flaw, NESTING};

/// A place in [`JsonValidator::subschemas`]. The whole schema is at 0.
type Id = usize;

/// A place in [`JsonValidator::leaves`].
type LeafId = usize;

/// The names of types, in the order of their bits.
const TYPES: [&str; 7] = ["null", "boolean", "number", "string", "array", "object", "integer"];

pub(in crate::schema) struct JsonValidator {
    subschemas: Vec<Subschema>,
    /// Each with what a message calls it.
    leaves: Vec<(Leaf, String)>,
    pub has_unchecked_format: bool,
    pub size_bytes: usize,
}

#[derive(Default)]
struct Subschema {
    /// The cheapest first, and [`Check::Unevaluated`] last.
    checks: Box<[Check]>,
    /// Whether it may be applied to one value more than once, so that its verdicts are worth keeping.
    is_shared: bool,
}

/// What has a size, or parts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    String,
    Array,
    Object,
}

/// A check about one type of value passes values of all others.
enum Check {
    Never,
    /// In draft 4, `1.0` is no integer.
    Type {
        bits: u8,
        is_draft_4: bool,
    },
    /// The canonical forms of the values allowed, in order, and how a message shows them.
    Values {
        sorted: Box<[Box<[u8]>]>,
        longest: usize,
        shown: Box<str>,
    },
    Bound {
        limit: Box<Number>,
        is_lower: bool,
        is_exclusive: bool,
    },
    Size {
        of: Kind,
        limit: usize,
        is_lower: bool,
    },
    Text(LeafId),
    MultipleOf(LeafId),
    /// A property with one allowed value. It is checked early, as it tells the branches of a `oneOf` apart.
    Tag(Box<str>, Id),
    Required(Box<str>),
    /// Applies if the object has this member.
    Dependent {
        name: Box<str>,
        then: Id,
        evaluates: bool,
    },
    Members(Box<Members>),
    Names(Id),
    Unique,
    Items {
        first: Box<[Id]>,
        rest: Option<Id>,
    },
    Contains {
        each: Id,
        least: usize,
        most: usize,
        evaluates: bool,
    },
    /// A `$ref`, or one part of an `allOf`.
    Also(Id),
    Choice {
        branches: Box<[Id]>,
        is_exclusive: bool,
    },
    Not(Id),
    If {
        test: Id,
        then: Option<Id>,
        otherwise: Option<Id>,
    },
    Unevaluated(Kind, Id),
}

struct Members {
    /// In the order of their names.
    named: Box<[(Box<str>, Id)]>,
    patterns: Box<[(LeafId, Id)]>,
    rest: Option<Id>,
}

impl JsonValidator {
    pub fn validate(&self, payload: &[u8], allowance: &Allowance) -> Result<(), Flaw> {
        let document = Document::parse(payload, NESTING)?;
        let threads = &mut allowance.threads.borrow_mut();
        match run::misfit(self, document.root(), &allowance.meter, threads)? {
            Some(misfit) => Err(self.explain(&misfit, &document)),
            None => Ok(()),
        }
    }
}
