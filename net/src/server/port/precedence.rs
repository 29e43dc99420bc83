//! Lets the calls of one method wait for those of another that came before them on the same connection.
//!
//! Each call runs as a task of its own, and tasks start in any order. Only the port sees the order of their arrival.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// The longest that a call waits for others.
const PATIENCE: Duration = Duration::from_secs(1);

/// The paths of two methods.
#[derive(Clone, Copy)]
pub(crate) struct Precedence {
    /// Its requests get an [`Ahead`] among their extensions.
    pub first: &'static str,
    /// Its requests get a [`Behind`].
    pub then: &'static str,
}

/// Holds later calls back until it is dropped.
#[derive(Clone)]
pub(crate) struct Ahead {
    _holding: watch::Receiver<()>,
}

/// The calls that are ahead on one connection.
#[derive(Clone, Default)]
pub(crate) struct Behind(watch::Sender<()>);

impl Precedence {
    pub(super) fn mark<B>(self, request: &mut http::Request<B>, connection: &Behind) {
        if request.uri().path() == self.first {
            request.extensions_mut().insert(Ahead { _holding: connection.0.subscribe() });
        } else if request.uri().path() == self.then && !connection.0.is_closed() {
            request.extensions_mut().insert(connection.clone());
        }
    }
}

impl Behind {
    /// Waits until no call is ahead.
    pub async fn wait(self) {
        _ = timeout(PATIENCE, self.0.closed()).await;
    }
}
