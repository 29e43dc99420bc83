//! The callers' half of a node: open calls, and their answers until those are read.
//!
//! A call has a *part* for each handler that it goes to, and ends when it has no part and no answer left. `routing`
//! finds the handlers.

mod routing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Poll;

use bytes::Bytes;

use super::directory::Directory;
use super::links::Links;
use super::memory::{Loan, Memory};
use super::message::{Message, PartId, Work};
use super::words::NAME_BYTES;
use super::{Answer, CallId, Kind, LinkId, Packet, Party, Reach, Request, Route, Trouble, Woken};
use crate::model::Uptime;
use routing::{Choice, Part};

const USUAL_TIMEOUT_MS: u64 = 300_000;

/// A handler's first credit. A queue has room for this many of the largest replies.
const FIRST_CREDIT: u32 = 4;
/// Later credit covers about this many bytes of replies like the largest so far.
const CREDIT_BYTES: usize = 1 << 20;
const MOST_CREDIT: usize = 256;

pub(super) struct Calls {
    pub directory: Directory,
    pub links: Links,
    pub woken: Woken,
    memory: Memory,
    calls: BTreeMap<CallId, Call>,
    parts: BTreeMap<PartId, Part>,
    /// The parts that wait for a handler, in order of arrival.
    held: BTreeMap<PartId, (Work, Loan)>,
    /// What each new handler of a route is sent.
    subscriptions: BTreeMap<Route, BTreeMap<CallId, (Work, Loan)>>,
    last_number: u64,
}

struct Call {
    kind: Kind,
    parts: BTreeSet<PartId>,
    answers: VecDeque<(Answer, Option<Loan>)>,
    answer_bytes: usize,
    timeout_ms: u64,
    deadline: Uptime,
    /// Whether any of its parts has finished, or has failed.
    has_outcome: bool,
    /// Set while it is among `subscriptions`.
    subscribed: Option<Route>,
    /// The updates that a subscription's caller will take.
    permits: u64,
    credit: Option<Credit>,
}

/// Keeps a handler from sending much more than its caller has read.
struct Credit {
    /// Replies that the handler may send or has sent, and that have not been read.
    unread: u32,
    window: u32,
    largest_bytes: usize,
}

impl Calls {
    pub fn new(node: &str, memory: Memory) -> Self {
        let (directory, woken, calls, parts, held, subscriptions, last_number) = Default::default();
        Self {
            directory,
            links: Links::new(node),
            woken,
            memory,
            calls,
            parts,
            held,
            subscriptions,
            last_number,
        }
    }

    pub fn open(&mut self, now: Uptime, request: Request) -> CallId {
        let Request { log, name, kind, id, reach, priority, timeout_ms, body } = request;
        let timeout_ms =
            if kind == Kind::Subscription { u64::MAX } else { timeout_ms.unwrap_or(USUAL_TIMEOUT_MS) };
        let credit = if reach == Reach::AnyWithCredit { FIRST_CREDIT } else { 0 };
        let call = CallId(self.next_number());
        let state = Call {
            kind,
            parts: BTreeSet::new(),
            answers: VecDeque::new(),
            answer_bytes: 0,
            timeout_ms,
            deadline: now.after_ms(timeout_ms),
            has_outcome: false,
            subscribed: None,
            permits: 0,
            credit: (credit > 0).then_some(Credit { unread: credit, window: credit, largest_bytes: 1 }),
        };
        self.calls.insert(call, state);
        if body.len() > self.memory.message_bytes || name.len().max(id.len()) > NAME_BYTES {
            self.fail(call, Trouble::TooLarge);
        } else {
            let work = Work { route: Route { log, name, bus: kind.bus() }, kind, id, priority, credit, body };
            let part = self.add_part(call, Choice::of(reach));
            self.route(part, work, None);
        }
        call
    }

    pub fn permit(&mut self, id: CallId, count: u64) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.permits = call.permits.saturating_add(count);
            self.woken.insert(Party::Call(id));
        }
    }

    pub fn poll(&mut self, now: Uptime, id: CallId) -> Poll<Option<Answer>> {
        let Some(call) = self.calls.get_mut(&id) else { return Poll::Ready(None) };
        // The reply that ends a subscription is no update, and neither is a failure.
        let is_last = call.answers.len() == 1 && call.is_finished();
        if call.kind == Kind::Subscription && !is_last && matches!(call.answers.front(), Some((Ok(_), _))) {
            let Some(permits) = call.permits.checked_sub(1) else { return Poll::Pending };
            call.permits = permits;
        }
        let Some((answer, _loan)) = call.answers.pop_front() else {
            if !call.is_finished() {
                return Poll::Pending;
            }
            self.calls.remove(&id);
            return Poll::Ready(None);
        };
        let bytes = answer.as_ref().map_or(0, Bytes::len);
        call.answer_bytes -= bytes;
        if let Some(credit) = &mut call.credit {
            call.deadline = now.after_ms(call.timeout_ms);
            if let (Some(count), Some(&part)) = (credit.after_reading(bytes), call.parts.first()) {
                self.send_about(part, Message::Credit { part, count });
            }
        }
        Poll::Ready(Some(answer))
    }

    pub fn close(&mut self, call: CallId) {
        self.finish(call);
        self.calls.remove(&call);
    }

    pub fn count(&self) -> usize {
        self.calls.values().filter(|call| call.kind != Kind::Subscription).count()
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn tick(&mut self, now: Uptime) {
        let late = self.calls.iter().filter(|(_, call)| call.deadline <= now && !call.is_finished());
        for call in Vec::from_iter(late.map(|(id, _)| *id)) {
            self.fail(call, Trouble::TimedOut);
        }
        self.directory.tick(now);
        self.route_held();
    }

    pub fn dismiss(&mut self) {
        for call in
            Vec::from_iter(self.calls.iter().filter(|(_, call)| !call.is_finished()).map(|(id, _)| *id))
        {
            self.fail(call, Trouble::Dismissed);
        }
    }

    pub fn set_peers(&mut self, now: Uptime, peers: &BTreeSet<String>) {
        for peer in self.links.add_peers(peers) {
            self.drop_link_to(now, &peer);
            self.links.remove_peer(&peer);
            self.directory.forget_node(now, &peer);
        }
        self.route_held();
    }

    pub fn dial(&mut self, now: Uptime, link: LinkId, peer: &str, hello: Message) {
        self.drop_link_to(now, peer);
        self.links.open(peer, link, hello);
    }

    pub fn close_link(&mut self, now: Uptime, link: LinkId) {
        if let Some(peer) = self.links.peer_of(link) {
            self.drop_link_to(now, &peer);
        }
    }

    /// Nothing tells which of the work that was sent has been delivered, so none of it is sent again.
    fn drop_link_to(&mut self, now: Uptime, peer: &str) {
        let Some(link) = self.links.link_to(peer) else { return };
        if self.links.close(peer) {
            self.directory.forget_node(now, peer);
        }
        for part in Vec::from_iter(self.parts.iter().filter(|(_, part)| part.is_on(link)).map(|(id, _)| *id))
        {
            self.end_part(part, Some(Trouble::HandlerLost));
        }
        self.route_held();
    }

    pub fn receive(&mut self, now: Uptime, link: LinkId, packet: Packet) {
        let Some(peer) = self.links.peer_of(link) else { return };
        if self.links.hear(&peer) {
            self.directory.forget_node(now, &peer);
        }
        let mut offered = Vec::new();
        for message in packet.0 {
            let is_ours = |part| self.parts.get(&part).is_some_and(|part| part.is_on(link));
            match message {
                Message::Offer { route, stream, handler } => {
                    offered.extend(self.subscriptions.contains_key(&route).then(|| route.clone()));
                    self.directory.offer(route, &peer, stream, handler);
                }
                Message::Withdraw { route, stream, may_return } => {
                    self.directory.withdraw(now, &route, &peer, stream, may_return);
                }
                Message::Listed { change } => {
                    self.links.send(link, Message::Seen { change }, None);
                    // Subscriptions go first, so that no update falls between a first result and them.
                    offered.drain(..).for_each(|route| self.spread_all(&route));
                    self.route_held();
                }
                Message::Reply { part, body } if is_ours(part) => self.take_reply(now, part, body),
                Message::Ended { part, trouble } if is_ours(part) => self.end_part(part, trouble),
                Message::Returned { part, work } if is_ours(part) => self.take_back(part, work),
                // It has crossed a `Cancel`.
                _ => {}
            }
        }
    }

    fn take_reply(&mut self, now: Uptime, part: PartId, body: Bytes) {
        let id = self.parts[&part].call;
        let call = self.calls.get_mut(&id).expect("a part has a call");
        let fits = self.memory.lets_queue_grow(call.answers.len(), call.answer_bytes + body.len());
        let Some(loan) = self.memory.for_reply(body.len()).filter(|_| fits) else {
            tracing::trace!(rare = "bus_overflow");
            (call.answers, call.answer_bytes) = Default::default();
            return self.fail(id, Trouble::Overflow);
        };
        if call.credit.is_some() {
            call.deadline = now.after_ms(call.timeout_ms);
        }
        call.answer_bytes += body.len();
        call.answers.push_back((Ok(body), Some(loan)));
        self.woken.insert(Party::Call(id));
    }

    /// Ends a part that needs no `Cancel`.
    fn end_part(&mut self, part: PartId, trouble: Option<Trouble>) {
        let Some(id) = self.remove_part(part) else { return };
        let call = self.calls.get_mut(&id).expect("a part has a call");
        match (call.kind, trouble) {
            // It is sent again when the handler returns.
            (Kind::Subscription, Some(Trouble::HandlerLost)) => {}
            (Kind::Subscription, Some(trouble)) => self.fail(id, trouble),
            (Kind::Subscription, None) => self.finish(id),
            // One component that does not return is no failure of a query to several.
            (_, Some(Trouble::NoHandler)) if call.has_outcome || !call.parts.is_empty() => {}
            (_, trouble) => {
                call.has_outcome = true;
                call.answers.extend(trouble.map(|trouble| (Err(trouble), None)));
            }
        }
        self.woken.insert(Party::Call(id));
    }

    /// Makes `trouble` the last answer. A subscription's caller may have no permits for those before it.
    fn fail(&mut self, id: CallId, trouble: Trouble) {
        self.finish(id);
        let call = self.calls.get_mut(&id).expect("only an open call fails");
        if call.kind == Kind::Subscription {
            call.answers.truncate(call.permits.try_into().unwrap_or(usize::MAX));
        }
        call.answers.push_back((Err(trouble), None));
    }

    /// Cancels all that is still under way for a call, and leaves its answers.
    fn finish(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        if let Some(route) = call.subscribed.take() {
            let others = self.subscriptions.get_mut(&route).expect("it is listed");
            others.remove(&id);
            if others.is_empty() {
                self.subscriptions.remove(&route);
            }
        }
        for part in std::mem::take(&mut call.parts) {
            self.send_about(part, Message::Cancel { part });
            self.remove_part(part);
        }
        self.woken.insert(Party::Call(id));
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Call {
    /// Whether no more answers can come.
    fn is_finished(&self) -> bool {
        self.parts.is_empty() && self.subscribed.is_none()
    }
}

impl Credit {
    /// The credit to give now that a reply of `bytes` has been read, if any.
    fn after_reading(&mut self, bytes: usize) -> Option<u32> {
        self.unread = self.unread.saturating_sub(1);
        self.largest_bytes = self.largest_bytes.max(bytes);
        if self.unread > self.window / 2 {
            return None;
        }
        self.window = (CREDIT_BYTES / self.largest_bytes).clamp(2, MOST_CREDIT) as u32;
        let more = self.window.saturating_sub(self.unread);
        self.unread += more;
        (more > 0).then_some(more)
    }
}
