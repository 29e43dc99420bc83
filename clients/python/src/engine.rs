//! A Rust client with the runtime that it runs on.

use std::mem::ManuallyDrop;
use std::process;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use quorlog_net::client::{Client, Config};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::values::raise;

/// It lasts while any call or stream of its client does.
pub struct Engine {
    parts: ManuallyDrop<Option<(Client, Runtime)>>,
    /// A child of `fork` has none of the runtime's threads, and shares its sockets with the parent.
    process: u32,
    /// It has no permits, so closing it is what wakes those who wait.
    open: Semaphore,
}

impl Engine {
    pub fn start(config: Config) -> PyResult<Self> {
        let client = Client::new(config).map_err(raise)?;
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("quorlog").enable_all().build()?;
        Ok(Self {
            parts: ManuallyDrop::new(Some((client, runtime))),
            process: process::id(),
            open: Semaphore::new(0),
        })
    }

    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    pub fn client(&self) -> &Client {
        &self.parts.as_ref().expect("only a drop takes the parts").0
    }

    pub fn runtime(&self) -> PyResult<&Runtime> {
        if self.is_inherited() {
            return Err(PyRuntimeError::new_err(
                "this was opened before a fork; open it again in this process",
            ));
        }
        Ok(&self.parts.as_ref().expect("only a drop takes the parts").1)
    }

    pub fn close(&self) {
        self.open.close();
    }

    pub async fn until_closed(&self) {
        drop(self.open.acquire().await);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // In a child, dropping the parts would take the parent's sockets out of the poller that they share.
        if !self.is_inherited()
            && let Some((_, runtime)) = self.parts.take()
        {
            runtime.shutdown_background();
        }
    }
}
