//! Axon's filter language. From the loosest binding to the tightest:
//!
//! ```text
//! or, and, not
//! =  !=  <>  <  <=  >  >=  in  contains  match
//! +  -
//! *  /  %
//! -x, "text", 1.5, true, [a, b], (a), field, function(a, b)
//! ```
//!
//! `a != b` is `not a = b`, so it holds for an event that lacks the field.

use winnow::Parser;
use winnow::combinator::{alt, preceded, repeat};
use winnow::token::{none_of, one_of, take_while};

use super::cursor::{Cursor, Mark, Parsed, is_word};
use super::expression::{Expression, Field};
use super::function::Function;
use super::path;
use super::value::{Comparison, Operator, Value};

const FIELDS: &str = "token, eventIdentifier, payloadType, payloadRevision, payloadData, timestamp, \
                      aggregateIdentifier, metaData.KEY and tags.KEY";
const FUNCTIONS: &str = "contains, match, jsonpath, lower, upper, length, substring and concat";

type Rule = fn(&mut Cursor) -> Parsed<Expression>;

/// The condition that `text` states, unless it is blank.
pub(super) fn parse(text: &str) -> Parsed<Option<Expression>> {
    let cursor = &mut Cursor::new(text)?;
    if cursor.is_at_end() {
        return Ok(None);
    }
    let (at, filter) = marked(cursor, any)?;
    if !cursor.is_at_end() {
        return Err(cursor.expected("an operator or the end"));
    }
    as_condition(cursor, (at, filter)).map(Some)
}

fn marked(cursor: &mut Cursor, rule: Rule) -> Parsed<(Mark, Expression)> {
    Ok((cursor.mark(), rule(cursor)?))
}

fn nested(cursor: &mut Cursor, at: Mark, rule: Rule) -> Parsed<(Mark, Expression)> {
    cursor.descend(at)?;
    marked(cursor, rule).inspect(|_| cursor.ascend())
}

fn as_condition(cursor: &Cursor, (at, expression): (Mark, Expression)) -> Parsed<Expression> {
    if expression.is_condition() {
        return Ok(expression);
    }
    Err(cursor.error(at, "this is a value where a condition is needed; compare it with something"))
}

fn any(cursor: &mut Cursor) -> Parsed<Expression> {
    joined(cursor, "or", all, Expression::Any)
}

fn all(cursor: &mut Cursor) -> Parsed<Expression> {
    joined(cursor, "and", negation, Expression::All)
}

fn joined(
    cursor: &mut Cursor,
    keyword: &'static str,
    operand: Rule,
    join: fn(Vec<Expression>) -> Expression,
) -> Parsed<Expression> {
    let mut operands = vec![marked(cursor, operand)?];
    while cursor.keyword(keyword) {
        operands.push(marked(cursor, operand)?);
    }
    if operands.len() == 1 {
        return Ok(operands.remove(0).1);
    }
    operands.into_iter().map(|operand| as_condition(cursor, operand)).collect::<Parsed<_>>().map(join)
}

fn negation(cursor: &mut Cursor) -> Parsed<Expression> {
    let at = cursor.mark();
    if !cursor.keyword("not") {
        return comparison(cursor);
    }
    let operand = nested(cursor, at, negation)?;
    Ok(Expression::Not(as_condition(cursor, operand)?.into()))
}

fn comparison(cursor: &mut Cursor) -> Parsed<Expression> {
    let left = sum(cursor)?;
    if let Some((comparison, _)) = cursor.comparison() {
        let right = sum(cursor)?;
        return Ok(match comparison {
            Comparison::Unequal => {
                Expression::Not(Expression::compare(Comparison::Equal, left, right).into())
            }
            _ => Expression::compare(comparison, left, right),
        });
    }
    let is_negated = cursor.keyword("not");
    let test = if cursor.keyword("in") {
        match sum(cursor)? {
            Expression::List(items) => Expression::In(left.into(), items),
            other => Expression::In(left.into(), vec![other]),
        }
    } else if cursor.keyword("contains") {
        Expression::Call(Function::Contains, vec![left, sum(cursor)?])
    } else if cursor.keyword("match") {
        let pattern = marked(cursor, sum)?;
        matches(cursor, left, pattern)?
    } else if is_negated {
        return Err(cursor.expected("`in`, `contains` or `match`"));
    } else {
        left
    };
    Ok(if is_negated { Expression::Not(test.into()) } else { test })
}

fn sum(cursor: &mut Cursor) -> Parsed<Expression> {
    chain(cursor, &[('+', Operator::Add), ('-', Operator::Subtract)], product)
}

fn product(cursor: &mut Cursor) -> Parsed<Expression> {
    chain(cursor, &[('*', Operator::Multiply), ('/', Operator::Divide), ('%', Operator::Remainder)], atom)
}

fn chain(cursor: &mut Cursor, operators: &[(char, Operator)], operand: Rule) -> Parsed<Expression> {
    let (first, mut rest) = (operand(cursor)?, Vec::new());
    while let Some(&(_, operator)) = operators.iter().find(|&&(symbol, _)| cursor.symbol(symbol)) {
        rest.push((operator, operand(cursor)?));
    }
    Ok(if rest.is_empty() { first } else { Expression::Arithmetic(first.into(), rest) })
}

fn atom(cursor: &mut Cursor) -> Parsed<Expression> {
    let at = cursor.mark();
    if let Some(value) = cursor.number().map(Value::Number).or_else(|| cursor.boolean().map(Value::Boolean)) {
        Ok(Expression::Literal(value))
    } else if let Some(text) = string(cursor)? {
        Ok(Expression::text(text))
    } else if cursor.symbol('-') {
        let (zero, operand) = (Expression::Literal(Value::whole(0)), nested(cursor, at, atom)?.1);
        Ok(Expression::Arithmetic(zero.into(), vec![(Operator::Subtract, operand)]))
    } else if cursor.symbol('(') {
        let (_, inner) = nested(cursor, at, any)?;
        cursor.expect(')').map(|()| inner)
    } else if cursor.symbol('[') {
        Ok(Expression::List(items(cursor, at, ']')?.into_iter().map(|(_, item)| item).collect()))
    } else {
        let name = cursor.word().ok_or_else(|| cursor.expected("a field, a number or a \"string\""))?;
        if cursor.symbol('(') {
            call(cursor, at, name)
        } else {
            field(cursor, at, name).map(Expression::Field)
        }
    }
}

/// A backslash escapes only a quote or another backslash, so `"\d"` reaches a pattern as written.
fn string(cursor: &mut Cursor) -> Parsed<Option<String>> {
    cursor.quoted('"', repeat(0.., alt((preceded('\\', one_of(['"', '\\'])), none_of('"')))))
}

fn items(cursor: &mut Cursor, at: Mark, closing: char) -> Parsed<Vec<(Mark, Expression)>> {
    let mut items = Vec::new();
    while !cursor.symbol(closing) {
        if !items.is_empty() && !cursor.symbol(',') {
            return Err(cursor.expected(&format!("`,` or `{closing}`")));
        }
        items.push(nested(cursor, at, any)?);
    }
    Ok(items)
}

fn field(cursor: &mut Cursor, at: Mark, name: &str) -> Parsed<Field> {
    Ok(match name {
        "token" => Field::Position,
        "eventIdentifier" => Field::Id,
        "payloadType" => Field::Kind,
        "payloadRevision" => Field::Version,
        "payloadData" => Field::Payload,
        "timestamp" => Field::Timestamp,
        "aggregateIdentifier" => Field::RoutingKey,
        "metaData" => Field::Metadata(key(cursor)?),
        "tags" => Field::Tag(key(cursor)?),
        _ => return Err(cursor.error(at, format!("there is no field {name:?}; the fields are {FIELDS}"))),
    })
}

fn key(cursor: &mut Cursor) -> Parsed<String> {
    cursor.expect('.')?;
    let bare = take_while(1.., (is_word, '.')).map(str::to_owned);
    string(cursor)?.or_else(|| cursor.take(bare)).ok_or_else(|| cursor.expected("a key"))
}

fn call(cursor: &mut Cursor, at: Mark, name: &str) -> Parsed<Expression> {
    let arguments = items(cursor, at, ')')?;
    let count = arguments.len();
    let miscounted = |cursor: &Cursor| cursor.error(at, format!("{name} cannot take {count} argument(s)"));
    let function = match name.to_ascii_lowercase().as_str() {
        "contains" => Function::Contains,
        "lower" => Function::Lower,
        "upper" => Function::Upper,
        "length" => Function::Length,
        "substring" => Function::Substring,
        "concat" => Function::Concat,
        compiled @ ("match" | "jsonpath") => {
            let [(_, source), second] = arguments.try_into().map_err(|_| miscounted(cursor))?;
            return if compiled == "match" {
                matches(cursor, source, second)
            } else {
                json_path(cursor, source, second)
            };
        }
        _ => {
            return Err(
                cursor.error(at, format!("there is no function {name:?}; the functions are {FUNCTIONS}"))
            );
        }
    };
    if !function.arity().contains(&count) {
        return Err(miscounted(cursor));
    }
    Ok(Expression::Call(function, arguments.into_iter().map(|(_, argument)| argument).collect()))
}

fn matches(cursor: &mut Cursor, source: Expression, (at, pattern): (Mark, Expression)) -> Parsed<Expression> {
    let Expression::Literal(Value::Text(pattern)) = pattern else {
        return Err(cursor.error(at, "a pattern must be a \"string\""));
    };
    Ok(Expression::Matches(source.into(), cursor.pattern(at, &pattern)?))
}

fn json_path(cursor: &Cursor, source: Expression, (at, path): (Mark, Expression)) -> Parsed<Expression> {
    let Expression::Literal(Value::Text(path)) = path else {
        return Err(cursor.error(at, "a JSONPath must be a \"string\""));
    };
    Ok(Expression::Path(source.into(), path::compile(&path).map_err(|problem| cursor.error(at, problem))?))
}
