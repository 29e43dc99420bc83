//! Random changes to random `.proto` files: if one is called compatible, the writer's payloads fit the reader,
//! and a Protobuf library decodes them to the same values.

use fastrand::Rng;
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value};

use super::*;

const TYPES: [&str; 14] = [
    "bool", "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "float", "string", "bytes",
    "E", "E", "I",
];
const LABELS: [&str; 6] = ["optional", "optional", "optional", "repeated", "required", "oneof"];

#[derive(Clone, PartialEq)]
struct Field {
    label: &'static str,
    kind: &'static str,
    name: String,
    number: usize,
    has_default: bool,
}

/// The messages `M` and `I`, and the enum `E`.
#[derive(Clone, PartialEq)]
struct File {
    is_proto3: bool,
    messages: [Vec<Field>; 2],
    values: Vec<(&'static str, usize)>,
}

impl Field {
    fn random(rng: &mut Rng, number: usize) -> Self {
        Self {
            label: pick(rng, &LABELS),
            kind: pick(rng, &TYPES),
            name: format!("f{number}"),
            number,
            has_default: false,
        }
    }

    fn text(&self, is_proto3: bool) -> String {
        let Self { kind, name, number, .. } = self;
        let label = match self.label {
            "oneof" => "",
            // In proto3 this stands for a field with no label. No message may require itself.
            "required" if is_proto3 => "",
            "required" if *kind == "I" => "optional",
            label => label,
        };
        let has_default = self.has_default && !is_proto3 && label != "repeated" && kind.contains("int");
        format!("{label} {kind} {name} = {number}{};", if has_default { " [default = 7]" } else { "" })
    }
}

impl File {
    fn random(rng: &mut Rng) -> Self {
        let messages = [3, 2].map(|count| (1..=count).map(|number| Field::random(rng, number)).collect());
        Self { is_proto3: rng.bool(), messages, values: vec![("Z", 0), ("A", 1), ("B", 2)] }
    }

    fn change(&mut self, rng: &mut Rng) {
        let fields = &mut self.messages[rng.usize(..4) / 3];
        let (at, other) = (rng.usize(..fields.len()), rng.usize(..fields.len()));
        match rng.usize(..16) {
            0 if fields.len() > 1 => drop(fields.remove(at)),
            1 => fields.push(Field::random(rng, 9)),
            2 => fields[at].name.push('x'),
            3 => (fields[at].number, fields[other].number) = (fields[other].number, fields[at].number),
            4..=6 => fields[at].label = pick(rng, &LABELS),
            7 => fields[at].has_default ^= true,
            8 => self.is_proto3 ^= true,
            9 => (self.values[1].1, self.values[2].1) = (self.values[2].1, self.values[1].1),
            10 => self.values[2] = pick(rng, &[("B", 3), ("C", 2), ("C", 3)]),
            11 => self.values.swap(0, 1),
            _ => fields[at].kind = pick(rng, &TYPES),
        }
    }

    fn text(&self) -> String {
        let mut text = format!("syntax = \"proto{}\";", 2 + u8::from(self.is_proto3));
        for (name, fields) in ["M", "I"].iter().zip(&self.messages) {
            let group = |is_joined| -> String {
                let members = fields.iter().filter(|field| (field.label == "oneof") == is_joined);
                members.map(|field| field.text(self.is_proto3)).collect()
            };
            let oneof = Some(group(true))
                .filter(|members| !members.is_empty())
                .map(|members| format!("oneof o {{ {members} }}"));
            text += &format!(" message {name} {{ {} {} }}", group(false), oneof.unwrap_or_default());
        }
        let values: Vec<_> = self.values.iter().map(|(name, number)| format!("{name} = {number};")).collect();
        format!("{text} enum E {{ {} }}", values.concat())
    }
}

fn descriptor(text: &str) -> MessageDescriptor {
    let file = protox::file::File::from_source("test.proto", text).unwrap();
    let mut compiler = protox::Compiler::with_file_resolver(Only(file));
    compiler.open_file("test.proto").unwrap().descriptor_pool().get_message_by_name("M").unwrap()
}

struct Only(protox::file::File);

impl protox::file::FileResolver for Only {
    fn open_file(&self, _: &str) -> Result<protox::file::File, protox::Error> {
        Ok(self.0.clone())
    }
}

fn random_message(rng: &mut Rng, descriptor: &MessageDescriptor, depth: usize) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let is_too_deep = depth == 0 && field.kind().as_message().is_some();
        if field.is_required() || !is_too_deep && rng.usize(..3) > 0 {
            let mut value = || random_value(rng, field.kind(), depth);
            message.set_field(
                &field,
                if field.is_list() { Value::List(vec![value(), value()]) } else { value() },
            );
        }
    }
    message
}

fn random_value(rng: &mut Rng, kind: Kind, depth: usize) -> Value {
    let bits = pick(rng, &[1, 2, -1, i64::MIN + 3, 1 << 31]);
    match kind {
        Kind::Bool => Value::Bool(true),
        Kind::Int32 | Kind::Sint32 => Value::I32(bits as i32),
        Kind::Int64 | Kind::Sint64 => Value::I64(bits),
        Kind::Uint32 | Kind::Fixed32 => Value::U32(bits as u32),
        Kind::Uint64 => Value::U64(bits as u64),
        Kind::Float => Value::F32(0.5),
        Kind::String => Value::String("a".into()),
        Kind::Enum(values) => Value::EnumNumber(pick(rng, &values.values().collect::<Vec<_>>()).number()),
        Kind::Message(inner) => Value::Message(random_message(rng, &inner, depth - 1)),
        _ => Value::Bytes(pick(rng, &[&b"a"[..], b"\xff"]).into()),
    }
}

/// Whether each field that both have, by name or else by number, has the same value in both.
fn means_the_same(read: &DynamicMessage, written: &DynamicMessage) -> bool {
    let reader = read.descriptor();
    written.descriptor().fields().all(|theirs| {
        let Some(ours) =
            reader.get_field_by_name(theirs.name()).or_else(|| reader.get_field(theirs.number()))
        else {
            return true;
        };
        let values = |message: &DynamicMessage, field: &FieldDescriptor| match message
            .get_field(field)
            .into_owned()
        {
            Value::List(values) => values,
            // A field that is left out has its default, unless it is a message or the other side repeats it.
            one if message.has_field(field) || !field.supports_presence() && written.has_field(&theirs) => {
                vec![one]
            }
            one => Vec::from_iter(
                (!ours.is_list() && !theirs.is_list() && theirs.kind().as_message().is_none()).then_some(one),
            ),
        };
        let (got, meant) = (values(read, &ours), values(written, &theirs));
        got.len() == meant.len()
            && got.iter().zip(&meant).all(|(got, meant)| is_same((got, ours.kind()), (meant, theirs.kind())))
    })
}

fn is_same(read: (&Value, Kind), written: (&Value, Kind)) -> bool {
    let integer = |value: &Value| match *value {
        Value::Bool(truth) => Some(i128::from(truth)),
        Value::I32(number) | Value::EnumNumber(number) => Some(number.into()),
        Value::I64(number) => Some(number.into()),
        Value::U32(number) => Some(number.into()),
        Value::U64(number) => Some(number.into()),
        _ => None,
    };
    match (read, written) {
        ((Value::Message(got), _), (Value::Message(meant), _)) => means_the_same(got, meant),
        ((Value::Bytes(got), _), (Value::Message(meant), _)) => *got == meant.encode_to_vec(),
        ((Value::Bytes(got), _), (Value::String(meant), _)) => got == meant,
        ((Value::EnumNumber(got), Kind::Enum(ours)), (Value::EnumNumber(meant), Kind::Enum(theirs))) => {
            let namesake = ours.get_value_by_name(theirs.get_value(*meant).unwrap().name());
            let is_kept = ours.get_value(*got).is_some()
                || ours.parent_file().syntax() == prost_reflect::Syntax::Proto3;
            is_kept && *got == namesake.map_or(*meant, |value| value.number())
        }
        ((got, _), (meant, _)) => got == meant || integer(got).is_some() && integer(got) == integer(meant),
    }
}

#[test]
fn a_compatible_reader_gets_what_the_writer_meant() {
    let mut tally = Tally::default();
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let old = File::random(rng);
        let mut new = old.clone();
        while new.text() == old.text() || rng.usize(..3) == 0 {
            new.change(rng);
        }
        // Some are no schemas, such as one of proto3 whose enum does not start at 0.
        let [Some(old), Some(new)] = [old.text(), new.text()].map(|text| {
            Some((
                Schema::parse(SchemaType::Protobuf, &text, &Reading::default()).ok()?,
                descriptor(&text),
                text,
            ))
        }) else {
            continue;
        };
        for ((ours, reader, our_text), (theirs, writer, their_text)) in [(&new, &old), (&old, &new)] {
            let mut misread = None;
            for _ in 0..20 {
                let written = random_message(rng, writer, 2);
                let payload = written.encode_to_vec();
                assert_eq!(theirs.validate(&payload), Ok(()), "{payload:?} under {their_text}");
                let read = DynamicMessage::decode(reader.clone(), &payload[..]);
                if ours.validate(&payload).is_err() || !read.is_ok_and(|read| means_the_same(&read, &written))
                {
                    misread = Some(format!("{payload:?}"));
                }
            }
            tally.add(&format!("{our_text} reading {their_text}"), &ours.reads(theirs), 20, misread);
        }
    }
    tally.assert_varied();
}
