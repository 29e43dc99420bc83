//! Groups and their consumers.

use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use quorlog_net::client::groups::{
    self, Ack, Delivery, Guarantee, Kind, LanePolicy, Ordered, Settings, Shared,
};
use quorlog_net::client::{Error, Position, Timestamp};

use crate::call::Call;
use crate::stream::{Source, Stream};
use crate::values::Event;

/// An `Ordered` or a `Shared`, from the tuple of its `_parts`.
pub struct GroupSettings(pub Settings);

impl FromPyObject<'_, '_> for GroupSettings {
    type Error = PyErr;

    fn extract(settings: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (filter, choice, keys, count, timeout_ms): (String, String, Vec<String>, u32, Option<u64>) =
            settings.extract()?;
        let ordered = |policy| {
            let stall_timeout_ms = timeout_ms.unwrap_or(Ordered::STALL_TIMEOUT_MS);
            Kind::Ordered(Ordered { stall_timeout_ms, ..Ordered::new(count, policy) })
        };
        let shared = |guarantee| {
            let delivery_timeout_ms = timeout_ms.unwrap_or(Shared::default().delivery_timeout_ms);
            Kind::Shared(Shared {
                guarantee,
                delivery_timeout_ms,
                max_deliveries: count,
                ..Shared::default()
            })
        };
        let mut settings = Settings::new(match &*choice {
            "lanes by routing-key" => ordered(LanePolicy::ByRoutingKey),
            "lanes by position" => ordered(LanePolicy::ByPosition),
            "lanes by single" => ordered(LanePolicy::Single),
            "lanes by tag" if !keys.is_empty() => ordered(LanePolicy::ByTags(keys)),
            "lanes by metadata" if !keys.is_empty() => ordered(LanePolicy::ByMetadata(keys)),
            "at-least-once" => shared(Guarantee::AtLeastOnce),
            "one-at-a-time" => shared(Guarantee::OneAtATime),
            "at-most-once" => shared(Guarantee::AtMostOnce),
            _ => {
                return Err(PyValueError::new_err(format!(
                    "a group cannot be {choice:?}: lane_by is routing-key, position, single, tag:KEY or metadata:KEY, \
                     and guarantee is at-least-once, one-at-a-time or at-most-once"
                )));
            }
        });
        settings.filter.text = filter;
        Ok(Self(settings))
    }
}

/// Where a group starts, from a word and a number.
pub struct Start(pub groups::Start);

impl FromPyObject<'_, '_> for Start {
    type Error = PyErr;

    fn extract(start: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (word, number): (String, Bound<'_, PyAny>) = start.extract()?;
        Ok(Self(match &*word {
            "tail" => groups::Start::Tail,
            "head" => groups::Start::Head,
            "position" => groups::Start::At(Position(number.extract()?)),
            "time" => groups::Start::Time(Timestamp(number.extract()?)),
            _ => {
                return Err(PyValueError::new_err("a start is \"tail\", \"head\", a position or a datetime"));
            }
        }))
    }
}

/// The fields of a `GroupInfo`.
pub fn described(info: groups::GroupInfo) -> (String, u64, u64, Duration, u64, Vec<String>) {
    let members = info.members.into_iter().map(|member| member.client).collect();
    (info.name, info.next.0, info.lag_events, info.lag, info.parked, members)
}

/// What names the deliveries of one batch in an ack or a nack.
#[pyclass(frozen)]
pub struct Batch(groups::Batch);

impl Batch {
    fn delivery(&self, index: usize) -> PyResult<&Delivery> {
        self.0.deliveries.get(index).ok_or_else(|| PyIndexError::new_err("the batch has no such delivery"))
    }
}

/// An ack, from a [`Batch`] and the start and the end of some of its deliveries.
pub struct Acked(pub Ack);

impl FromPyObject<'_, '_> for Acked {
    type Error = PyErr;

    fn extract(receipt: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (batch, start, end): (Bound<'_, Batch>, usize, usize) = receipt.extract()?;
        let batch = batch.get();
        let deliveries: PyResult<Vec<_>> = (start..end).map(|index| batch.delivery(index)).collect();
        Ok(Self(batch.0.ack_of(deliveries?)))
    }
}

/// An event with its position, its commit time, its lane, its attempt, and whether it is a replay.
type Delivered = (Event, u64, i64, u32, u32, bool);

impl Source for groups::Consumer {
    type Batch = (Batch, Vec<Delivered>);

    fn is_endless(&self) -> bool {
        true
    }

    async fn next(&mut self) -> Result<Option<Self::Batch>, Error> {
        let Some(mut batch) = groups::Consumer::next(self).await? else { return Ok(None) };
        let delivered =
            batch.deliveries.iter_mut().map(|Delivery { stored, lane, attempt, replay, .. }| {
                (
                    Event(std::mem::take(&mut stored.event)),
                    stored.position.0,
                    stored.committed.0,
                    *lane,
                    *attempt,
                    *replay,
                )
            });
        let delivered = delivered.collect();
        Ok(Some((Batch(batch), delivered)))
    }
}

#[pyclass(frozen)]
pub struct Consumer(pub Arc<Stream<groups::Consumer>>);

impl Consumer {
    /// Its result is whether the consumer was still open.
    fn tell(&self, tell: impl FnOnce(&groups::Consumer) + Send + 'static) -> Call {
        let stream = self.0.clone();
        Call::new(&self.0.engine, async move { Ok(stream.borrow().await.as_ref().map(tell).is_some()) })
    }
}

#[pymethods]
impl Consumer {
    fn next(&self, patience: Option<Duration>) -> Call {
        self.0.next(patience)
    }

    fn ack(&self, ack: Acked) -> Call {
        self.tell(|consumer| consumer.ack(ack.0))
    }

    fn nack(&self, batch: &Batch, index: usize, error: String) -> PyResult<Call> {
        let delivery = batch.delivery(index)?.clone();
        Ok(self.tell(move |consumer| consumer.nack(&delivery, error)))
    }

    /// Leaves the group, and if it `waits`, does so until the last acks are stored.
    fn close(&self, waits: bool) -> Call {
        let stream = self.0.clone();
        Call::new(&self.0.engine, async move {
            let consumer = stream.borrow().await.take();
            match consumer {
                Some(consumer) if waits => consumer.close().await,
                _ => Ok(()),
            }
        })
    }
}
