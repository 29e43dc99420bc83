//! The command bus and the query bus: calls that go from one client to another, and are never stored.
//!
//! A *handler* is a client's stream, which offers to take messages of some names. Every node has a [`Buses`], with
//! two halves. One (`handlers`) holds the node's own handlers and their queues, and tells every node what they
//! offer. The other (`calls`) holds the node's own callers, and picks a handler for each from that `directory`.
//! The halves talk over *links*, which keep their order and lose nothing until they break. A node has one to each
//! peer, and one to itself.
//!
//! ```text
//! caller's node                 handler's node
//!               <- Offer        a client has subscribed
//!               -> Seen         once every node has said so, the client gets its ack
//! open_call     -> Work         it waits in the handler's queue for a permit
//!               <- Reply        or Returned, if the handler left before it was given the work
//! ```
//!
//! Work is sent again only after `Returned`, so no handler gets what another may have had. When a link breaks, all
//! that was sent on it fails. None of this involves Raft, so it goes on through an election.
//!
//! A driver gives inputs at any time, and then asks [`Buses::take_woken`] whom it should poll. Whatever has not
//! been polled is still here, and counts against the node's `memory`.

mod calls;
mod directory;
mod handlers;
mod links;
mod memory;
pub(crate) mod message;
mod words;

use std::collections::BTreeSet;
use std::task::Poll;

use bytes::Bytes;

pub use message::Packet;
pub use words::{
    Answer, Bus, CallId, Delivery, Handler, Kind, LinkId, Listed, Load, Party, Reach, Request, Route,
    StreamId, Trouble,
};

use crate::limits::Limits;
use crate::model::{ClusterId, Uptime};
use calls::Calls;
use handlers::Handlers;
use memory::Memory;
use message::Message;

/// How often [`Buses::tick`] should be called.
pub const TICK_MS: u64 = 100;

/// The link from a node to itself.
const OWN_LINK: LinkId = LinkId(0);

/// The parties that have something to poll.
type Woken = BTreeSet<Party>;

/// One node's part of both buses, for all logs.
pub struct Buses {
    node: String,
    memory: Memory,
    calls: Calls,
    handlers: Handlers,
    last_link: u64,
}

impl Buses {
    /// The buses of the node that is called `node`. Calls wait until it has been told of its peers.
    pub fn new(node: &str, limits: &Limits) -> Self {
        let memory = Memory::new(limits);
        let (calls, mut handlers) = (Calls::new(node, memory.clone()), Handlers::new(memory.clone()));
        handlers.accept(OWN_LINK, node);
        Self { node: node.to_owned(), memory, calls, handlers, last_link: OWN_LINK.0 }
    }

    /// Starts a call.
    pub fn open_call(&mut self, now: Uptime, request: Request) -> CallId {
        self.then_settle(now, |buses| buses.calls.open(now, request))
    }

    /// Lets a subscription have `count` more updates.
    pub fn permit_updates(&mut self, call: CallId, count: u64) {
        self.calls.permit(call, count);
    }

    /// The next answer to a call. After the last, the call is closed.
    pub fn poll_call(&mut self, now: Uptime, call: CallId) -> Poll<Option<Answer>> {
        self.then_settle(now, |buses| buses.calls.poll(now, call))
    }

    /// Ends a call whose caller has gone.
    pub fn close_call(&mut self, now: Uptime, call: CallId) {
        self.then_settle(now, |buses| buses.calls.close(call));
    }

    /// Starts a handler of `bus` in `log`, with no names and no permits.
    pub fn open_stream(&mut self, log: &str, bus: Bus) -> StreamId {
        self.handlers.open(log, bus)
    }

    /// Has a handler take the messages called `name`.
    pub fn subscribe(
        &mut self,
        now: Uptime,
        stream: StreamId,
        name: String,
        handler: Handler,
    ) -> Result<(), Trouble> {
        self.then_settle(now, |buses| buses.handlers.subscribe(stream, name, handler))
    }

    /// Undoes that. What was queued goes to other handlers, and what was delivered may still be answered.
    pub fn unsubscribe(&mut self, now: Uptime, stream: StreamId, name: &str) {
        self.then_settle(now, |buses| buses.handlers.unsubscribe(stream, name));
    }

    /// Delivers an ack once every node within reach knows all that the handler has said so far.
    pub fn acknowledge(
        &mut self,
        now: Uptime,
        stream: StreamId,
        id: String,
        result: Result<(), Trouble>,
    ) -> Result<(), Trouble> {
        self.then_settle(now, |buses| buses.handlers.acknowledge(now, stream, id, result))
    }

    /// Lets a handler be given `count` more pieces of work.
    pub fn permit_work(&mut self, stream: StreamId, count: u64) {
        self.handlers.permit(stream, count);
    }

    /// Takes a handler's reply to its work of this `kind` and `id`, and whether more follow.
    pub fn reply(
        &mut self,
        now: Uptime,
        stream: StreamId,
        (kind, id): (Kind, String),
        body: Option<Bytes>,
        is_last: bool,
    ) {
        self.then_settle(now, |buses| buses.handlers.reply(now, stream, (kind, id), body, is_last));
    }

    /// What to send to a handler next. Work counts as delivered from here on.
    pub fn poll_stream(&mut self, now: Uptime, stream: StreamId) -> Poll<Option<Delivery>> {
        self.handlers.poll(now, stream)
    }

    /// Ends a handler, and gives the acks that it is still owed.
    pub fn close_stream(&mut self, now: Uptime, stream: StreamId) -> Vec<Delivery> {
        self.then_settle(now, |buses| buses.handlers.close(stream))
    }

    /// Names the other nodes. The driver keeps dialing each of them.
    pub fn set_peers(&mut self, now: Uptime, peers: &BTreeSet<String>) {
        self.then_settle(now, |buses| buses.calls.set_peers(now, peers));
    }

    /// Starts a link to `peer`, in place of any earlier one.
    pub fn dial(&mut self, now: Uptime, cluster: ClusterId, peer: &str) -> LinkId {
        let (link, from) = (self.next_link(), self.node.clone());
        let hello = Message::Hello { cluster, from, to: peer.to_owned() };
        self.then_settle(now, |buses| buses.calls.dial(now, link, peer, hello));
        link
    }

    /// Takes a link whose first packet is `hello`, if that is from this `cluster` and meant for this node.
    pub fn accept(&mut self, now: Uptime, cluster: ClusterId, hello: &Packet) -> Option<LinkId> {
        let [Message::Hello { cluster: theirs, from, to }] = &hello.0[..] else { return None };
        if *theirs != cluster || *to != self.node || *from == self.node {
            return None;
        }
        let link = self.next_link();
        self.then_settle(now, |buses| {
            buses.calls.links.expect(from);
            buses.handlers.drop_links_from(now, from);
            buses.handlers.accept(link, from);
        });
        Some(link)
    }

    /// Takes a packet from a link.
    pub fn receive(&mut self, now: Uptime, link: LinkId, packet: Packet) {
        self.then_settle(now, |buses| {
            if buses.handlers.has_link(link) {
                buses.handlers.receive(now, link, packet);
            } else {
                buses.calls.receive(now, link, packet);
            }
        });
    }

    /// What to send on a link next. `None` if it should be closed.
    pub fn poll_link(&mut self, link: LinkId) -> Poll<Option<Packet>> {
        if self.handlers.has_link(link) { self.handlers.poll_link(link) } else { self.calls.links.poll(link) }
    }

    /// Notes that a link has broken, or could not be made.
    pub fn close_link(&mut self, now: Uptime, link: LinkId) {
        self.then_settle(now, |buses| {
            buses.handlers.close_link(now, link);
            buses.calls.close_link(now, link);
        });
    }

    /// Lets time pass.
    pub fn tick(&mut self, now: Uptime) {
        self.then_settle(now, |buses| {
            buses.handlers.tick(now);
            buses.calls.tick(now);
        });
    }

    /// Gives this node's handlers no more work, as the node will stop. Calls wait for them to come back elsewhere.
    pub fn withdraw(&mut self, now: Uptime) {
        self.then_settle(now, |buses| buses.handlers.withdraw());
    }

    /// Fails every call of this node, as it cannot serve.
    pub fn dismiss(&mut self, now: Uptime) {
        self.then_settle(now, |buses| buses.calls.dismiss());
    }

    /// Whom to poll, as they may have something new.
    pub fn take_woken(&mut self) -> impl Iterator<Item = Party> + use<> {
        [&mut self.calls.woken, &mut self.calls.links.woken, &mut self.handlers.woken]
            .map(std::mem::take)
            .into_iter()
            .flatten()
    }

    /// The handlers of `log` on all nodes within reach, in order of name, for the names after `after`.
    pub fn list(&self, log: &str, after: &str) -> impl Iterator<Item = Listed> {
        self.calls.directory.list(log, after)
    }

    /// The handlers of this node, for each log and bus that has any.
    pub fn loads(&self) -> Vec<Load> {
        self.handlers.loads()
    }

    /// This node's calls that have not ended, other than subscriptions.
    pub fn open_calls(&self) -> usize {
        self.calls.count()
    }

    /// The messages of this node's callers that wait for a handler to come back.
    pub fn held_messages(&self) -> usize {
        self.calls.held()
    }

    /// Whether a handler of this node owes an answer, or one has yet to leave.
    pub fn is_handling(&self) -> bool {
        self.handlers.is_busy()
    }

    /// The memory that messages hold, and its limit.
    pub fn memory_bytes(&self) -> (usize, usize) {
        (self.memory.used_bytes(), self.memory.bytes)
    }

    fn next_link(&mut self) -> LinkId {
        self.last_link += 1;
        LinkId(self.last_link)
    }

    /// Takes an input, and carries all that follows from it over the node's link to itself.
    fn then_settle<T>(&mut self, now: Uptime, input: impl FnOnce(&mut Self) -> T) -> T {
        let result = input(self);
        loop {
            if let Poll::Ready(Some(packet)) = self.handlers.poll_link(OWN_LINK) {
                self.calls.receive(now, OWN_LINK, packet);
            } else if let Poll::Ready(Some(packet)) = self.calls.links.poll(OWN_LINK) {
                self.handlers.receive(now, OWN_LINK, packet);
            } else {
                break;
            }
        }
        self.handlers.confirm(self.calls.links.within_reach());
        result
    }
}
