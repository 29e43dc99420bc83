//! The start of a graceful stop: clients that can move to another node do so while this one still serves them.
//!
//! 1. The node says that it is not ready, so nobody new comes.
//! 2. Its handlers get no more work, and finish what they have. A connector that is choosing a node fails any call
//!    that begins just then, so a busy handler would fail its command.
//! 3. The clients are asked to reconnect. They begin new calls elsewhere, and their open ones end here.
//! 4. The streams that remain are ended. Members of groups write their last acks and leave, before the node refuses writes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use quorlog_core::buses::Buses;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::server::account::{Borrower, Connection};
use crate::server::buses::SharedBuses;
use crate::server::driver::Handle;

/// How long handlers have to finish, before they are asked to reconnect anyway.
const HANDLER_TIME: Duration = Duration::from_secs(1);
/// How long Axon's connector then keeps its old connection for open calls.
const CALL_TIME: Duration = Duration::from_secs(5);
/// How long members of groups have to leave. They need a few commits, which a node without a majority never gets.
const MEMBER_TIME: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Clones are the same.
#[derive(Clone, Default)]
pub struct Farewell(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Whether clients should reconnect. Each that can be asked holds a receiver, until it has been.
    has_begun: watch::Sender<bool>,
    /// The connections of those that have been asked.
    leaving: Mutex<Vec<Weak<Connection>>>,
    /// See [`Farewell::presence`].
    members: Arc<()>,
}

impl Farewell {
    /// Waits until the client of the current call should be asked to reconnect. The node then serves on until that
    /// client has closed its connection.
    pub fn request(&self) -> impl Future<Output = ()> + use<> {
        let (farewell, mut has_begun) = (self.clone(), self.0.has_begun.subscribe());
        let connection = Borrower::current().map(|borrower| Arc::downgrade(borrower.connection()));
        async move {
            drop(has_begun.wait_for(|has_begun| *has_begun).await);
            farewell.0.leaving.lock().extend(connection);
        }
    }

    /// What a member of a group holds until it has left. A stopping node waits for that.
    pub fn presence(&self) -> impl Send + use<> {
        self.0.members.clone()
    }

    /// Takes the first three steps. It waits only if there are such clients, or calls on the buses.
    pub(crate) async fn bid(&self, node: &Handle, buses: &SharedBuses) {
        node.stop_being_ready();
        buses.change(Buses::withdraw);
        wait_until(HANDLER_TIME, || !buses.look(Buses::is_handling)).await;
        self.0.has_begun.send_replace(true);
        let have_left = || {
            self.0.has_begun.is_closed()
                && self.0.leaving.lock().iter().all(|connection| connection.strong_count() == 0)
                && buses.look(|buses| buses.open_calls() == 0 && !buses.is_handling())
        };
        wait_until(CALL_TIME, have_left).await;
        buses.change(Buses::dismiss);
    }

    /// Takes the last step.
    pub(crate) async fn end_streams(&self, node: &Handle) {
        node.dismiss();
        wait_until(MEMBER_TIME, || Arc::strong_count(&self.0.members) == 1).await;
    }
}

async fn wait_until(limit: Duration, is_so: impl Fn() -> bool) {
    let waiting = async {
        while !is_so() {
            sleep(CHECK_INTERVAL).await;
        }
    };
    _ = timeout(limit, waiting).await;
}
