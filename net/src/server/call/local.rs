//! The part of the server that needs no rights.

use std::sync::Arc;

use quorlog_core::Signal;
use quorlog_core::failure::Refusal;
use quorlog_core::limits::Limits;
use quorlog_core::node::{Config, Health};

use crate::server::driver::{Handle, Meters, Room, Watcher};
use crate::server::host::Host;

/// This server, as a door sees it: its settings, health, clocks and threads. It can neither read nor change
/// what is stored. For that, a door makes a [`super::Call`] from it.
#[derive(Clone)]
pub struct Local(pub(super) Handle);

impl Local {
    pub fn new(handle: Handle) -> Self {
        Self(handle)
    }

    /// See [`Handle::config`].
    pub fn config(&self) -> &Config {
        self.0.config()
    }

    /// See [`Handle::is_open`].
    pub fn is_open(&self) -> bool {
        self.0.is_open()
    }

    /// See [`Handle::limits`].
    pub fn limits(&self) -> &Limits {
        self.0.limits()
    }

    /// See [`Handle::message_bytes`].
    pub fn message_bytes(&self) -> usize {
        self.0.message_bytes()
    }

    /// See [`Handle::meters`].
    pub fn meters(&self) -> &Meters {
        self.0.meters()
    }

    /// See [`Handle::host`].
    pub fn host(&self) -> &Arc<dyn Host> {
        self.0.host()
    }

    /// See [`Handle::watch`].
    pub fn watch(&self, signals: Vec<Signal>) -> Watcher {
        self.0.watch(signals)
    }

    /// See [`Handle::blocking`].
    pub async fn blocking<T: Send + 'static>(&self, read: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.blocking(read).await
    }

    /// See [`Handle::together`].
    pub async fn together<T: Send + 'static>(
        &self,
        reads: Vec<impl FnOnce() -> T + Send + 'static>,
    ) -> Vec<T> {
        self.0.together(reads).await
    }

    /// See [`Handle::reserve`].
    pub async fn reserve(&self, bytes: usize) -> Result<Room, Refusal> {
        self.0.reserve(bytes).await
    }

    /// See [`Handle::health`].
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// See [`Handle::until_health`].
    pub async fn until_health(&self, wanted: impl Fn(&Health) -> bool) -> Health {
        self.0.until_health(wanted).await
    }

    /// See [`Handle::dismissal`].
    pub async fn dismissal(&self) -> Refusal {
        self.0.dismissal().await
    }

    /// See [`Handle::check_not_dismissing`].
    pub fn check_not_dismissing(&self) -> Result<(), Refusal> {
        self.0.check_not_dismissing()
    }
}
