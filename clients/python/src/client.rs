//! The client's calls.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use quorlog_net::client::groups::{Consume, Guarantee, Kind, Shared};
use quorlog_net::client::timers::TimerState;
use quorlog_net::client::{self, Config, Decided, Error, Read, Subscribe, Timestamp, WriterOptions};

use crate::call::Call;
use crate::engine::Engine;
use crate::groups::{Consumer, GroupSettings, Start, described};
use crate::reads::{Events, Reading, Wanted};
use crate::stream::Stream;
use crate::timers::{Timer, TimerInfo};
use crate::values::{LogId, LogInfo, Query, Request, appended, stored};
use crate::writer::Writer;

#[pyclass(frozen)]
pub struct Client {
    config: Config,
    /// `None` once it is closed.
    engine: Mutex<Option<Arc<Engine>>>,
}

impl Client {
    /// After a fork the child gets one of its own, so a client that a server made before it forked goes on working.
    fn engine(&self) -> PyResult<Arc<Engine>> {
        let engine =
            self.engine.lock().clone().ok_or_else(|| PyRuntimeError::new_err("the client is closed"))?;
        if !engine.is_inherited() {
            return Ok(engine);
        }
        let own = Arc::new(Engine::start(self.config.clone())?);
        *self.engine.lock() = Some(own.clone());
        Ok(own)
    }

    fn call<T, Answer>(&self, call: impl FnOnce(Arc<Engine>) -> Answer) -> PyResult<Call>
    where
        Answer: Future<Output = Result<T, Error>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let engine = self.engine()?;
        Ok(Call::new(&engine, call(engine.clone())))
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        addresses: Vec<String>,
        token: Option<String>,
        tls_ca: Option<PathBuf>,
        timeout: Duration,
        patience: Duration,
        append_bytes: usize,
    ) -> PyResult<Self> {
        let mut config =
            Config::new(addresses).timeout(timeout).patience(patience).append_bytes(append_bytes);
        if let Some(token) = token {
            config = config.token(token);
        }
        if let Some(authorities) = tls_ca {
            config = config.tls(&authorities)?;
        }
        Ok(Self { engine: Mutex::new(Some(Arc::new(Engine::start(config.clone())?))), config })
    }

    fn close(&self) {
        let engine = self.engine.lock().take();
        engine.iter().filter(|engine| !engine.is_inherited()).for_each(|engine| engine.close());
    }

    fn append(&self, log: String, request: Request) -> PyResult<Call> {
        self.call(|engine| async move { engine.client().append(&log, request.0).await.map(appended) })
    }

    fn writer(&self, log: String, session: Option<String>, chained: bool) -> PyResult<Call> {
        self.call(|engine| async move {
            let writer = engine.client().writer(&log, WriterOptions { session, chained }).await?;
            Ok(Writer::new(engine, writer))
        })
    }

    fn decision(&self, log: &str, query: Query) -> PyResult<Decision> {
        let engine = self.engine()?;
        Ok(Decision { decision: Arc::new(engine.client().decision(log, query.0).into()), engine })
    }

    fn read(
        &self,
        log: String,
        wanted: Wanted,
        limit: Option<u64>,
        backwards: bool,
        for_decision: bool,
    ) -> PyResult<Call> {
        let Wanted(Subscribe { query, filter, from, log_id }) = wanted;
        let read = Read { query, filter, from, limit, backwards, log_id };
        self.call(|engine| async move {
            let client = engine.client();
            let reader = if for_decision {
                client.read_for_decision(&log, read).await
            } else {
                client.read(&log, read).await
            }?;
            let (head, log_id) = (reader.head().0, reader.log_id().map(LogId));
            Ok((Events(Stream::new(engine, Reading::Read(reader.into()))), head, log_id))
        })
    }

    fn subscribe(&self, log: String, wanted: Wanted) -> PyResult<Call> {
        self.call(|engine| async move {
            let subscription = engine.client().subscribe(&log, wanted.0).await?;
            let log_id = subscription.rest().log_id.map(LogId);
            Ok((Events(Stream::new(engine, Reading::Subscription(subscription.into()))), log_id))
        })
    }

    fn consume(
        &self,
        log: String,
        group: String,
        create: (GroupSettings, Start),
        name: String,
        prefetch: u32,
    ) -> PyResult<Call> {
        let create = Some((create.0.0, create.1.0));
        let consume = Consume { client: name, create, prefetch, ..Consume::default() };
        self.call(|engine| async move {
            let consumer = engine.client().consume(&log, &group, consume).await?;
            let kind = &consumer.group().settings.kind;
            let takes_acks = !matches!(kind, Kind::Shared(Shared { guarantee: Guarantee::AtMostOnce, .. }));
            Ok((Consumer(Stream::new(engine, consumer)), takes_acks))
        })
    }

    fn create_group(
        &self,
        log: String,
        group: String,
        settings: GroupSettings,
        start: Start,
    ) -> PyResult<Call> {
        self.call(|engine| async move {
            engine.client().create_group(&log, &group, settings.0, start.0).await.map(described)
        })
    }

    fn group(&self, log: String, group: String) -> PyResult<Call> {
        self.call(|engine| async move { engine.client().group(&log, &group).await.map(described) })
    }

    fn reset_group(&self, log: String, group: String, start: Start) -> PyResult<Call> {
        self.call(
            |engine| async move { engine.client().reset_group(&log, &group, start.0).await.map(described) },
        )
    }

    fn delete_group(&self, log: String, group: String) -> PyResult<Call> {
        self.call(|engine| async move { engine.client().delete_group(&log, &group).await })
    }

    fn schedule(&self, log: String, timer: Timer, id: Option<String>) -> PyResult<Call> {
        self.call(|engine| async move { Ok(engine.client().create_timer(&log, timer.0, id).await?.token) })
    }

    fn reschedule(&self, log: String, timer: String, due_ms: i64) -> PyResult<Call> {
        self.call(|engine| async move {
            Ok(engine.client().reschedule(&log, &timer, Timestamp(due_ms), None).await?.token)
        })
    }

    fn cancel_timer(&self, log: String, timer: String) -> PyResult<Call> {
        self.call(|engine| async move {
            Ok(engine.client().cancel_timer(&log, &timer).await? == TimerState::Cancelled)
        })
    }

    fn timer(&self, log: String, timer: String) -> PyResult<Call> {
        self.call(|engine| async move { engine.client().timer(&log, &timer).await.map(TimerInfo::from) })
    }

    fn timers(&self, log: String, cursor: Option<String>) -> PyResult<Call> {
        self.call(|engine| async move {
            let page = engine.client().timers(&log, cursor.as_deref()).await?;
            Ok((Vec::from_iter(page.timers.into_iter().map(TimerInfo::from)), page.next))
        })
    }

    fn create_log(&self, log: String) -> PyResult<Call> {
        self.call(|engine| async move { engine.client().create_log(&log).await.map(LogInfo) })
    }

    fn log(&self, log: String) -> PyResult<Call> {
        self.call(|engine| async move { engine.client().log(&log).await.map(LogInfo) })
    }

    fn logs(&self, prefix: String) -> PyResult<Call> {
        self.call(|engine| async move {
            Ok(Vec::from_iter(engine.client().logs(&prefix).await?.into_iter().map(LogInfo)))
        })
    }

    fn destroy_log(&self, log: String) -> PyResult<Call> {
        self.call(|engine| async move { engine.client().destroy_log(&log).await })
    }
}

/// One `decide`. Python calls the user's function between the steps.
#[pyclass(frozen)]
pub struct Decision {
    decision: Arc<tokio::sync::Mutex<client::Decision>>,
    engine: Arc<Engine>,
}

#[pymethods]
impl Decision {
    fn read(&self) -> Call {
        let decision = self.decision.clone();
        Call::new(&self.engine, async move { decision.lock().await.read().await.map(stored) })
    }

    /// Its result is whether the decision is done, and what it has appended.
    fn store(&self, request: Request) -> Call {
        let decision = self.decision.clone();
        Call::new(&self.engine, async move {
            Ok(match decision.lock().await.store(request.0).await? {
                Decided::Done(done) => (true, done.map(appended)),
                Decided::Outdated => (false, None),
            })
        })
    }
}
