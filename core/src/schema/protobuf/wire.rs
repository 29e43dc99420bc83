//! Checks an encoded message against its descriptor, without building it. Unknown fields pass, as they do
//! in any Protobuf reader.

use std::collections::BTreeSet;

use prost_reflect::prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, Syntax};

use super::ProtobufSchema;
use crate::bounded::Meter;
use crate::schema::{Flaw, NESTING, check_utf8};

impl ProtobufSchema {
    pub fn validate(&self, mut payload: &[u8], meter: &Meter) -> Result<(), Flaw> {
        message(Some(&self.message), &mut payload, None, 0, meter)
    }
}

/// Reads fields until the end of `group`, or else of `rest`. An unknown group has no descriptor.
fn message(
    descriptor: Option<&MessageDescriptor>,
    rest: &mut &[u8],
    group: Option<u32>,
    depth: usize,
    meter: &Meter,
) -> Result<(), Flaw> {
    if depth >= NESTING {
        return Err(Flaw::too_deep());
    }
    let mut required = BTreeSet::new();
    while group.is_some() || !rest.is_empty() {
        meter.spend(8)?;
        let (number, wire) = decode_key(rest).map_err(|_| Flaw::new("it is not a Protobuf message"))?;
        if wire == WireType::EndGroup && group == Some(number) {
            break;
        }
        match descriptor.and_then(|descriptor| descriptor.get_field(number)) {
            Some(known) => {
                required.extend(known.is_required().then_some(number));
                field(&known, wire, rest, depth, meter).map_err(|flaw| flaw.within(known.name()))?;
            }
            None if wire == WireType::StartGroup => message(None, rest, Some(number), depth + 1, meter)?,
            None => drop(value(wire, rest)?),
        }
    }
    let proto2 = descriptor.filter(|descriptor| descriptor.parent_file().syntax() != Syntax::Proto3);
    meter.spend(proto2.map_or(0, |descriptor| descriptor.fields().len()) / 2)?;
    let mut fields = proto2.into_iter().flat_map(MessageDescriptor::fields);
    match fields.find(|field| field.is_required() && !required.contains(&field.number())) {
        Some(missing) => Err(Flaw::new("it is required, and missing").within(missing.name())),
        None => Ok(()),
    }
}

fn field(
    field: &FieldDescriptor,
    wire: WireType,
    rest: &mut &[u8],
    depth: usize,
    meter: &Meter,
) -> Result<(), Flaw> {
    let kind = field.kind();
    let expected = if field.is_group() { WireType::StartGroup } else { kind.wire_type() };
    let packable = field.is_list() && !matches!(expected, WireType::LengthDelimited | WireType::StartGroup);
    if packable && wire == WireType::LengthDelimited {
        let mut packed = value(wire, rest)?;
        while !packed.is_empty() {
            value(expected, &mut packed)?;
        }
        return Ok(());
    }
    match kind {
        _ if wire != expected => {
            Err(Flaw::new(format!("it has the wire type {wire:?}, and its type needs {expected:?}")))
        }
        Kind::Message(inner) if field.is_group() => {
            message(Some(&inner), rest, Some(field.number()), depth + 1, meter)
        }
        Kind::Message(inner) => message(Some(&inner), &mut value(wire, rest)?, None, depth + 1, meter),
        Kind::String => check_utf8(value(wire, rest)?),
        _ => value(wire, rest).map(drop),
    }
}

/// Takes one value, and returns its bytes unless it is a varint.
fn value<'a>(wire: WireType, rest: &mut &'a [u8]) -> Result<&'a [u8], Flaw> {
    let mut varint = || decode_varint(rest).map_err(|_| Flaw::new("a number is missing or malformed"));
    let length = match wire {
        WireType::Varint => varint().map(|_| 0)?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => usize::try_from(varint()?).unwrap_or(usize::MAX),
        WireType::StartGroup | WireType::EndGroup => return Err(Flaw::new("it is not a Protobuf message")),
    };
    rest.split_off(..length).ok_or_else(|| Flaw::new("the payload ends too soon"))
}
