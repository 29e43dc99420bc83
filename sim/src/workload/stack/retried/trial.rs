//! Scripts that hold a door to exact answers once the faults are over.
//!
//! Damage that a node meets only now can still fail a call, and leave its outcome unknown. So a script that meets such a
//! failure starts again with the same choices, under another name. A wrong answer fails the run at once.

use std::error::Error as _;
use std::fmt::Debug;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::join_all;
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use jepsen::history::Read;
use quorlog_core::Guarded;
use quorlog_core::failure::Failure;
use quorlog_core::logs::{DeclareTrimmed, TrimLog, TrimmedEvents};
use quorlog_core::model::{Position, StoredEvent};
use quorlog_core::read::{Budget, View};
use quorlog_core::tokens::{CreateToken, Grant, Right, SecretHash};
use tonic::{Code, Response, Status, Streaming};

use super::Setback;
use crate::Dice;
use crate::runtime::within;
use crate::workload::stack::dial::Link;
use crate::workload::{Checked, Client, Context, Log, NodeIndex, broken};

const PROMISE: &str = "a door's contract";
const TRIES: u32 = 5;
const FIRST_PAUSE_MS: u64 = 500;
const PATIENCE_BEATS: u64 = 10;

pub(in crate::workload::stack) type Tried<T = ()> = Result<T, Setback>;
pub type Answer<T> = Result<T, Refused>;

/// A status that another try would not change. Two are equal if the words of one are among those of the other.
#[derive(Clone, Debug)]
pub struct Refused {
    code: Code,
    axon_code: String,
    words: String,
}

impl PartialEq for Refused {
    fn eq(&self, other: &Self) -> bool {
        (self.code, &self.axon_code) == (other.code, &other.axon_code)
            && (self.words.contains(&other.words) || other.words.contains(&self.words))
    }
}

pub fn refused<T>(code: Code) -> Answer<T> {
    refused_with(code, "", "")
}

pub fn refused_with<T>(code: Code, axon_code: &str, words: &str) -> Answer<T> {
    Err(Refused { code, axon_code: axon_code.into(), words: words.into() })
}

pub fn same<T: Debug + PartialEq>(asked: impl Debug, found: T, expected: T) -> Tried {
    if found == expected {
        return Ok(());
    }
    Ok(broken(PROMISE, format!("{asked:?} gave\n  {found:?}, and not\n  {expected:?}"))?)
}

/// The answer to a call that must succeed.
pub fn served<T>(answer: Answer<T>) -> Tried<T> {
    answer.or_else(|refused| Ok(broken(PROMISE, format!("a valid call got {refused:?}"))?))
}

/// Gives up this try.
pub fn spoiled(why: impl ToString) -> Setback {
    Setback::Failed(Status::unavailable(why.to_string()))
}

/// Runs `script` to its end, in `percent` of the runs.
pub async fn attempt(
    context: &Context,
    name: &str,
    percent: u64,
    script: impl AsyncFn(&Trial) -> Tried,
) -> Checked {
    let (client, mut setbacks) = (context.client(), Vec::new());
    for number in 0..TRIES {
        let (dice, name) = (Dice::new(context.world.plan.seed, name), format!("{name}-{number}"));
        if !dice.chance(percent) {
            return Ok(0);
        }
        let nodes = [(); 2].map(|()| client.dice.pick(&context.members()));
        let (first, log) = (client.link(nodes[0], &name), client.create_log(&name).await);
        // A node may take few connections, and other workloads need some too.
        let second = if nodes[0] == nodes[1] { first.clone() } else { client.link(nodes[1], &name) };
        let links = [first, second];
        match script(&Trial { client: client.clone(), dice, name, log, nodes, links }).await {
            Ok(()) => return Ok(1),
            Err(Setback::Broken(violation)) => return Err(violation),
            Err(Setback::Silence) => setbacks.push("no answer".to_owned()),
            Err(Setback::Failed(status)) => setbacks.push(status.to_string()),
        }
        context.passed("door_script_repeated");
        context.sleep_ms(FIRST_PAUSE_MS << number).await;
    }
    broken(PROMISE, format!("the script {name:?} never reached its end in a calm cluster: {setbacks:?}"))
}

/// One try of a script.
pub struct Trial {
    pub client: Client,
    /// They roll the same in each try.
    pub dice: Dice,
    /// The name of `log`. The script begins its other names with this.
    pub name: String,
    /// It is new, and only the script writes to it.
    pub log: Log,
    pub nodes: [NodeIndex; 2],
    /// One to each of `nodes`. Axon's calls on them are about `log`.
    pub links: [Link; 2],
}

impl Trial {
    pub fn link(&self) -> Link {
        self.client.dice.pick(&self.links)
    }

    pub async fn hear<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Tried<Answer<T>> {
        match within(self.patience_ms(), call).await.ok_or(Setback::Silence)? {
            Ok(value) => Ok(Ok(value)),
            Err(status) => lasting(status).map(Err),
        }
    }

    pub fn patience_ms(&self) -> u64 {
        self.client.context.beats(PATIENCE_BEATS)
    }

    /// The answer to a call that has one.
    pub async fn one<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Tried<Answer<T>> {
        self.hear(call.map_ok(Response::into_inner)).await
    }

    /// All answers to a call that has many.
    pub async fn all<T>(
        &self,
        call: impl Future<Output = Result<Response<Streaming<T>>, Status>>,
    ) -> Tried<Answer<Vec<T>>> {
        self.hear(call.and_then(|response| response.into_inner().try_collect())).await
    }

    /// Opens a call with a stream in each direction. A refusal of the call comes as its first reply.
    pub async fn open<Out, In: 'static>(
        &self,
        first: impl IntoIterator<Item = Out>,
        call: impl AsyncFnOnce(UnboundedReceiver<Out>) -> Result<Response<Streaming<In>>, Status>,
    ) -> Tried<Duplex<'_, Out, In>> {
        let (requests, receiver) = unbounded();
        first.into_iter().for_each(|request| drop(requests.unbounded_send(request)));
        let opened = within(self.patience_ms(), call(receiver)).await.ok_or(Setback::Silence)?;
        let replies = stream::iter([opened.map(Response::into_inner)]).try_flatten().boxed_local();
        Ok(Duplex { trial: self, requests, replies })
    }

    /// Makes a change past the doors, and waits until both nodes have applied it.
    pub async fn write(&self, command: impl Into<Guarded>) -> Tried {
        self.client.write(self.nodes[0], command).await.map_err(spoiled)?;
        let views = join_all(self.nodes.map(|node| self.client.read(node))).await;
        views.into_iter().try_for_each(|view| view.map(drop).map_err(spoiled))
    }

    /// What `look` finds in the state, past the doors.
    pub async fn look<T>(&self, look: impl FnOnce(View) -> Result<T, Failure>) -> Tried<T> {
        self.client.read(self.nodes[0]).await.and_then(look).map_err(spoiled)
    }

    pub async fn events(&self, log: &Log) -> Tried<Vec<StoredEvent>> {
        let budget = Budget { events: 1000, bytes: usize::MAX };
        self.look(|view| Ok(log.scan(view, &Read::default(), budget)?.0)).await
    }

    pub async fn trim(&self, below: i64, forgets: bool) -> Tried {
        let trimmed = if forgets { TrimmedEvents::Forget } else { TrimmedEvents::Count };
        let declare = DeclareTrimmed { log: self.log.target(), trimmed };
        self.client.write(self.nodes[0], declare).await.map_err(spoiled)?;
        self.write(TrimLog { log: self.log.target(), below: Position(below.cast_unsigned()) }).await
    }

    /// The secret of a new token with the name of the log and `right` on it, unless the cluster requires none.
    pub async fn token(&self, right: Right) -> Tried<Option<String>> {
        if !self.client.context.world.plan.has_root_token() {
            return Ok(None);
        }
        let (name, secret) = (self.name.clone(), format!("the-secret-of-{}", self.name));
        let grants = vec![Grant::new(right, &name)];
        self.write(CreateToken { name, secret: SecretHash::of(&secret), grants }).await?;
        Ok(Some(secret))
    }
}

fn lasting(status: Status) -> Tried<Refused> {
    let trailer = status.metadata().get("axoniq-errorcode").and_then(|code| code.to_str().ok());
    let (code, axon_code) = (status.code(), trailer.unwrap_or_default().to_owned());
    let passing = [
        Code::Unavailable,
        Code::Unknown,
        Code::DataLoss,
        Code::Internal,
        Code::DeadlineExceeded,
        Code::Cancelled,
    ];
    if status.source().is_some() || axon_code.is_empty() && passing.contains(&code) {
        return Err(Setback::Failed(status));
    }
    Ok(Refused { code, axon_code, words: status.message().to_owned() })
}

/// An open call.
pub struct Duplex<'a, Out, In> {
    trial: &'a Trial,
    requests: UnboundedSender<Out>,
    replies: LocalBoxStream<'static, Result<In, Status>>,
}

impl<Out, In> Duplex<'_, Out, In> {
    pub fn send(&self, request: Out) {
        drop(self.requests.unbounded_send(request));
    }

    /// `None` is the end with OK.
    pub async fn answer(&mut self) -> Tried<Answer<Option<In>>> {
        self.trial.hear(self.replies.try_next()).await
    }

    /// A reply that must come.
    pub async fn next(&mut self) -> Tried<In> {
        served(self.answer().await?)?.map_or_else(|| Ok(broken(PROMISE, "a stream has ended early")?), Ok)
    }

    /// Half-closes, and gives the remaining replies, with the status last unless that is OK.
    pub async fn finish(mut self) -> Tried<Vec<Answer<In>>> {
        self.requests.close_channel();
        let mut rest = Vec::new();
        while rest.last().is_none_or(Result::is_ok)
            && let Some(reply) = self.answer().await?.transpose()
        {
            rest.push(reply);
        }
        Ok(rest)
    }
}
