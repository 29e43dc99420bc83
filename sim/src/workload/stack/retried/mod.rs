//! How clients that try again tell bad luck from a broken promise. Those of the ingest doors retry for ever.

pub(super) mod trial;

use jepsen::Violation;
use tonic::{Code, Status};

use crate::runtime::within;
use crate::workload::{Client, broken};

/// Why a call or a stream did not succeed.
pub(super) enum Setback {
    Silence,
    Failed(Status),
    Broken(Violation),
}

impl From<Violation> for Setback {
    fn from(violation: Violation) -> Self {
        Self::Broken(violation)
    }
}

/// Waits a few elections for an answer.
pub(super) async fn answer<T>(
    client: &Client,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Setback> {
    within(client.context.beats(3), call).await.ok_or(Setback::Silence)?.map_err(Setback::Failed)
}

/// `None`, after a pause, if another try may succeed. These clients earn no lasting refusal.
pub(super) async fn survive<T>(client: &Client, result: Result<T, Setback>) -> Result<Option<T>, Violation> {
    match result {
        Ok(value) => return Ok(Some(value)),
        Err(Setback::Broken(violation)) => return Err(violation),
        Err(Setback::Failed(status)) => match status.code() {
            Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition | Code::ResourceExhausted => {
                return broken("ingest", format!("a valid request was refused: {status}"));
            }
            Code::Aborted => client.context.passed("ingest_stream_aborted"),
            _ => {}
        },
        Err(Setback::Silence) => {}
    }
    client.back_off().await;
    Ok(None)
}
