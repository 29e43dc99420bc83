//! Whether one message reads another's encodings without loss. Fields meet by number, as on the wire.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::{Cardinality, EnumDescriptor, Kind, MessageDescriptor, Syntax};

use super::field::{FIELD_STEPS, Field, fields};
use super::{FILE, ProtobufSchema};
use crate::schema::{Budget, Flaw};

impl ProtobufSchema {
    pub fn reads(&self, writer: &Self, budget: &Budget) -> Result<(), Flaw> {
        let mut pending = vec![(self.message.clone(), writer.message.clone())];
        let (mut messages, mut enums) = (BTreeSet::new(), BTreeSet::new());
        while let Some((reader, writer)) = pending.pop() {
            if !messages.insert((reader.full_name().to_owned(), writer.full_name().to_owned())) {
                continue;
            }
            let (ours, theirs) = (fields(&reader, budget)?, fields(&writer, budget)?);
            let numbers = theirs.values().map(|field| (&*field.name, field.number)).collect();
            let mut oneofs = BTreeMap::new();
            for read in ours.values() {
                let located = |flaw: Flaw| flaw.within(&read.name).within(reader.name());
                let written = theirs.get(&read.number);
                compare_fields(read, written, &numbers, &mut oneofs).map_err(located)?;
                match (&read.kind, written.map(|written| &written.kind)) {
                    (Kind::Message(ours), Some(Kind::Message(theirs))) => {
                        pending.push((ours.clone(), theirs.clone()))
                    }
                    (Kind::Enum(ours), Some(Kind::Enum(theirs)))
                        if enums.insert((ours.full_name().to_owned(), theirs.full_name().to_owned())) =>
                    {
                        compare_enums(ours, theirs, budget).map_err(located)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Checks one of the reader's fields against the writer's of the same number.
///
/// `numbers` has those of all the writer's fields. `oneofs` has, for each of the reader's, one of the writer's
/// fields that lands in it.
fn compare_fields<'a>(
    read: &'a Field,
    written: Option<&'a Field>,
    numbers: &BTreeMap<&str, u32>,
    oneofs: &mut BTreeMap<&'a str, &'a Field>,
) -> Result<(), Flaw> {
    if let Some(moved) = numbers.get(&*read.name).filter(|&&number| number != read.number) {
        return Err(Flaw::new(format!("the writer numbers it {moved}, and the reader {}", read.number)));
    }
    let is_always_written = written.is_some_and(|written| written.cardinality == Cardinality::Required);
    if read.cardinality == Cardinality::Required && !is_always_written {
        return Err(Flaw::new("the reader requires it, and the writer may leave it out"));
    }
    let Some(written) = written else { return Ok(()) };
    if written.cardinality == Cardinality::Repeated {
        if read.cardinality != Cardinality::Repeated {
            return Err(Flaw::new("the writer repeats it, and the reader keeps one value"));
        }
        if read.is_map && !written.is_map {
            return Err(Flaw::new(
                "the writer may repeat a key, and the reader's map keeps one value for each",
            ));
        }
    }
    if let Some(oneof) = &read.oneof
        && let Some(rival) = oneofs.insert(oneof, written)
        && (rival.oneof.is_none() || rival.oneof != written.oneof)
    {
        return Err(Flaw::new(format!(
            "the writer may set it together with {:?}, and the reader's oneof {oneof:?} keeps one",
            rival.name
        )));
    }
    if read.is_group != written.is_group {
        return Err(Flaw::new("only one of the two has it as a group"));
    }
    if !is_readable(&read.kind, &written.kind) {
        return Err(Flaw::new(format!("the writer's {:?} cannot be read as {:?}", written.kind, read.kind)));
    }
    match (&read.default, &written.default) {
        (Some(ours), Some(theirs)) if ours != theirs && !is_always_written => {
            Err(Flaw::new(format!("left out, it is {theirs} to the writer and {ours} to the reader")))
        }
        _ => Ok(()),
    }
}

fn is_readable(read: &Kind, written: &Kind) -> bool {
    match (read, written) {
        (Kind::Message(ours), Kind::Message(theirs)) => !is_another_message(ours, theirs),
        (Kind::Enum(_), Kind::Enum(_))
        | (Kind::Int64, Kind::Int32 | Kind::Uint32 | Kind::Bool | Kind::Enum(_))
        | (Kind::Int32, Kind::Bool | Kind::Enum(_))
        | (Kind::Uint64, Kind::Uint32 | Kind::Bool)
        | (Kind::Uint32, Kind::Bool)
        | (Kind::Sint64, Kind::Sint32)
        | (Kind::Bytes, Kind::String | Kind::Message(_)) => true,
        _ => read == written,
    }
}

/// Whether a field has changed from one message to another, and not to its own under a new name.
fn is_another_message(ours: &MessageDescriptor, theirs: &MessageDescriptor) -> bool {
    let is_wrapper =
        |message: &MessageDescriptor| message.parent_file().name() == "google/protobuf/wrappers.proto";
    let is_well_known = |message: &MessageDescriptor| message.parent_file().name() != FILE;
    let has = |ours: &MessageDescriptor, theirs: &MessageDescriptor| {
        ours.parent_pool().get_message_by_name(theirs.full_name()).is_some()
    };
    // A wrapper is only its value. The other well-known types each mean something of their own.
    ours.full_name() != theirs.full_name()
        && !(is_wrapper(ours) && is_wrapper(theirs))
        && (is_well_known(ours) && is_well_known(theirs) || has(ours, theirs) && has(theirs, ours))
}

fn compare_enums(reader: &EnumDescriptor, writer: &EnumDescriptor, budget: &Budget) -> Result<(), Flaw> {
    budget.spend(FIELD_STEPS * (1 + writer.values().len()))?;
    // If each file has both enums, then the field has changed its type, and no value has been renamed.
    let has = |ours: &EnumDescriptor, theirs: &EnumDescriptor| {
        ours.parent_pool().get_enum_by_name(theirs.full_name()).is_some()
    };
    let is_another = reader.full_name() != writer.full_name() && has(reader, writer) && has(writer, reader);
    // An enum of proto3 keeps a number that it does not know. One of proto2 takes it for the default.
    let is_closed = reader.parent_file().syntax() != Syntax::Proto3;
    for value in writer.values() {
        let (name, number) = (value.name(), value.number());
        let problem = match (reader.get_value_by_name(name), reader.get_value(number)) {
            (Some(moved), _) if moved.number() != number => {
                format!("the writer numbers {name:?} {number}, and the reader {}", moved.number())
            }
            (None, Some(other))
                if is_another
                    || writer.get_value_by_name(other.name()).is_some_and(|same| same.number() != number) =>
            {
                format!("the writer's {name:?} would be read as {:?}", other.name())
            }
            (None, None) if is_closed => format!("the reader lacks the value {name:?}"),
            _ => continue,
        };
        return Err(Flaw::new(problem));
    }
    Ok(())
}
