//! Whether one message reads another's encodings without loss. Fields meet by number, as on the wire.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, Syntax};

use super::ProtobufSchema;
use crate::schema::{COMPARISONS, Flaw};

impl ProtobufSchema {
    pub fn reads(&self, writer: &Self) -> Result<(), Flaw> {
        let mut pending = vec![(self.message.clone(), writer.message.clone())];
        let (mut seen, mut steps) = (BTreeSet::new(), 0);
        while let Some((reader, writer)) = pending.pop() {
            if !seen.insert((reader.full_name().to_owned(), writer.full_name().to_owned())) {
                continue;
            }
            let mut oneofs = BTreeMap::new();
            for field in reader.fields() {
                steps += 1;
                if steps > COMPARISONS {
                    return Err(Flaw::too_much_to_compare());
                }
                let inner = compare(&field, &writer, &mut oneofs);
                pending.extend(inner.map_err(|flaw| flaw.within(field.name()).within(reader.name()))?);
            }
        }
        Ok(())
    }
}

/// Checks one of the reader's fields, and returns the messages inside it that must be compared too.
///
/// `oneofs` has, for each of the reader's, the first of the writer's fields that lands in it.
fn compare(
    read: &FieldDescriptor,
    writer: &MessageDescriptor,
    oneofs: &mut BTreeMap<String, FieldDescriptor>,
) -> Result<Option<(MessageDescriptor, MessageDescriptor)>, Flaw> {
    let number = read.number();
    if let Some(moved) = writer.get_field_by_name(read.name()).filter(|field| field.number() != number) {
        return Err(Flaw::new(format!("the writer numbers it {}, and the reader {number}", moved.number())));
    }
    let written = writer.get_field(number);
    if read.is_required() && !written.as_ref().is_some_and(FieldDescriptor::is_required) {
        return Err(Flaw::new("the reader requires it, and the writer may leave it out"));
    }
    let Some(written) = written else { return Ok(None) };
    let repeats = |field: &FieldDescriptor| field.is_list() || field.is_map();
    if repeats(&written) && !repeats(read) {
        return Err(Flaw::new("the writer repeats it, and the reader keeps one value"));
    }
    if let Some(oneof) = read.containing_oneof()
        && let Some(rival) = oneofs.insert(oneof.name().to_owned(), written.clone())
        && (rival.containing_oneof().is_none() || rival.containing_oneof() != written.containing_oneof())
    {
        return Err(Flaw::new(format!(
            "the writer may set it together with {:?}, and the reader's oneof {:?} keeps one",
            rival.name(),
            oneof.name()
        )));
    }
    match (read.kind(), written.kind()) {
        _ if read.is_group() != written.is_group() => Err(Flaw::new("only one of the two has it as a group")),
        (Kind::Message(ours), Kind::Message(theirs)) => Ok(Some((ours, theirs))),
        (Kind::Enum(ours), Kind::Enum(theirs)) => {
            let closed = ours.parent_file().syntax() != Syntax::Proto3;
            match theirs.values().find(|value| closed && ours.get_value(value.number()).is_none()) {
                Some(value) => Err(Flaw::new(format!("the reader lacks the value {:?}", value.name()))),
                None => Ok(None),
            }
        }
        (Kind::Int64, Kind::Int32 | Kind::Uint32 | Kind::Bool | Kind::Enum(_))
        | (Kind::Int32, Kind::Bool | Kind::Enum(_))
        | (Kind::Uint64, Kind::Uint32 | Kind::Bool)
        | (Kind::Uint32, Kind::Bool)
        | (Kind::Sint64, Kind::Sint32)
        | (Kind::Bytes, Kind::String | Kind::Message(_)) => Ok(None),
        (ours, theirs) if ours == theirs => Ok(None),
        (ours, theirs) => Err(Flaw::new(format!("the writer's {theirs:?} cannot be read as {ours:?}"))),
    }
}
