//! The task that carries one session's appends to the cluster.
//!
//! Callers encode their appends and queue them; the task opens the session and a stream when it needs
//! them, and feeds answers to its [`Window`]. It keeps one timer for all appends, and lets an idle stream
//! go. A client of very many logs holds streams only for the busy ones, and the rest share one (`shortcut`).

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use prost::Message;
use quorlog_model::Event;
use quorlog_proto::native::AppendRequest;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::error::{Code, Error, Failure};
use super::nodes::{Link, Nodes};
use super::retry::{Effect, Tries, require_version_2};
use super::session::{AppendStream, Session, Single};
use super::window::{Entry, MOST_UNANSWERED, Mode, Setback, Window};
use super::{Append, Pending, TimedAppend, id_bytes};
use crate::wire::groups::ack_message;
use crate::wire::{Wire, packed};

/// The most that unanswered appends may hold. A larger append travels alone.
const ROOM_BYTES: usize = 32 << 20;
/// Every append counts as at least this, which bounds their number too.
const LEAST_BYTES: usize = ROOM_BYTES / MOST_UNANSWERED as usize;
const IDLE: Duration = Duration::from_secs(1);
/// For a stream past those that the client may keep.
const BRIEF_IDLE: Duration = Duration::from_millis(20);

/// The callers' end. The task finishes what it was given and stops when this is dropped.
pub(super) struct Pipeline {
    nodes: Arc<Nodes>,
    entries: mpsc::UnboundedSender<Entry>,
    room: Arc<Semaphore>,
}

impl Pipeline {
    pub(super) fn start(nodes: Arc<Nodes>, log: &str, mode: Mode, session: Option<Session>) -> Self {
        let (entries, inbox) = mpsc::unbounded_channel();
        let mut window = Window::new(mode);
        window.begin(session.as_ref().map_or(0, |session| session.last_seq_no));
        let task = Task { log: log.to_owned(), chained: mode == Mode::Chained, session, window, inbox };
        tokio::spawn(task.run(nodes.clone()));
        Self { nodes, entries, room: Arc::new(Semaphore::new(ROOM_BYTES)) }
    }

    /// False once the runtime that it was started on has stopped.
    pub(super) fn is_running(&self) -> bool {
        !self.entries.is_closed()
    }

    pub(super) async fn submit(&self, TimedAppend { append, timers }: TimedAppend) -> Result<Pending, Error> {
        let timers = Some(timers).filter(|timers| !timers.is_empty());
        if timers.is_some() {
            // Boxed, or the future of every append would have room for it.
            Box::pin(require_version_2(&self.nodes, "an append that changes timers")).await?;
        }
        let Append { events, condition, log_id, ack } = append;
        let event_bytes: usize = events.iter().map(Event::size_bytes).sum();
        let request = AppendRequest {
            log_id: id_bytes(log_id),
            events: packed::pack_new(&events),
            condition: condition.into_wire(),
            ack: ack.map(ack_message),
            timers: timers.into_wire(),
            ..AppendRequest::default()
        };
        let encoded = request.encode_to_vec();
        drop(request);

        // A node cannot decode a message far past its limit, and would end the stream for all who share it.
        let (bytes, limit) = (event_bytes.max(encoded.len()), self.nodes.config.append_bytes);
        if bytes > limit {
            let message =
                format!("an append of {bytes} bytes is over the limit of {limit} (append_bytes); split it");
            return Err(Error::refused(Code::LimitExceeded, message));
        }
        let room = self.room_for(encoded.len()).await?;
        let (reply, answer) = oneshot::channel();
        let deadline = Instant::now() + self.nodes.config.timeout;
        self.entries
            .send(Entry::new(encoded.into(), log_id, deadline, reply, room))
            .map_err(|_| Error::refused(Code::Unavailable, "the client's runtime has stopped"))?;
        Ok(Pending(answer))
    }

    async fn room_for(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let bytes = bytes.clamp(LEAST_BYTES, ROOM_BYTES) as u32;
        if let Ok(room) = self.room.clone().try_acquire_many_owned(bytes) {
            return Ok(room);
        }
        let room = timeout(self.nodes.config.timeout, self.room.clone().acquire_many_owned(bytes)).await;
        room.ok().and_then(Result::ok).ok_or_else(|| {
            Error::refused(Code::Unavailable, "too many appends are unanswered; send fewer at once")
        })
    }
}

/// How appends reach a node.
enum Way {
    Stream(AppendStream),
    Single(Single, Arc<Link>),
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

    /// Runs one stream from its start to its end, or sends one append. An error is the end of the session.
    async fn advance(&mut self, nodes: &Arc<Nodes>, tries: &mut Tries) -> Result<(), Error> {
        let kept = nodes.streams.try_acquire().ok();
        let opened = self.open(nodes, tries, kept.is_none() && self.window.is_quiet()).await;
        let way = opened.inspect_err(|error| {
            // Without this, appends with time left would ask again at once and get the same answer.
            if Instant::now() < tries.deadline {
                self.window.fail_like_oldest(error);
            }
        })?;
        let (failure, link) = match way {
            Way::Stream(mut stream) => {
                let idle = if kept.is_some() { IDLE } else { BRIEF_IDLE };
                (self.exchange(nodes, tries, &mut stream, idle).await.err(), stream.link)
            }
            Way::Single(single, link) => {
                if let Some(step) = self.window.next_to_send() {
                    let answer = single.append(step, || self.window.doubt_sent());
                    let answer = timeout_at(tries.wait_until(), answer).await;
                    if self.window.conclude(answer.unwrap_or(Err(Failure::Silent))) {
                        *tries = Tries::new(nodes, Effect::Read);
                    }
                }
                (None, link)
            }
        };
        drop(kept);
        match (self.window.rewind(failure), self.window.deadline()) {
            (Some(Setback::Session(error)), _) => Err(error),
            (Some(Setback::Node(failure)), Some(deadline)) => {
                tries.deadline = deadline;
                tries.recover(&link, failure).await
            }
            _ => Ok(()),
        }
    }

    async fn open(&mut self, nodes: &Arc<Nodes>, tries: &mut Tries, is_single: bool) -> Result<Way, Error> {
        let session = match &self.session {
            Some(session) => session,
            None => {
                let session = Session::open(nodes, tries, &self.log, self.window.log_id(), None).await?;
                self.window.begin(session.last_seq_no);
                self.session.insert(session)
            }
        };
        if is_single {
            return session.single(tries, self.chained).await.map(|(single, link)| Way::Single(single, link));
        }
        // Boxed, or the task of every log would have room for it.
        Box::pin(session.stream(tries, self.chained)).await.map(Way::Stream)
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
