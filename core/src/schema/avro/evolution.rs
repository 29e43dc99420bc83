//! Avro's rules of schema resolution, applied to every value that the writer could write.
//!
//! Where those rules let a value fail or change its meaning, these are stricter: bytes need not be UTF-8, so
//! they cannot be read as a string, and milliseconds cannot be read as microseconds.

use std::collections::{BTreeMap, BTreeSet};

use super::{AvroSchema, Field, Names, Type, TypeId};
use crate::schema::{Budget, Flaw};

/// A reader's type and a writer's, and the record and field where they meet.
type Meeting<'a> = (TypeId, TypeId, [&'a str; 2]);

/// How well a reader's type answers to a writer's. A union takes its best branch, and the first of equals.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Exact,
    Alias,
    ShortName,
    Promotion,
}

impl AvroSchema {
    pub fn reads(&self, writer: &Self, budget: &Budget) -> Result<(), Flaw> {
        let (mut pending, mut seen) = (vec![(0, 0, ["", ""])], BTreeSet::new());
        while let Some(meeting @ (read, written, _)) = pending.pop() {
            if seen.insert((read, written)) {
                budget.spend(4 + self.types[read].breadth() + writer.types[written].breadth())?;
                let inside = self.resolve(writer, meeting, budget)?;
                budget.spend(4 * inside.len())?;
                pending.extend(inside);
            }
        }
        Ok(())
    }

    /// Checks one level, and returns what must be checked inside it.
    fn resolve<'a>(
        &'a self,
        writer: &Self,
        (read, written, at): Meeting<'a>,
        budget: &Budget,
    ) -> Result<Vec<Meeting<'a>>, Flaw> {
        let flaw = |problem: String| Flaw::new(problem).within(at[1]).within(at[0]);
        let mismatch = || {
            flaw(format!(
                "the writer's {} cannot be read as {}",
                writer.describe(written),
                self.describe(read)
            ))
        };
        Ok(match (&self.types[read], &writer.types[written]) {
            (_, Type::Union(branches)) => branches.iter().map(|&branch| (read, branch, at)).collect(),
            (Type::Union(branches), _) => {
                vec![(self.branch(branches, writer, written, budget)?.ok_or_else(mismatch)?, written, at)]
            }
            _ if self.matches(read, writer, written).is_none()
                || !self.keeps_meaning(read, writer, written) =>
            {
                return Err(mismatch());
            }
            (Type::Array(ours), Type::Array(theirs)) | (Type::Map(ours), Type::Map(theirs)) => {
                vec![(*ours, *theirs, at)]
            }
            (Type::Enum { symbols: known, has_default: false, .. }, Type::Enum { symbols, .. }) => {
                let known: BTreeSet<_> = known.iter().collect();
                if let Some(symbol) = symbols.iter().find(|symbol| !known.contains(symbol)) {
                    return Err(flaw(format!("the reader lacks the symbol {symbol:?}, and has no default")));
                }
                Vec::new()
            }
            (Type::Record(record, ours), Type::Record(_, theirs)) => {
                pair_fields(record.short(), ours, theirs)?
            }
            _ => Vec::new(),
        })
    }

    /// The branch of the reader's union that takes the writer's type.
    fn branch(
        &self,
        branches: &[TypeId],
        writer: &Self,
        written: TypeId,
        budget: &Budget,
    ) -> Result<Option<TypeId>, Flaw> {
        let namesake = writer.types[written].names().and_then(|names| self.named.get(&names.name));
        if let Some(&namesake) = namesake.filter(|namesake| branches.contains(namesake)) {
            return Ok(Some(namesake));
        }
        budget.spend(
            branches
                .iter()
                .map(|&branch| self.types[branch].names().map_or(1, |names| names.all().count()))
                .sum(),
        )?;
        let ranked =
            branches.iter().filter_map(|&branch| Some((self.matches(branch, writer, written)?, branch)));
        // A type may move to another namespace. But if the writer has both names, they are two types.
        let is_another = |branch: TypeId| {
            self.types[branch].names().is_some_and(|names| writer.named.contains_key(&names.name))
        };
        let ranked = ranked.filter(|(way, branch)| *way != Match::ShortName || !is_another(*branch));
        Ok(ranked.min_by(|(ours, _), (theirs, _)| ours.cmp(theirs)).map(|(_, branch)| branch))
    }

    /// Whether the two types match at their outermost level.
    fn matches(&self, read: TypeId, writer: &Self, written: TypeId) -> Option<Match> {
        let by_name = |ours: &Names, theirs: &Names| {
            let ways = [
                (ours.name == theirs.name, Match::Exact),
                (ours.aliases.contains(&theirs.name), Match::Alias),
                (ours.short() == theirs.short(), Match::ShortName),
            ];
            ways.into_iter().find_map(|(holds, way)| holds.then_some(way))
        };
        match (&self.types[read], &writer.types[written]) {
            (Type::Record(ours, _), Type::Record(theirs, _))
            | (Type::Enum { names: ours, .. }, Type::Enum { names: theirs, .. }) => by_name(ours, theirs),
            (Type::Fixed(ours, size), Type::Fixed(theirs, other)) if size == other => by_name(ours, theirs),
            (Type::Array(_), Type::Array(_)) | (Type::Map(_), Type::Map(_)) => Some(Match::Exact),
            (Type::Long | Type::Float | Type::Double, Type::Int)
            | (Type::Float | Type::Double, Type::Long)
            | (Type::Double, Type::Float)
            | (Type::Bytes, Type::String) => Some(Match::Promotion),
            (ours, theirs) => (ours == theirs).then_some(Match::Exact),
        }
    }

    /// Whether the reader's logical type, if it has one, is true of the writer's values.
    fn keeps_meaning(&self, read: TypeId, writer: &Self, written: TypeId) -> bool {
        match (self.logical.get(&read), writer.logical.get(&written)) {
            (None, _) => true,
            // Any number is a date or a time, but not any string a UUID, nor any bytes a decimal.
            (Some(_), None) => matches!(self.types[read], Type::Int | Type::Long),
            (Some(ours), Some(theirs)) => {
                ours == theirs && (self.types[read] != Type::Bytes || writer.types[written] == Type::Bytes)
            }
        }
    }

    fn describe(&self, id: TypeId) -> String {
        let plain = match &self.types[id] {
            Type::Null => "null".into(),
            Type::Boolean => "boolean".into(),
            Type::Int => "int".into(),
            Type::Long => "long".into(),
            Type::Float => "float".into(),
            Type::Double => "double".into(),
            Type::Bytes => "bytes".into(),
            Type::String => "string".into(),
            Type::Array(_) => "array".into(),
            Type::Map(_) => "map".into(),
            Type::Union(_) => "any branch of the union".into(),
            Type::Record(names, _) => format!("record {}", names.name),
            Type::Enum { names, .. } => format!("enum {}", names.name),
            Type::Fixed(names, size) => format!("fixed {} of {size} bytes", names.name),
        };
        self.logical.get(&id).map(|logical| format!("{logical} in {plain}")).unwrap_or(plain)
    }
}

/// Finds the writer's field for each of the reader's.
fn pair_fields<'a>(record: &'a str, ours: &'a [Field], theirs: &[Field]) -> Result<Vec<Meeting<'a>>, Flaw> {
    let theirs: BTreeMap<_, _> = theirs.iter().map(|field| (&field.names.name, field)).collect();
    let (mut inside, mut taken) = (Vec::new(), BTreeMap::new());
    for field in ours {
        let name = &*field.names.name;
        let flaw = |problem: &str| Flaw::new(problem).within(name).within(record);
        match field.names.all().find_map(|name| theirs.get(name)) {
            Some(other) => {
                // Libraries differ in which of the two then gets the value.
                if let Some(rival) = taken.insert(&other.names.name, name) {
                    return Err(flaw(&format!(
                        "it and {rival:?} both read the writer's {:?}",
                        other.names.name
                    )));
                }
                inside.push((field.kind, other.kind, [record, name]));
            }
            None if field.default.is_some() => {}
            None => return Err(flaw("the writer lacks it, and the reader has no default for it")),
        }
    }
    Ok(inside)
}

impl Type {
    fn names(&self) -> Option<&Names> {
        match self {
            Self::Record(names, _) | Self::Enum { names, .. } | Self::Fixed(names, _) => Some(names),
            _ => None,
        }
    }

    /// The steps that one look at it takes.
    fn breadth(&self) -> usize {
        let own = match self {
            Self::Union(branches) => branches.len() / 32,
            Self::Record(_, fields) => fields.iter().map(|field| 2 + field.names.aliases.len()).sum(),
            Self::Enum { symbols, .. } => symbols.len(),
            _ => 0,
        };
        own + self.names().map_or(0, |names| names.aliases.len())
    }
}
