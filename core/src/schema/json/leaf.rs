//! Tests of one string or number, which validation and comparison share, so that they cannot disagree.

use jsonschema::{Draft, Validator};
use jsonschema_regex::{RepeatedClass, Search};
use serde_json::Value;

use crate::bounded::{Document, Meter, Pattern, PatternError, Spent, Threads};
use crate::schema::Flaw;

/// What the library takes to compile a schema of one keyword, and to keep it.
const KEYWORD_STEPS: usize = 8000;
const KEYWORD_BYTES: usize = 2 << 10;

/// The most that a [`RepeatedClass`] takes.
const CLASS_BYTES: usize = 16 << 10;

/// The longest pattern. In translation `\s` grows to sixty times its length.
const PATTERN_BYTES: usize = 64 << 10;

/// The deepest nesting of JSON inside a string.
const CONTENT_NESTING: usize = 127;

pub(super) enum Leaf {
    Pattern(Pattern),
    /// A pattern such as `^[a-z]{1,65535}$`, for which counting is enough.
    Class(Box<RepeatedClass>),
    Keyword {
        validator: Box<Validator>,
        /// The library checks the format `regex` in more than linear time.
        is_quadratic: bool,
    },
}

impl Leaf {
    /// `text` is in ECMA-262's syntax, less look-around and back-references.
    pub fn pattern(text: &str, meter: &Meter) -> Result<Self, Flaw> {
        Self::translated(text, meter).map_err(|error| match error {
            PatternError::Unusable(reason) => Flaw::new(format!(
                "the pattern {:?} cannot be used: {reason}",
                &text[..text.floor_char_boundary(100)]
            )),
            PatternError::Spent => Spent.into(),
        })
    }

    fn translated(text: &str, meter: &Meter) -> Result<Self, PatternError> {
        if text.len() > PATTERN_BYTES {
            return Err(PatternError::Unusable(format!(
                "it exceeds the size limit of {PATTERN_BYTES} bytes"
            )));
        }
        // The library reads the whole pattern again for each of these.
        let rereads: usize =
            [r"\c", r"\0", r"\b", r"\k", "(?<"].iter().map(|mark| text.matches(mark).count()).sum();
        meter.spend(16 * text.len() * (1 + rereads))?;
        let translated = jsonschema_regex::to_rust_regex(text)
            .map_err(|()| PatternError::Unusable("it is not a regular expression".to_owned()))?;
        Pattern::pay_for(&translated, meter)?;
        Ok(match jsonschema_regex::search_form(text, &translated) {
            Some(Search::RepeatedClass(class)) => {
                meter.spend(2 * CLASS_BYTES)?;
                Self::Class(class.into())
            }
            Some(Search::Collapsed(shorter)) => Self::Pattern(Pattern::anywhere(&shorter, meter)?),
            None => Self::Pattern(Pattern::anywhere(&translated, meter)?),
        })
    }

    /// `schema` has `format`, `multipleOf`, `type` or the keywords for content, and nothing else.
    pub fn keyword(schema: &Value, draft: Draft, meter: &Meter) -> Result<Self, Flaw> {
        meter.spend(KEYWORD_STEPS)?;
        let options = jsonschema::options().offline().with_draft(draft).should_validate_formats(true);
        let is_json = |text: &str| Document::parse(text.as_bytes(), CONTENT_NESTING).is_ok();
        let validator =
            options.with_content_media_type("application/json", is_json).build(schema).map_err(Flaw::new)?;
        Ok(Self::Keyword { validator: validator.into(), is_quadratic: schema["format"] == "regex" })
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Pattern(pattern) => pattern.size_bytes(),
            Self::Class(_) => CLASS_BYTES,
            Self::Keyword { .. } => KEYWORD_BYTES,
        }
    }

    pub fn admits_text(&self, text: &str, threads: &mut Threads, meter: &Meter) -> Result<bool, Spent> {
        match self {
            Self::Pattern(pattern) => pattern.is_match(text, threads, meter),
            Self::Class(class) => meter.spend(1 + text.len() / 4).map(|()| class.is_match(text)),
            Self::Keyword { validator, is_quadratic } => {
                meter.spend(20 + text.len() * if *is_quadratic { 2 + text.len() / 64 } else { 2 })?;
                Ok(validator.is_valid(&text.into()))
            }
        }
    }

    pub fn admits_number(&self, number: serde_json::Number, meter: &Meter) -> Result<bool, Spent> {
        let Self::Keyword { validator, .. } = self else { return Ok(true) };
        meter.spend(if number.is_f64() { 30 } else { 10 }).map(|()| validator.is_valid(&number.into()))
    }
}
