//! Refuses a file on which the compiler would take too much time, memory or stack, before it is asked.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};

use crate::schema::{COMPILED_BYTES, Flaw, NAME_BYTES, NESTING};

/// The memory that the compiler takes for a word or a number, and what each level around it adds.
const WORD_BYTES: usize = 250;
const LEVEL_BYTES: usize = 16;

/// What a body in braces adds, and what a map does, for which the compiler makes up a message.
const BODY_BYTES: usize = 700;
const MAP_BYTES: usize = 4000;

/// The copies of a full name that the compiler keeps.
const NAME_COPIES: usize = 2;

/// The most words of a file, times its reserved and extension ranges. The compiler tries each field on each range.
const RANGE_TESTS: usize = 100_000_000;

/// What the tokens of a file show of its cost.
pub(super) struct Weight {
    words: usize,
    bytes: usize,
}

impl Weight {
    /// Completes the checks on a file that has been parsed. Returns the memory that it will take.
    pub fn check(&self, file: &FileDescriptorProto) -> Result<usize, Flaw> {
        if file.package().len() > NAME_BYTES {
            return Err(long_name());
        }
        if check_ranges(&file.message_type, &file.enum_type)? * self.words > RANGE_TESTS {
            return Err(Flaw::new("it has too many reserved or extension ranges for its size; join some"));
        }
        within_limit(self.bytes + self.words * NAME_COPIES * file.package().len())
    }
}

fn within_limit(bytes: usize) -> Result<usize, Flaw> {
    if bytes > COMPILED_BYTES { Err(Flaw::too_large(COMPILED_BYTES)) } else { Ok(bytes) }
}

/// Refuses a number that is in a range, for which the compiler would list an error for each number and range.
/// Returns how many ranges there are.
fn check_ranges(messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) -> Result<usize, Flaw> {
    let check = |name: &str, numbers: BTreeSet<i32>, ranges: Vec<RangeInclusive<i32>>| match ranges
        .iter()
        .filter(|range| !range.is_empty())
        .find_map(|range| numbers.range(range.clone()).next())
    {
        Some(number) => {
            Err(Flaw::new(format!("it uses the number {number}, which is reserved or for extensions"))
                .within(name))
        }
        None => Ok(ranges.len()),
    };
    let mut count = 0;
    for message in messages {
        let reserved = message.reserved_range.iter().map(|range| (range.start(), range.end()));
        let all = reserved.chain(message.extension_range.iter().map(|range| (range.start(), range.end())));
        let ranges = all.map(|(start, end)| start..=end.saturating_sub(1)).collect();
        count += check(message.name(), message.field.iter().map(|field| field.number()).collect(), ranges)?;
        count += check_ranges(&message.nested_type, &message.enum_type)?;
    }
    for each in enums {
        let ranges = each.reserved_range.iter().map(|range| range.start()..=range.end()).collect();
        count += check(each.name(), each.value.iter().map(|value| value.number()).collect(), ranges)?;
    }
    Ok(count)
}

/// Bounds nesting and names before the compiler, which recurses into the values of options, sees them.
pub(super) fn check_tokens(text: &str) -> Result<Weight, Flaw> {
    let (mut rest, mut word, mut dots) = (text.as_bytes(), 0, 0_usize);
    let mut weight = Weight { words: 0, bytes: 4 * text.len() };
    // What a word costs inside each open bracket. The longest word of a statement stands for the name that it declares.
    let (mut levels, mut longest) = (Vec::new(), 0);
    let past = |rest: &[u8], end: &[u8]| {
        rest.windows(end.len()).position(|each| each == end).map_or(rest.len(), |at| at + end.len())
    };
    let mut is_first_word = true;
    while let Some(&byte) = rest.split_off_first() {
        if byte.is_ascii_alphabetic()
            && std::mem::take(&mut is_first_word)
            && byte == b'e'
            && rest.starts_with(b"dition")
        {
            return Err(Flaw::new(
                "Protobuf editions are not supported; write the file with syntax = \"proto3\" or \"proto2\"",
            ));
        }
        word = if byte.is_ascii_alphanumeric() || byte == b'_' { word + 1 } else { 0 };
        let word_bytes = levels.last().copied().unwrap_or(WORD_BYTES);
        if word == 1 {
            (weight.words, weight.bytes) = (weight.words + 1, weight.bytes + word_bytes);
        }
        weight.bytes += BODY_BYTES * usize::from(byte == b'{') + MAP_BYTES * usize::from(byte == b'<');
        longest = if byte == b';' { 0 } else { longest.max(word) };
        // Each part of an option's name is one more level of its value.
        dots = if b"=:;,{}".contains(&byte) { 0 } else { dots + usize::from(byte == b'.') };
        match (byte, rest.first()) {
            (b'{' | b'<' | b'[', _) => levels.push(word_bytes + LEVEL_BYTES + NAME_COPIES * longest),
            (b'}' | b'>' | b']', _) => drop(levels.pop()),
            (b'/', Some(b'/')) | (b'#', _) => rest = &rest[past(rest, b"\n")..],
            (b'/', Some(b'*')) => rest = &rest[1 + past(&rest[1..], b"*/")..],
            (b'"' | b'\'', _) => {
                while let Some(&inner) = rest.split_off_first().filter(|&&inner| inner != byte) {
                    if inner == b'\\' {
                        rest.split_off_first();
                    }
                }
            }
            _ => {}
        }
        if levels.len() > NESTING {
            return Err(Flaw::too_deep());
        }
        if dots >= NESTING {
            return Err(Flaw::new(format!("a name in it has more than {NESTING} parts")));
        }
        if word > NAME_BYTES {
            return Err(long_name());
        }
    }
    within_limit(weight.bytes).map(|_| weight)
}

fn long_name() -> Flaw {
    Flaw::new(format!("a name in it has more than {NAME_BYTES} bytes"))
}
