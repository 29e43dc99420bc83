//! Avro's rules of schema resolution, applied to every value that the writer could write.

use std::collections::{BTreeMap, BTreeSet};

use super::{AvroSchema, Names, Type, TypeId};
use crate::schema::{COMPARISONS, Flaw};

/// A reader's type and a writer's, and the record and field where they meet.
type Meeting<'a> = (TypeId, TypeId, [&'a str; 2]);

impl AvroSchema {
    pub fn reads(&self, writer: &Self) -> Result<(), Flaw> {
        let (mut pending, mut seen, mut steps) = (vec![(0, 0, ["", ""])], BTreeSet::new(), 0);
        while let Some(meeting @ (read, written, _)) = pending.pop() {
            if seen.insert((read, written)) {
                steps += self.types[read].breadth() + writer.types[written].breadth();
                if steps > COMPARISONS {
                    return Err(Flaw::too_much_to_compare());
                }
                pending.extend(self.resolve(writer, meeting)?);
            }
        }
        Ok(())
    }

    /// Checks one level, and returns what must be checked inside it.
    fn resolve<'a>(
        &'a self,
        writer: &Self,
        (read, written, at): Meeting<'a>,
    ) -> Result<Vec<Meeting<'a>>, Flaw> {
        let flaw = |problem: String| Flaw::new(problem).within(at[1]).within(at[0]);
        let (ours, theirs) = (&self.types[read], &writer.types[written]);
        let mismatch =
            || flaw(format!("the writer's {} cannot be read as {}", theirs.describe(), ours.describe()));
        Ok(match (ours, theirs) {
            (_, Type::Union(branches)) => branches.iter().map(|&branch| (read, branch, at)).collect(),
            (Type::Union(branches), _) => {
                let fitting = branches.iter().find(|&&branch| self.matches(branch, writer, written));
                vec![(*fitting.ok_or_else(mismatch)?, written, at)]
            }
            _ if !self.matches(read, writer, written) => return Err(mismatch()),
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
                let theirs: BTreeMap<_, _> = theirs.iter().map(|field| (&field.names.name, field)).collect();
                let mut inside = Vec::new();
                for field in ours {
                    match field.names.all().find_map(|name| theirs.get(name)) {
                        Some(other) => {
                            inside.push((field.kind, other.kind, [&*record.name, &*field.names.name]))
                        }
                        None if field.default.is_some() => {}
                        None => {
                            let flaw = Flaw::new("the writer lacks it, and the reader has no default for it");
                            return Err(flaw.within(&field.names.name).within(&record.name));
                        }
                    }
                }
                inside
            }
            _ => Vec::new(),
        })
    }

    /// Whether the two types match at their outermost level.
    fn matches(&self, read: TypeId, writer: &Self, written: TypeId) -> bool {
        let same = |ours: &Names, theirs: &Names| ours.all().any(|name| *name == theirs.name);
        match (&self.types[read], &writer.types[written]) {
            (
                Type::Decimal { precision, scale, .. },
                Type::Decimal { precision: other, scale: others, .. },
            ) if (precision, scale) != (other, others) => false,
            (Type::Decimal { stored_as: ours, .. }, Type::Decimal { stored_as: theirs, .. }) => {
                self.matches(*ours, writer, *theirs)
            }
            (Type::Decimal { stored_as, .. }, _) => self.matches(*stored_as, writer, written),
            (_, Type::Decimal { stored_as, .. }) => self.matches(read, writer, *stored_as),
            (Type::Record(ours, _), Type::Record(theirs, _))
            | (Type::Enum { names: ours, .. }, Type::Enum { names: theirs, .. }) => same(ours, theirs),
            (Type::Fixed(ours, size), Type::Fixed(theirs, other)) => same(ours, theirs) && size == other,
            (Type::Array(_), Type::Array(_))
            | (Type::Map(_), Type::Map(_))
            | (Type::Long | Type::Float | Type::Double, Type::Int)
            | (Type::Float | Type::Double, Type::Long)
            | (Type::Double, Type::Float)
            | (Type::Bytes, Type::String)
            | (Type::String, Type::Bytes) => true,
            (ours, theirs) => ours == theirs,
        }
    }
}

impl Type {
    fn breadth(&self) -> usize {
        match self {
            Self::Union(branches) => branches.len(),
            Self::Record(_, fields) => fields.len(),
            Self::Enum { symbols, .. } => symbols.len(),
            _ => 1,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Boolean => "boolean".into(),
            Self::Int => "int".into(),
            Self::Long => "long".into(),
            Self::Float => "float".into(),
            Self::Double => "double".into(),
            Self::Bytes => "bytes".into(),
            Self::String => "string".into(),
            Self::Decimal { precision, scale, .. } => format!("decimal({precision}, {scale})"),
            Self::Array(_) => "array".into(),
            Self::Map(_) => "map".into(),
            Self::Union(_) => "any branch of the union".into(),
            Self::Record(names, _) => format!("record {}", names.name),
            Self::Enum { names, .. } => format!("enum {}", names.name),
            Self::Fixed(names, size) => format!("fixed {} of {size} bytes", names.name),
        }
    }
}
