//! Stored events straight to and from the bytes of `quorlog.v1.StoredEvent`.
//!
//! A long read spends most of its time here. The generated message would cost each side a second set of
//! buffers for every event, so reads and deliveries carry their events as bytes. The wire is the same.

use bytes::Bytes;
use prost::encoding::{WireType, decode_varint, encoded_len_varint};
use quorlog_model::{Envelope, Event, Position, StoredEvent, Tag, Timestamp};
use tonic::Status;

const USUAL_EVENT_BYTES: usize = 256;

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
    pub fn push(&mut self, stored: &StoredEvent) {
        self.add(|buffer| write_stored(stored, buffer));
    }

    fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.buffer.len();
        write(&mut self.buffer);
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
    events.into_iter().for_each(|stored| packed.push(stored));
    packed.into_messages()
}

/// The message of each event of an append.
pub fn pack_new(events: &[Event]) -> Vec<Bytes> {
    let mut packed = Packed::default();
    packed.buffer.reserve(events.iter().map(Event::size_bytes).sum());
    events.iter().for_each(|event| packed.add(|buffer| write_event(event, buffer)));
    packed.into_messages()
}

/// The events of these messages.
pub fn unpack(messages: &[Bytes]) -> Result<Vec<StoredEvent>, Status> {
    let mut events: Vec<_> = messages.iter().map(|_| StoredEvent::default()).collect();
    let read =
        messages.iter().zip(&mut events).try_for_each(|(message, stored)| read_stored(message, stored));
    read.map(|()| events).ok_or_else(malformed)
}

/// The event of one message.
pub fn unpack_one(message: &[u8]) -> Result<StoredEvent, Status> {
    let mut stored = StoredEvent::default();
    read_stored(message, &mut stored).map(|()| stored).ok_or_else(malformed)
}

fn malformed() -> Status {
    Status::internal("a response holds a malformed event")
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

fn write_stored(stored: &StoredEvent, buffer: &mut Vec<u8>) {
    let mut length = Length(0);
    write_event(&stored.event, &mut length);
    buffer.number(1, stored.position.0);
    buffer.number(2, stored.committed.0.cast_unsigned());
    buffer.open(3, length.0);
    write_event(&stored.event, buffer);
}

fn write_event(event: &Event, sink: &mut impl Sink) {
    let Event { id, kind, version, timestamp, content_type, routing_key, metadata, tags, payload, envelope } =
        event;
    sink.bytes(1, id.as_bytes());
    sink.bytes(2, kind.as_bytes());
    sink.bytes(3, version.as_bytes());
    sink.number(4, timestamp.0.cast_unsigned());
    sink.bytes(5, content_type.as_bytes());
    sink.bytes(6, routing_key);
    metadata.iter().for_each(|(key, value)| sink.pair(7, key.as_bytes(), value.as_bytes()));
    tags.iter().for_each(|tag| sink.pair(8, &tag.key, &tag.value));
    sink.bytes(9, payload);
    envelope.iter().for_each(|envelope| sink.pair(10, envelope.door.as_bytes(), &envelope.bytes));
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

fn text(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).ok().map(str::to_owned)
}

fn read_pair(mut message: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut pair: (&[u8], &[u8]) = (&[], &[]);
    while !message.is_empty() {
        match next_field(&mut message)? {
            (1, Value::Bytes(bytes)) => pair.0 = bytes,
            (2, Value::Bytes(bytes)) => pair.1 = bytes,
            _ => {}
        }
    }
    Some(pair)
}

fn read_stored(mut message: &[u8], stored: &mut StoredEvent) -> Option<()> {
    while !message.is_empty() {
        match next_field(&mut message)? {
            (1, Value::Number(number)) => stored.position = Position(number),
            (2, Value::Number(number)) => stored.committed = Timestamp(number.cast_signed()),
            (3, Value::Bytes(bytes)) => read_event(bytes, &mut stored.event)?,
            _ => {}
        }
    }
    Some(())
}

fn read_event(mut message: &[u8], event: &mut Event) -> Option<()> {
    while !message.is_empty() {
        match next_field(&mut message)? {
            (1, Value::Bytes(bytes)) => event.id = text(bytes)?,
            (2, Value::Bytes(bytes)) => event.kind = text(bytes)?,
            (3, Value::Bytes(bytes)) => event.version = text(bytes)?,
            (4, Value::Number(number)) => event.timestamp = Timestamp(number.cast_signed()),
            (5, Value::Bytes(bytes)) => event.content_type = text(bytes)?,
            (6, Value::Bytes(bytes)) => event.routing_key = bytes.to_vec(),
            (7, Value::Bytes(bytes)) => {
                let (key, value) = read_pair(bytes)?;
                event.metadata.insert(text(key)?, text(value)?);
            }
            (8, Value::Bytes(bytes)) => {
                event.tags.push(read_pair(bytes).map(|(key, value)| Tag::new(key, value))?);
            }
            (9, Value::Bytes(bytes)) => event.payload = bytes.to_vec(),
            (10, Value::Bytes(bytes)) => {
                let (door, bytes) = read_pair(bytes)?;
                event.envelope = Some(Envelope { door: text(door)?, bytes: bytes.to_vec() });
            }
            _ => {}
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use prost::Message;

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
