//! Reads and subscriptions.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use quorlog_net::client::{Error, Position, ReadFilter, Reader, Subscribe, Subscription, Timestamp};

use crate::call::Call;
use crate::stream::{Source, Stream};
use crate::values::{LogId, Query, Stored, stored};

/// The events that a read or a subscription wants, from the tuple that `_wanted` makes.
pub struct Wanted(pub Subscribe);

impl FromPyObject<'_, '_> for Wanted {
    type Error = PyErr;

    fn extract(wanted: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        type Parts = (Query, Option<u64>, Option<LogId>, String, Option<i64>, Option<i64>);
        let (Query(query), from, log_id, expression, since, until): Parts = wanted.extract()?;
        let filter = ReadFilter { expression, since: since.map(Timestamp), until: until.map(Timestamp) };
        Ok(Self(Subscribe { query, filter, from: from.map(Position), log_id: log_id.map(|id| id.0) }))
    }
}

pub enum Reading {
    Read(Box<Reader>),
    Subscription(Box<Subscription>),
}

impl Source for Reading {
    type Batch = Vec<Stored>;

    fn is_endless(&self) -> bool {
        matches!(self, Self::Subscription(_))
    }

    async fn next(&mut self) -> Result<Option<Vec<Stored>>, Error> {
        match self {
            Self::Read(reader) => Ok(reader.next().await?.map(stored)),
            Self::Subscription(subscription) => Ok(Some(stored(subscription.next().await?))),
        }
    }
}

/// The events of a read or of a subscription.
#[pyclass(frozen)]
pub struct Events(pub Arc<Stream<Reading>>);

#[pymethods]
impl Events {
    fn next(&self, patience: Option<Duration>) -> Call {
        self.0.next(patience)
    }

    fn close(&self) -> Call {
        let stream = self.0.clone();
        Call::new(&self.0.engine, async move {
            *stream.borrow().await = None;
            Ok(())
        })
    }
}
