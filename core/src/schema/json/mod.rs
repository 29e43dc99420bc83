//! JSON Schema, in any draft from 4 to 2020-12. A schema is one document, and refers to nothing outside it.

mod evolution;
mod shape;

use jsonschema::{Draft, PatternOptions, ValidationError, ValidationOptions, Validator};
use serde_json::{Value, json};

use super::{Flaw, Formats, parse_json};

/// One compiled pattern, and its cache.
const PATTERN_BYTES: usize = 1 << 20;

/// To explain a failed `anyOf` or `oneOf`, the library keeps every error of every branch.
const EXPLAINED_CHOICE_BYTES: usize = 64 << 10;

/// A schema that can be compared with another, which costs far less than compiling it.
pub(super) struct JsonSchema {
    document: Value,
    formats: Formats,
}

pub(super) struct JsonValidator {
    validator: Validator,
    has_choices: bool,
    pub has_unchecked_format: bool,
}

impl JsonSchema {
    pub fn parse(text: &str, formats: Formats) -> Result<Self, Flaw> {
        Ok(Self { document: parse_json(text.as_bytes())?, formats })
    }

    /// This is also what finds a schema malformed, or beyond the limits.
    pub fn compile(&self) -> Result<JsonValidator, Flaw> {
        let shape::Shape { has_choices, has_format, .. } = shape::measure(&self.document)?;
        let built = options(self.formats, PATTERN_BYTES).build(&self.document);
        let validator = built.map_err(|error| located(&error, &error))?;
        let has_unchecked_format = has_format && !self.checks_formats(validator.draft());
        Ok(JsonValidator { validator, has_choices, has_unchecked_format })
    }

    fn checks_formats(&self, draft: Draft) -> bool {
        self.formats == Formats::Checked || draft <= Draft::Draft7
    }

    /// Whether a string is checked against `format`.
    fn checks(&self, draft: Draft, format: &str) -> bool {
        let strict = options(Formats::Checked, PATTERN_BYTES).should_ignore_unknown_formats(false);
        self.checks_formats(draft) && strict.with_draft(draft).build(&json!({"format": format})).is_ok()
    }
}

impl JsonValidator {
    pub fn validate(&self, payload: &[u8]) -> Result<(), Flaw> {
        let value = parse_json(payload)?;
        if self.validator.is_valid(&value) {
            return Ok(());
        }
        if self.has_choices && payload.len() > EXPLAINED_CHOICE_BYTES {
            return Err(Flaw::new("it does not fit, and is too large to say where"));
        }
        self.validator.validate(&value).map_err(|error| located(&error, error.masked_with("the value")))
    }
}

/// Patterns match in linear time, which rules out look-around and back-references.
fn options(formats: Formats, pattern_bytes: usize) -> ValidationOptions<'static> {
    let patterns = PatternOptions::regex().size_limit(pattern_bytes).dfa_size_limit(pattern_bytes);
    let options = jsonschema::options().offline().with_pattern_options(patterns);
    match formats {
        Formats::Checked => options.should_validate_formats(true),
        Formats::CheckedUpToDraft7 => options,
    }
}

fn located(error: &ValidationError, problem: impl std::fmt::Display) -> Flaw {
    let steps = error.instance_path().as_str().rsplit('/');
    steps.fold(Flaw::new(problem), |flaw, step| flaw.within(&step.replace("~1", "/").replace("~0", "~")))
}
