//! One pass over the file: its events, checked against what the log requires, in batches.

use std::io::Read;

use anyhow::{Context, anyhow, bail};
use quorlog_core::schemas::{self, Formats, Schema};
use quorlog_net::client::Event;
use quorlog_net::client::schemas::Requirements;
use quorlog_net::text::objects::Objects;
use quorlog_net::text::payloads::Fields;
use xxhash_rust::xxh3::Xxh3;

use super::reading::{self, Reading};

const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: u64 = 256 << 10;

/// The most text that one byte of an event takes: a control character in a tag, escaped and in base64.
const TEXT_PER_BYTE: usize = 8;

/// What every event must keep to.
pub(super) struct Rules {
    requirements: Requirements,
    schema: Option<Schema>,
}

impl Rules {
    /// A schema that this release cannot compile is left to the server.
    pub fn new(requirements: Requirements) -> Self {
        let schema = requirements.schema.as_ref().and_then(|it| {
            let reading = schemas::Reading {
                message: Some(it.message.clone()).filter(|message| !message.is_empty()),
                formats: if it.checks_formats { Formats::Checked } else { Formats::CheckedUpToDraft7 },
            };
            Schema::parse(it.r#type.parse().ok()?, &it.definition, &reading).ok()
        });
        Self { requirements, schema }
    }

    fn check(&self, event: &Event) -> anyhow::Result<()> {
        let Requirements { max_event_bytes, max_append_bytes, max_tags, schema } = &self.requirements;
        for (count, unit, most, limit) in [
            (event.size_bytes(), "bytes", max_event_bytes, "max-event-bytes"),
            (event.size_bytes(), "bytes", max_append_bytes, "max-append-bytes"),
            (event.tags.len(), "tags", max_tags, "max-tags"),
        ] {
            if count as u64 > *most {
                bail!("the event has {count} {unit}, and the limit {limit} is {most}");
            }
        }
        let Some((compiled, schema)) = self.schema.as_ref().zip(schema.as_ref()) else { return Ok(()) };
        compiled.validate(&event.payload).map_err(|flaw| {
            anyhow!(
                "the payload does not fit version {} of the subject {:?}: {flaw}",
                schema.version,
                schema.subject
            )
        })
    }
}

/// Events that go in one append, each with the line on which it starts.
pub(super) type Batch = Vec<(u64, Event)>;

pub(super) struct Batches<'a, R> {
    objects: Objects<R>,
    fields: Option<Fields>,
    rules: &'a Rules,
    hasher: Xxh3,
    objects_read: u64,
    /// Told the count and the digest after each object.
    observer: Option<&'a mut dyn FnMut(u64, u128)>,
    /// Read, and too large for the batch before.
    left_over: Option<(u64, Event)>,
}

impl<'a, R: Read> Batches<'a, R> {
    pub fn new(input: R, reading: &Reading, rules: &'a Rules) -> Self {
        let event_bytes = usize::try_from(rules.requirements.max_event_bytes).unwrap_or(usize::MAX);
        let longest_bytes = event_bytes.saturating_mul(TEXT_PER_BYTE).max(BATCH_BYTES as usize);
        let mut hasher = Xxh3::new();
        let flags = (reading.raw, &reading.type_from, &reading.tag_from);
        hasher.update(
            &bincode::encode_to_vec(flags, bincode::config::standard()).expect("memory takes any write"),
        );
        // Only when it is given, so that an import without it keeps the name that release 0.1 gave it.
        if let Some(field) = &reading.time_from {
            hasher.update(format!("time from {field:?}").as_bytes());
        }
        Self {
            objects: Objects::new(input, longest_bytes),
            fields: reading.fields(),
            rules,
            hasher,
            objects_read: 0,
            observer: None,
            left_over: None,
        }
    }

    pub fn observed_by(self, observer: &'a mut dyn FnMut(u64, u128)) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// A hash of the flags, and of the objects read so far. Sessions are named by it, so it must never change.
    pub fn digest(&self) -> u128 {
        self.hasher.digest128()
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Batch>> {
        let (mut batch, mut bytes) = (Batch::new(), 0);
        while batch.len() < BATCH_EVENTS
            && let Some((line, event)) = self.event()?
        {
            bytes += event.size_bytes() as u64;
            if !batch.is_empty() && bytes > BATCH_BYTES.min(self.rules.requirements.max_append_bytes) {
                self.left_over = Some((line, event));
                break;
            }
            batch.push((line, event));
        }
        Ok((!batch.is_empty()).then_some(batch))
    }

    fn event(&mut self) -> anyhow::Result<Option<(u64, Event)>> {
        if self.left_over.is_some() {
            return Ok(self.left_over.take());
        }
        let Some(object) = self.objects.read()? else { return Ok(None) };
        self.hasher.update(object.text.as_bytes());
        self.objects_read += 1;
        if let Some(observer) = &mut self.observer {
            observer(self.objects_read, self.hasher.digest128());
        }
        let line = object.line;
        let event = match &self.fields {
            Some(fields) => fields.event(object, usize::MAX),
            None => reading::event(&object),
        };
        let checked = event.and_then(|event| self.rules.check(&event).map(|()| event));
        Ok(Some((line, checked.with_context(|| format!("line {line}"))?)))
    }
}
