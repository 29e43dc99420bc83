//! JSONPath (RFC 9535), less the forms whose cost to parse or to follow can explode.
//!
//! The library says whether a text is a path. `parse` and `follow` do the rest, on a document that takes far less
//! memory than the library's, and within a count of steps. A test holds them to the library's results.

mod follow;
mod parse;

use serde_json_path::JsonPath;

use super::value::Comparison;

const PATH_BYTES: usize = 1024;

/// How often each mark may appear outside quotes. Each of these multiplies the work of what follows it.
const MARKS: [(&str, usize); 5] = [("$", 1), ("..", 1), ("?", 1), ("(", 4), (",", 0)];

#[derive(Clone, Debug)]
pub(super) struct Path(Vec<Segment>);

#[derive(Clone, Debug)]
struct Segment {
    selector: Selector,
    /// Whether it follows `..`, and so applies at every depth.
    descends: bool,
}

#[derive(Clone, Debug)]
enum Selector {
    Name(String),
    Wildcard,
    Index(i64),
    Slice { start: Option<i64>, end: Option<i64>, step: i64 },
    Filter(Box<Test>),
}

#[derive(Clone, Debug)]
enum Test {
    Any(Vec<Test>),
    All(Vec<Test>),
    Not(Box<Test>),
    Exists(Path),
    Compare(Comparison, Operand, Operand),
}

#[derive(Clone, Debug)]
enum Operand {
    /// Neither an array nor an object.
    Literal(serde_json::Value),
    /// What the path finds, if that is one value.
    Only(Path),
    Count(Path),
    Length(Box<Operand>),
}

/// The path, or what is wrong with it.
pub(super) fn compile(text: &str) -> Result<Path, String> {
    if text.len() > PATH_BYTES {
        return Err(format!("a JSONPath may have at most {PATH_BYTES} bytes"));
    }
    let bare = outside_quotes(text);
    if let Some((mark, most)) = MARKS.into_iter().find(|&(mark, most)| bare.matches(mark).count() > most) {
        return Err(format!("the JSONPath {text:?} has more than {most} of `{mark}`; use a simpler one"));
    }
    JsonPath::parse(text)
        .map_err(|error| format!("{text:?} is not a JSONPath: {}", error.message().escape_debug()))?;
    parse::path(text).ok_or_else(|| format!("{text:?} is not a JSONPath"))
}

fn outside_quotes(text: &str) -> String {
    let (mut bare, mut quote, mut characters) = (String::new(), None, text.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (None, _) => bare.push(character),
            (Some(_), '\\') => drop(characters.next()),
            (Some(opening), _) => quote = Some(opening).filter(|_| character != opening),
        }
    }
    bare
}
