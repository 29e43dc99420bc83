//! JSON Schema, in any draft from 4 to 2020-12. A schema is one document, and refers to nothing outside it.

mod evolution;
mod proof;
mod shape;

use jsonschema::{PatternOptions, Regex, ValidationError, Validator};
use serde_json::Value;

use super::{Flaw, parse_json};

/// One compiled pattern, and its cache.
const PATTERN_BYTES: usize = 1 << 20;

/// To explain a failed `anyOf` or `oneOf`, the library keeps every error of every branch.
const EXPLAINED_CHOICE_BYTES: usize = 64 << 10;

pub(super) struct JsonSchema {
    document: Value,
    validator: Validator,
    has_choices: bool,
}

impl JsonSchema {
    pub fn parse(text: &str) -> Result<Self, Flaw> {
        let document = parse_json(text.as_bytes())?;
        let shape::Shape { has_choices, .. } = shape::measure(&document)?;
        let options = jsonschema::options().offline().with_pattern_options(patterns());
        let validator = options.build(&document).map_err(|error| located(&error, &error))?;
        Ok(Self { document, validator, has_choices })
    }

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

    pub fn reads(&self, writer: &Self) -> Result<(), Flaw> {
        evolution::reads(&self.document, &writer.document)
    }
}

/// Patterns match in linear time, which rules out look-around and back-references.
fn patterns() -> PatternOptions<Regex> {
    PatternOptions::regex().size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES)
}

fn located(error: &ValidationError, problem: impl std::fmt::Display) -> Flaw {
    let steps = error.instance_path().as_str().rsplit('/');
    steps.fold(Flaw::new(problem), |flaw, step| flaw.within(&step.replace("~1", "/").replace("~0", "~")))
}
