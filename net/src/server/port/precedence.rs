//! Lets the calls of some methods wait for those of another that came before them on the same connection.
//!
//! Each call runs as a task of its own, and tasks start in any order. Only the port sees the order of their arrival.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// The longest that a call waits for others.
const PATIENCE: Duration = Duration::from_secs(1);

/// The paths of the methods.
#[derive(Clone, Copy)]
pub(crate) struct Precedence {
    /// Its requests get an [`Ahead`] among their extensions.
    pub first: &'static str,
    /// Their requests get a [`Behind`].
    pub then: &'static [&'static str],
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
        } else if !connection.0.is_closed() && self.then.contains(&request.uri().path()) {
            request.extensions_mut().insert(connection.clone());
        }
    }
}

impl Behind {
    /// Waits until no call is ahead of the request that has these `extensions`.
    pub async fn wait(extensions: &mut http::Extensions) {
        if let Some(Self(ahead)) = extensions.remove() {
            _ = timeout(PATIENCE, ahead.closed()).await;
        }
    }
}
