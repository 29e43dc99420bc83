//! The task that carries one session's appends to the cluster.
//!
//! Callers encode their appends and queue them; the task opens the session and a stream when it needs
//! them, and feeds answers to its [`Window`]. It keeps one timer for all appends, and lets an idle stream go.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::append::EncodedAppend;
use super::error::{Code, Error, Failure};
use super::nodes::Nodes;
use super::retry::{Effect, Tries};
use super::room::Room;
use super::session::{AppendStream, Session};
use super::window::{Entry, Mode, Setback, Window};
use super::{Pending, TimedAppend};

const IDLE: Duration = Duration::from_secs(1);
/// For a stream past those that the client may keep.
const BRIEF_IDLE: Duration = Duration::from_millis(20);

/// The callers' end. The task finishes what it was given and stops when this is dropped.
pub(super) struct Pipeline {
    nodes: Arc<Nodes>,
    entries: mpsc::UnboundedSender<Entry>,
    room: Room,
}

impl Pipeline {
    pub(super) fn start(nodes: Arc<Nodes>, log: &str, mode: Mode, session: Option<Session>) -> Self {
        let (entries, inbox) = mpsc::unbounded_channel();
        let mut window = Window::new(mode);
        window.begin(session.as_ref().map_or(0, |session| session.last_seq_no));
        let task = Task { log: log.to_owned(), chained: mode == Mode::Chained, session, window, inbox };
        tokio::spawn(task.run(nodes.clone()));
        Self { nodes, entries, room: Room::default() }
    }

    /// False once the runtime that it was started on has stopped.
    pub(super) fn is_running(&self) -> bool {
        !self.entries.is_closed()
    }

    pub(super) async fn submit(&self, append: TimedAppend) -> Result<Pending, Error> {
        self.queue(append.encode(&self.nodes).await?).await
    }

    pub(super) async fn queue(&self, append: EncodedAppend) -> Result<Pending, Error> {
        let room = self.room.take(append.encoded.len(), self.nodes.config.timeout).await?;
        let (reply, answer) = oneshot::channel();
        let deadline = Instant::now() + self.nodes.config.timeout;
        self.entries
            .send(Entry::new(append, deadline, reply, room))
            .map_err(|_| Error::refused(Code::Unavailable, "the client's runtime has stopped"))?;
        Ok(Pending(answer))
    }
}

struct Task {
    log: String,
    chained: bool,
    session: Option<Session>,
    window: Window,
    inbox: mpsc::UnboundedReceiver<Entry>,
}

impl Task {
    async fn run(mut self, nodes: Arc<Nodes>) {
        // The window knows which appends are in doubt, so the tries need not.
        let mut tries = Tries::new(&nodes, Effect::Read);
        loop {
            self.take_queued();
            let Some(deadline) = self.window.deadline() else {
                let Some(entry) = self.inbox.recv().await else { return };
                self.window.push(entry);
                tries = Tries::new(&nodes, Effect::Read);
                continue;
            };
            tries.deadline = deadline;
            if let Err(error) = self.advance(&nodes, &mut tries).await {
                self.session = None;
                self.window.leave_session(&error, Instant::now());
            }
        }
    }

    fn take_queued(&mut self) {
        while let Ok(entry) = self.inbox.try_recv() {
            self.window.push(entry);
        }
    }

    /// Runs one stream from its start to its end. An error is the end of the session.
    async fn advance(&mut self, nodes: &Arc<Nodes>, tries: &mut Tries) -> Result<(), Error> {
        let mut stream = self.open(nodes, tries).await.inspect_err(|error| {
            // Without this, appends with time left would ask again at once and get the same answer.
            if Instant::now() < tries.deadline {
                self.window.fail_like_oldest(error);
            }
        })?;
        let kept = nodes.streams.try_acquire().ok();
        let idle = if kept.is_some() { IDLE } else { BRIEF_IDLE };
        let (failure, link) = (self.exchange(nodes, tries, &mut stream, idle).await.err(), stream.link);
        drop((kept, stream.steps, stream.answers));
        match (self.window.rewind(failure), self.window.deadline()) {
            (Some(Setback::Session(error)), _) => Err(error),
            (Some(Setback::Node(failure)), Some(deadline)) => {
                tries.deadline = deadline;
                tries.recover(&link, failure).await
            }
            _ => Ok(()),
        }
    }

    async fn open(&mut self, nodes: &Arc<Nodes>, tries: &mut Tries) -> Result<AppendStream, Error> {
        let session = match &self.session {
            Some(session) => session,
            None => {
                let session = Session::open(nodes, tries, &self.log, self.window.log_id(), None).await?;
                self.window.begin(session.last_seq_no);
                self.session.insert(session)
            }
        };
        session.stream(tries, self.chained).await
    }

    /// Sends appends and takes answers until the stream fails, is stuck, or is idle.
    async fn exchange(
        &mut self,
        nodes: &Arc<Nodes>,
        tries: &mut Tries,
        stream: &mut AppendStream,
        idle: Duration,
    ) -> Result<(), Failure> {
        // No limit is nearer than this when it is set, so the alarm never has to be moved forward.
        let check_every = idle.min(Tries::new(nodes, Effect::Read).patience());
        let mut alarm = pin!(sleep_until(tries.deadline.min(Instant::now() + check_every)));
        let mut quiet_since = Instant::now();
        let mut callers_remain = true;
        loop {
            let was_waiting = self.window.awaits_answers();
            while let Some(step) = self.window.next_to_send() {
                // If the stream has ended, its answers say why.
                let _ = stream.steps.send(step);
            }
            if !was_waiting && self.window.awaits_answers() {
                quiet_since = Instant::now();
            }
            if self.window.is_stuck() || !(callers_remain || self.window.awaits_answers()) {
                return Ok(());
            }
            tokio::select! {
                biased;
                answer = stream.answers.message() => {
                    let mut answer = Some(answer);
                    let mut progressed = false;
                    while let Some(next) = answer {
                        let next = next?.ok_or_else(|| Failure::Lost("it ended the stream".into()))?;
                        progressed |= self.window.answer(next);
                        answer = stream.answers.message().now_or_never();
                    }
                    if progressed {
                        *tries = Tries::new(nodes, Effect::Read);
                    }
                    quiet_since = Instant::now();
                }
                entry = self.inbox.recv(), if callers_remain => match entry {
                    Some(entry) => {
                        self.window.push(entry);
                        self.take_queued();
                    }
                    None => callers_remain = false,
                },
                () = &mut alarm => {
                    let (limit, ending) = match self.window.deadline() {
                        Some(deadline) => (deadline.min(quiet_since + tries.patience()), Err(Failure::Silent)),
                        None => (quiet_since + idle, Ok(())),
                    };
                    let now = Instant::now();
                    if now >= limit {
                        return ending;
                    }
                    alarm.as_mut().reset(limit.min(now + check_every));
                }
            }
        }
    }
}
