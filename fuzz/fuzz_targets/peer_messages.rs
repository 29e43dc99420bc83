//! Three nodes found a cluster, take writes and reads, and send a checkpoint to one that was cut off, while some of
//! their messages are altered behind right checksums. A message that opens encodes to itself, and no node panics.

#![no_main]

use quorlog_core::model::Query;
use quorlog_core::node::Message;
use quorlog_core::read::Direction;
use quorlog_fuzz::cluster::{Cluster, crc, event};
use quorlog_fuzz::storage::scan;

const APPENDS: u64 = 12;

/// The bytes of a frame before its body, and after it.
const HEADER_BYTES: usize = 6;
const CHECKSUM_BYTES: usize = 4;

// Each five bytes say how many messages to leave alone, where to alter the next, how, and with what byte.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut edits, mut passed) = (input.as_chunks::<5>().0.iter().peekable(), 0);
    let mut alter = |message: Message| {
        let mut bytes = message.encode().to_vec();
        bytes.truncate(bytes.len() - CHECKSUM_BYTES);
        while let Some(&[_, low, high, how, byte]) = edits.next_if(|edit| usize::from(edit[0]) <= passed) {
            let at = HEADER_BYTES
                + usize::from(u16::from_le_bytes([low, high])) % (bytes.len() + 1 - HEADER_BYTES);
            let (removed, added) = [(1, 1), (0, 1), (1, 0), (0, 0), (1, 9)][usize::from(how % 5)];
            bytes.splice(at..bytes.len().min(at + removed), vec![byte; added]);
            passed = 0;
        }
        passed += 1;
        bytes.extend(crc(0, &bytes).to_le_bytes());
        let message = Message::decode(&bytes).ok()?;
        assert_eq!(Message::decode(&message.encode()).as_ref(), Ok(&message));
        Some(message)
    };

    let mut cluster = Cluster::start(&[(); 3].map(|()| Default::default()));
    cluster.run(1500, |_, message| alter(message));
    for number in 0..APPENDS {
        cluster.append(number as usize % 2, (0..20).map(event).collect());
        cluster.read(0);
        cluster.run(100, |to, message| if to == 2 { None } else { alter(message) });
    }
    cluster.run(1500, |_, message| alter(message));

    let logs = cluster.views.iter().map(|view| scan(view.as_ref()?, Query::all(), Direction::Forwards));
    let lengths: Vec<_> = logs.map(|events| events.map(|events| events.len() as u64)).collect();
    if input.is_empty() {
        assert_eq!((cluster.acknowledged as u64, lengths), (APPENDS, vec![Some(20 * APPENDS); 3]));
    }
});
