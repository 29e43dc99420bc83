//! The packed codec of events agrees with prost's generated code, in both directions.

#![no_main]

#[allow(dead_code)]
#[path = "../../net/src/wire/packed.rs"]
mod packed;

use prost::Message;
use quorlog_model::{Envelope, Event, Position, StoredEvent, Tag, Timestamp};
use quorlog_proto::native;

fn model(native::StoredEvent { position, committed_ms, event }: native::StoredEvent) -> StoredEvent {
    let event = event.unwrap_or_default();
    let event = Event {
        id: event.id,
        kind: event.r#type,
        version: event.version,
        timestamp: Timestamp(event.timestamp_ms),
        content_type: event.content_type,
        routing_key: event.routing_key.into(),
        metadata: event.metadata.into_iter().collect(),
        tags: event.tags.iter().map(|tag| Tag::new(&tag.key[..], &tag.value[..])).collect(),
        payload: event.payload.into(),
        envelope: event.envelope.map(|it| Envelope { door: it.door, bytes: it.bytes.into() }),
    };
    StoredEvent { position: Position(position), committed: Timestamp(committed_ms), counter: 0, event }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The input is tried as an event's own bytes too, which spares the fuzzer finding the length around them.
    let mut wrapped = vec![0x1a];
    prost::encoding::encode_varint(input.len() as u64, &mut wrapped);
    wrapped.extend(input);
    for bytes in [input, &wrapped] {
        // It may take more than prost does, such as a known field of another wire type. No server sends that.
        let ours = packed::unpack_one(bytes).ok();
        let Ok(mut message) = native::StoredEvent::decode(bytes) else { continue };
        message.event.get_or_insert_default();
        let (encoded, expected) = (message.encode_to_vec(), model(message));
        assert_eq!(packed::pack([&expected]), [&encoded[..]]);
        assert_eq!(packed::unpack_one(&encoded).ok().as_ref(), Some(&expected));
        // Nor does one send a group, which only prost skips, or an envelope in two parts, which only prost joins.
        if let Some(mut ours) = ours {
            assert_eq!(ours.event.envelope.is_some(), expected.event.envelope.is_some());
            ours.event.envelope.clone_from(&expected.event.envelope);
            assert_eq!(ours, expected);
        }
    }
});
