//! Ordered appends under one session.

use quorlog_model::sessions::{Digest, OtherInput, Resume};

use super::pipeline::Pipeline;
use super::retry::{Effect, Tries};
use super::session::Session;
use super::window::{Mode, chain_broken};
use super::{Client, Code, Error, LogUid, Pending, TimedAppend};

/// How a [`Writer`] starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WriterOptions {
    /// The session to start or take over, which fences its earlier holder. It lasts while the log keeps any of its
    /// events. `None` makes up a new one.
    pub session: Option<String>,
    /// Once an append fails, refuse all later ones, so that what is stored is a prefix of what was sent.
    pub chained: bool,
}

/// Sends appends without waiting for their answers. They are stored in the order sent.
///
/// A writer ends when it is fenced, its log is destroyed, its session expires or an append times out.
/// Every later append is then refused; open the session again to learn what was stored.
pub struct Writer {
    pipeline: Pipeline,
    log_id: LogUid,
    stored_events: u64,
    digests: Vec<Digest>,
    chained: bool,
    turned_one_away: bool,
}

impl Client {
    /// Opens a session on `log`, and creates the log if need be.
    pub async fn writer(&self, log: &str, options: WriterOptions) -> Result<Writer, Error> {
        let WriterOptions { session, chained } = options;
        let mut tries = Tries::new(&self.nodes, Effect::Read);
        let session = Session::open(&self.nodes, &mut tries, log, None, session.as_deref()).await?;
        let mode = if chained { Mode::Chained } else { Mode::Ordered };
        Ok(Writer {
            log_id: session.log_id,
            stored_events: session.stored_events,
            digests: session.digests.clone(),
            chained,
            turned_one_away: false,
            pipeline: Pipeline::start(self.nodes.clone(), log, mode, Some(session)),
        })
    }
}

impl Writer {
    /// Queues an append, waiting only for room. Await the result for its answer.
    pub async fn send(&mut self, append: impl Into<TimedAppend>) -> Result<Pending, Error> {
        if self.chained && self.turned_one_away {
            return Err(chain_broken());
        }
        self.pipeline.submit(append.into()).await.inspect_err(|_| self.turned_one_away = true)
    }

    /// For going on with an input: it takes off what the session has stored, and refuses an input that differs.
    pub fn resume(&self) -> Resume {
        Resume::new(self.stored_events, &self.digests)
    }

    /// How many events the session had stored when this writer opened it. [`Writer::resume`] skips them safely.
    pub fn stored_events(&self) -> u64 {
        self.stored_events
    }

    /// The log that the writer is bound to.
    pub fn log_id(&self) -> LogUid {
        self.log_id
    }
}

impl From<OtherInput> for Error {
    fn from(other: OtherInput) -> Self {
        Self::refused(Code::FailedPrecondition, other.to_string())
    }
}
