//! A call in progress, which Python blocks on or polls.
//!
//! Its result goes straight to whoever polled it, and abandoning it drops the future. So an interrupt or a
//! cancelled task has the effect that cancelling has in Rust: a stream loses nothing.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use quorlog_net::client::Error;
use tokio::time::timeout;

use crate::engine::Engine;
use crate::values::raise;

/// How long a blocked call goes without letting Python handle signals.
const SIGNAL_PAUSE: Duration = Duration::from_millis(50);

/// A result that has yet to become a Python value.
type Finished = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen)]
pub struct Call {
    future: Mutex<Option<BoxFuture<'static, Finished>>>,
    engine: Arc<Engine>,
}

impl Call {
    pub fn new<T>(
        engine: &Arc<Engine>,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let future =
            future.map(|result| -> Finished { Box::new(|py| result.map_err(raise)?.into_py_any(py)) });
        Self { future: Mutex::new(Some(future.boxed())), engine: engine.clone() }
    }

    fn take(&self) -> PyResult<BoxFuture<'static, Finished>> {
        self.future.lock().take().ok_or_else(|| PyRuntimeError::new_err("the call has ended"))
    }
}

#[pymethods]
impl Call {
    /// Blocks until the result is there. A signal's exception abandons the call.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let (runtime, mut future) = (self.engine.runtime()?, self.take()?);
        let mut finished = {
            let _entered = runtime.enter();
            (&mut future).now_or_never()
        };
        loop {
            if let Some(finished) = finished {
                return finished(py);
            }
            py.check_signals()?;
            finished =
                py.detach(|| runtime.block_on(async { timeout(SIGNAL_PAUSE, &mut future).await.ok() }));
        }
    }

    /// The result in a tuple, or else `None`, and `bell` then rings with `key` when the call can go on.
    fn poll(&self, py: Python<'_>, bell: &Bell, key: usize) -> PyResult<Option<(Py<PyAny>,)>> {
        let (runtime, mut future) = (self.engine.runtime()?, self.take()?);
        let waker = Waker::from(Arc::new(Ringer { rung: bell.rung.clone(), key }));
        let polled = {
            let _entered = runtime.enter();
            future.poll_unpin(&mut Context::from_waker(&waker))
        };
        let Poll::Ready(finished) = polled else {
            *self.future.lock() = Some(future);
            return Ok(None);
        };
        finished(py).map(|result| Some((result,)))
    }

    fn abandon(&self) {
        drop(self.take());
    }
}

/// Tells an event loop which calls can go on. Its descriptor is readable while there are any.
#[pyclass(frozen)]
pub struct Bell {
    rung: Arc<Rung>,
}

/// It owns both ends of the socket, so that no late wake-up writes to a closed one.
struct Rung {
    keys: Mutex<Vec<usize>>,
    reading: UnixStream,
    writing: UnixStream,
}

struct Ringer {
    rung: Arc<Rung>,
    key: usize,
}

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        let mut keys = self.rung.keys.lock();
        if keys.is_empty() {
            (&self.rung.writing).write_all(&[0]).expect("the socket is empty while there are no keys");
        }
        keys.push(self.key);
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reading, writing) = UnixStream::pair()?;
        reading.set_nonblocking(true)?;
        Ok(Self { rung: Arc::new(Rung { keys: Mutex::default(), reading, writing }) })
    }

    fn fileno(&self) -> RawFd {
        self.rung.reading.as_raw_fd()
    }

    /// The keys that it has rung with since the last time.
    fn take(&self) -> PyResult<Vec<usize>> {
        let mut keys = self.rung.keys.lock();
        if !keys.is_empty() {
            (&self.rung.reading).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut keys))
    }
}
