//! Avro. The library parses a schema, which is then flattened into a table of types that refer to each
//! other by number, so that recursive types need no special case. A logical type is a note beside the
//! type under it: payloads are checked without it, and schemas are compared with it.

mod datum;
mod defaults;
mod evolution;
mod weight;

use std::collections::BTreeMap;

use apache_avro::Schema;
use apache_avro::schema::{Aliases, DecimalSchema, InnerDecimalSchema, Name, UuidSchema};
use serde_json::Value;

use super::{Flaw, NAME_BYTES, parse_json};

/// A place in [`AvroSchema::types`]. The whole schema is at 0.
type TypeId = usize;

pub(super) struct AvroSchema {
    types: Vec<Type>,
    /// The name of each logical type, with its parameters.
    logical: BTreeMap<TypeId, String>,
    /// The records, enums and fixed types, by full name.
    named: BTreeMap<String, TypeId>,
    size_bytes: usize,
}

#[derive(PartialEq)]
enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Names, Vec<Field>),
    Enum { names: Names, symbols: Vec<String>, has_default: bool },
    Fixed(Names, usize),
}

/// A name and its earlier names. Those of a type are full names.
#[derive(PartialEq)]
struct Names {
    name: String,
    aliases: Vec<String>,
}

#[derive(PartialEq)]
struct Field {
    names: Names,
    kind: TypeId,
    default: Option<Value>,
}

impl AvroSchema {
    pub fn parse(text: &str) -> Result<Self, Flaw> {
        let mut document = parse_json(text)?;
        check_names(&document)?;
        let size_bytes = weight::check(&document)?;
        defaults::hide(&mut document);
        let mut flattened =
            Self { types: Vec::new(), logical: BTreeMap::new(), named: BTreeMap::new(), size_bytes };
        flattened.add(&Schema::parse(document).map_err(Flaw::new)?)?;
        flattened.check_defaults()?;
        Ok(flattened)
    }

    /// The memory of the library's form of it, which is more than that of this one.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn add(&mut self, schema: &Schema) -> Result<TypeId, Flaw> {
        if let Schema::Ref { name } = schema {
            let name = name.fullname(None);
            return self
                .named
                .get(&name)
                .copied()
                .ok_or_else(|| Flaw::new(format!("{name:?} is not defined")));
        }
        let id = self.types.len();
        self.types.push(Type::Null);
        if let Some(name) = schema.name().map(|name| name.fullname(None))
            && self.named.insert(name.clone(), id).is_some()
        {
            return Err(Flaw::new(format!("{name:?} is defined twice")));
        }
        self.logical.extend(logical_type(schema).map(|name| (id, name)));
        self.types[id] = match schema {
            Schema::Null | Schema::Ref { .. } => Type::Null,
            Schema::Boolean => Type::Boolean,
            Schema::Int | Schema::Date | Schema::TimeMillis => Type::Int,
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Type::Long,
            Schema::Float => Type::Float,
            Schema::Double => Type::Double,
            Schema::Bytes | Schema::BigDecimal | Schema::Uuid(UuidSchema::Bytes) => Type::Bytes,
            Schema::String | Schema::Uuid(UuidSchema::String) => Type::String,
            Schema::Fixed(fixed)
            | Schema::Duration(fixed)
            | Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. })
            | Schema::Uuid(UuidSchema::Fixed(fixed)) => {
                Type::Fixed(Names::of(&fixed.name, &fixed.aliases), fixed.size)
            }
            Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Bytes, .. }) => Type::Bytes,
            Schema::Array(array) => Type::Array(self.add(&array.items)?),
            Schema::Map(map) => Type::Map(self.add(&map.types)?),
            Schema::Union(union) => {
                let branches = union.variants().iter().map(|branch| self.add(branch));
                Type::Union(branches.collect::<Result<_, _>>()?)
            }
            Schema::Enum(schema) => Type::Enum {
                names: Names::of(&schema.name, &schema.aliases),
                symbols: schema.symbols.clone(),
                has_default: schema.default.is_some(),
            },
            Schema::Record(record) => {
                let mut fields = Vec::new();
                for field in &record.fields {
                    let kind = self.add(&field.schema).map_err(|flaw| flaw.within(&field.name))?;
                    let names = Names { name: field.name.clone(), aliases: field.aliases.clone() };
                    let default = field.custom_attributes.get(defaults::HIDDEN).cloned();
                    fields.push(Field { names, kind, default });
                }
                Type::Record(Names::of(&record.name, &record.aliases), fields)
            }
        };
        Ok(id)
    }
}

impl Names {
    fn of(name: &Name, aliases: &Aliases) -> Self {
        let aliases = aliases.iter().flatten().map(|alias| alias.fullname(None));
        Self { name: name.fullname(None), aliases: aliases.collect() }
    }

    /// The name without its namespace.
    fn short(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.aliases)
    }
}

fn logical_type(schema: &Schema) -> Option<String> {
    let name = match schema {
        Schema::Decimal(DecimalSchema { precision, scale, .. }) => {
            return Some(format!("decimal({precision}, {scale})"));
        }
        Schema::BigDecimal => "big-decimal",
        Schema::Uuid(_) => "uuid",
        Schema::Duration(_) => "duration",
        Schema::Date => "date",
        Schema::TimeMillis => "time-millis",
        Schema::TimeMicros => "time-micros",
        Schema::TimestampMillis => "timestamp-millis",
        Schema::TimestampMicros => "timestamp-micros",
        Schema::TimestampNanos => "timestamp-nanos",
        Schema::LocalTimestampMillis => "local-timestamp-millis",
        Schema::LocalTimestampMicros => "local-timestamp-micros",
        Schema::LocalTimestampNanos => "local-timestamp-nanos",
        _ => return None,
    };
    Some(name.to_owned())
}

fn check_names(value: &Value) -> Result<(), Flaw> {
    let is_long = |key: &&str| value[key].as_str().is_some_and(|name| name.len() > NAME_BYTES);
    match value {
        Value::Object(_) if ["name", "namespace"].iter().any(is_long) => {
            Err(Flaw::new(format!("a name in it has more than {NAME_BYTES} bytes")))
        }
        Value::Object(members) => members.values().try_for_each(check_names),
        Value::Array(items) => items.iter().try_for_each(check_names),
        _ => Ok(()),
    }
}
