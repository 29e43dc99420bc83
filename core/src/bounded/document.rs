//! A JSON text, indexed in eight bytes a value. It keeps at most four times the text, and twice that while it
//! is parsed.
//!
//! It reads as `serde_json::Value` does: members are in the order of their names, and of several with one name
//! the last counts. Numbers and escapes are left to that library.

use std::fmt::Write;

use serde_json::Number;

/// Bits of a [`Slot`] that hold a length.
const LENGTH_BITS: u32 = 29;

/// Why some bytes are not a [`Document`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Malformed {
    TooDeep,
    /// What is wrong, and where.
    Syntax(String),
}

#[derive(Clone, Copy)]
enum Kind {
    Null,
    /// Its length is 1 for true.
    Boolean,
    /// A range of the text.
    Number,
    /// A range of the text.
    Plain,
    /// A range of [`Document::unescaped`].
    Escaped,
    /// A range of slots.
    Array,
    /// A range of slots, in which each name is followed by its value.
    Object,
}

#[derive(Clone, Copy)]
struct Slot {
    start: u32,
    kind_and_length: u32,
}

impl Slot {
    fn new(kind: Kind, start: usize, length: usize) -> Self {
        Self { start: start as u32, kind_and_length: (kind as u32) << LENGTH_BITS | length as u32 }
    }

    fn kind(self) -> Kind {
        use Kind::*;
        [Null, Boolean, Number, Plain, Escaped, Array, Object][(self.kind_and_length >> LENGTH_BITS) as usize]
    }

    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + (self.kind_and_length % (1 << LENGTH_BITS)) as usize
    }
}

pub(crate) struct Document<'a> {
    text: &'a str,
    unescaped: String,
    /// The parts of a value lie side by side, before the value itself.
    slots: Vec<Slot>,
}

/// One value of a [`Document`], or the name of a member.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    document: &'a Document<'a>,
    index: u32,
}

/// What a [`Node`] is.
#[derive(Clone, Copy)]
pub(crate) enum Json<'a> {
    Null,
    Boolean(bool),
    /// As it is written.
    Number(&'a str),
    String(&'a str),
    Array,
    Object,
}

impl<'a> Document<'a> {
    /// `nesting` is the most arrays and objects that may lie one inside the other.
    pub fn parse(bytes: &'a [u8], nesting: usize) -> Result<Self, Malformed> {
        let text = str::from_utf8(bytes).map_err(|error| Malformed::Syntax(error.to_string()))?;
        if text.len() >> LENGTH_BITS > 0 {
            return Err(Malformed::Syntax(format!("it has {} bytes or more", 1 << LENGTH_BITS)));
        }
        // Each value but the last takes two bytes, so neither list has to grow, which would copy it.
        let slots = || Vec::with_capacity(text.len() / 2 + 1);
        let document = Self { text, unescaped: String::new(), slots: slots() };
        let mut parser = Parser { document, at: 0, open: slots() };
        let root = parser.value(nesting)?;
        if parser.peek().is_some() {
            return Err(parser.expected("the end"));
        }
        parser.document.slots.push(root);
        Ok(parser.document)
    }

    pub fn root(&self) -> Node<'_> {
        Node { document: self, index: self.slots.len() as u32 - 1 }
    }

    /// Every value and every name, in no useful order.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.slots.len() as u32).map(|index| Node { document: self, index })
    }

    fn string(&self, slot: Slot) -> &str {
        &(if matches!(slot.kind(), Kind::Escaped) { &self.unescaped } else { self.text })[slot.range()]
    }
}

struct Parser<'a> {
    document: Document<'a>,
    at: usize,
    /// The parts of the arrays and objects that have not ended yet.
    open: Vec<Slot>,
}

impl Parser<'_> {
    fn expected(&self, wanted: &str) -> Malformed {
        let before = &self.document.text.as_bytes()[..self.at];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        let column = 1 + before.iter().rev().take_while(|&&byte| byte != b'\n').count();
        Malformed::Syntax(format!("expected {wanted} at line {line} column {column}"))
    }

    /// Goes past white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.document.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn value(&mut self, nesting: usize) -> Result<Slot, Malformed> {
        let (word, slot) = match self.peek() {
            Some(b'[' | b'{') if nesting == 0 => return Err(Malformed::TooDeep),
            Some(b'[') => return self.parts(Kind::Array, nesting - 1),
            Some(b'{') => return self.parts(Kind::Object, nesting - 1),
            Some(b'"') => return self.string(),
            Some(b'-' | b'0'..=b'9') => return self.number(),
            Some(b't') => ("true", Slot::new(Kind::Boolean, 0, 1)),
            Some(b'f') => ("false", Slot::new(Kind::Boolean, 0, 0)),
            _ => ("null", Slot::new(Kind::Null, 0, 0)),
        };
        if !self.document.text[self.at..].starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(slot)
    }

    fn number(&mut self) -> Result<Slot, Malformed> {
        let rest = &self.document.text[self.at..];
        let length = rest
            .bytes()
            .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'))
            .count();
        if rest[..length].parse::<Number>().is_err() {
            return Err(self.expected("a number that a 64-bit float can hold"));
        }
        self.at += length;
        Ok(Slot::new(Kind::Number, self.at - length, length))
    }

    fn string(&mut self) -> Result<Slot, Malformed> {
        let (text, start) = (self.document.text, self.at);
        let (mut end, mut is_escaped) = (start + 1, false);
        loop {
            match text.as_bytes().get(end) {
                Some(b'"') => break,
                Some(b'\\') => (end, is_escaped) = (end + 2, true),
                Some(b' '..) => end += 1,
                _ => return Err(self.expected("a closed string with no control character")),
            }
        }
        let slot = if is_escaped {
            let plain: String = serde_json::from_str(&text[start..=end])
                .map_err(|_| self.expected("a string with only JSON's escapes"))?;
            self.document.unescaped.push_str(&plain);
            Slot::new(Kind::Escaped, self.document.unescaped.len() - plain.len(), plain.len())
        } else {
            Slot::new(Kind::Plain, start + 1, end - start - 1)
        };
        self.at = end + 1;
        Ok(slot)
    }

    fn parts(&mut self, kind: Kind, nesting: usize) -> Result<Slot, Malformed> {
        let is_object = matches!(kind, Kind::Object);
        let (closing, wanted) = if is_object { (b'}', "`,` or `}`") } else { (b']', "`,` or `]`") };
        let first = self.open.len();
        self.at += 1;
        while !self.take(closing) {
            if self.open.len() > first && !self.take(b',') {
                return Err(self.expected(wanted));
            }
            if is_object {
                let name = if self.peek() == Some(b'"') {
                    self.string()?
                } else {
                    return Err(self.expected("a name"));
                };
                self.open.push(name);
                if !self.take(b':') {
                    return Err(self.expected("`:`"));
                }
            }
            let value = self.value(nesting)?;
            self.open.push(value);
        }
        let (start, document) = (self.document.slots.len(), &mut self.document);
        if is_object {
            let members = self.open[first..].as_chunks_mut::<2>().0;
            members.sort_by(|ours, theirs| document.string(ours[0]).cmp(document.string(theirs[0])));
            for (at, member) in members.iter().enumerate() {
                if members
                    .get(at + 1)
                    .is_none_or(|next| document.string(next[0]) != document.string(member[0]))
                {
                    document.slots.extend(member);
                }
            }
        } else {
            document.slots.extend(&self.open[first..]);
        }
        self.open.truncate(first);
        Ok(Slot::new(kind, start, document.slots.len() - start))
    }
}

impl<'a> Node<'a> {
    /// Tells it from every other node of its document.
    pub fn id(self) -> u32 {
        self.index
    }

    fn slot(self) -> Slot {
        self.document.slots[self.index as usize]
    }

    pub fn json(self) -> Json<'a> {
        let slot = self.slot();
        match slot.kind() {
            Kind::Null => Json::Null,
            Kind::Boolean => Json::Boolean(!slot.range().is_empty()),
            Kind::Number => Json::Number(self.document.string(slot)),
            Kind::Plain | Kind::Escaped => Json::String(self.document.string(slot)),
            Kind::Array => Json::Array,
            Kind::Object => Json::Object,
        }
    }

    /// The characters of a string, or a number as it is written. Any other value has none.
    pub fn text(self) -> &'a str {
        if let Json::Number(text) | Json::String(text) = self.json() { text } else { "" }
    }

    pub fn number(self) -> Option<Number> {
        if let Json::Number(text) = self.json() { text.parse().ok() } else { None }
    }

    /// How many items or members it has.
    pub fn count(self) -> usize {
        match self.slot().kind() {
            Kind::Array => self.slot().range().len(),
            Kind::Object => self.slot().range().len() / 2,
            _ => 0,
        }
    }

    /// The item, or the value of the member, at `place`, which is below [`Node::count`].
    pub fn part(self, place: usize) -> Self {
        let offset = if matches!(self.slot().kind(), Kind::Object) { 2 * place + 1 } else { place };
        Self { index: self.slot().start + offset as u32, ..self }
    }

    /// The name of an object's member at `place`.
    pub fn name(self, place: usize) -> Self {
        Self { index: self.slot().start + 2 * place as u32, ..self }
    }

    pub fn parts(self) -> impl Iterator<Item = Self> {
        (0..self.count()).map(move |place| self.part(place))
    }

    /// The value of the member `name`, if this is an object that has one.
    pub fn get(self, name: &str) -> Option<Self> {
        let slot = Some(self.slot()).filter(|slot| matches!(slot.kind(), Kind::Object))?;
        let members = self.document.slots[slot.range()].as_chunks::<2>().0;
        let place = members.binary_search_by(|member| self.document.string(member[0]).cmp(name));
        place.ok().map(|place| self.part(place))
    }

    /// The steps that [`Node::get`] takes.
    pub fn get_steps(self, name: &str) -> usize {
        (1 + self.count().max(1).ilog2() as usize) * (1 + name.len() / 128)
    }

    /// The steps that [`Node::write`] takes.
    pub fn write_steps(self) -> usize {
        let names =
            (0..self.count()).filter(|_| matches!(self.json(), Json::Object)).map(|place| self.name(place));
        6 + self.text().len() / 4 + names.chain(self.parts()).map(Self::write_steps).sum::<usize>()
    }

    /// Appends it as `serde_json` would write it.
    pub fn write(self, out: &mut String) {
        let (opening, closing) = match self.json() {
            Json::Array => ('[', ']'),
            Json::Object => ('{', '}'),
            scalar => {
                let value = match scalar {
                    Json::Boolean(truth) => truth.into(),
                    Json::String(text) => text.into(),
                    _ => serde_json::Value::from(self.number()),
                };
                return write!(out, "{value}").expect("a string takes any text");
            }
        };
        out.push(opening);
        for place in 0..self.count() {
            out.extend((place > 0).then_some(','));
            if opening == '{' {
                self.name(place).write(out);
                out.push(':');
            }
            self.part(place).write(out);
        }
        out.push(closing);
    }
}
