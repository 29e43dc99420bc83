//! Works out what a message will take once it is decoded, from its bytes and the descriptors.
//!
//! Two bytes on the wire can be a struct of hundreds. So the bytes are walked first, with no allocation, and each
//! item is counted at the size that prost gives it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use tonic_reflection::pb::{v1, v1alpha};

use crate::server::account::{MAP_BYTES, MAP_ENTRY_BYTES};

/// The requests that carry many events. Any other has few items.
const BATCHES: [&str; 5] = [
    ".quorlog.v1.AppendRequest",
    ".io.axoniq.axonserver.grpc.event.dcb.AppendEventsRequest",
    ".ensign.v1beta1.PublisherRequest",
    ".NUnifiedAgentProto.Request",
    ".danube.edge.ReplicateBatch",
];

/// The requests that a door passes on to another client.
const RELAYED: [&str; 2] =
    [".io.axoniq.axonserver.grpc.command.Command", ".io.axoniq.axonserver.grpc.query.QueryRequest"];

/// Fields that a door decodes itself, as this message if they are one.
const ENCODED: [(&str, &str, &str); 2] = [
    (".ensign.v1beta1.EventWrapper", "event", ".ensign.v1beta1.Event"),
    (".ensign.v1beta1.Subscription", "query", ".ensign.v1beta1.Query"),
];

/// A field whose messages a door copies one at a time, and never holds decoded. Only a long one is looked into.
const COPIED: (&str, &str) = (".quorlog.v1.AppendRequest", "events");
const LONG_COPY_BYTES: usize = 1 << 10;

/// An item of a list of texts, and one of numbers, with what a door makes of it.
const TEXT_ITEM_BYTES: usize = 96;
const NUMBER_ITEM_BYTES: usize = 16;
/// A vector starts with room for this many.
const FIRST_ITEMS: usize = 4;
/// As in prost.
const MOST_DEPTH: usize = 100;

static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::new);

/// What the intake needs to know of a gRPC method.
#[derive(Clone, Copy)]
pub(super) struct Method {
    request: usize,
    pub takes_batches: bool,
    pub is_relayed: bool,
    pub has_request_stream: bool,
    pub has_response_stream: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unfit {
    TooCostly,
    Malformed,
}

impl Method {
    /// The method at `/package.Service/Method`.
    pub fn at(path: &str) -> Option<Self> {
        SCHEMA.methods.get(path).copied()
    }

    /// The memory that `message` takes while it is decoded, its own bytes included, unless that is above `most`.
    pub fn cost(&self, message: &[u8], most: usize) -> Result<usize, Unfit> {
        let mut walk = Walk { shapes: &SCHEMA.shapes, bytes: message.len(), most };
        walk.message(self.request, message, 0).map(|()| walk.bytes)
    }
}

/// Builds the tables now, so that no request waits for that.
pub(in crate::server::doors) fn prepare() {
    LazyLock::force(&SCHEMA);
}

struct Schema {
    methods: BTreeMap<String, Method>,
    shapes: Vec<Shape>,
}

/// The fields of one type of message, in order of number.
type Shape = Vec<Field>;

struct Field {
    number: u32,
    kind: Kind,
    /// What a list or a map takes for its first item, beyond `item_bytes`.
    first_bytes: usize,
    /// 0 for a field that is not repeated, as it lies inside its message.
    item_bytes: usize,
}

enum Kind {
    Number,
    Text,
    Message(usize),
    /// See [`ENCODED`].
    Encoded(usize),
    /// See [`COPIED`].
    Copied(usize),
}

/// Every type of message, by its full name.
struct Types<'a>(BTreeMap<String, (usize, &'a DescriptorProto)>);

impl Schema {
    fn new() -> Self {
        let sets = [
            quorlog_proto::DESCRIPTORS,
            tonic_health::pb::FILE_DESCRIPTOR_SET,
            v1::FILE_DESCRIPTOR_SET,
            v1alpha::FILE_DESCRIPTOR_SET,
        ];
        let decode = |set| FileDescriptorSet::decode(set).expect("the descriptors are compiled in").file;
        let files: Vec<_> = sets.into_iter().flat_map(decode).collect();
        let mut types = Types(BTreeMap::new());
        files.iter().for_each(|file| types.add(&format!(".{}", file.package()), &file.message_type));

        let mut shapes: Vec<Shape> = types.0.iter().map(|_| Vec::new()).collect();
        for (name, &(number, message)) in &types.0 {
            shapes[number] = message.field.iter().map(|field| types.field(name, field)).collect();
            shapes[number].sort_by_key(|field| field.number);
        }
        let mut methods = BTreeMap::new();
        for (file, service) in files.iter().flat_map(|file| file.service.iter().map(move |each| (file, each)))
        {
            for method in &service.method {
                let known = Method {
                    request: types.0[method.input_type()].0,
                    takes_batches: BATCHES.contains(&method.input_type()),
                    is_relayed: RELAYED.contains(&method.input_type()),
                    has_request_stream: method.client_streaming(),
                    has_response_stream: method.server_streaming(),
                };
                methods.insert(format!("/{}.{}/{}", file.package(), service.name(), method.name()), known);
            }
        }
        Self { methods, shapes }
    }
}

impl<'a> Types<'a> {
    fn add(&mut self, scope: &str, messages: &'a [DescriptorProto]) {
        for message in messages {
            let (name, number) = (format!("{scope}.{}", message.name()), self.0.len());
            self.0.entry(name.clone()).or_insert((number, message));
            self.add(&name, &message.nested_type);
        }
    }

    fn field(&self, message: &str, field: &FieldDescriptorProto) -> Field {
        let encoded = ENCODED.iter().find(|encoded| (encoded.0, encoded.1) == (message, field.name()));
        let (kind, item_bytes) = match (encoded, field.r#type()) {
            (Some((.., inner)), _) => (Kind::Encoded(self.0[*inner].0), TEXT_ITEM_BYTES),
            (None, Type::Message) => {
                let kind = if (message, field.name()) == COPIED { Kind::Copied } else { Kind::Message };
                (kind(self.0[field.type_name()].0), self.value_bytes(field, 0))
            }
            (None, Type::String | Type::Bytes) => (Kind::Text, TEXT_ITEM_BYTES),
            (None, _) => (Kind::Number, NUMBER_ITEM_BYTES),
        };
        let is_map = self
            .0
            .get(field.type_name())
            .is_some_and(|(_, entry)| entry.options.as_ref().is_some_and(|options| options.map_entry()));
        let (first_bytes, item_bytes) = match field.label() {
            Label::Repeated if is_map => (MAP_BYTES, MAP_ENTRY_BYTES.max(2 * item_bytes)),
            Label::Repeated => ((FIRST_ITEMS - 1) * item_bytes, item_bytes),
            Label::Optional | Label::Required => (0, 0),
        };
        Field { number: field.number().cast_unsigned(), kind, first_bytes, item_bytes }
    }

    /// The size of one value of `field`, with all that lies inside it.
    fn value_bytes(&self, field: &FieldDescriptorProto, depth: usize) -> usize {
        let inner_bytes = |inner: &FieldDescriptorProto| match inner.label() {
            Label::Repeated => size_of::<Vec<()>>(),
            Label::Optional | Label::Required => self.value_bytes(inner, depth + 1),
        };
        match field.r#type() {
            Type::Message if depth < MOST_DEPTH => {
                self.0[field.type_name()].1.field.iter().map(inner_bytes).sum::<usize>().max(size_of::<u64>())
            }
            Type::String => size_of::<String>(),
            Type::Bytes => size_of::<bytes::Bytes>(),
            _ if field.proto3_optional() => size_of::<Option<u64>>(),
            _ => size_of::<u64>(),
        }
    }
}

struct Walk {
    shapes: &'static [Shape],
    bytes: usize,
    most: usize,
}

impl Walk {
    /// prost decodes a field that runs past the end of its message before it objects, so that is refused here.
    fn message(&mut self, shape: usize, mut bytes: &[u8], depth: usize) -> Result<(), Unfit> {
        let (fields, mut seen) = (&self.shapes[shape], 0_u64);
        while !bytes.is_empty() {
            let (number, contents) =
                next_field(&mut bytes).filter(|_| depth < MOST_DEPTH).ok_or(Unfit::Malformed)?;
            // Most messages number their fields from 1, with no gap.
            let guess =
                Some(number as usize - 1).filter(|at| fields.get(*at).is_some_and(|it| it.number == number));
            let search = || fields.binary_search_by_key(&number, |field| field.number).ok();
            let Some(place) = guess.or_else(search) else { continue };
            let (field, bit) = (&fields[place], 1 << (place % 64));
            self.bytes += field.item_bytes + if seen & bit == 0 { field.first_bytes } else { 0 };
            seen |= bit;
            match field.kind {
                // Each number of a packed list ends with such a byte.
                Kind::Number => {
                    self.bytes += field.item_bytes * contents.iter().filter(|&&byte| byte < 0x80).count()
                }
                Kind::Text => self.bytes += contents.len().next_multiple_of(8),
                Kind::Copied(_) if contents.len() < LONG_COPY_BYTES => self.bytes += contents.len(),
                Kind::Message(inner) | Kind::Copied(inner) => self.message(inner, contents, depth + 1)?,
                Kind::Encoded(inner) => {
                    self.bytes += contents.len();
                    // If it is no such message, what has been counted so far is all that an attempt takes.
                    _ = self.message(inner, contents, depth + 1);
                }
            }
            if self.bytes > self.most {
                return Err(Unfit::TooCostly);
            }
        }
        Ok(())
    }
}

/// A field's number, and its contents if it has a length.
#[inline]
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    const SHORT: u8 = WireType::LengthDelimited as u8;
    if let [key @ 8..0x80, length @ ..0x80, ref rest @ ..] = **bytes
        && key & 7 == SHORT
    {
        *bytes = rest;
        return Some(((key >> 3).into(), bytes.split_off(..length.into())?));
    }
    let (number, kind) = decode_key(bytes).ok()?;
    match kind {
        WireType::LengthDelimited => {
            let length = decode_varint(bytes).ok()?.try_into().ok()?;
            return Some((number, bytes.split_off(..length)?));
        }
        WireType::Varint => _ = decode_varint(bytes).ok()?,
        WireType::ThirtyTwoBit => _ = bytes.split_off(..4)?,
        WireType::SixtyFourBit => _ = bytes.split_off(..8)?,
        // The fields of a group count as their message's, which is too much, as prost skips them.
        WireType::StartGroup | WireType::EndGroup => {}
    }
    Some((number, &[]))
}

#[cfg(test)]
mod tests {
    use quorlog_proto::axon::dcb::{AppendEventsRequest, TaggedEvent};
    use quorlog_proto::danube::StreamMessage;
    use quorlog_proto::danube::edge::ReplicateBatch;
    use quorlog_proto::native::{AppendRequest, Event};

    use super::*;

    const APPEND: &str = "/quorlog.v1.Events/Append";

    fn cost(path: &str, message: &impl Message) -> usize {
        Method::at(path).unwrap().cost(&message.encode_to_vec(), usize::MAX).unwrap()
    }

    #[test]
    fn an_empty_item_counts_as_its_struct_or_a_little_more() {
        const COUNT: usize = 1000;
        let native = AppendRequest { events: vec![Default::default(); COUNT], ..Default::default() };
        let axon = AppendEventsRequest { event: vec![TaggedEvent::default(); COUNT], condition: None };
        let danube = ReplicateBatch { messages: vec![StreamMessage::default(); COUNT], ..Default::default() };
        for (counted, real) in [
            (cost(APPEND, &native), size_of::<Event>()),
            (
                cost("/io.axoniq.axonserver.grpc.event.dcb.DcbEventStore/Append", &axon),
                size_of::<TaggedEvent>(),
            ),
            (cost("/danube.edge.EdgeReplicatorService/ReplicateData", &danube), size_of::<StreamMessage>()),
        ] {
            assert!((real..real * 5 / 4).contains(&(counted / COUNT)), "{counted} for {real} each");
        }
    }

    #[test]
    fn a_field_that_runs_past_the_end_of_its_message_is_refused() {
        // A condition of two bytes, whose query claims the four after it.
        let bytes = [0x22, 2, 0x0a, 4, 0x0a, 0, 0x0a, 0];
        assert_eq!(Method::at(APPEND).unwrap().cost(&bytes, usize::MAX), Err(Unfit::Malformed));
    }

    #[test]
    fn every_batch_is_the_request_of_some_method() {
        let mut batches: Vec<_> = SCHEMA
            .methods
            .values()
            .filter(|method| method.takes_batches)
            .map(|method| method.request)
            .collect();
        batches.sort_unstable();
        batches.dedup();
        assert_eq!(batches.len(), BATCHES.len());
    }
}
