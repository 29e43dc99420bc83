//! Avro schemas, and values in their binary encoding.

use serde_json::{Value, json};

use super::{Dice, varint};

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

pub enum Type {
    Primitive(&'static str),
    Logical(&'static str, &'static str),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// The whole schema again, or null.
    Recursion,
    /// Each named type has its name and its alias.
    Enum([String; 2], usize),
    Fixed([String; 2], usize),
    Record([String; 2], Vec<Field>),
}

pub struct Field {
    name: String,
    kind: Type,
    default: Option<Value>,
}

impl Type {
    pub fn new(dice: &mut Dice) -> Self {
        Self::record(["Root".into(), "Old".into()], dice, 3)
    }

    fn record(names: [String; 2], dice: &mut Dice, depth: usize) -> Self {
        let fields = (0..dice.below(4)).map(|place| Field {
            name: format!("{}{place}", dice.pick(&["f", "g"])),
            kind: Self::inner(dice, depth),
            default: (dice.below(4) == 3).then(|| super::json::value(dice, 1)),
        });
        Self::Record(names, fields.collect())
    }

    fn inner(dice: &mut Dice, depth: usize) -> Self {
        let names =
            |dice: &mut Dice| [(); 2].map(|()| format!("{}N{}", dice.pick(&["", "a.", "b."]), dice.below(8)));
        match dice.below(if depth == 0 { 6 } else { 10 }) {
            0 | 1 => Self::Primitive(dice.pick(&PRIMITIVES)),
            2 => {
                let (under, name) = dice.pick(&[
                    ("int", "date"),
                    ("long", "timestamp-millis"),
                    ("long", "time-micros"),
                    ("string", "uuid"),
                    ("bytes", "decimal"),
                ]);
                Self::Logical(under, name)
            }
            3 => Self::Recursion,
            4 => Self::Enum(names(dice), 1 + dice.below(3)),
            5 => Self::Fixed(names(dice), dice.below(3)),
            6 => Self::Array(Self::inner(dice, depth - 1).into()),
            7 => Self::Map(Self::inner(dice, depth - 1).into()),
            8 => Self::Union((0..=dice.below(3)).map(|_| Self::inner(dice, depth - 1)).collect()),
            _ => Self::record(names(dice), dice, depth - 1),
        }
    }

    pub fn json(&self) -> Value {
        let named = |kind: &str, [name, alias]: &[String; 2], key: &str, contents: Value| json!({"type": kind, "name": name, "aliases": [alias], key: contents});
        match self {
            Self::Primitive(name) => json!(name),
            Self::Logical(under, name) => json!({"type": under, "logicalType": name, "precision": 4}),
            Self::Array(items) => json!({"type": "array", "items": items.json()}),
            Self::Map(values) => json!({"type": "map", "values": values.json()}),
            Self::Union(branches) => branches.iter().map(Self::json).collect(),
            Self::Recursion => json!(["null", "Root"]),
            Self::Enum(names, count) => named("enum", names, "symbols", json!(["A", "B", "C"][..*count])),
            Self::Fixed(names, size) => named("fixed", names, "size", json!(size)),
            Self::Record(names, fields) => {
                named("record", names, "fields", fields.iter().map(Field::json).collect())
            }
        }
    }

    pub fn datum(&self, dice: &mut Dice) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(self, dice, 4, &mut out);
        out
    }

    fn write(&self, root: &Self, dice: &mut Dice, recursions: usize, out: &mut Vec<u8>) {
        let choose = |count: usize, dice: &mut Dice, out: &mut Vec<u8>| {
            let choice = dice.below(count);
            varint(2 * choice as u64, out);
            choice
        };
        match self {
            Self::Primitive(name) | Self::Logical(name, _) => match *name {
                "null" => {}
                "boolean" => out.push(dice.below(2) as u8),
                "int" => varint(dice.pick(&[0, 1, u32::MAX.into()]), out),
                "long" => varint(dice.pick(&[0, 1, u64::MAX]), out),
                "float" => out.extend([0; 4]),
                "double" => out.extend([0; 8]),
                "bytes" => out.extend([2, 0xff]),
                _ => out.extend(b"\x02a"),
            },
            Self::Array(each) | Self::Map(each) => {
                let count = choose(3, dice, out);
                for _ in 0..count {
                    out.extend(if matches!(self, Self::Map(_)) { &b"\x02k"[..] } else { &[] });
                    each.write(root, dice, recursions, out);
                }
                out.extend((count > 0).then_some(0));
            }
            Self::Union(branches) => {
                branches[choose(branches.len(), dice, out)].write(root, dice, recursions, out)
            }
            Self::Recursion => {
                if choose(1 + recursions.min(1), dice, out) == 1 {
                    root.write(root, dice, recursions - 1, out);
                }
            }
            Self::Enum(_, count) => _ = choose(*count, dice, out),
            Self::Fixed(_, size) => out.extend(vec![7; *size]),
            Self::Record(_, fields) => {
                fields.iter().for_each(|field| field.kind.write(root, dice, recursions, out))
            }
        }
    }
}

impl Field {
    fn json(&self) -> Value {
        let mut field = json!({"name": self.name, "type": self.kind.json()});
        if let Some(default) = &self.default {
            field["default"] = default.clone();
        }
        field
    }
}
