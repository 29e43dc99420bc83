//! EnSQL, Ensign's query language. Keywords are in any case.
//!
//! ```text
//! SELECT * | field [AS alias], ... FROM topic[.type | .*][.version]
//!     [WHERE condition] [OFFSET n] [LIMIT n] [;]
//! ```
//!
//! A condition joins comparisons, `LIKE` and `ILIKE` with `AND`, `OR` and parentheses. Text is in single
//! quotes, any name may be in double quotes, and a quote inside either is doubled. As in SQL, no
//! comparison holds for an event that lacks the field.

use winnow::Parser;
use winnow::ascii::digit1;
use winnow::combinator::{alt, not, opt, preceded, repeat, separated, terminated};
use winnow::token::{none_of, one_of, take_while};

use super::cursor::{Cursor, Mark, Parsed, is_word};
use super::expression::{Expression, Field};
use super::value::{Comparison, Number, Value};
use super::{Column, FILTER_TEXT_BYTES, Filter, Parameter, ParameterValue, Select};

const RESERVED: [&str; 12] =
    ["select", "as", "from", "where", "and", "or", "not", "like", "ilike", "null", "offset", "limit"];

/// An expression, and how an explanation shows it.
type Shown = (Expression, String);

struct Statement<'a> {
    cursor: Cursor<'a>,
    parameters: &'a [Parameter],
    /// How many `?` have been read.
    placeholders: usize,
    /// Counts a parameter each time that it is used.
    bound_bytes: usize,
}

pub(super) fn parse(text: &str, parameters: &[Parameter]) -> Parsed<Select> {
    let cursor = Cursor::new(text)?;
    if parameters.iter().map(size_bytes).sum::<usize>() > FILTER_TEXT_BYTES {
        return Err(too_much_bound(&cursor, cursor.mark()));
    }
    Statement { cursor, parameters, placeholders: 0, bound_bytes: 0 }.select()
}

fn size_bytes(parameter: &Parameter) -> usize {
    let value_bytes = match &parameter.value {
        ParameterValue::Bytes(bytes) => bytes.len(),
        ParameterValue::Text(text) => text.len(),
        ParameterValue::Integer(_) | ParameterValue::FloatBits(_) | ParameterValue::Boolean(_) => 0,
    };
    1 + parameter.name.len() + value_bytes
}

fn too_much_bound(cursor: &Cursor, at: Mark) -> super::FilterError {
    cursor.error(at, format!("parameters may add at most {FILTER_TEXT_BYTES} bytes to a query"))
}

impl Statement<'_> {
    fn select(mut self) -> Parsed<Select> {
        self.expect_keyword("SELECT")?;
        let columns = if self.cursor.symbol('*') { Vec::new() } else { self.columns()? };
        self.expect_keyword("FROM")?;
        let topic = self.source_name("a topic")?;
        let (kind, version) = self.kind_and_version()?;
        let (condition, shown) = self.cursor.keyword("WHERE").then(|| self.any()).transpose()?.unzip();

        let (mut offset, mut limit) = (None, None);
        loop {
            if offset.is_none() && self.cursor.keyword("OFFSET") {
                offset = Some(self.count()?);
            } else if limit.is_none() && self.cursor.keyword("LIMIT") {
                limit = Some(self.count()?);
            } else {
                break;
            }
        }
        self.cursor.symbol(';');
        if !self.cursor.is_at_end() {
            return Err(self.cursor.expected("the end of the query"));
        }

        let is_kind = kind.as_ref().map(|kind| {
            Expression::compare(Comparison::Equal, Expression::Field(Field::Kind), Expression::text(kind))
        });
        let (is_version, version) = version.unzip();
        let filter = Filter::all_of([is_kind, is_version, condition].into_iter().flatten());
        Ok(Select {
            topic,
            kind,
            version,
            columns,
            filter,
            offset: offset.unwrap_or(0),
            limit,
            condition: shown,
        })
    }

    fn expect_keyword(&mut self, keyword: &'static str) -> Parsed<()> {
        if self.cursor.keyword(keyword) { Ok(()) } else { Err(self.cursor.expected(keyword)) }
    }

    fn quoted(&mut self, quote: char) -> Parsed<Option<String>> {
        self.cursor.quoted(quote, repeat(0.., alt((preceded(quote, quote), none_of(quote)))))
    }

    /// A quoted name, or a bare one made of `letters`.
    fn name(&mut self, wanted: &str, letters: fn(char) -> bool) -> Parsed<String> {
        let is_free = |word: &str| !RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(word));
        let bare = take_while(1.., letters).verify(is_free).map(str::to_owned);
        self.quoted('"')?.or_else(|| self.cursor.take(bare)).ok_or_else(|| self.cursor.expected(wanted))
    }

    fn source_name(&mut self, wanted: &str) -> Parsed<String> {
        self.name(wanted, |character| is_word(character) || character == '-')
    }

    fn columns(&mut self) -> Parsed<Vec<Column>> {
        let mut columns: Vec<Column> = Vec::new();
        while columns.is_empty() || self.cursor.symbol(',') {
            let at = self.cursor.mark();
            let field = self.name("a field", is_word)?;
            let name =
                if self.cursor.keyword("AS") { self.name("an alias", is_word)? } else { field.clone() };
            if columns.iter().any(|earlier| earlier.field == field || earlier.name == name) {
                return Err(self.cursor.error(at, "each field and each alias may be selected only once"));
            }
            columns.push(Column { field, name });
        }
        Ok(columns)
    }

    /// What follows the topic: a type, and the test for a version.
    fn kind_and_version(&mut self) -> Parsed<(Option<String>, Option<Shown>)> {
        if !self.cursor.symbol('.') {
            return Ok((None, None));
        }
        if let Some(version) = self.version()? {
            return Ok((None, Some(version)));
        }
        let kind =
            if self.cursor.symbol('*') { None } else { Some(self.source_name("a type, `*` or a version")?) };
        if !self.cursor.symbol('.') {
            return Ok((kind, None));
        }
        self.cursor.take(one_of(['v', 'V']));
        let version = self.version()?.ok_or_else(|| self.cursor.expected("a version such as 1 or 1.2.3"))?;
        Ok((kind, Some(version)))
    }

    fn version(&mut self) -> Parsed<Option<Shown>> {
        let at = self.cursor.mark();
        let numbers = separated(1..=3, digit1.parse_to::<u32>().map(|number| number.to_string()), '.');
        let Some::<Vec<_>>(numbers) = self.cursor.take(terminated(numbers, not(one_of(is_word)))) else {
            return Ok(None);
        };
        let pattern = self.cursor.pattern(at, &format!(r"{}(\..*)?", numbers.join(r"\.")))?;
        Ok(Some((Expression::Matches(Expression::Field(Field::Version).into(), pattern), numbers.join("."))))
    }

    fn count(&mut self) -> Parsed<u64> {
        let at = self.cursor.mark();
        match self.literal()? {
            Some(Value::Number(Number::Whole(whole))) => u64::try_from(whole).ok(),
            _ => None,
        }
        .ok_or_else(|| self.cursor.error(at, "expected a whole number, 0 or more"))
    }

    fn any(&mut self) -> Parsed<Shown> {
        self.joined("OR", Self::all, Expression::Any)
    }

    fn all(&mut self) -> Parsed<Shown> {
        self.joined("AND", Self::condition, Expression::All)
    }

    fn joined(
        &mut self,
        keyword: &'static str,
        operand: fn(&mut Self) -> Parsed<Shown>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed<Shown> {
        let mut operands = vec![operand(self)?];
        while self.cursor.keyword(keyword) {
            operands.push(operand(self)?);
        }
        if operands.len() == 1 {
            return Ok(operands.remove(0));
        }
        let (operands, shown): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
        Ok((join(operands), format!("({})", shown.join(&format!(" {keyword} ")))))
    }

    fn condition(&mut self) -> Parsed<Shown> {
        let at = self.cursor.mark();
        if self.cursor.symbol('(') {
            self.cursor.descend(at)?;
            let inner = self.any()?;
            self.cursor.ascend();
            return self.cursor.expect(')').map(|()| inner);
        }
        let (left, left_shown) = self.operand()?;
        if let Some((comparison, symbol)) = self.cursor.comparison() {
            let (right, right_shown) = self.operand()?;
            return Ok((
                Expression::compare(comparison, left, right),
                format!("{left_shown} {symbol} {right_shown}"),
            ));
        }
        let mut likes = [("LIKE", "(?s)"), ("ILIKE", "(?si)")].into_iter();
        let Some((keyword, flags)) = likes.find(|(keyword, _)| self.cursor.keyword(keyword)) else {
            return Err(self.cursor.expected("a comparison, LIKE or ILIKE"));
        };
        let at = self.cursor.mark();
        let (Expression::Literal(Value::Text(like)), like_shown) = self.operand()? else {
            return Err(self.cursor.error(at, "a pattern must be 'text'"));
        };
        let pattern = self.cursor.pattern(at, &format!("{flags}{}", like_as_regex(&like)))?;
        Ok((Expression::Matches(left.into(), pattern), format!("{left_shown} {keyword} {like_shown}")))
    }

    fn operand(&mut self) -> Parsed<Shown> {
        let Some(value) = self.literal()? else {
            let name = self.name("a field, 'text', a number or a parameter", is_word)?;
            let shown = format!("{name:?}");
            return Ok((Expression::Field(Field::Named(name)), shown));
        };
        let shown = match &value {
            Value::Text(text) => format!("'{}'", text.escape_debug()),
            other => other.text().unwrap_or_default().into_owned(),
        };
        Ok((Expression::Literal(value), shown))
    }

    fn literal(&mut self) -> Parsed<Option<Value<'static>>> {
        let text = self.quoted('\'')?.map(|text| Value::Text(text.into()));
        let written = text
            .or_else(|| self.cursor.number().map(Value::Number))
            .or_else(|| self.cursor.boolean().map(Value::Boolean));
        if written.is_some() { Ok(written) } else { self.parameter() }
    }

    fn parameter(&mut self) -> Parsed<Option<Value<'static>>> {
        let at = self.cursor.mark();
        let named = (one_of(['$', ':', '@']), take_while(1.., is_word)).take();
        let Some(written) = self.cursor.take(alt((('?', opt(digit1)).take(), named))) else {
            return Ok(None);
        };
        let (name, parameters) = (&written[1..], self.parameters);
        let found = if name.is_empty() {
            self.placeholders += 1;
            parameters.get(self.placeholders - 1)
        } else if let Ok(place) = name.parse::<usize>() {
            place.checked_sub(1).and_then(|index| parameters.get(index))
        } else {
            parameters.iter().find(|parameter| parameter.name == name || parameter.name == written)
        };
        let wrong = |problem: &str| self.cursor.error(at, format!("the parameter {written:?} {problem}"));
        let parameter = found.ok_or_else(|| wrong("was not given"))?;
        self.bound_bytes += size_bytes(parameter);
        if self.bound_bytes > FILTER_TEXT_BYTES {
            return Err(too_much_bound(&self.cursor, at));
        }
        Ok(Some(match parameter.value.clone() {
            ParameterValue::Integer(whole) => Value::whole(whole),
            ParameterValue::FloatBits(bits) => {
                Value::Number(Number::finite(f64::from_bits(bits)).ok_or_else(|| wrong("is not finite"))?)
            }
            ParameterValue::Boolean(boolean) => Value::Boolean(boolean),
            ParameterValue::Bytes(bytes) => {
                Value::Text(String::from_utf8(bytes).map_err(|_| wrong("is not UTF-8"))?.into())
            }
            ParameterValue::Text(text) => Value::Text(text.into()),
        }))
    }
}

/// `%` is any run of characters and `_` any one. A backslash makes the next stand for itself.
fn like_as_regex(like: &str) -> String {
    let (mut pattern, mut characters) = (String::new(), like.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => pattern.push_str(".*"),
            '_' => pattern.push('.'),
            '\\' => pattern.push_str(&regex_syntax::escape(&characters.next().unwrap_or('\\').to_string())),
            plain => pattern.push_str(&regex_syntax::escape(&plain.to_string())),
        }
    }
    pattern
}
