//! What the buses take and give. To them a message is a name, an id and bytes.

use bytes::Bytes;
use quorlog_model::number;

number!(
    /// A call, on its caller's node.
    CallId,
    "{}"
);
number!(
    /// A handler's stream, on its own node.
    StreamId,
    "{}"
);
number!(
    /// One end of a link between two nodes.
    LinkId,
    "{}"
);
number!(
    /// The part of a call that goes to one handler. The caller's node numbers them.
    PartId,
    "{}"
);

/// The longest name of a message, a client or a component, and the longest id.
pub(super) const NAME_BYTES: usize = 1024;

/// How long work may wait for a permit.
pub(super) const QUEUE_WAIT_MS: u64 = 30_000;

/// Something that a driver polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// A caller.
    Call(CallId),
    /// A handler.
    Stream(StreamId),
    /// A peer.
    Link(LinkId),
}

/// Which of the two buses. Each has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bus {
    /// The command bus.
    Commands,
    /// The query bus.
    Queries,
}

/// What a handler subscribes to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// The log in whose name the messages travel. They are not stored in it.
    pub log: String,
    /// The name of the messages.
    pub name: String,
    /// Their bus.
    pub bus: Bus,
}

/// What a handler is asked to do. Each kind has ids of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// To reply once.
    Command,
    /// To reply any number of times, and then say that it has finished.
    Query,
    /// To reply once, with the state that a subscription's updates start from.
    FirstResult,
    /// To send updates until further notice. That takes no permit.
    Subscription,
}

/// Which handlers a call goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The one that this routing key belongs to.
    Key(String),
    /// One, in turn.
    Any,
    /// The same, for a query whose handler sends only as many replies as it has been given credit for.
    AnyWithCredit,
    /// One instance each of up to this many components.
    Components(usize),
    /// All, and those that come later.
    All,
}

/// A call.
#[derive(Clone, Debug)]
pub struct Request {
    /// The log that it belongs to.
    pub log: String,
    /// The name that handlers subscribe to.
    pub name: String,
    /// What it asks.
    pub kind: Kind,
    /// What the handler's replies will call it.
    pub id: String,
    /// Whom it asks.
    pub reach: Reach,
    /// In a queue, the highest goes first.
    pub priority: i64,
    /// How long it may take, or with credit how long between replies. `None` is five minutes. A subscription has none.
    pub timeout_ms: Option<u64>,
    /// The message.
    pub body: Bytes,
}

/// Who has subscribed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handler {
    /// The client's own name for itself, which stays when it moves to another node.
    pub client: String,
    /// The application that it is an instance of.
    pub component: String,
    /// Its share of the routing keys is in proportion to this. 0 stands for 100.
    pub load_factor: u32,
}

/// A handler of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// What it takes.
    pub route: Route,
    /// Who it is.
    pub handler: Handler,
    /// The name of the node that it is connected to.
    pub node: String,
}

/// The handlers that one node has for one bus of one log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    /// The log.
    pub log: String,
    /// The bus.
    pub bus: Bus,
    /// Their streams that have subscribed to anything.
    pub handlers: usize,
    /// The work that they have not been given yet.
    pub queued: usize,
    /// The work that they have been given and have not finished, subscriptions included.
    pub in_progress: usize,
}

/// A handler's reply, or why there is none from one handler.
pub type Answer = Result<Bytes, Trouble>;

/// What a handler is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// What it said under this id has taken effect, or has been refused.
    Ack(String, Result<(), Trouble>),
    /// A caller's message.
    Work(Kind, Bytes),
    /// It may send this many more replies to the query with this id.
    Credit(String, u32),
    /// Nobody waits any more for the query or the subscription with this id.
    Cancel(Kind, String),
}

/// Why a call has failed. Each says whether a handler may have had the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    /// Nobody subscribes.
    #[error("no handler subscribes to it in this context; start one, and send it again")]
    NoHandler,
    /// The message is past a limit.
    #[error(
        "it was not delivered, as it is larger than max-event-bytes, or has a name or an id of more than {NAME_BYTES} \
         bytes; send less in it"
    )]
    TooLarge,
    /// A queue or the node's memory is at its limit.
    #[error("it was not delivered, as too much is waiting for handlers; send it again later")]
    Full,
    /// Its handler gave no permit in time.
    #[error(
        "it was not delivered, as its handler took no more work for {} s; send it again later",
        QUEUE_WAIT_MS / 1000
    )]
    NoPermit,
    /// Replies could not be told apart.
    #[error(
        "it was not delivered, as its handler is still working on a message with the same id; wait for that one"
    )]
    SameId,
    /// The handler's stream or the link to its node has ended.
    #[error("its handler was lost before it had answered, and may or may not have handled it")]
    HandlerLost,
    /// The call's time is up.
    #[error("no answer came before its time-out, and its handler may or may not have handled it")]
    TimedOut,
    /// A reply is past the limit.
    #[error("it was handled, but a reply is larger than max-event-bytes; have the handler send less at once")]
    ReplyTooLarge,
    /// Replies have piled up.
    #[error("it was handled, but replies came faster than they were read, and some were dropped; ask again")]
    Overflow,
    /// The caller's node cannot serve.
    #[error(
        "this node is stopping or has no quorum, and a handler may or may not have handled it; use another node"
    )]
    Dismissed,
}

impl Trouble {
    /// Whether it is certain that no handler had the message.
    pub fn rules_out_delivery(self) -> bool {
        matches!(self, Self::NoHandler | Self::TooLarge | Self::Full | Self::NoPermit | Self::SameId)
    }
}

impl Kind {
    /// The bus that carries it.
    pub fn bus(self) -> Bus {
        if self == Self::Command { Bus::Commands } else { Bus::Queries }
    }
}
