//! Events straight to and from the bytes of `quorlog.v1.Event` and `StoredEvent`.
//!
//! The generated messages would cost each side a set of buffers for every event. So appends, and responses that are
//! not in blocks, carry their events as bytes, which are read and written through an [`EventRef`]. The wire is the same.

use bytes::Bytes;
use prost::encoding::{WireType, decode_varint, encoded_len_varint};
use quorlog_model::{Event, EventRef, Position, StoredEvent, StoredRef, Timestamp};
use tonic::Status;

const USUAL_EVENT_BYTES: usize = 256;

/// Why a message is not an event.
pub type Flaw = &'static str;
const NOT_PROTOBUF: Flaw = "it is not a Protobuf message";
const WRONG_TYPE: Flaw = "one of its fields has the wrong type";

/// The messages of some events, end to end.
#[derive(Default)]
pub struct Packed {
    buffer: Vec<u8>,
    lengths: Vec<usize>,
}

impl Packed {
    /// Room for `events` of the usual size, within `bytes`.
    pub fn with_capacity(events: usize, bytes: usize) -> Self {
        Self {
            buffer: Vec::with_capacity(bytes.min(events.saturating_mul(USUAL_EVENT_BYTES))),
            lengths: Vec::new(),
        }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.lengths.len()
    }

    /// Adds one.
    pub fn push(&mut self, stored: &StoredRef) {
        let start = self.buffer.len();
        write_stored(stored, &mut self.buffer);
        self.lengths.push(self.buffer.len() - start);
    }

    /// Their size together.
    pub fn size_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// The message of each event.
    pub fn into_messages(self) -> Vec<Bytes> {
        let mut buffer = Bytes::from(self.buffer);
        self.lengths.into_iter().map(|length| buffer.split_to(length)).collect()
    }
}

/// The message of each event.
pub fn pack<'a>(events: impl IntoIterator<Item = &'a StoredEvent>) -> Vec<Bytes> {
    let mut packed = Packed::default();
    events.into_iter().for_each(|stored| packed.push(&stored.borrowed()));
    packed.into_messages()
}

/// The message of each event of an append.
pub fn pack_new(events: &[Event]) -> Vec<Bytes> {
    let pack = |event: &Event| {
        let mut message = Vec::new();
        write_event(&event.borrowed(), &mut message);
        message.into()
    };
    events.iter().map(pack).collect()
}

/// An `AppendRequest` that has only `events`, with room for `spare_bytes` more, and the events' [`Event::size_bytes`].
pub(crate) fn append_request(events: &[Event], spare_bytes: usize) -> (Vec<u8>, usize) {
    let guess: usize = events.iter().map(|event| event.payload.len() + USUAL_EVENT_BYTES / 2).sum();
    let (mut request, mut size_bytes) = (Vec::with_capacity(guess + spare_bytes), 0);
    for event in events {
        let event = event.borrowed();
        size_bytes += event.size_bytes();
        write_event_field(3, &event, &mut request);
    }
    (request, size_bytes)
}

/// The events of these messages.
pub fn unpack(messages: &[Bytes]) -> Result<Vec<StoredEvent>, Status> {
    let mut events = Vec::with_capacity(messages.len());
    for message in messages {
        events.push(unpack_one(message)?);
    }
    Ok(events)
}

/// The event of one message.
pub fn unpack_one(message: &[u8]) -> Result<StoredEvent, Status> {
    read_stored(message)
        .map_err(|flaw| Status::internal(format!("a response holds a malformed event: {flaw}")))
}

/// Takes the fields of a message, all of whose numbers are below 16 and so have keys of one byte.
trait Sink {
    fn number(&mut self, field: u32, value: u64);
    /// Starts a field whose contents come next.
    fn open(&mut self, field: u32, length: usize);
    fn contents(&mut self, bytes: &[u8]);

    #[inline(always)]
    fn bytes(&mut self, field: u32, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.open(field, bytes.len());
            self.contents(bytes);
        }
    }

    /// A tag, an entry of the metadata and an envelope all have this shape.
    #[inline(always)]
    fn pair(&mut self, field: u32, first: &[u8], second: &[u8]) {
        let mut length = Length(0);
        length.bytes(1, first);
        length.bytes(2, second);
        self.open(field, length.0);
        self.bytes(1, first);
        self.bytes(2, second);
    }
}

impl Sink for Vec<u8> {
    fn number(&mut self, field: u32, value: u64) {
        if value != 0 {
            write_field(field, WireType::Varint, value, self);
        }
    }

    fn open(&mut self, field: u32, length: usize) {
        write_field(field, WireType::LengthDelimited, length as u64, self);
    }

    fn contents(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// A key, and the number or the length that follows it.
#[inline]
fn write_field(field: u32, kind: WireType, mut number: u64, buffer: &mut Vec<u8>) {
    buffer.push((field << 3 | kind as u32) as u8);
    while number >= 0x80 {
        buffer.push(number as u8 | 0x80);
        number >>= 7;
    }
    buffer.push(number as u8);
}

/// Counts what would be written.
struct Length(usize);

impl Sink for Length {
    fn number(&mut self, _: u32, value: u64) {
        self.0 += if value == 0 { 0 } else { 1 + encoded_len_varint(value) };
    }

    fn open(&mut self, _: u32, length: usize) {
        self.0 += 1 + encoded_len_varint(length as u64);
    }

    fn contents(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

fn write_stored(stored: &StoredRef, buffer: &mut Vec<u8>) {
    buffer.number(1, stored.position.0);
    buffer.number(2, stored.committed.0.cast_unsigned());
    write_event_field(3, &stored.event, buffer);
}

fn write_event_field(field: u32, event: &EventRef, buffer: &mut Vec<u8>) {
    let mut length = Length(0);
    write_event(event, &mut length);
    buffer.open(field, length.0);
    write_event(event, buffer);
}

fn write_event(event: &EventRef, sink: &mut impl Sink) {
    let EventRef {
        id,
        kind,
        version,
        timestamp,
        content_type,
        routing_key,
        metadata,
        tags,
        payload,
        envelope,
    } = event;
    sink.bytes(1, id.as_bytes());
    sink.bytes(2, kind.as_bytes());
    sink.bytes(3, version.as_bytes());
    sink.number(4, timestamp.0.cast_unsigned());
    sink.bytes(5, content_type.as_bytes());
    sink.bytes(6, routing_key);
    metadata.iter().for_each(|(key, value)| sink.pair(7, key.as_bytes(), value.as_bytes()));
    tags.iter().for_each(|(key, value)| sink.pair(8, key, value));
    sink.bytes(9, payload);
    envelope.iter().for_each(|(door, bytes)| sink.pair(10, door.as_bytes(), bytes));
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// Of a kind that only a later release would send.
    Fixed,
}

#[inline(always)]
fn next_number(message: &mut &[u8]) -> Option<u64> {
    match message.first()? {
        ..0x80 => message.split_off_first().map(|&number| number.into()),
        _ => decode_varint(message).ok(),
    }
}

#[inline(always)]
fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    const NUMBER: u64 = WireType::Varint as u64;
    const BYTES: u64 = WireType::LengthDelimited as u64;
    const FOUR_BYTES: u64 = WireType::ThirtyTwoBit as u64;
    const EIGHT_BYTES: u64 = WireType::SixtyFourBit as u64;
    let key = next_number(message)?;
    let value = match key & 7 {
        NUMBER => Value::Number(next_number(message)?),
        BYTES => {
            let length = next_number(message)?.try_into().ok()?;
            Value::Bytes(message.split_off(..length)?)
        }
        FOUR_BYTES => message.split_off(..4).map(|_| Value::Fixed)?,
        EIGHT_BYTES => message.split_off(..8).map(|_| Value::Fixed)?,
        _ => return None,
    };
    Some((key >> 3, value))
}

fn text(bytes: &[u8], flaw: Flaw) -> Result<&str, Flaw> {
    str::from_utf8(bytes).map_err(|_| flaw)
}

/// Reads over `pair`, since a message that comes in two parts is their sum.
#[inline(always)]
fn read_pair<'a>(
    mut message: &'a [u8],
    mut pair: (&'a [u8], &'a [u8]),
) -> Result<(&'a [u8], &'a [u8]), Flaw> {
    while !message.is_empty() {
        match next_field(&mut message).ok_or(NOT_PROTOBUF)? {
            (1, Value::Bytes(bytes)) => pair.0 = bytes,
            (2, Value::Bytes(bytes)) => pair.1 = bytes,
            (..=2, _) => return Err(WRONG_TYPE),
            _ => {}
        }
    }
    Ok(pair)
}

fn read_stored(mut message: &[u8]) -> Result<StoredEvent, Flaw> {
    let mut stored = StoredRef::default();
    while !message.is_empty() {
        match next_field(&mut message).ok_or(NOT_PROTOBUF)? {
            (1, Value::Number(number)) => stored.position = Position(number),
            (2, Value::Number(number)) => stored.committed = Timestamp(number.cast_signed()),
            (3, Value::Bytes(bytes)) => read_event(bytes, &mut stored.event)?,
            (..=3, _) => return Err(WRONG_TYPE),
            _ => {}
        }
    }
    Ok(stored.to_stored())
}

/// Reads the message of an event into `event`.
pub fn read_event<'a>(mut message: &'a [u8], event: &mut EventRef<'a>) -> Result<(), Flaw> {
    const METADATA: Flaw = "its metadata is not UTF-8";
    while !message.is_empty() {
        match next_field(&mut message).ok_or(NOT_PROTOBUF)? {
            (1, Value::Bytes(bytes)) => event.id = text(bytes, "its id is not UTF-8")?,
            (2, Value::Bytes(bytes)) => event.kind = text(bytes, "its type is not UTF-8")?,
            (3, Value::Bytes(bytes)) => event.version = text(bytes, "its version is not UTF-8")?,
            (4, Value::Number(number)) => event.timestamp = Timestamp(number.cast_signed()),
            (5, Value::Bytes(bytes)) => event.content_type = text(bytes, "its content_type is not UTF-8")?,
            (6, Value::Bytes(bytes)) => event.routing_key = bytes,
            (7, Value::Bytes(bytes)) => {
                let (key, value) = read_pair(bytes, Default::default())?;
                event.metadata.push((text(key, METADATA)?, text(value, METADATA)?));
            }
            (8, Value::Bytes(bytes)) => event.tags.push(read_pair(bytes, Default::default())?),
            (9, Value::Bytes(bytes)) => event.payload = bytes,
            (10, Value::Bytes(bytes)) => {
                let (door, kept) = event.envelope.unwrap_or_default();
                let (door, kept) = read_pair(bytes, (door.as_bytes(), kept))?;
                event.envelope = Some((text(door, "its envelope's door is not UTF-8")?, kept));
            }
            (..=10, _) => return Err(WRONG_TYPE),
            _ => {}
        }
    }
    // A map comes in any order, and the last value of a key counts.
    if !event.metadata.is_sorted_by(|earlier, later| earlier.0 < later.0) {
        event.metadata.reverse();
        event.metadata.sort_by_key(|(key, _)| *key);
        event.metadata.dedup_by_key(|(key, _)| *key);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use prost::Message;
    use quorlog_model::{Envelope, Tag};
    use quorlog_proto::native;

    use super::*;
    use crate::wire::Wire;

    /// Every field is often empty, and often long enough for a length of two bytes.
    fn any_event(random: &mut Rng) -> StoredEvent {
        let mut numbers = random.fork();
        let mut number = || [0, 1, -1, numbers.i64(..)][numbers.usize(..4)];
        let mut text = || "é".repeat([0, 1, 63, 64, random.usize(..9000)][random.usize(..5)]);
        let event = Event {
            id: text(),
            kind: text(),
            version: text(),
            timestamp: Timestamp(number()),
            content_type: text(),
            routing_key: text().into(),
            metadata: (0..number() & 3).map(|_| (text(), text())).collect(),
            tags: (0..number() & 3).map(|_| Tag::new(text(), text())).collect(),
            payload: text().into(),
            envelope: (number() != 0).then(|| Envelope { door: text(), bytes: text().into() }),
        };
        let position = Position(number().cast_unsigned());
        StoredEvent { position, committed: Timestamp(number()), counter: 0, event }
    }

    #[test]
    fn the_bytes_are_those_of_the_generated_message_and_read_back_the_same() {
        let mut random = Rng::with_seed(1);
        let events: Vec<_> = (0..500).map(|_| any_event(&mut random)).collect();
        let generated: Vec<_> = events.iter().map(|each| each.clone().into_wire().encode_to_vec()).collect();
        let packed = pack(&events);
        assert_eq!(packed, generated);
        assert_eq!(unpack(&packed).unwrap(), events);

        let new = Vec::from_iter(events.into_iter().map(|stored| stored.event));
        let messages = new.iter().map(|event| event.clone().into_wire().encode_to_vec().into()).collect();
        let request = native::AppendRequest { events: messages, ..Default::default() };
        assert_eq!(append_request(&new, 0).0, request.encode_to_vec());
    }

    #[test]
    fn messages_end_to_end_read_as_the_generated_code_reads_them() {
        let mut random = Rng::with_seed(3);
        for _ in 0..200 {
            let message = pack_new(&[(); 3].map(|()| any_event(&mut random).event)).concat();
            let theirs = Event::from_wire(native::Event::decode(&message[..]).unwrap());
            let mut ours = EventRef::default();
            read_event(&message, &mut ours).unwrap();
            assert_eq!(ours, theirs.borrowed());
        }
    }

    #[test]
    fn a_field_of_the_wrong_type_and_text_that_is_not_utf_8_are_refused_and_not_dropped() {
        let read = |message: &[u8]| read_event(message, &mut EventRef::default());
        assert_eq!([read(&[9 << 3, 1]), read(&[8 << 3 | 2, 2, 1 << 3, 1])], [Err(WRONG_TYPE); 2]);
        assert_eq!(read(&[2 << 3 | 2, 1, 0xff]), Err("its type is not UTF-8"));
    }

    #[test]
    fn fields_of_a_later_release_are_skipped_and_a_cut_message_is_refused() {
        let event = any_event(&mut Rng::with_seed(2));
        let message = pack([&event]).remove(0);
        let later = [0x20, 5, 0x2a, 1, 0, 0x35, 0, 0, 0, 0, 0x39, 0, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(unpack_one(&[&later, &message[..]].concat()).unwrap(), event);
        assert!(unpack(&[message.slice(..message.len() - 1)]).is_err());
    }
}
