//! Reads a path that the library has accepted. It has no comma, one `$`, and so no filter inside a filter.

use super::{Operand, Path, Segment, Selector, Test};
use crate::filter::value::Comparison;

pub(super) fn path(text: &str) -> Option<Path> {
    let mut rest = Rest(text);
    rest.expect("$")?;
    rest.segments().filter(|_| rest.0.trim_ascii().is_empty())
}

struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn take(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.take(token).then_some(())
    }

    fn run(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_ascii_start();
        self.0 = text.trim_start_matches(belongs);
        &text[..text.len() - self.0.len()]
    }

    fn segments(&mut self) -> Option<Path> {
        let mut segments = Vec::new();
        loop {
            let descends = self.take("..");
            let selector = if self.take("[") {
                self.bracketed().filter(|_| self.take("]"))?
            } else if !descends && !self.take(".") {
                return Some(Path(segments));
            } else if self.take("*") {
                Selector::Wildcard
            } else {
                Selector::Name(
                    self.run(|it| it.is_ascii_alphanumeric() || it == '_' || !it.is_ascii()).to_owned(),
                )
            };
            segments.push(Segment { selector, descends });
        }
    }

    fn bracketed(&mut self) -> Option<Selector> {
        if self.take("*") {
            return Some(Selector::Wildcard);
        }
        if self.take("?") {
            return Some(Selector::Filter(self.any()?.into()));
        }
        if let Some(name) = self.string() {
            return Some(Selector::Name(name));
        }
        let start = self.integer();
        if !self.take(":") {
            return start.map(Selector::Index);
        }
        let end = self.integer();
        let step = self.expect(":").and_then(|()| self.integer()).unwrap_or(1);
        Some(Selector::Slice { start, end, step })
    }

    fn integer(&mut self) -> Option<i64> {
        self.run(|it| it.is_ascii_digit() || it == '-').parse().ok()
    }

    /// It has JSON's escapes, in either kind of quotes.
    fn string(&mut self) -> Option<String> {
        let mut characters = self.0.trim_ascii_start().chars();
        let (quote, mut json) = (characters.next().filter(|it| matches!(it, '"' | '\''))?, String::new());
        loop {
            match characters.next()? {
                end if end == quote => break,
                '"' => json.push_str("\\\""),
                '\\' => match characters.next()? {
                    '\'' => json.push('\''),
                    escaped => json.extend(['\\', escaped]),
                },
                plain => json.push(plain),
            }
        }
        self.0 = characters.as_str();
        serde_json::from_str(&format!("\"{json}\"")).ok()
    }

    fn any(&mut self) -> Option<Test> {
        self.joined("||", |rest| rest.joined("&&", Self::test).map(Test::All)).map(Test::Any)
    }

    fn joined(&mut self, operator: &str, part: fn(&mut Self) -> Option<Test>) -> Option<Vec<Test>> {
        let mut parts = vec![part(self)?];
        while self.take(operator) {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    fn test(&mut self) -> Option<Test> {
        use Comparison::*;
        if self.take("!") {
            return Some(Test::Not(self.test()?.into()));
        }
        if self.take("(") {
            return self.any().filter(|_| self.take(")"));
        }
        let left = self.operand()?;
        let comparisons = [
            ("==", Equal),
            ("!=", Unequal),
            ("<=", LessOrEqual),
            (">=", GreaterOrEqual),
            ("<", Less),
            (">", Greater),
        ];
        match (comparisons.into_iter().find(|(token, _)| self.take(token)), left) {
            (Some((_, comparison)), left) => Some(Test::Compare(comparison, left, self.operand()?)),
            (None, Operand::Only(path)) => Some(Test::Exists(path)),
            (None, _) => None,
        }
    }

    fn operand(&mut self) -> Option<Operand> {
        if self.take("@") {
            return self.segments().map(Operand::Only);
        }
        if let Some(text) = self.string() {
            return Some(Operand::Literal(text.into()));
        }
        let word = self.run(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
        if !self.take("(") {
            return serde_json::from_str(word).ok().map(Operand::Literal);
        }
        match (word, self.operand().filter(|_| self.take(")"))?) {
            ("length", argument) => Some(Operand::Length(argument.into())),
            ("count", Operand::Only(path)) => Some(Operand::Count(path)),
            ("value", only @ Operand::Only(_)) => Some(only),
            _ => None,
        }
    }
}
