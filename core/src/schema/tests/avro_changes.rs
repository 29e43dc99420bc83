//! Random changes to random Avro schemas: if one is called compatible, the reader gets what the writer meant,
//! both by a model of the specification and by the reader of the `apache-avro` library.

use apache_avro::reader::datum::GenericDatumReader;
use fastrand::Rng;
use prost_reflect::prost::encoding::encode_varint;
use serde_json::{Value, json};

use super::*;

/// Each with its logical type, or none.
const PLAIN: [(&str, &str); 11] = [
    ("null", ""),
    ("boolean", ""),
    ("int", ""),
    ("int", "date"),
    ("long", ""),
    ("long", "timestamp-millis"),
    ("long", "timestamp-micros"),
    ("float", ""),
    ("double", ""),
    ("string", ""),
    ("bytes", ""),
];

#[derive(Clone, PartialEq)]
enum Type {
    Plain(&'static str, &'static str),
    Array(Box<Type>),
    Map(Box<Type>),
    Fixed(usize),
    /// Its symbols, and whether the first is the default.
    Enum(Vec<&'static str>, bool),
    /// Its namespace, and its fields.
    Record(&'static str, Vec<Field>),
    Union(Vec<Type>),
}

#[derive(Clone, PartialEq)]
struct Field {
    name: &'static str,
    alias: Option<&'static str>,
    kind: Type,
}

/// A value as its writer means it.
#[derive(Debug)]
enum Datum {
    Null,
    Boolean,
    /// With its logical type.
    Number(i64, &'static str),
    Float,
    Double,
    Fixed(usize),
    Bytes(&'static [u8]),
    Array(Vec<Datum>),
    Map(Box<Datum>),
    Symbol(&'static str),
    Record(&'static str, Vec<(&'static str, Datum)>),
}

impl Type {
    fn random(rng: &mut Rng, depth: usize) -> Self {
        match rng.usize(..if depth == 0 { 4 } else { 9 }) {
            0 => Self::Enum(["X", "Y", "Z"][rng.usize(..2)..rng.usize(2..4)].into(), rng.usize(..4) == 0),
            1 if rng.usize(..3) == 0 => Self::Fixed(rng.usize(1..3)),
            1..=3 => {
                let (kind, logical) = pick(rng, &PLAIN);
                Self::Plain(kind, logical)
            }
            4 if rng.bool() => Self::Map(Self::random(rng, depth - 1).into()),
            4 => Self::Array(Self::random(rng, depth - 1).into()),
            5 | 6 => Self::record(rng, depth - 1),
            _ => Self::Union((0..rng.usize(1..4)).map(|_| Self::random(rng, depth - 1)).collect()),
        }
    }

    fn record(rng: &mut Rng, depth: usize) -> Self {
        let fields = ["a", "b", "c"][..rng.usize(1..3)].iter();
        let fields =
            fields.map(|&name| Field { name, alias: None, kind: Self::random(rng, depth) }).collect();
        Self::Record(pick(rng, &["p", "q"]), fields)
    }

    fn change(&mut self, rng: &mut Rng) {
        let (way, any) = (rng.usize(..8), rng.usize(..60));
        match self {
            Self::Array(items) | Self::Map(items) if way > 1 => items.change(rng),
            Self::Record(_, fields) if !fields.is_empty() => {
                let at = any % fields.len();
                match way {
                    0 => drop(fields.remove(at)),
                    1 => fields.push(Field { name: "d", alias: None, kind: Self::random(rng, 1) }),
                    2 => (fields[at].alias, fields[at].name) = (rng.bool().then_some(fields[at].name), "e"),
                    _ => fields[at].kind.change(rng),
                }
            }
            Self::Union(branches) => match way {
                0 | 1 => branches.insert(0, Self::record(rng, 0)),
                2 => branches.push(Self::random(rng, 0)),
                3 => branches.reverse(),
                _ => {
                    let at = any % branches.len();
                    branches[at].change(rng);
                }
            },
            _ if way == 0 => *self = Self::Union(vec![Self::Plain("null", ""), self.clone()]),
            _ => *self = Self::random(rng, 0),
        }
    }

    /// Names come from `path`, so that none is defined twice, and the records of a union share a short name.
    fn schema(&self, path: &str) -> Value {
        match self {
            Self::Plain(kind, "") => json!(kind),
            Self::Plain(kind, logical) => json!({"type": kind, "logicalType": logical}),
            Self::Array(items) => json!({"type": "array", "items": items.schema(&format!("{path}_"))}),
            Self::Map(values) => json!({"type": "map", "values": values.schema(&format!("{path}M"))}),
            Self::Fixed(size) => json!({"type": "fixed", "name": format!("e.{path}F"), "size": size}),
            Self::Enum(symbols, has_default) => {
                let mut schema = json!({"type": "enum", "name": format!("e.{path}E"), "symbols": symbols});
                if *has_default {
                    schema["default"] = symbols[0].into();
                }
                schema
            }
            Self::Record(space, fields) => {
                let fields = fields.iter().map(|Field { name, alias, kind }| {
                    let inner = kind.schema(&format!("{path}{space}{}", alias.unwrap_or(name)));
                    let mut field = json!({"name": name, "aliases": alias.as_slice(), "type": inner});
                    if kind.is_nullable() {
                        field["default"] = Value::Null;
                    }
                    field
                });
                json!({"type": "record", "name": format!("{space}.{path}"), "fields": fields.collect::<Value>()})
            }
            Self::Union(branches) => branches.iter().map(|branch| branch.schema(path)).collect(),
        }
    }

    fn is_nullable(&self) -> bool {
        matches!(self, Self::Plain("null", _))
            || matches!(self, Self::Union(branches) if branches[0].is_nullable())
    }

    /// Makes up a value, and encodes it.
    fn write(&self, rng: &mut Rng, out: &mut Vec<u8>) -> Datum {
        let long = |number: i64, out: &mut Vec<u8>| {
            encode_varint(((number << 1) ^ (number >> 63)).cast_unsigned(), out)
        };
        let mut index = |count: usize, out: &mut Vec<u8>| {
            let index = rng.usize(..count);
            long(index as i64, out);
            index
        };
        match self {
            Self::Plain("null", _) => Datum::Null,
            Self::Plain("boolean", _) => {
                out.push(1);
                Datum::Boolean
            }
            Self::Plain("double", _) => {
                out.extend(0.1_f64.to_le_bytes());
                Datum::Double
            }
            Self::Plain("float", _) => {
                out.extend(0.5_f32.to_le_bytes());
                Datum::Float
            }
            Self::Fixed(size) => {
                out.extend(vec![0xff; *size]);
                Datum::Fixed(*size)
            }
            Self::Map(values) => {
                out.extend(b"\x02\x02k");
                let value = values.write(rng, out);
                out.push(0);
                Datum::Map(value.into())
            }
            Self::Plain(kind @ ("int" | "long"), logical) => {
                let number = if *kind == "long" { pick(rng, &[7, -1 << 40]) } else { rng.i64(-9..9) };
                long(number, out);
                Datum::Number(number, logical)
            }
            Self::Plain(kind, _) => {
                let bytes = if *kind == "bytes" && rng.bool() { b"\xff" } else { b"a" };
                out.extend([2, bytes[0]]);
                Datum::Bytes(bytes)
            }
            Self::Array(item) => {
                let items: Vec<_> = (0..index(3, out)).map(|_| item.write(rng, out)).collect();
                out.extend((!items.is_empty()).then_some(0));
                Datum::Array(items)
            }
            Self::Enum(symbols, _) => Datum::Symbol(symbols[index(symbols.len(), out)]),
            Self::Record(space, fields) => Datum::Record(
                space,
                fields.iter().map(|field| (field.name, field.kind.write(rng, out))).collect(),
            ),
            Self::Union(branches) => branches[index(branches.len(), out)].write(rng, out),
        }
    }

    /// Whether this type has a value that means `datum`, but for the fields that it drops or defaults.
    fn holds(&self, datum: &Datum) -> bool {
        match (self, datum) {
            (Self::Union(branches), _) => {
                let is_namesake = |branch: &&Self| matches!((branch, datum), (Self::Record(ours, _), Datum::Record(theirs, _)) if ours == theirs);
                branches.iter().find(is_namesake).map_or_else(
                    || branches.iter().any(|branch| branch.holds(datum)),
                    |branch| branch.holds(datum),
                )
            }
            (Self::Plain(kind, ours), Datum::Number(number, theirs)) => {
                let fits = ["long", "float", "double"].contains(kind)
                    || *kind == "int" && i32::try_from(*number).is_ok();
                fits && (ours == theirs || ours.is_empty() || theirs.is_empty())
            }
            (Self::Plain("string", _), Datum::Bytes(bytes)) => str::from_utf8(bytes).is_ok(),
            (Self::Plain("null", _), Datum::Null)
            | (Self::Plain("boolean", _), Datum::Boolean)
            | (Self::Plain("float" | "double", _), Datum::Float)
            | (Self::Plain("double", _), Datum::Double)
            | (Self::Plain("bytes", _), Datum::Bytes(_)) => true,
            (Self::Array(item), Datum::Array(items)) => items.iter().all(|each| item.holds(each)),
            (Self::Map(values), Datum::Map(value)) => values.holds(value),
            (Self::Fixed(ours), Datum::Fixed(theirs)) => ours == theirs,
            (Self::Enum(symbols, has_default), Datum::Symbol(symbol)) => {
                *has_default || symbols.contains(symbol)
            }
            (Self::Record(_, fields), Datum::Record(_, values)) => fields.iter().all(|field| {
                let named = |name| values.iter().find(|(each, _)| *each == name);
                let value = named(field.name).or_else(|| named(field.alias?));
                value.map_or(field.kind.is_nullable(), |(_, value)| field.kind.holds(value))
            }),
            _ => false,
        }
    }
}

/// The library applies no alias of a field, and does not resolve a logical type as the type under it. The
/// specification does both, so they are done for it here.
fn for_library(schema: &Value, applies_aliases: bool) -> Value {
    let inside = |value| for_library(value, applies_aliases);
    match schema {
        Value::Array(items) => items.iter().map(inside).collect(),
        Value::Object(members) if members.contains_key("logicalType") => members["type"].clone(),
        Value::Object(members) => {
            let mut plain: Value = members.iter().map(|(key, value)| (key, inside(value))).collect();
            if let Some(alias) = schema["aliases"].get(0).filter(|_| applies_aliases) {
                plain["name"] = alias.clone();
            }
            plain
        }
        other => other.clone(),
    }
}

#[test]
fn a_compatible_reader_gets_what_the_writer_meant() {
    let mut tally = Tally::default();
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let old = Type::record(rng, 2);
        let mut new = old.clone();
        while new == old || rng.usize(..4) == 0 {
            new.change(rng);
        }
        // Some are no schemas, such as a union of two arrays.
        let [Some(old), Some(new)] = [old, new].map(|kind| {
            let text = kind.schema("R").to_string();
            Some((Schema::parse(SchemaType::Avro, &text, &Reading::default()).ok()?, text, kind))
        }) else {
            continue;
        };
        for ((ours, our_text, reader), (theirs, their_text, writer)) in [(&new, &old), (&old, &new)] {
            let [read_as, written_as] = [(reader, true), (writer, false)].map(|(kind, is_reader)| {
                apache_avro::Schema::parse(for_library(&kind.schema("R"), is_reader)).unwrap()
            });
            let library = GenericDatumReader::builder(&written_as).reader_schema(&read_as).build().unwrap();
            let mut misread = None;
            for _ in 0..20 {
                let mut payload = Vec::new();
                let datum = writer.write(rng, &mut payload);
                assert_eq!(theirs.validate(&payload), Ok(()), "{datum:?} under {their_text}");
                let error = library.read_value(&mut &payload[..]).err();
                if error.is_some() || !reader.holds(&datum) {
                    misread = Some(format!("{datum:?}, to which the library says {error:?}"));
                    break;
                }
            }
            tally.add(&format!("{our_text} reading {their_text}"), &ours.reads(theirs), 20, misread);
        }
    }
    tally.assert_varied();
}
