//! What the two parsers share: tokens, limits, and errors with a column.
//!
//! Winnow reads the tokens. Both grammars choose by the next token alone and never back up, so parsing
//! takes linear time, and an error is reported where it is.

use winnow::Parser;
use winnow::ascii::{Caseless, digit1};
use winnow::combinator::{alt, not, opt, terminated};
use winnow::error::EmptyError;
use winnow::token::{one_of, take_while};

use super::value::{Comparison, Number};
use super::{FILTER_NESTING, FILTER_TEXT_BYTES, FilterError};
use crate::bounded::{Meter, Pattern, PatternError};

const PATTERNS: usize = 32;

/// The work of compiling all the patterns of one filter. It also keeps their memory under 2 MiB.
const PATTERN_STEPS: usize = 4_000_000;

pub(super) type Parsed<T> = Result<T, FilterError>;

/// A byte offset in the text.
#[derive(Clone, Copy)]
pub(super) struct Mark(usize);

/// A place in the text, always at the start of a token.
pub(super) struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    patterns: usize,
    meter: Meter,
}

pub(super) fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Parsed<Self> {
        let cursor =
            Self { text, rest: text.trim_start(), depth: 0, patterns: 0, meter: Meter::new(PATTERN_STEPS) };
        if text.len() > FILTER_TEXT_BYTES {
            let at = Mark(text.floor_char_boundary(FILTER_TEXT_BYTES));
            return Err(cursor.error(at, format!("a filter may have at most {FILTER_TEXT_BYTES} bytes")));
        }
        Ok(cursor)
    }

    pub fn mark(&self) -> Mark {
        Mark(self.text.len() - self.rest.len())
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn error(&self, at: Mark, problem: impl Into<String>) -> FilterError {
        FilterError { column: self.text[..at.0].chars().count() + 1, problem: problem.into() }
    }

    pub fn expected(&self, wanted: &str) -> FilterError {
        let found = match self.rest.split_whitespace().next() {
            Some(token) => format!("{:?}", &token[..token.floor_char_boundary(24)]),
            None => "the end".to_owned(),
        };
        self.error(self.mark(), format!("expected {wanted}, found {found}"))
    }

    /// Takes the next token if `token` accepts it.
    pub fn take<T>(&mut self, mut token: impl Parser<&'a str, T, EmptyError>) -> Option<T> {
        let (rest, taken) = token.parse_peek(self.rest).ok()?;
        self.rest = rest.trim_start();
        Some(taken)
    }

    pub fn symbol(&mut self, symbol: char) -> bool {
        self.take(symbol).is_some()
    }

    pub fn expect(&mut self, symbol: char) -> Parsed<()> {
        self.take(symbol).map(drop).ok_or_else(|| self.expected(&format!("`{symbol}`")))
    }

    /// Takes `keyword`, in any case.
    pub fn keyword(&mut self, keyword: &'static str) -> bool {
        self.take(terminated(Caseless(keyword), not(one_of(is_word)))).is_some()
    }

    pub fn word(&mut self) -> Option<&'a str> {
        self.take(take_while(1.., is_word))
    }

    pub fn boolean(&mut self) -> Option<bool> {
        self.keyword("true").then_some(true).or_else(|| self.keyword("false").then_some(false))
    }

    pub fn number(&mut self) -> Option<Number> {
        let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
        let number = (opt('-'), digit1, opt(('.', digit1)), opt(exponent), not(one_of(is_word)));
        self.take(number.take().verify_map(Number::parse))
    }

    /// The next comparison, and how it was spelled.
    pub fn comparison(&mut self) -> Option<(Comparison, &'a str)> {
        let comparison = alt((
            alt(("!=", "<>")).value(Comparison::Unequal),
            "<=".value(Comparison::LessOrEqual),
            ">=".value(Comparison::GreaterOrEqual),
            "<".value(Comparison::Less),
            ">".value(Comparison::Greater),
            "=".value(Comparison::Equal),
        ));
        self.take(comparison.with_taken())
    }

    /// If `quote` is next, the text up to its partner, as `content` reads it.
    pub fn quoted(
        &mut self,
        quote: char,
        content: impl Parser<&'a str, String, EmptyError>,
    ) -> Parsed<Option<String>> {
        if !self.rest.starts_with(quote) {
            return Ok(None);
        }
        match self.take((quote, content, quote)) {
            Some((_, text, _)) => Ok(Some(text)),
            None => Err(self.error(self.mark(), format!("this {quote} is never closed"))),
        }
    }

    /// Goes one level deeper, for what opens `at`.
    pub fn descend(&mut self, at: Mark) -> Parsed<()> {
        self.depth += 1;
        if self.depth > FILTER_NESTING {
            return Err(self.error(at, format!("a filter may nest at most {FILTER_NESTING} deep")));
        }
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// Compiles the regular expression found `at`, to match whole texts only.
    pub fn pattern(&mut self, at: Mark, pattern: &str) -> Parsed<Pattern> {
        self.patterns += 1;
        if self.patterns > PATTERNS {
            return Err(self.error(at, format!("a filter may have at most {PATTERNS} patterns")));
        }
        Pattern::whole(pattern, &self.meter).map_err(|error| match error {
            PatternError::Unusable(reason) => {
                self.error(at, format!("this pattern cannot be used: {reason}"))
            }
            PatternError::Spent => self.error(
                at,
                format!(
                    "compiling a filter's patterns may take at most {PATTERN_STEPS} steps; use simpler ones"
                ),
            ),
        })
    }
}
