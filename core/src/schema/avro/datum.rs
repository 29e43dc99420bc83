//! Checks a value in Avro's binary encoding. It builds nothing, so a length in the payload costs no memory.

use super::{AvroSchema, Type, TypeId};
use crate::bounded::Meter;
use crate::schema::{Flaw, NESTING, check_utf8};

/// A null takes no bytes, so a few bytes can claim any number of them.
const VALUES_PER_BYTE: usize = 16;
const FREE_VALUES: usize = 1 << 16;

struct Datum<'a> {
    types: &'a [Type],
    rest: &'a [u8],
    values_left: usize,
    meter: &'a Meter,
}

impl AvroSchema {
    pub fn validate(&self, payload: &[u8], meter: &Meter) -> Result<(), Flaw> {
        let values_left = FREE_VALUES + VALUES_PER_BYTE * payload.len();
        let mut datum = Datum { types: &self.types, rest: payload, values_left, meter };
        datum.value(0, 0)?;
        match datum.rest.len() {
            0 => Ok(()),
            surplus => Err(Flaw::new(format!("{surplus} bytes follow the Avro value"))),
        }
    }
}

impl<'a> Datum<'a> {
    fn value(&mut self, kind: TypeId, depth: usize) -> Result<(), Flaw> {
        if depth > NESTING {
            return Err(Flaw::too_deep());
        }
        self.meter.spend(1)?;
        let left = self.values_left.checked_sub(1);
        self.values_left = left.ok_or_else(|| Flaw::new("it has too many values for its size"))?;
        let types = self.types;
        match &types[kind] {
            Type::Null => Ok(()),
            Type::Boolean if self.take(1)?[0] > 1 => Err(Flaw::new("a boolean is 0 or 1")),
            Type::Boolean => Ok(()),
            Type::Int => i32::try_from(self.long()?).map(drop).map_err(|_| Flaw::new("it overflows an int")),
            Type::Long => self.long().map(drop),
            Type::Float => self.take(4).map(drop),
            Type::Double => self.take(8).map(drop),
            Type::Bytes => self.bytes().map(drop),
            Type::String => check_utf8(self.bytes()?),
            Type::Fixed(_, size) => self.take(*size).map(drop),
            Type::Enum { symbols, .. } => self.choice(symbols, "symbol").map(drop),
            Type::Union(branches) => {
                let branch = *self.choice(branches, "branch")?;
                self.value(branch, depth)
            }
            Type::Array(items) => self.blocks(|datum| datum.value(*items, depth + 1)),
            Type::Map(values) => self.blocks(|datum| {
                check_utf8(datum.bytes()?)?;
                datum.value(*values, depth + 1)
            }),
            Type::Record(_, fields) => fields.iter().try_for_each(|field| {
                self.value(field.kind, depth + 1).map_err(|flaw| flaw.within(&field.names.name))
            }),
        }
    }

    fn blocks(&mut self, item: impl Fn(&mut Self) -> Result<(), Flaw>) -> Result<(), Flaw> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the block's size.
            let size = if count < 0 { Some(self.long()?) } else { None };
            let before = self.rest.len();
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
            if size.is_some_and(|size| usize::try_from(size) != Ok(before - self.rest.len())) {
                return Err(Flaw::new("a block is not of the size that it claims"));
            }
        }
    }

    fn choice<T>(&mut self, options: &'a [T], what: &str) -> Result<&'a T, Flaw> {
        let index = self.long()?;
        let chosen = usize::try_from(index).ok().and_then(|index| options.get(index));
        chosen.ok_or_else(|| Flaw::new(format!("it has no {what} number {index}")))
    }

    fn bytes(&mut self) -> Result<&'a [u8], Flaw> {
        let length = usize::try_from(self.long()?).map_err(|_| Flaw::new("its length is negative"))?;
        self.take(length)
    }

    fn long(&mut self) -> Result<i64, Flaw> {
        let zigzag = prost_reflect::prost::encoding::decode_varint(&mut self.rest)
            .map_err(|_| Flaw::new("a number is missing or malformed"))?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Flaw> {
        self.rest.split_off(..length).ok_or_else(|| Flaw::new("the payload ends too soon"))
    }
}
