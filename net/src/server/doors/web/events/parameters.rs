//! A request's query string. A parameter that nothing asks for is refused, as a misspelt one would widen a read.

use axum::http::Uri;
use percent_encoding::percent_decode_str;
use quorlog_core::failure::Refusal;
use quorlog_core::model::Tag;

use super::invalid;

pub(super) struct Parameters {
    /// Names and values, in order. A tag's value may be any bytes.
    unread: Vec<(Vec<u8>, Vec<u8>)>,
    asked: Vec<&'static str>,
}

impl Parameters {
    pub fn of(uri: &Uri) -> Self {
        let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect();
        let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self { unread: pairs.map(|(name, value)| (decode(name), decode(value))).collect(), asked: Vec::new() }
    }

    fn take(&mut self, name: &'static str) -> Vec<Vec<u8>> {
        self.asked.push(name);
        self.unread.extract_if(.., |(found, _)| found == name.as_bytes()).map(|(_, value)| value).collect()
    }

    /// Each `tag=K=V`.
    pub fn tags(&mut self) -> Result<Vec<Tag>, Refusal> {
        let tag = |pair: Vec<u8>| match pair.iter().position(|&byte| byte == b'=') {
            Some(at) => Ok(Tag::new(&pair[..at], &pair[at + 1..])),
            None => Err(invalid("the parameter tag must be KEY=VALUE, as in tag=seat%3D4")),
        };
        self.take("tag").into_iter().map(tag).collect()
    }

    /// The values of a parameter that may be repeated.
    pub fn texts(&mut self, name: &'static str) -> Result<Vec<String>, Refusal> {
        let text = |value| {
            String::from_utf8(value).map_err(|_| invalid(format!("the parameter {name} is not UTF-8")))
        };
        self.take(name).into_iter().map(text).collect()
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>, Refusal> {
        let mut texts = self.texts(name)?;
        if texts.len() > 1 {
            Err(invalid(format!("the parameter {name} is given twice")))
        } else {
            Ok(texts.pop())
        }
    }

    pub fn parsed<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Refusal> {
        let parse = |text: String| {
            parse(&text)
                .map_err(|problem| invalid(format!("the parameter {name} is `{text:.100}`: {problem}")))
        };
        self.text(name)?.map(parse).transpose()
    }

    pub fn is_set(&mut self, name: &'static str) -> Result<bool, Refusal> {
        Ok(self.parsed(name, |text| text.parse().or(Err("expected true or false")))?.unwrap_or(false))
    }

    /// Refuses if any parameter is left.
    pub fn finish(self) -> Result<(), Refusal> {
        let Some((name, _)) = self.unread.first() else { return Ok(()) };
        let (name, asked) = (String::from_utf8_lossy(name), self.asked.join(", "));
        Err(invalid(format!("this request has no parameter `{name:.100}`; it takes {asked}")))
    }
}
