//! JSON Schema, in any draft from 4 to 2020-12. A schema is one document, and refers to nothing outside it.
//!
//! The library knows the drafts, their formats and their patterns, and is asked about one keyword or one
//! subschema at a time. The walk over a payload is `validator`'s, because the library's cannot be stopped.

mod evolution;
mod leaf;
mod number;
mod shape;
mod syntax;
mod validator;

use jsonschema::Draft;
use serde_json::Value;

pub(super) use self::validator::JsonValidator;
use super::{Budget, Flaw, Formats, parse_json};

/// A schema as it is kept between comparisons, since its tree takes many times its text.
pub(super) struct JsonText {
    text: Box<str>,
    formats: Formats,
}

struct JsonSchema {
    document: Value,
    formats: Formats,
}

impl JsonText {
    pub fn new(text: &str, formats: Formats) -> Self {
        Self { text: text.into(), formats }
    }

    fn parse(&self) -> Result<JsonSchema, Flaw> {
        Ok(JsonSchema { document: parse_json(&self.text)?, formats: self.formats })
    }

    /// This is also what finds a schema malformed, or beyond the limits.
    pub fn compile(&self) -> Result<JsonValidator, Flaw> {
        let schema = self.parse()?;
        let has_format = shape::measure(&schema.document)?.has_format;
        let dialect = syntax::check(&schema.document)?;
        JsonValidator::compile(&schema, &dialect, has_format && !schema.checks_formats(dialect.draft))
    }

    pub fn reads(&self, writer: &Self, budget: &Budget) -> Result<(), Flaw> {
        budget.spend((self.text.len() + writer.text.len()) / 4)?;
        self.parse()?.reads(&writer.parse()?, budget)
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len()
    }
}

impl JsonSchema {
    fn checks_formats(&self, draft: Draft) -> bool {
        self.formats == Formats::Checked || draft <= Draft::Draft7
    }

    /// Whether a string is checked against `format`.
    fn checks(&self, draft: Draft, format: &str) -> bool {
        self.checks_formats(draft) && jsonschema::options().is_known_format(draft, format)
    }
}
