//! Regular expressions, with the syntax and the meaning that the `regex` crate gives them.
//!
//! That crate's parser reads a pattern. It then becomes a list of operations on whole characters, so a class
//! such as `\p{L}` is stored once, however often it repeats. A match follows every way through the list at
//! once, and never goes back in the text.

use std::collections::BTreeMap;

use regex_syntax::ast::{self, Ast, ClassSetItem, Flag};
use regex_syntax::hir::translate::Translator;
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use super::{Meter, Spent};

/// The longest pattern. Its syntax tree takes a hundred times as much.
const TEXT_BYTES: usize = 128 << 10;
/// The most operations of one pattern, in which `x{5}` counts as `xxxxx`.
const OPERATIONS: usize = 1 << 17;

/// The steps that each byte of a pattern's text counts as.
const TEXT_STEPS: usize = 32;
/// The steps that each byte of memory counts as, so that a meter bounds that too.
const MEMORY_STEPS: usize = 2;
/// About the most ranges in a class of Unicode.
const CLASS_RANGES: usize = 800;

type Ranges = Box<[(char, char)]>;

/// The last number in each is the operation that comes next.
#[derive(Clone, Copy, Debug)]
enum Operation {
    Match,
    Character(char, u32),
    Class(u32, u32),
    Look(Look, u32),
    Fork(u32, u32),
}

#[derive(Debug)]
pub(crate) struct Pattern {
    operations: Box<[Operation]>,
    /// Each has its ASCII characters as bits too.
    classes: Box<[(u128, Ranges)]>,
    start: u32,
    /// Whether a match can only start where the text does.
    is_anchored: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PatternError {
    /// What is wrong with it.
    Unusable(String),
    Spent,
}

impl From<Spent> for PatternError {
    fn from(_: Spent) -> Self {
        Self::Spent
    }
}

fn unusable(reason: impl ToString) -> PatternError {
    PatternError::Unusable(reason.to_string())
}

/// The memory that matching works in. It is kept from one match to the next only to save time.
#[derive(Default)]
pub(crate) struct Threads {
    /// For each operation, the last round in which it was reached. A round is one place in one text.
    reached: Vec<u64>,
    round: u64,
    now: Vec<u32>,
    next: Vec<u32>,
}

impl Pattern {
    /// A pattern that matches any part of a text.
    pub fn anywhere(text: &str, meter: &Meter) -> Result<Self, PatternError> {
        Self::build(&translate(text, meter)?, meter)
    }

    /// A pattern that matches only a whole text.
    pub fn whole(text: &str, meter: &Meter) -> Result<Self, PatternError> {
        Self::build(
            &Hir::concat(vec![Hir::look(Look::Start), translate(text, meter)?, Hir::look(Look::End)]),
            meter,
        )
    }

    /// Pays for having a library translate `text`, and refuses one that is malformed.
    pub fn pay_for(text: &str, meter: &Meter) -> Result<(), PatternError> {
        parse(text, meter).map(drop)
    }

    fn build(hir: &Hir, meter: &Meter) -> Result<Self, PatternError> {
        let (by_address, by_ranges) = Default::default();
        let mut builder = Builder { operations: vec![Operation::Match], by_address, by_ranges, meter };
        let start = builder.emit(hir, 0)?;
        let mut classes: Vec<_> = builder.by_ranges.into_iter().collect();
        classes.sort_unstable_by_key(|(_, number)| *number);
        let with_ascii = |(ranges, _): (Ranges, u32)| {
            let ascii = ranges.iter().flat_map(|&(first, last)| first as u32..(last as u32 + 1).min(128));
            (ascii.map(|code| 1_u128 << code).sum(), ranges)
        };
        Ok(Self {
            operations: builder.operations.into(),
            classes: classes.into_iter().map(with_ascii).collect(),
            start,
            is_anchored: hir.properties().look_set_prefix().contains(Look::Start),
        })
    }

    pub fn size_bytes(&self) -> usize {
        let ranges: usize = self.classes.iter().map(|(_, ranges)| size_of_val(&**ranges)).sum();
        size_of::<Self>() + size_of_val(&*self.operations) + size_of_val(&*self.classes) + ranges
    }

    pub fn is_match(&self, text: &str, threads: &mut Threads, meter: &Meter) -> Result<bool, Spent> {
        let Threads { reached, round, now, next } = threads;
        if reached.len() < self.operations.len() {
            meter.spend((self.operations.len() - reached.len()) / 32)?;
            reached.resize(self.operations.len(), 0);
        }
        now.clear();
        next.clear();
        let (mut characters, mut before) = (text.chars(), None);
        loop {
            let (after, mut steps) = (characters.next(), 1);
            *round += 1;
            now.extend((before.is_none() || !self.is_anchored).then_some(self.start));
            while let Some(at) = now.pop() {
                if std::mem::replace(&mut reached[at as usize], *round) == *round {
                    continue;
                }
                steps += 1;
                match self.operations[at as usize] {
                    Operation::Match => return meter.spend(steps).map(|()| true),
                    Operation::Character(wanted, then) if after == Some(wanted) => next.push(then),
                    Operation::Class(class, then) if after.is_some_and(|it| self.has(class, it)) => {
                        next.push(then)
                    }
                    Operation::Look(look, then) if holds(look, before, after) => now.push(then),
                    Operation::Fork(one, other) => now.extend([one, other]),
                    _ => {}
                }
            }
            meter.spend(steps)?;
            if after.is_none() || self.is_anchored && next.is_empty() {
                return Ok(false);
            }
            std::mem::swap(now, next);
            before = after;
        }
    }

    fn has(&self, class: u32, character: char) -> bool {
        let (ascii, ranges) = &self.classes[class as usize];
        if character.is_ascii() {
            return ascii >> character as u32 & 1 == 1;
        }
        let place = ranges.partition_point(|&(_, last)| last < character);
        ranges.get(place).is_some_and(|&(first, _)| first <= character)
    }
}

/// Whether `look` holds between two characters. `None` is an end of the text.
fn holds(look: Look, before: Option<char>, after: Option<char>) -> bool {
    let ascii = || [before, after].map(|it| it.is_some_and(|it| it.is_ascii_alphanumeric() || it == '_'));
    let unicode = || [before, after].map(|it| it.is_some_and(regex_syntax::is_word_character));
    let splits_line_end = (before, after) == (Some('\r'), Some('\n'));
    match look {
        Look::Start => before.is_none(),
        Look::End => after.is_none(),
        Look::StartLF => matches!(before, None | Some('\n')),
        Look::EndLF => matches!(after, None | Some('\n')),
        Look::StartCRLF => matches!(before, None | Some('\r' | '\n')) && !splits_line_end,
        Look::EndCRLF => matches!(after, None | Some('\r' | '\n')) && !splits_line_end,
        Look::WordAscii => matches!(ascii(), [true, false] | [false, true]),
        Look::WordAsciiNegate => matches!(ascii(), [true, true] | [false, false]),
        Look::WordUnicode => matches!(unicode(), [true, false] | [false, true]),
        Look::WordUnicodeNegate => matches!(unicode(), [true, true] | [false, false]),
        Look::WordStartAscii => ascii() == [false, true],
        Look::WordEndAscii => ascii() == [true, false],
        Look::WordStartUnicode => unicode() == [false, true],
        Look::WordEndUnicode => unicode() == [true, false],
        Look::WordStartHalfAscii => !ascii()[0],
        Look::WordEndHalfAscii => !ascii()[1],
        Look::WordStartHalfUnicode => !unicode()[0],
        Look::WordEndHalfUnicode => !unicode()[1],
    }
}

fn parse(text: &str, meter: &Meter) -> Result<Ast, PatternError> {
    if text.len() > TEXT_BYTES {
        return Err(unusable(format!("it exceeds the size limit of {TEXT_BYTES} bytes")));
    }
    meter.spend(TEXT_STEPS * text.len())?;
    let ast = ast::parse::Parser::new().parse(text).map_err(|error| unusable(error.kind()))?;
    ast::visit(&ast, Estimate { meter, ignores_case: false, depth: 0, ranges: 0 })?;
    Ok(ast)
}

fn translate(text: &str, meter: &Meter) -> Result<Hir, PatternError> {
    Translator::new().translate(text, &parse(text, meter)?).map_err(|error| unusable(error.kind()))
}

/// Pays beforehand for translating a pattern's classes, which cannot be interrupted. The library sorts a class
/// again for each item in it, and visits each of its characters to ignore case.
struct Estimate<'a> {
    meter: &'a Meter,
    /// Whether any flag so far has said so.
    ignores_case: bool,
    /// The brackets and set operations around this place, each of which has its case folded.
    depth: usize,
    /// In the outermost bracket so far.
    ranges: usize,
}

impl Estimate<'_> {
    fn class(&mut self, ranges: usize, characters: usize) -> Result<(), Spent> {
        self.ranges = ranges + if self.depth == 0 { 0 } else { self.ranges };
        let folded = if self.ignores_case { characters * self.depth.max(1) } else { 0 };
        self.meter.spend(8 * MEMORY_STEPS * ranges + self.ranges + folded / 2)
    }

    fn unicode(&mut self, class: &ast::ClassUnicode) -> Result<(), Spent> {
        // A property with a value, such as an age, can be the union of some dozens of tables.
        let tables = if matches!(class.kind, ast::ClassUnicodeKind::NamedValue { .. }) { 8 } else { 1 };
        self.class(tables * CLASS_RANGES, char::MAX as usize)
    }
}

impl ast::Visitor for Estimate<'_> {
    type Output = ();
    type Err = Spent;

    fn finish(self) -> Result<(), Spent> {
        Ok(())
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Spent> {
        let ignores_case = |flags: &ast::Flags| flags.flag_state(Flag::CaseInsensitive) == Some(true);
        match ast {
            Ast::Flags(set) => self.ignores_case |= ignores_case(&set.flags),
            Ast::Group(group) => self.ignores_case |= group.flags().is_some_and(ignores_case),
            Ast::ClassBracketed(_) => (self.depth, self.ranges) = (1, 0),
            Ast::ClassPerl(_) => self.class(CLASS_RANGES / 2, 0)?,
            Ast::ClassUnicode(class) => self.unicode(class)?,
            _ => {}
        }
        Ok(())
    }

    fn visit_post(&mut self, _: &Ast) -> Result<(), Spent> {
        self.depth = 0;
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Spent> {
        let all_if = |negated: bool, otherwise: usize| if negated { char::MAX as usize } else { otherwise };
        match item {
            ClassSetItem::Empty(_) | ClassSetItem::Union(_) => Ok(()),
            ClassSetItem::Literal(_) => self.class(1, 1),
            ClassSetItem::Range(range) => self.class(1, range.end.c as usize - range.start.c as usize),
            ClassSetItem::Ascii(class) => self.class(4, all_if(class.negated, 128)),
            ClassSetItem::Perl(class) => self.class(CLASS_RANGES, all_if(class.negated, 20_000)),
            ClassSetItem::Unicode(class) => self.unicode(class),
            ClassSetItem::Bracketed(class) => {
                self.depth += 1;
                self.class(1, all_if(class.negated, 0))
            }
        }
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ast::ClassSetBinaryOp) -> Result<(), Spent> {
        self.depth += 1;
        Ok(())
    }
}

struct Builder<'a> {
    operations: Vec<Operation>,
    /// The numbers of classes. A repeated one is found by its address, without a look at its ranges.
    by_address: BTreeMap<*const Class, u32>,
    by_ranges: BTreeMap<Ranges, u32>,
    meter: &'a Meter,
}

impl Builder<'_> {
    fn push(&mut self, operation: Operation) -> Result<u32, PatternError> {
        self.meter.spend(MEMORY_STEPS * size_of::<Operation>())?;
        if self.operations.len() == OPERATIONS {
            return Err(unusable(format!(
                "with its counts written out, it exceeds the size limit of {OPERATIONS} parts"
            )));
        }
        self.operations.push(operation);
        Ok(self.operations.len() as u32 - 1)
    }

    /// Adds operations that match `hir` and go on to `then`. Returns the first.
    fn emit(&mut self, hir: &Hir, then: u32) -> Result<u32, PatternError> {
        self.meter.spend(2)?;
        match hir.kind() {
            HirKind::Empty => Ok(then),
            HirKind::Literal(literal) => {
                let mut characters = str::from_utf8(&literal.0).map_err(unusable)?.chars();
                characters.try_rfold(then, |then, character| self.push(Operation::Character(character, then)))
            }
            HirKind::Class(class) => {
                let number = self.class(class);
                self.push(Operation::Class(number, then))
            }
            HirKind::Look(look) => self.push(Operation::Look(*look, then)),
            HirKind::Repetition(repetition) => self.repeat(repetition, then),
            HirKind::Capture(capture) => self.emit(&capture.sub, then),
            HirKind::Concat(parts) => parts.iter().try_rfold(then, |then, part| self.emit(part, then)),
            HirKind::Alternation(branches) => {
                let first = self.emit(&branches[0], then)?;
                branches[1..].iter().try_fold(first, |others, branch| {
                    let branch = self.emit(branch, then)?;
                    self.push(Operation::Fork(others, branch))
                })
            }
        }
    }

    fn repeat(
        &mut self,
        Repetition { min, max, sub, .. }: &Repetition,
        then: u32,
    ) -> Result<u32, PatternError> {
        let (mut first, mut copies) = (then, *min);
        if let Some(max) = max {
            for _ in *min..*max {
                let more = self.emit(sub, first)?;
                first = self.push(Operation::Fork(more, then))?;
            }
        } else {
            let fork = self.push(Operation::Match)?;
            let again = self.emit(sub, fork)?;
            self.operations[fork as usize] = Operation::Fork(again, then);
            (first, copies) = if copies == 0 { (fork, 0) } else { (again, copies - 1) };
        }
        (0..copies).try_fold(first, |then, _| self.emit(sub, then))
    }

    fn class(&mut self, class: &Class) -> u32 {
        *self.by_address.entry(class).or_insert_with(|| {
            let ranges = match class {
                Class::Unicode(class) => class.iter().map(|range| (range.start(), range.end())).collect(),
                Class::Bytes(class) => {
                    class.iter().map(|range| (range.start().into(), range.end().into())).collect()
                }
            };
            let number = self.by_ranges.len() as u32;
            *self.by_ranges.entry(ranges).or_insert(number)
        })
    }
}
