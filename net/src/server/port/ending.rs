//! The log line at the end of each gRPC call, for whoever asks for that much.

use http::{HeaderMap, Uri};
use tracing::Level;

/// The target of those lines.
pub const CALLS_TARGET: &str = "quorlog_net::calls";

/// Logs a call as it is dropped.
pub(super) struct Ending {
    method: Uri,
    /// `None` until a status is sent, which a call that is cut off never gets.
    code: Option<i32>,
    pub has_responded: bool,
}

impl Ending {
    /// `None` if nobody listens.
    pub fn of(method: &Uri) -> Option<Box<Self>> {
        tracing::event_enabled!(target: CALLS_TARGET, Level::TRACE)
            .then(|| Box::new(Self { method: method.clone(), code: None, has_responded: false }))
    }

    /// Takes the headers or the trailers of the response.
    pub fn note(&mut self, headers: &HeaderMap) {
        self.code = headers.get("grpc-status").map(|code| tonic::Code::from_bytes(code.as_bytes()).into());
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let (method, code, has_responded) = (self.method.path(), self.code, self.has_responded);
        tracing::trace!(target: CALLS_TARGET, method, code, has_responded, "a call has ended");
    }
}
