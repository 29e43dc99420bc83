//! From a `DataBatch`, which is laid out in columns, to records.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::ingest::{Mark, Record};
use quorlog_core::model::{Envelope, Event, Timestamp};
use quorlog_proto::agent::request::{DataBatch, MessageMetaItem};

/// A client that reuses sessions ends one with this seq_no. It is no record.
const FAREWELL: u64 = u64::MAX;

/// What all records of a stream have in common.
pub(super) struct Source {
    pub session: String,
    pub metadata: BTreeMap<String, String>,
}

/// One value of a meta column.
struct Cell {
    record: usize,
    key: Arc<str>,
    value: String,
}

fn malformed<T>(why: impl std::fmt::Display) -> Result<T, Refusal> {
    Reason::Invalid.refuse(format!("the batch is malformed, and none of it is stored: {why}"))
}

/// The records of `batch` and the last of their seq_nos, unless it has none.
pub(super) fn records(
    batch: DataBatch,
    source: Arc<Source>,
) -> Result<Option<(impl Iterator<Item = Record>, u64)>, Refusal> {
    let DataBatch { seq_no, timestamp, payload, meta } = batch;
    let lengths = [seq_no.len(), timestamp.len(), payload.len()];
    if lengths != [seq_no.len(); 3] {
        return malformed(format_args!("seq_no, timestamp and payload have the lengths {lengths:?}"));
    }
    let mut last = None;
    for &next in seq_no.iter().filter(|&&seq_no| seq_no != FAREWELL) {
        if let Some(last) = last.replace(next).filter(|&last| last >= next) {
            return malformed(format_args!("seq_no {next} follows {last}"));
        }
    }
    let mut cells = cells(meta, seq_no.len())?.into_iter().peekable();

    let rows = seq_no.into_iter().zip(timestamp).zip(payload).enumerate();
    let records = rows.filter_map(move |(index, ((seq_no, time_us), payload))| {
        let mut metadata = source.metadata.clone();
        while let Some(Cell { key, value, .. }) = cells.next_if(|cell| cell.record == index) {
            metadata.insert(key.to_string(), value);
        }
        let event = Event {
            id: format!("{}:{seq_no}", source.session),
            timestamp: Timestamp((time_us / 1000).cast_signed()),
            metadata,
            payload: payload.to_vec(),
            envelope: Some(Envelope {
                door: "agent".into(),
                bytes: format!(r#"{{"timestamp_us":{time_us}}}"#).into(),
            }),
            ..Event::default()
        };
        (seq_no != FAREWELL).then(|| Record::new(Mark::of(seq_no), event))
    });
    Ok(last.map(|last| (records, last)))
}

/// The values of all columns, in order of record.
fn cells(columns: Vec<MessageMetaItem>, records: usize) -> Result<Vec<Cell>, Refusal> {
    let mut cells = Vec::new();
    for MessageMetaItem { key, value: values, skip_start, skip_length } in columns {
        let bad = |why| malformed(format_args!("the meta {:?} {why}", shown(&key)));
        if skip_start.len() != skip_length.len() {
            return bad("has unequal numbers of skip_start and skip_length");
        }
        let skips = skip_start.into_iter().zip(skip_length);
        let mut skips: Vec<_> =
            skips.map(|(start, length)| (start as usize, start as usize + length as usize)).collect();
        skips.sort_unstable();

        let (mut values, shared_key, mut from) = (values.into_iter(), Arc::<str>::from(&*key), 0);
        if skips.iter().any(|&(_, end)| end > records) {
            return bad("skips past the end of the batch");
        }
        for (start, end) in skips.into_iter().chain([(records, records)]) {
            if start < from {
                return bad("has skips that overlap");
            }
            let run = (from..start).zip(values.by_ref());
            cells.extend(run.map(|(record, value)| Cell { record, key: shared_key.clone(), value }));
            from = end;
        }
        if values.next().is_some() {
            return bad("has more values than records to give them to");
        }
    }
    cells.sort_by(|a, b| (a.record, &a.key).cmp(&(b.record, &b.key)));
    match cells.windows(2).find(|pair| (pair[0].record, &pair[0].key) == (pair[1].record, &pair[1].key)) {
        Some(pair) => {
            malformed(format_args!("the meta {:?} has two values for one record", shown(&pair[0].key)))
        }
        None => Ok(cells),
    }
}

/// As much of a key as belongs in a message.
fn shown(key: &str) -> &str {
    &key[..key.floor_char_boundary(64)]
}
