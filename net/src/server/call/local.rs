//! The part of the server that needs no rights.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use quorlog_core::Signal;
use quorlog_core::failure::{Failure, Refusal};
use quorlog_core::limits::Limits;
use quorlog_core::node::{Config, Health};

use super::reading::{Lent, Reader};
use crate::server::account::{Account, Borrower, Owner, Room, Share, offloaded};
use crate::server::buses::SharedBuses;
use crate::server::driver::{Handle, Meters, Watcher};
use crate::server::farewell::Farewell;
use crate::server::host::Host;

/// This server, as a door sees it: its settings, health, clocks and threads. It can neither read nor change
/// what is stored. For that, a door makes a [`super::Call`] from it.
#[derive(Clone)]
pub struct Local(pub(super) Handle, pub(super) SharedBuses, Farewell);

impl Local {
    pub fn new(handle: Handle, buses: SharedBuses, farewell: Farewell) -> Self {
        Self(handle, buses, farewell)
    }

    /// See [`Farewell::request`].
    pub fn farewell(&self) -> impl Future<Output = ()> + use<> {
        self.2.request()
    }

    /// See [`Farewell::presence`].
    pub(super) fn presence(&self) -> impl Send + use<> {
        self.2.presence()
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

    /// The rows in a page, for a request that has asked for `limit`, or with 0 for the `usual` number.
    pub fn page_rows(&self, limit: u32, usual: usize) -> usize {
        let most = self.host().size(usual);
        if limit == 0 { most } else { most.min(limit as usize) }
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
    pub async fn reserve(&self, share: &Arc<Share>, owner: &Owner, bytes: usize) -> Result<Room, Refusal> {
        self.0.reserve(share, owner, bytes).await
    }

    /// See [`Handle::account`].
    pub fn account(&self) -> &Arc<Account> {
        self.0.account()
    }

    /// A reader for the current call.
    pub fn reader(&self) -> Reader {
        Reader::new(self.0.clone())
    }

    /// As [`Local::blocking`], for a result that may be large. Its room is held until the response has sent it.
    pub async fn fetch<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Failure> + Clone + Send + 'static,
        size: fn(&T) -> usize,
    ) -> Result<T, Failure> {
        let Lent(value, room) = self.reader().fetch(read, size).await?;
        if let Some(borrower) = Borrower::current() {
            borrower.keep(room);
        }
        Ok(value)
    }

    /// `task` as a part of the current call, for a door to spawn. It leaves the runtime's threads when the call does.
    pub fn part_of_call<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, T> {
        match Borrower::current() {
            Some(borrower) => offloaded(self.host().clone(), borrower, task).boxed(),
            None => task.boxed(),
        }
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
