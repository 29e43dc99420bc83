//! Reads and subscriptions.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use quorlog_net::client::{Error, Reader, Subscription};

use crate::call::Call;
use crate::stream::{Source, Stream};
use crate::values::{Stored, stored};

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
