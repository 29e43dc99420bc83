//! The calls on a log that most workloads need. Each is recorded in the run's history.

use std::cell::Cell;
use std::rc::Rc;

use jepsen::Recorder;
use jepsen::history::{self, Call, Drained, Found, OpId, Outcome as Ending, Refusal, Reply, Seen};
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::limits::Limits;
use quorlog_core::logs::{self, CreateLog, DeclareTrimmed, LogInfo, LogRef, TrimLog, TrimmedEvents};
use quorlog_core::model::{Condition, Event, LogUid, Position, Query, StoredEvent};
use quorlog_core::read::{Budget, Direction, Scan, ScanRequest, View};
use quorlog_core::sessions::SessionStep;
use quorlog_core::{Outcome, Version};
use xxhash_rust::xxh3::xxh3_64;

use super::{Client, Context, NodeIndex, events};
use crate::runtime;

/// One life of a log. Clones share what is known of it.
#[derive(Clone, Debug)]
pub struct Log {
    /// Its name in the cluster.
    pub name: String,
    /// Its id.
    pub uid: LogUid,
    /// Its name in the history, which no other life shares.
    pub key: String,
    /// The highest head that a client has seen. Workloads draw positions near it.
    pub head: Rc<Cell<u64>>,
}

impl Log {
    /// The log that `info` describes.
    pub fn of(info: &LogInfo) -> Self {
        let key = format!("{}#{}", info.name, info.uid.log);
        Self { name: info.name.clone(), uid: info.uid, key, head: Rc::new(info.head.0.into()) }
    }

    /// How a request names exactly this log.
    pub fn target(&self) -> LogRef {
        LogRef::exactly(&self.name, self.uid)
    }

    /// Notes a head that has been seen.
    pub fn saw(&self, head: u64) {
        self.head.set(self.head.get().max(head));
    }

    /// The command for `append`.
    pub fn command(&self, append: &history::Append) -> Append {
        let step = |history::SessionStep { name, epoch, seq_no, chained }| SessionStep {
            name,
            epoch,
            seq_no,
            chained,
        };
        Append {
            condition: append.condition.as_ref().map(events::condition),
            session: append.session.clone().map(step),
            ..Append::new(self.target(), append.events.iter().map(events::event).collect())
        }
    }

    /// All that `read` finds in `view`, and the head.
    pub fn scan(
        &self,
        view: View,
        read: &history::Read,
        budget: Budget,
    ) -> Result<(Vec<StoredEvent>, u64), Failure> {
        let (mut scan, mut found) = (self.start_scan(view, read)?, Vec::new());
        while !scan.is_done() {
            found.extend(crate::pages::of_scan(&mut scan, budget)?);
        }
        Ok((found, scan.head().0))
    }

    pub(super) fn start_scan(&self, view: View, read: &history::Read) -> Result<Scan, Failure> {
        let request = ScanRequest {
            log: self.target(),
            query: events::query(&read.query),
            from: read.from.map(Position),
            limit: read.limit,
            direction: if read.backwards { Direction::Backwards } else { Direction::Forwards },
        };
        Scan::new(view, request, &Limits::default())
    }
}

impl Client {
    /// Creates the log `name`, or finds it, however many tries that takes.
    pub async fn create_log(&self, name: &str) -> Log {
        loop {
            let node = self.node();
            match self.write(node, CreateLog { name: name.to_owned() }).await {
                Ok(Outcome::Log(info)) => return Log::of(&info),
                Err(failure) if failure.reason() == Some(Reason::AlreadyExists) => {
                    let found =
                        self.read(node).await.and_then(|view| logs::lookup(&view, &LogRef::existing(name)));
                    if let Ok(Some(info)) = found {
                        return Log::of(&info);
                    }
                }
                _ => {}
            }
            self.back_off().await;
        }
    }

    /// Stores `events` at `first`, the head of a log that nobody else writes to, however many tries that takes. A
    /// condition stores them once.
    pub async fn fill(&self, log: &Log, first: u64, events: Vec<Event>) {
        let condition = Some(Condition { query: Query::all(), since: Some(Position(first)) });
        let fill = Append { condition, ..Append::new(log.target(), events) };
        while let Err(failure) = self.write(self.node(), fill.clone()).await
            && !matches!(failure.reason(), Some(Reason::ConditionNotMet { .. }))
        {
            self.back_off().await;
        }
    }

    /// Gives `record` the run's history, and the time for it.
    pub fn recorder<T>(&self, record: impl FnOnce(&mut Recorder, std::time::Duration) -> T) -> T {
        record(&mut self.context.world.ledger.lock().recorder, runtime::elapsed())
    }

    /// Records the start of an operation.
    pub fn invoke(&self, log: &Log, call: impl Into<Call>) -> OpId {
        let number = xxh3_64(self.name.as_bytes()) as u32 % 1000;
        self.recorder(|recorder, now| recorder.invoke(now, number, &log.key, call))
    }

    /// Records its end.
    pub fn complete(&self, id: OpId, ending: Ending) {
        let world = &self.context.world;
        let kind = match ending {
            Ending::Ok(_) => 0,
            Ending::Refused(_) => 1,
            Ending::Unknown => 2,
        };
        world.trace(&(id.0 << 2 | kind).to_le_bytes());
        self.recorder(|recorder, now| {
            recorder.complete(now, id, ending);
            world.say(None, format_args!("{}", recorder.history().operations[id.0 as usize]));
        });
    }

    /// Records `call` around `attempt`.
    pub async fn record<R: Clone + Into<Reply>>(
        &self,
        log: &Log,
        call: impl Into<Call>,
        attempt: impl Future<Output = Result<R, Failure>>,
    ) -> Result<R, Failure> {
        let id = self.invoke(log, call);
        let result = attempt.await;
        self.complete(
            id,
            result.as_ref().map_or_else(events::outcome, |reply| Ending::Ok(reply.clone().into())),
        );
        result
    }

    /// One try of an append.
    pub async fn append(
        &self,
        node: NodeIndex,
        log: &Log,
        append: history::Append,
    ) -> Result<history::Appended, Failure> {
        let command = log.command(&append);
        let attempt = async {
            let Outcome::Appended(appended) = self.write(node, command).await? else {
                unreachable!("an append's outcome")
            };
            log.saw(appended.head.0);
            Ok(history::Appended { first: appended.first.0 })
        };
        self.record(log, append, attempt).await
    }

    /// One try of a read, in pages of a random size.
    pub async fn scan(&self, node: NodeIndex, log: &Log, read: history::Read) -> Result<Found, Failure> {
        let attempt = async {
            let (view, world) = (self.read(node).await?, &self.context.world);
            // A slow reader's view must outlive merges, trims and a peer's checkpoint.
            if self.dice.chance(3) {
                self.context.sleep_ms(self.dice.roll(..self.context.beats(6))).await;
            }
            let scanned = if self.dice.chance(10) {
                self.scan_slowly(node, log, view, &read).await
            } else {
                log.scan(view, &read, self.draw_budget())
            };
            if let Err(Failure::Fault(fault)) = &scanned {
                world.machines[node.0].read_failed(world, fault);
            }
            let (found, head) = scanned?;
            log.saw(head);
            Ok(Found { events: found.iter().map(|stored| Seen::from(self.witness(stored))).collect(), head })
        };
        self.record(log, read.clone(), attempt).await
    }

    /// Pauses between its first pages, and offers the scan newer views as the server does.
    async fn scan_slowly(
        &self,
        node: NodeIndex,
        log: &Log,
        view: View,
        read: &history::Read,
    ) -> Result<(Vec<StoredEvent>, u64), Failure> {
        let (index, mut scan, mut found, mut pauses) =
            (view.applied().index, log.start_scan(view, read)?, Vec::new(), 0..3);
        while !scan.is_done() {
            if pauses.next().is_some()
                && let Ok(newer) = self.view_from(node, index.next()).await
            {
                scan.refresh(newer);
            }
            found.extend(crate::pages::of_scan(&mut scan, Budget { events: 2, bytes: 1 << 20 })?);
        }
        Ok((found, scan.head().0))
    }

    /// One try of a trim. If the log asks for a declaration, it tries to make one, for the next trim.
    pub async fn trim(&self, node: NodeIndex, log: &Log, below: u64) -> Result<history::Trimmed, Failure> {
        let id = self.invoke(log, history::Trim { below });
        let result =
            self.write(node, TrimLog { log: log.target(), below: Position(below) }).await.map(|outcome| {
                let Outcome::Log(info) = outcome else { unreachable!("a trim's outcome") };
                history::Trimmed { tail: info.tail.0 }
            });
        match &result {
            Ok(trimmed) => self.complete(id, Ending::Ok((*trimmed).into())),
            Err(failure) if failure.reason() == Some(Reason::FailedPrecondition) => {
                self.complete(id, Ending::Refused(Refusal::Undeclared));
                self.context.passed("trim_undeclared");
                self.declare(node, log).await;
            }
            Err(failure) => self.complete(id, events::outcome(failure)),
        }
        result
    }

    /// One try of a declaration. The seed and the log decide what it says, so all tries say the same.
    pub async fn declare(&self, node: NodeIndex, log: &Log) {
        let plan = &self.context.world.plan;
        let forget = crate::Dice::new(plan.seed, &log.key).chance(60);
        let trimmed = if forget { TrimmedEvents::Forget } else { TrimmedEvents::Count };
        let attempt = async {
            match self.write(node, DeclareTrimmed { log: log.target(), trimmed }).await {
                Err(failure)
                    if failure.reason() == Some(Reason::FailedPrecondition)
                        && plan.first_release == Version::FIRST =>
                {
                    Reason::Unavailable.refuse("the cluster has not been upgraded yet")
                }
                result => result.map(|_| history::Declared {}),
            }
        };
        drop(self.record(log, history::Declare { forget }, attempt).await);
    }

    /// The size of a page.
    pub fn draw_budget(&self) -> Budget {
        Budget { events: self.dice.pick(&[1, 3, 100]), bytes: self.dice.pick(&[256, 1 << 20]) }
    }

    /// A position that is usually at or just below the head, and sometimes anywhere or past it.
    pub fn draw_position(&self, log: &Log) -> u64 {
        let head = log.head.get();
        let back = self.dice.pick(&[0, 0, 2, 8, 24, head]);
        head.saturating_sub(self.dice.roll(..=back)) + u64::from(self.dice.chance(5))
    }

    /// An append with no session. Half have a condition.
    pub fn draw_append(&self, log: &Log) -> history::Append {
        let since = self.dice.chance(90).then(|| self.draw_position(log).min(log.head.get()));
        let condition = self.dice.chance(50).then(|| history::Condition { query: self.draw_query(), since });
        history::Append { events: self.draw_events(), condition, session: None }
    }

    /// A read in either direction, with or without a start and a limit.
    pub fn draw_read(&self, log: &Log) -> history::Read {
        history::Read {
            query: self.draw_query(),
            from: self.dice.chance(60).then(|| self.draw_position(log)),
            limit: self.dice.chance(60).then(|| self.dice.roll(1..8)),
            backwards: self.dice.chance(40),
        }
    }

    /// One random append or read.
    pub async fn append_or_read(&self, log: &Log) {
        if self.dice.chance(65) {
            drop(self.append(self.node(), log, self.draw_append(log)).await);
        } else {
            drop(self.scan(self.node(), log, self.draw_read(log)).await);
        }
    }
}

impl Context {
    /// Records what every member holds of `log`, once the run has settled and nothing more is written to it.
    /// Returns its events, or `None` if it has been destroyed.
    pub async fn drain(&self, log: &Log) -> Option<Vec<StoredEvent>> {
        let client = self.client();
        let look = |view: View| {
            let tail = logs::lookup(&view, &log.target())?.map_or(0, |info| info.tail.0);
            Ok((tail, log.scan(view, &history::Read::default(), Budget { events: 1000, bytes: usize::MAX })?))
        };
        let members = self.members();
        let held = futures::future::join_all(members.iter().map(|node| self.inspect(*node, look))).await;
        let mut kept = None;
        for (node, held) in members.into_iter().zip(held) {
            match held {
                Ok((tail, (found, head))) => {
                    let events = kept.insert(found).iter().map(|stored| client.witness(stored)).collect();
                    let drained =
                        Drained { log: log.key.clone(), node: node.to_string(), tail, head, events };
                    client.recorder(|recorder, _| recorder.drained(drained));
                }
                // The checkers decide whether anything explains that.
                Err(failure) => {
                    let id = client.invoke(log, history::Read::default());
                    client.complete(id, events::outcome(&failure));
                    self.world.check("durability", self.explain_loss(log, &failure));
                }
            }
        }
        kept
    }

    fn explain_loss(&self, log: &Log, failure: &Failure) -> Result<(), String> {
        let ledger = self.world.ledger.lock();
        let mut operations = ledger.recorder.history().operations.iter();
        let destroyed = operations
            .any(|operation| operation.log == log.key && matches!(operation.call, Call::Destroy(_)));
        if destroyed && events::outcome(failure) == Ending::Refused(Refusal::NoLog) {
            return Ok(());
        }
        Err(format!("the log {:?} cannot be read at the end: {failure}", log.key))
    }
}
