//! Reads: the matching events as of one moment.
//!
//! The first response fixes the head and the log's id. If the stream then breaks, the read goes on from
//! the next position on another node, and drops what was appended after that head.

use std::convert::identity;
use std::sync::Arc;

use prost::Message;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{ReadRequest, ReadResponse, read_answer};
use tokio::time::timeout_at;
use tonic::{Status, Streaming};

use super::error::Failure;
use super::nodes::{Link, Nodes};
use super::retry::{Effect, Tries};
use super::{Client, Code, Error, LogUid, Position, Query, ReadFilter, StoredEvent, StoredRef, id_bytes};
use crate::wire::blocks::Received;
use crate::wire::{FIRST_PAGE_EVENTS, Wire};

/// Room for a batch that ends in the largest event that a node can be set to accept.
pub(super) const RESPONSE_BYTES: usize = 256 << 20;

/// What to read. The default is every event, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Read {
    /// The events wanted.
    pub query: Query,
    /// Narrows them by their time or their contents. It needs cluster version 2.
    pub filter: ReadFilter,
    /// Inclusive. `None` means the tail, or the newest event when reading backwards.
    pub from: Option<Position>,
    /// The most events to return.
    pub limit: Option<u64>,
    /// Newest first.
    pub backwards: bool,
    /// Fails the read unless the name still means this log.
    pub log_id: Option<LogUid>,
}

impl Read {
    fn may_be_small(&self) -> bool {
        self.filter.is_empty()
            && (!self.query.matches_all()
                || self.limit.is_some_and(|limit| limit <= FIRST_PAGE_EVENTS as u64))
    }
}

impl From<Query> for Read {
    fn from(query: Query) -> Self {
        Self { query, ..Self::default() }
    }
}

/// All that a read found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The matching events.
    pub events: Vec<StoredEvent>,
    /// The log's head at the moment of the read: the `since` for a condition.
    pub head: Position,
    /// `None` while the log `default` has not been written.
    pub log_id: Option<LogUid>,
}

/// A read in progress, which holds one batch at a time.
pub struct Reader {
    nodes: Arc<Nodes>,
    log: String,
    /// What is still to be fetched.
    rest: Read,
    for_decision: bool,
    head: Position,
    /// Fetched and not yet handed over.
    batch: Received,
    stream: Option<(Streaming<ReadResponse>, Arc<Link>)>,
    finished: bool,
}

impl Client {
    /// Starts a read. The time-out applies to each batch.
    pub async fn read(&self, log: &str, read: impl Into<Read>) -> Result<Reader, Error> {
        self.start_read(log, read.into(), false).await
    }

    /// As [`Client::read`], for a read that a condition will rest on. If it reaches back to the start of a
    /// trimmed log, it fails with `Trimmed`, unless the log's admin has declared that trimmed events no longer count.
    pub async fn read_for_decision(&self, log: &str, read: impl Into<Read>) -> Result<Reader, Error> {
        self.start_read(log, read.into(), true).await
    }

    async fn start_read(&self, log: &str, rest: Read, for_decision: bool) -> Result<Reader, Error> {
        if !rest.filter.is_empty() {
            self.require_version_2("a filter").await?;
        }
        let mut reader = Reader {
            nodes: self.nodes.clone(),
            log: log.to_owned(),
            rest,
            for_decision,
            head: Position(0),
            batch: Received::default(),
            stream: None,
            finished: false,
        };
        let (first, events) = reader.reopen(&mut Tries::new(&self.nodes, Effect::Read)).await?;
        reader.head = Position(first.head);
        reader.rest.log_id = LogUid::from_bytes(&first.log_id);
        if reader.rest.backwards {
            let newest = Position(first.head.saturating_sub(1));
            reader.rest.from = Some(reader.rest.from.map_or(newest, |from| from.min(newest)));
        }
        reader.accept(events, first.next);
        Ok(reader)
    }

    /// Reads all matching events into memory.
    pub async fn read_all(&self, log: &str, read: impl Into<Read>) -> Result<Selection, Error> {
        self.read(log, read).await?.all().await
    }
}

impl Reader {
    /// Reads all that is left into memory.
    pub async fn all(mut self) -> Result<Selection, Error> {
        let mut events = self.next().await?.unwrap_or_default();
        while let Some(batch) = self.next().await? {
            events.extend(batch);
        }
        Ok(Selection { events, head: self.head(), log_id: self.log_id() })
    }

    /// The log's head at the moment of the read: the `since` for a condition.
    pub fn head(&self) -> Position {
        self.head
    }

    /// `None` while the log `default` has not been written.
    pub fn log_id(&self) -> Option<LogUid> {
        self.rest.log_id
    }

    /// The next events, at least one, or `None` at the end. Nothing is lost if it fails or is cancelled.
    pub async fn next(&mut self) -> Result<Option<Vec<StoredEvent>>, Error> {
        self.take_batch(|batch| batch.map(identity)).await
    }

    /// As [`Reader::next`], but shows `visit` each event where it lies in the response, which saves copying it. False at
    /// the end.
    pub async fn visit_next(&mut self, visit: impl FnMut(&StoredRef)) -> Result<bool, Error> {
        Ok(self.take_batch(|batch| batch.visit(visit)).await?.is_some())
    }

    async fn take_batch<T>(
        &mut self,
        decode: impl FnOnce(&Received) -> Result<T, Status>,
    ) -> Result<Option<T>, Error> {
        let nodes = self.nodes.clone();
        let mut tries = Tries::new(&nodes, Effect::Read);
        while self.batch.last().is_none() {
            let Some((stream, link)) = &mut self.stream else {
                if self.finished {
                    return Ok(None);
                }
                let (first, events) = self.reopen(&mut tries).await?;
                self.accept(events, first.next);
                continue;
            };
            // The end is awaited even after the last event, since dropping a stream early costs a reset.
            let open = |response: ReadResponse| received(&response).map(|events| (events, response.next));
            let next = async { stream.message().await?.map(open).transpose() };
            let failure = match timeout_at(tries.wait_until(), next).await {
                Ok(Ok(Some((events, next)))) => {
                    self.accept(events, next);
                    tries = Tries::new(&nodes, Effect::Read);
                    continue;
                }
                Ok(Ok(None)) => None,
                Ok(Err(status)) => Some(Failure::from(status)),
                Err(_) => Some(Failure::Silent),
            };
            let link = link.clone();
            self.stream = None;
            match failure {
                Some(failure) if !self.finished => tries.recover(&link, failure).await?,
                _ => self.finished = true,
            }
        }
        let decoded =
            decode(&self.batch).map_err(|status| Error::refused(Code::Damaged, status.message()))?;
        self.batch = Received::default();
        Ok(Some(decoded))
    }

    async fn reopen(&mut self, tries: &mut Tries) -> Result<(ReadResponse, Received), Error> {
        let (log, rest, for_decision) = (&self.log, &self.rest, self.for_decision);
        // A node of release 0.1 knows nothing of decisions, but it too refuses position 0 once that is trimmed.
        let from = rest.from.or((for_decision && !rest.backwards).then_some(Position(0)));
        let request = || ReadRequest {
            log: log.clone(),
            log_id: id_bytes(rest.log_id),
            query: Some(rest.query.clone().into_wire()),
            from: from.map(|from| from.0),
            limit: rest.limit,
            backwards: rest.backwards,
            filter: (!rest.filter.is_empty()).then(|| rest.filter.clone().into_wire()),
            for_decision,
            in_blocks: true,
        };
        let opening = tries.run(|attempt| async move {
            if rest.may_be_small()
                && let Ok(answer) = attempt.shortcuts.reads.ask(&attempt, request().encode_to_vec()).await
                && let Some(read_answer::Answer::Response(whole)) = answer.answer
            {
                return Ok((received(&whole)?, None, whole));
            }
            let mut events = EventsClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES);
            let mut stream = Box::pin(events.read(attempt.stream_request(request()))).await?.into_inner();
            let first =
                stream.message().await?.ok_or_else(|| Status::internal("the read had no response"))?;
            Ok((received(&first)?, Some(stream), first))
        });
        let ((events, stream, first), link) = opening.await?;
        self.finished = stream.is_none();
        self.stream = stream.map(|stream| (stream, link));
        Ok((first, events))
    }

    /// `next` is how far a filter has got, which may be well past the last of `events`.
    fn accept(&mut self, events: Received, next: Option<u64>) {
        self.batch = events;
        if self.batch.last().is_some_and(|last| last >= self.head) {
            self.batch.cut(self.head);
            self.finished = true;
            self.stream = None;
        }
        if let Some(limit) = &mut self.rest.limit {
            *limit = limit.saturating_sub(self.batch.count() as u64);
        }
        if let Some(last) = self.batch.last() {
            self.rest.from =
                if self.rest.backwards { last.0.checked_sub(1).map(Position) } else { Some(last.next()) };
            self.finished |= self.rest.from.is_none();
        }
        self.rest.from = next.map(Position).or(self.rest.from);
        self.finished |= self.rest.limit == Some(0) || self.head == Position(0);
    }
}

fn received(response: &ReadResponse) -> Result<Received, Status> {
    Received::new(&response.events, response.blocks.clone())
}
