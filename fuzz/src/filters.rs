//! How a fuzzer's bytes become a text to parse and an event to test.

use quorlog_core::model::{Event, Position, StoredEvent, Tag, Timestamp};

/// The text is what comes before the first NUL, and the payload what comes after it.
pub fn split(input: &[u8]) -> (String, StoredEvent) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let payload = parts.next().unwrap_or(br#"{"a":1,"b":["x",2.5,null],"c":{"d":true}}"#);
    let event = Event {
        kind: "T".into(),
        version: "1.2.3".into(),
        metadata: [("k".into(), "7".into())].into(),
        tags: vec![Tag::new("k", payload), Tag::new("k", "v")],
        payload: payload.to_vec(),
        ..Event::default()
    };
    (text, StoredEvent { position: Position(1), committed: Timestamp(0), counter: 1, event })
}
