//! `EnSQL` and `Explain`, and what a query does to the events of a subscription.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::filters::{FilterSource, Language, Parameter, ParameterValue, Select};
use quorlog_core::logs::{DEFAULT_LOG, LogInfo};
use quorlog_core::model::{self, Criterion, Position, StoredEvent};
use quorlog_core::read::{Direction, ScanRequest};
use quorlog_proto::ensign::parameter::Value;
use quorlog_proto::ensign::{self, EventWrapper, Query, QueryExplanation};
use tonic::Response;
use tonic::metadata::MetadataValue;

use super::{Replies, catalog, error, event, ids};
use crate::server::call::Call;
use crate::server::call::pages::{self, Pages};

/// The reply to `Explain` has no fields, so the plan goes in this header.
const PLAN_HEADER: &str = "quorlog-plan-bin";

/// Clients refuse headers of more than a few KiB.
const PLAN_BYTES: usize = 2 << 10;

/// A query, as a group stores it and as it runs.
#[derive(Clone)]
pub(super) struct Compiled {
    pub source: FilterSource,
    pub select: Select,
}

impl Compiled {
    fn new(query: Query) -> Result<Self, Refusal> {
        let parameters: Vec<_> = query.params.into_iter().map(parameter).collect::<Result<_, _>>()?;
        let select = Select::parse(&query.query, &parameters);
        let select = select.map_err(|error| Reason::BadFilter.refusal(error.to_string()))?;
        Ok(Self { source: FilterSource { language: Language::EnSql, text: query.query, parameters }, select })
    }

    /// The query of a subscription, if it has one. Older clients send text in place of a message.
    pub fn of_subscription(bytes: &[u8]) -> Result<Option<Self>, Refusal> {
        // Text can pass for a message of unknown fields, which is shorter when it is encoded again.
        let is_message = |query: &Query| !query.query.is_empty() || query.encoded_len() == bytes.len();
        let query = match (Query::decode(bytes).ok().filter(is_message), std::str::from_utf8(bytes)) {
            (Some(query), _) => query,
            (None, Ok(text)) => Query { query: text.to_owned(), ..Query::default() },
            (None, Err(_)) => return Reason::Invalid.refuse("the query is neither a Query message nor text"),
        };
        (!query.query.trim().is_empty()).then(|| Self::new(query)).transpose()
    }
}

fn parameter(parameter: ensign::Parameter) -> Result<Parameter, Refusal> {
    let value = match parameter.value {
        Some(Value::I(number)) => ParameterValue::Integer(number),
        Some(Value::D(number)) => ParameterValue::FloatBits(number.to_bits()),
        Some(Value::B(truth)) => ParameterValue::Boolean(truth),
        Some(Value::Y(bytes)) => ParameterValue::Bytes(bytes.to_vec()),
        Some(Value::S(text)) => ParameterValue::Text(text),
        None => return Reason::Invalid.refuse("a parameter of the query has no value"),
    };
    Ok(Parameter { name: parameter.name, value })
}

/// What a client gets of one topic's events.
pub(super) struct Selection {
    topic_id: Bytes,
    /// Its offset and its limit count down.
    select: Option<Select>,
}

impl Selection {
    pub fn new(log: &LogInfo, select: Option<Select>) -> Self {
        Self { topic_id: ids::bytes(ids::topic_id(log)), select }
    }

    /// The part that the index can answer.
    pub fn index_query(&self) -> model::Query {
        let kind = self.select.as_ref().and_then(|select| select.kind.clone());
        let criterion = kind.map(|kind| Criterion { tags: Vec::new(), kinds: vec![kind] });
        model::Query { criteria: criterion.into_iter().collect() }
    }

    /// The wrapper of an event that has been selected.
    pub fn wrap(&self, stored: StoredEvent) -> EventWrapper {
        let columns = self.select.as_ref().and_then(|select| select.project(&stored.event));
        event::delivered(stored, &self.topic_id, columns)
    }

    /// The selected events of `pages`. They end at the limit.
    pub fn of(self, pages: Pages<Vec<StoredEvent>>) -> Pages<Vec<EventWrapper>> {
        let selected = stream::try_unfold((self, pages), async |(mut selection, mut pages)| {
            if selection.select.as_ref().is_some_and(|select| select.limit == Some(0)) {
                return Ok(None);
            }
            let Some(mut page) = pages.try_next().await? else { return Ok(None) };
            page.retain(|stored| selection.takes(stored));
            let wrappers = page.into_iter().map(|stored| selection.wrap(stored)).collect();
            Ok(Some((wrappers, (selection, pages))))
        });
        selected.boxed()
    }

    fn takes(&mut self, stored: &StoredEvent) -> bool {
        let Some(select) = &mut self.select else { return true };
        if select.limit == Some(0) || !select.filter.matches(stored) {
            return false;
        }
        if select.offset > 0 {
            select.offset -= 1;
            return false;
        }
        select.limit = select.limit.map(|limit| limit - 1);
        true
    }
}

/// The query, and its log; `None` for the default log before its first write.
async fn prepare(call: &Call, query: Query) -> Result<(Select, Option<LogInfo>), Failure> {
    let select = Compiled::new(query)?.select;
    let found = catalog::find(call, select.topic.clone()).await;
    let log = if select.topic == DEFAULT_LOG { catalog::optional(found)? } else { Some(found?) };
    Ok((select, log))
}

pub(super) async fn run(call: &Call, query: Query) -> Result<Replies<EventWrapper>, Failure> {
    let (mut select, Some(log)) = prepare(call, query).await? else { return Ok(stream::empty().boxed()) };
    // With nothing to test, the offset is a position and what it skips need not be read.
    let is_plain = select.filter.matches_all() && select.offset > 0;
    let from = is_plain.then(|| Position(log.tail.0.saturating_add(std::mem::take(&mut select.offset))));
    let selection = Selection::new(&log, Some(select));
    let (log, query) = (catalog::exactly(&log), selection.index_query());
    let scan =
        call.scan(ScanRequest { log, query, from, limit: None, direction: Direction::Forwards }).await?;
    let pages = selection.of(pages::scan(call.local().clone(), scan)).map_err(error::status);
    Ok(pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed())
}

pub(super) async fn explain(call: &Call, query: Query) -> Result<Response<QueryExplanation>, Failure> {
    let plan = prepare(call, query).await?.0.explain();
    let plan = &plan[..plan.floor_char_boundary(PLAN_BYTES)];
    let mut response = Response::new(QueryExplanation {});
    response.metadata_mut().insert_bin(PLAN_HEADER, MetadataValue::from_bytes(plan.as_bytes()));
    Ok(response)
}
