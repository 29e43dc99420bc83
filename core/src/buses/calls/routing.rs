//! Finds a handler for each part of a call, or holds the part until there is one.

use xxhash_rust::xxh3::xxh3_64;

use super::Calls;
use crate::buses::directory::Entry;
use crate::buses::memory::Loan;
use crate::buses::message::{Message, PartId, Work};
use crate::buses::{CallId, Kind, LinkId, Reach, Route, StreamId, Trouble};

pub(super) struct Part {
    pub call: CallId,
    choice: Choice,
    /// `None` while it is held.
    sent_to: Option<(LinkId, StreamId)>,
}

pub(super) enum Choice {
    /// By the hash of a routing key.
    Key(u64),
    /// Among all handlers, or those of one component.
    InTurn(Option<String>),
    /// It stands for a part for each of this many components.
    Components(usize),
    /// It stands for a part for each handler, or is one of those.
    All,
}

impl Choice {
    pub fn of(reach: Reach) -> Self {
        match reach {
            Reach::Key(key) => Self::Key(xxh3_64(key.as_bytes())),
            Reach::Any | Reach::AnyWithCredit => Self::InTurn(None),
            Reach::Components(most) => Self::Components(most),
            Reach::All => Self::All,
        }
    }
}

impl Part {
    pub fn is_on(&self, link: LinkId) -> bool {
        self.sent_to.is_some_and(|(own, _)| own == link)
    }
}

impl Calls {
    pub(super) fn add_part(&mut self, call: CallId, choice: Choice) -> PartId {
        let part = PartId(self.next_number());
        self.parts.insert(part, Part { call, choice, sent_to: None });
        self.calls.get_mut(&call).expect("only an open call gains parts").parts.insert(part);
        part
    }

    /// Gives the call that it was a part of.
    pub(super) fn remove_part(&mut self, part: PartId) -> Option<CallId> {
        let Part { call, .. } = self.parts.remove(&part)?;
        self.held.remove(&part);
        self.calls.get_mut(&call)?.parts.remove(&part);
        Some(call)
    }

    /// Tells the node that has been sent `part`, if any has.
    pub(super) fn send_about(&mut self, part: PartId, message: Message) {
        if let Some((link, _)) = self.parts[&part].sent_to {
            self.links.send(link, message, None);
        }
    }

    /// Sends, holds or ends a part. Work that has been held has its `loan` already.
    pub(super) fn route(&mut self, part: PartId, work: Work, loan: Option<Loan>) {
        let Some(loan) = loan.or_else(|| self.memory.for_request(work.size_bytes())) else {
            return self.end_part(part, Some(Trouble::Full));
        };
        if !self.links.are_settled() {
            return self.hold(part, work, loan);
        }
        let Part { call, ref choice, .. } = self.parts[&part];
        let component = if let Choice::InTurn(component) = choice { component.as_deref() } else { None };
        let Some(subscribers) = self.directory.get(&work.route).filter(|found| found.has_any(component))
        else {
            return self.end_part(part, Some(Trouble::NoHandler));
        };
        let chosen = match *choice {
            Choice::Key(key) => subscribers.by_key(key),
            Choice::InTurn(_) => {
                subscribers.in_turn(component, |node| self.links.working_link(node).is_some())
            }
            Choice::Components(most) => {
                let components = subscribers.components().into_iter().take(most);
                let parts =
                    Vec::from_iter(components.map(|name| self.add_part(call, Choice::InTurn(Some(name)))));
                self.remove_part(part);
                drop(loan);
                return parts.into_iter().for_each(|part| self.route(part, work.clone(), None));
            }
            Choice::All if subscribers.entries().is_empty() => None,
            Choice::All => {
                let route = work.route.clone();
                self.remove_part(part);
                self.calls.get_mut(&call).expect("a part has a call").subscribed = Some(route.clone());
                self.subscriptions.entry(route.clone()).or_default().insert(call, (work, loan));
                return self.spread(&route, call);
            }
        };
        match chosen.and_then(|entry| Some((self.links.working_link(&entry.node)?, entry.stream))) {
            Some(target) => self.send(part, target, work, loan),
            None => self.hold(part, work, loan),
        }
    }

    fn hold(&mut self, part: PartId, work: Work, loan: Loan) {
        self.held.insert(part, (work, loan));
    }

    fn send(&mut self, id: PartId, (link, stream): (LinkId, StreamId), work: Work, loan: Loan) {
        let part = self.parts.get_mut(&id).expect("it is being routed");
        part.sent_to = Some((link, stream));
        self.links.send(link, Message::Work { part: id, stream, work }, Some(loan));
    }

    pub(super) fn route_held(&mut self) {
        for (part, (work, loan)) in std::mem::take(&mut self.held) {
            self.route(part, work, Some(loan));
        }
    }

    /// Finds another handler for work that the first never had.
    pub(super) fn take_back(&mut self, part: PartId, work: Work) {
        tracing::trace!(rare = "bus_rerouted");
        if work.kind != Kind::Subscription {
            self.parts.get_mut(&part).expect("it was sent").sent_to = None;
            self.route(part, work, None);
        } else if let Some(call) = self.remove_part(part) {
            self.spread(&work.route, call);
        }
    }

    pub(super) fn spread_all(&mut self, route: &Route) {
        for call in
            Vec::from_iter(self.subscriptions.get(route).into_iter().flat_map(|calls| calls.keys().copied()))
        {
            self.spread(route, call);
        }
    }

    /// Sends a subscription to each handler that does not have it.
    fn spread(&mut self, route: &Route, call: CallId) {
        let Some((work, _)) = self.subscriptions.get(route).and_then(|calls| calls.get(&call)) else {
            return;
        };
        let Some(subscribers) = self.directory.get(route) else { return };
        let has_it =
            |target| self.calls[&call].parts.iter().any(|part| self.parts[part].sent_to == Some(target));
        let target = |entry: &Entry| Some((self.links.working_link(&entry.node)?, entry.stream));
        let targets =
            Vec::from_iter(subscribers.entries().iter().filter_map(target).filter(|it| !has_it(*it)));
        let work = work.clone();
        for target in targets {
            let Some(loan) = self.memory.for_request(work.size_bytes()) else {
                return self.fail(call, Trouble::Full);
            };
            let part = self.add_part(call, Choice::All);
            self.send(part, target, work.clone(), loan);
        }
    }
}
