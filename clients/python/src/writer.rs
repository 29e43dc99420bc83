//! Ordered, pipelined appends.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::Shared;
use pyo3::prelude::*;
use quorlog_net::client::{self, Pending, Resume};
use tokio::sync::Mutex;

use crate::call::Call;
use crate::engine::Engine;
use crate::values::{Event, Request, appended, raise};

#[pyclass(frozen)]
pub struct Writer {
    writer: Arc<Mutex<client::Writer>>,
    resume: parking_lot::Mutex<Resume>,
    #[pyo3(get)]
    stored_events: u64,
    engine: Arc<Engine>,
}

impl Writer {
    pub fn new(engine: Arc<Engine>, writer: client::Writer) -> Self {
        let (resume, stored_events) = (writer.resume().into(), writer.stored_events());
        Self { writer: Arc::new(Mutex::new(writer)), resume, stored_events, engine }
    }
}

#[pymethods]
impl Writer {
    /// Its result is an [`Answer`], once the append has room.
    fn send(&self, request: Request) -> Call {
        let (writer, engine) = (self.writer.clone(), self.engine.clone());
        Call::new(&self.engine, async move {
            let pending = writer.lock().await.send(request.0).await?;
            Ok(Answer { pending: pending.shared(), engine })
        })
    }

    /// Takes the input's next event as one that the session has stored. `None` is the end of the input.
    fn skip(&self, event: Option<Event>) -> PyResult<()> {
        let checked = match event {
            Some(Event(event)) => self.resume.lock().skip(&mut vec![event]),
            None => self.resume.lock().finish(),
        };
        checked.map_err(|other| raise(other.into()))
    }
}

/// The answer to one append, which may be asked for many times.
#[pyclass(frozen)]
pub struct Answer {
    pending: Shared<Pending>,
    engine: Arc<Engine>,
}

#[pymethods]
impl Answer {
    fn call(&self) -> Call {
        Call::new(&self.engine, self.pending.clone().map(|answer| answer.map(appended)))
    }
}
