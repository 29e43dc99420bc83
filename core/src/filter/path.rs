//! JSONPath (RFC 9535), less the forms whose cost to parse or to follow can explode.

use serde_json_path::JsonPath;

const PATH_BYTES: usize = 1024;

/// How often each mark may appear outside quotes. Each of these multiplies the work of what follows it.
const MARKS: [(&str, usize); 5] = [("$", 1), ("..", 1), ("?", 1), ("(", 4), (",", 0)];

/// The path, or what is wrong with it.
pub(super) fn compile(text: &str) -> Result<JsonPath, String> {
    if text.len() > PATH_BYTES {
        return Err(format!("a JSONPath may have at most {PATH_BYTES} bytes"));
    }
    let bare = outside_quotes(text);
    if let Some((mark, most)) = MARKS.into_iter().find(|&(mark, most)| bare.matches(mark).count() > most) {
        return Err(format!("the JSONPath {text:?} has more than {most} of `{mark}`; use a simpler one"));
    }
    JsonPath::parse(text)
        .map_err(|error| format!("{text:?} is not a JSONPath: {}", error.message().escape_debug()))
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
