//! `POST`: one atomic append, of events or of any JSON objects as payloads.

use anyhow::Context;
use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use quorlog_core::append::{Append, check_append_bytes};
use quorlog_core::failure::Refusal;
use quorlog_core::limits::Limits;
use quorlog_core::logs::Expect;
use quorlog_core::model::{Condition, Criterion, Event, Position, Query};
use quorlog_core::tokens::{Need, Right};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Parameters, invalid, show_id, target};
use crate::server::account::event_bytes;
use crate::server::call::Local;
use crate::server::doors::intake::Posted;
use crate::server::doors::web::{Problem, begin, content_type};
use crate::text::event::{self, EventJson};
use crate::text::objects::Objects;
use crate::text::payloads::Fields;

const LIMITS_OF: &str = "/quorlog.v1.Events/Append";

const JSON: &str = "application/json";
const JSON_LINES: [&str; 5] = [
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Each field, and each step of its path, can cost one more pass over an object.
const MOST_FIELD_STEPS: usize = 32;
/// What a tag, or a member of an object that is being searched, takes beside its text.
const ITEM_BYTES: usize = 128;
/// More than anyone types as one event, and little enough to parse with no room set aside.
const TYPED_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(borrow)]
    events: Vec<&'a RawValue>,
    unless: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Unless {
    tags: Vec<String>,
    types: Vec<String>,
    since: Option<u64>,
}

pub(super) async fn answer(State(local): State<Local>, request: Request) -> Result<Json<Value>, Problem> {
    let (head, body) = request.into_parts();
    let call = begin(&local, head.headers.clone()).await?;
    let (log, mut parameters) = target(&head.uri, Expect::OrCreate)?;
    call.check(Need::to(Right::Write, &log.name))?;
    let (key, kind) = (key(&head.headers)?, content_type(&head.headers));
    if kind != JSON && !JSON_LINES.contains(&&*kind) {
        let advice = invalid(
            "set Content-Type to application/json for events, or to application/x-ndjson for JSON Lines",
        );
        return Err(Problem::from(advice).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
    }
    let mut posted = Posted::read(&local, LIMITS_OF, &head, tonic::body::Body::new(body)).await?;
    posted.inflate(head.headers.get(header::CONTENT_ENCODING)).await?;

    // Several shippers send their records as one JSON array.
    let (events, condition) = if kind != JSON || unmarked(&posted.bytes).starts_with(b"[") {
        let payloads = Payloads::new(&mut parameters)?;
        parameters.finish()?;
        posted.reserve(payloads.cost(&posted.bytes, local.limits()).min(posted.most_cost())).await?;
        let events = payloads.read(&posted, local.limits())?;
        if kind == JSON
            && head.uri.query().is_none_or(str::is_empty)
            && events.first().is_some_and(holds_an_event)
        {
            let advice = r#"this is an array of events; send it as {"events": [...]}, or as application/x-ndjson to store each object as a payload"#;
            return Err(invalid(advice).into());
        }
        (events, None)
    } else {
        parameters.finish()?;
        posted.reserve_for_json().await?;
        parse(unmarked(&posted.bytes)).map_err(|error| invalid(format!("{error:#}")))?
    };
    posted.forget_bytes();
    let mut append = Append::new(log, events);
    (append.condition, append.key) = (condition, key);
    let appended = call.write(append).await?;
    Ok(Json(json!({ "first": appended.first.0, "head": appended.head.0, "log_id": show_id(appended.log) })))
}

/// Whether its payload has the form of an event, with something that would be lost if it were stored as it is.
fn holds_an_event(outer: &Event) -> bool {
    let json = (outer.payload.len() <= TYPED_BYTES)
        .then(|| serde_json::from_slice::<EventJson>(&outer.payload).ok());
    let inner = json.flatten().and_then(|json| Event::try_from(json).ok());
    inner.is_some_and(|event| !event.payload.is_empty() || !event.tags.is_empty())
}

fn key(headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let text = |value| str::from_utf8(value).map_err(|_| invalid("the header Idempotency-Key is not UTF-8"));
    headers.get("idempotency-key").map(|value| text(value.as_bytes()).map(str::to_owned)).transpose()
}

fn unmarked(json: &[u8]) -> &[u8] {
    json.strip_prefix(BYTE_ORDER_MARK).unwrap_or(json).trim_ascii_start()
}

fn parse(json: &[u8]) -> anyhow::Result<(Vec<Event>, Option<Condition>)> {
    let Body { events, unless } = serde_json::from_slice(json).context(
        r#"the body is not {"events": [...]}, with or without "unless" (for JSON Lines, set Content-Type to application/x-ndjson)"#,
    )?;
    let event = |(number, json)| {
        object::<EventJson>(json).and_then(Event::try_from).with_context(|| format!("event {number}"))
    };
    let events = (1..).zip(events).map(event).collect::<anyhow::Result<_>>()?;
    Ok((events, unless.map(condition).transpose().context("unless")?))
}

fn condition(json: &RawValue) -> anyhow::Result<Condition> {
    let Unless { tags, types, since } = object(json)?;
    let tag = |text: &String| event::tag(text).map_err(|problem| anyhow::anyhow!("tag {text:?}: {problem}"));
    let criterion = Criterion { tags: tags.iter().map(tag).collect::<anyhow::Result<_>>()?, kinds: types };
    Ok(Condition { query: Query { criteria: vec![criterion] }, since: since.map(Position) })
}

/// serde would also fill a struct from an array, by the order of its fields.
fn object<'a, T: Deserialize<'a>>(json: &'a RawValue) -> anyhow::Result<T> {
    anyhow::ensure!(json.get().starts_with('{'), "it is not a JSON object");
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.get())).map_err(|error| {
        let message = error.to_string();
        anyhow::anyhow!("{}", message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem))
    })
}

/// How objects become events.
struct Payloads {
    /// The type of those that give none, and the tags of all.
    template: Event,
    fields: Fields,
}

impl Payloads {
    fn new(parameters: &mut Parameters) -> Result<Self, Refusal> {
        let (kind, tags) = (parameters.text("type")?.unwrap_or_default(), parameters.tags()?);
        let fields = Fields {
            type_from: parameters.text("type_from")?,
            tag_from: parameters.texts("tag_from")?,
            time_from: parameters.text("time_from")?,
        };
        let steps: usize =
            fields.found_in(&Event::default()).map(|(field, _)| field.split('.').count()).sum();
        if steps > MOST_FIELD_STEPS {
            return Err(invalid(format!(
                "type_from, tag_from and time_from name {steps} fields along their paths, and the limit is {MOST_FIELD_STEPS}"
            )));
        }
        Ok(Self { template: Event { kind, tags, content_type: JSON.into(), ..Event::default() }, fields })
    }

    /// A bound on the memory that [`Payloads::read`] takes. It holds in any encoding, as it skips no string.
    fn cost(&self, body: &[u8], limits: &Limits) -> usize {
        let [braces, commas] = [b'{', b','].map(|wanted| body.iter().filter(|&&byte| byte == wanted).count());
        let events = braces.min(1 + limits.append_bytes / self.template.size_bytes());
        let tags = self
            .fields
            .tag_from
            .iter()
            .map(|field| body.len() + (events + commas) * (ITEM_BYTES + field.len()));
        let members = commas.min(limits.event_bytes / 8) * ITEM_BYTES;
        3 * body.len() + 2 * events * event_bytes(&self.template) + tags.sum::<usize>() + members
    }

    fn read(&self, posted: &Posted, limits: &Limits) -> Result<Vec<Event>, Refusal> {
        let mut objects = Objects::new(&posted.bytes[..], limits.event_bytes);
        let (mut events, mut size_bytes, mut memory_bytes) = (Vec::new(), 0, 0);
        while let Some(object) = objects.read().map_err(|error| invalid(format!("{error:#}")))? {
            let line = object.line;
            let event = self.fields.event(object, limits.tags_per_event);
            let mut event = event.map_err(|error| invalid(format!("line {line}: {error:#}")))?;
            if event.kind.is_empty() {
                event.kind.clone_from(&self.template.kind);
            }
            event.tags.extend_from_slice(&self.template.tags);
            (size_bytes, memory_bytes) =
                (size_bytes + event.size_bytes(), memory_bytes + event_bytes(&event));
            check_append_bytes(size_bytes, limits).and(posted.check_cost(memory_bytes))?;
            events.push(event);
        }
        Ok(events)
    }
}
