//! The handlers' half of a node: their streams, what they offer, and the links on which work comes for them.

mod queue;

use std::collections::{BTreeMap, VecDeque};
use std::task::Poll;

use bytes::Bytes;

use super::memory::{Loan, Memory};
use super::message::{Message, Outbox, PartId, Work};
use super::words::NAME_BYTES;
use super::{
    Bus, Delivery, Handler, Kind, LinkId, Load, OWN_LINK, Packet, Party, Route, StreamId, Trouble, Woken,
};
use crate::model::Uptime;
use queue::{Origin, Queue};

/// How long an ack waits for a node that neither confirms nor proves to be down.
const ACK_WAIT_MS: u64 = 5000;

pub(super) struct Handlers {
    pub woken: Woken,
    memory: Memory,
    /// For names and acks, so that a flood of calls refuses no subscription.
    name_memory: Memory,
    streams: BTreeMap<StreamId, Stream>,
    links: BTreeMap<LinkId, Link>,
    last_stream: u64,
    /// Counts the changes to what is offered.
    last_change: u64,
    /// The last change that every node within reach has seen.
    confirmed: u64,
    is_withdrawn: bool,
}

struct Stream {
    log: String,
    bus: Bus,
    names: BTreeMap<String, (Handler, Loan)>,
    acks: VecDeque<Ack>,
    queue: Queue,
}

struct Ack {
    delivery: Delivery,
    change: u64,
    deadline: Uptime,
    _loan: Loan,
}

struct Link {
    from: String,
    outbox: Outbox,
    /// The latest news of each offer, which the next packet starts with. `None` if it has been told all.
    news: Option<BTreeMap<(Route, StreamId), Message>>,
    seen: u64,
    /// Where its work is, until the other end has been told of its end.
    parts: BTreeMap<PartId, StreamId>,
}

impl Handlers {
    pub fn new(memory: Memory) -> Self {
        let (woken, streams, links, last_stream, last_change, confirmed, is_withdrawn) = Default::default();
        let name_memory = memory.quarter();
        Self { woken, memory, name_memory, streams, links, last_stream, last_change, confirmed, is_withdrawn }
    }

    pub fn open(&mut self, log: &str, bus: Bus) -> StreamId {
        self.last_stream += 1;
        let (names, acks, queue) = (BTreeMap::new(), VecDeque::new(), Queue::new(self.memory.clone()));
        self.streams
            .insert(StreamId(self.last_stream), Stream { log: log.to_owned(), bus, names, acks, queue });
        StreamId(self.last_stream)
    }

    pub fn subscribe(&mut self, id: StreamId, name: String, handler: Handler) -> Result<(), Trouble> {
        let stream = self.streams.get_mut(&id).ok_or(Trouble::Dismissed)?;
        let lengths = [&name, &handler.client, &handler.component].map(String::len);
        if lengths.iter().any(|&length| length > NAME_BYTES) {
            return Err(Trouble::TooLarge);
        }
        let loan = self.name_memory.for_request(lengths.iter().sum()).ok_or(Trouble::Full)?;
        let route = stream.route(&name);
        stream.names.insert(name, (handler.clone(), loan));
        if !self.is_withdrawn {
            self.announce(route.clone(), id, &Message::Offer { route, stream: id, handler });
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, id: StreamId, name: &str) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if stream.names.remove(name).is_some() {
            self.stop_offering(id, [name.to_owned()], false);
        }
    }

    /// Tells all nodes that a handler no longer takes `names`, and returns to them what it has not been given.
    fn stop_offering(&mut self, id: StreamId, names: impl IntoIterator<Item = String>, may_return: bool) {
        for name in names {
            let route = self.streams[&id].route(&name);
            if !self.is_withdrawn {
                self.announce(route.clone(), id, &Message::Withdraw { route, stream: id, may_return });
            }
        }
        let Stream { names, queue, .. } = self.streams.get_mut(&id).expect("it is open");
        for (origin, work, loan) in
            queue.take_waiting(|work, _| may_return || !names.contains_key(&work.route.name))
        {
            self.give_back(origin, work, loan);
        }
    }

    fn announce(&mut self, route: Route, stream: StreamId, message: &Message) {
        self.last_change += 1;
        for (id, link) in &mut self.links {
            link.news.get_or_insert_default().insert((route.clone(), stream), message.clone());
            self.woken.insert(Party::Link(*id));
        }
    }

    pub fn acknowledge(
        &mut self,
        now: Uptime,
        stream: StreamId,
        id: String,
        result: Result<(), Trouble>,
    ) -> Result<(), Trouble> {
        let _loan = self.name_memory.for_reply(id.len()).ok_or(Trouble::Full)?;
        let (delivery, deadline) = (Delivery::Ack(id, result), now.after_ms(ACK_WAIT_MS));
        let ack = Ack { delivery, change: self.last_change, deadline, _loan };
        self.streams.get_mut(&stream).ok_or(Trouble::Dismissed)?.acks.push_back(ack);
        self.woken.insert(Party::Stream(stream));
        Ok(())
    }

    /// Releases the acks of the changes that all of `nodes` have seen.
    pub fn confirm<'a>(&mut self, nodes: Option<impl Iterator<Item = &'a str>>) {
        let Some(nodes) = nodes.filter(|_| self.confirmed < self.last_change) else { return };
        let seen_by = |node| self.links.values().find(|link| link.from == node).map_or(0, |link| link.seen);
        let seen = nodes.map(seen_by).min().unwrap_or_default();
        if seen > self.confirmed {
            self.confirmed = seen;
            self.wake_for_acks();
        }
    }

    fn wake_for_acks(&mut self) {
        let waiting = self.streams.iter().filter(|(_, stream)| !stream.acks.is_empty());
        self.woken.extend(waiting.map(|(id, _)| Party::Stream(*id)));
    }

    pub fn permit(&mut self, id: StreamId, count: u64) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.queue.permit(count);
            self.woken.insert(Party::Stream(id));
        }
    }

    pub fn poll(&mut self, now: Uptime, id: StreamId) -> Poll<Option<Delivery>> {
        let Some(stream) = self.streams.get_mut(&id) else { return Poll::Ready(None) };
        let ack = stream.acks.pop_front_if(|ack| ack.change <= self.confirmed || ack.deadline <= now);
        let next = ack.map(|ack| ack.delivery).or_else(|| stream.queue.next());
        next.map_or(Poll::Pending, |delivery| Poll::Ready(Some(delivery)))
    }

    pub fn reply(
        &mut self,
        now: Uptime,
        id: StreamId,
        work: (Kind, String),
        body: Option<Bytes>,
        is_last: bool,
    ) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Some(origin @ (_, part)) = stream.queue.take_reply(&work, is_last) else { return };
        if let Some(body) = body {
            let is_too_large = body.len() > self.memory.message_bytes;
            let Some(loan) = self.memory.for_reply(body.len()).filter(|_| !is_too_large) else {
                stream.queue.cancel(now, origin);
                self.woken.insert(Party::Stream(id));
                return self.end(
                    origin,
                    Some(if is_too_large { Trouble::ReplyTooLarge } else { Trouble::Overflow }),
                );
            };
            self.send(origin, Message::Reply { part, body }, Some(loan));
        }
        if is_last {
            self.end(origin, None);
        }
    }

    pub fn close(&mut self, id: StreamId) -> Vec<Delivery> {
        let Some(stream) = self.streams.get_mut(&id) else { return Vec::new() };
        let names = std::mem::take(&mut stream.names);
        self.stop_offering(id, names.into_keys(), true);
        let stream = self.streams.remove(&id).expect("it is open");
        for origin in stream.queue.in_progress() {
            tracing::trace!(rare = "bus_handler_lost");
            self.end(origin, Some(Trouble::HandlerLost));
        }
        self.woken.insert(Party::Stream(id));
        stream.acks.into_iter().map(|ack| ack.delivery).collect()
    }

    pub fn withdraw(&mut self) {
        for id in Vec::from_iter(self.streams.keys().copied()) {
            self.stop_offering(id, Vec::from_iter(self.streams[&id].names.keys().cloned()), true);
        }
        self.is_withdrawn = true;
    }

    pub fn tick(&mut self, now: Uptime) {
        let late = Vec::from_iter(self.streams.values_mut().flat_map(|stream| stream.queue.expire(now)));
        late.into_iter().for_each(|origin| self.end(origin, Some(Trouble::NoPermit)));
        self.wake_for_acks();
    }

    pub fn loads(&self) -> Vec<Load> {
        let mut loads = BTreeMap::new();
        for Stream { log, bus, names, queue, .. } in self.streams.values() {
            let empty = || Load { log: log.clone(), bus: *bus, handlers: 0, queued: 0, in_progress: 0 };
            let load = loads.entry((log, bus)).or_insert_with(empty);
            load.handlers += usize::from(!names.is_empty());
            load.queued += queue.waiting();
            load.in_progress += queue.in_progress().count();
        }
        loads.into_values().collect()
    }

    pub fn is_busy(&self) -> bool {
        self.streams.values().any(|stream| stream.queue.owes_answers())
            || self.links.values().any(|link| !link.outbox.is_empty())
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.links.contains_key(&link)
    }

    pub fn accept(&mut self, id: LinkId, from: &str) {
        let mut news = BTreeMap::new();
        for (&stream, state) in self.streams.iter().filter(|_| !self.is_withdrawn) {
            for (name, (handler, _)) in &state.names {
                let offer = Message::Offer { route: state.route(name), stream, handler: handler.clone() };
                news.insert((state.route(name), stream), offer);
            }
        }
        let (outbox, seen, parts) = Default::default();
        self.links.insert(id, Link { from: from.to_owned(), outbox, news: Some(news), seen, parts });
    }

    /// A node that dials again has given up on its earlier link, which may look open from here for a long time.
    pub fn drop_links_from(&mut self, now: Uptime, node: &str) {
        if let Some((&link, _)) = self.links.iter().find(|(_, link)| link.from == node) {
            self.close_link(now, link);
        }
    }

    pub fn close_link(&mut self, now: Uptime, link: LinkId) {
        for (part, stream) in self.links.remove(&link).into_iter().flat_map(|link| link.parts) {
            self.change_queue(stream, |queue| queue.cancel(now, (link, part)));
        }
        self.woken.insert(Party::Link(link));
    }

    pub fn poll_link(&mut self, id: LinkId) -> Poll<Option<Packet>> {
        let Some(link) = self.links.get_mut(&id) else { return Poll::Ready(None) };
        let listed = Message::Listed { change: self.last_change };
        let news = link.news.take().map(|news| news.into_values().chain([listed]).collect());
        link.outbox.take(news.unwrap_or_default()).map_or(Poll::Pending, |packet| Poll::Ready(Some(packet)))
    }

    pub fn receive(&mut self, now: Uptime, id: LinkId, packet: Packet) {
        for message in packet.0 {
            let link = self.links.get_mut(&id).expect("the packet came on it");
            match message {
                Message::Work { part, stream, work } => self.take_work(now, (id, part), stream, work),
                Message::Credit { part, count } => {
                    let Some(&stream) = link.parts.get(&part) else { continue };
                    self.change_queue(stream, |queue| queue.add_credit((id, part), count));
                }
                Message::Cancel { part } => {
                    let Some(stream) = link.parts.remove(&part) else { continue };
                    self.change_queue(stream, |queue| queue.cancel(now, (id, part)));
                }
                Message::Seen { change } => link.seen = change,
                _ => {}
            }
        }
    }

    fn take_work(&mut self, now: Uptime, origin @ (link, part): Origin, id: StreamId, work: Work) {
        let Some(loan) = self.memory.for_request(work.size_bytes()) else {
            return self.end(origin, Some(Trouble::Full));
        };
        let takes_it = |stream: &&mut Stream| {
            (&stream.log, stream.bus) == (&work.route.log, work.kind.bus())
                && stream.names.contains_key(&work.route.name)
        };
        let Some(stream) = self.streams.get_mut(&id).filter(takes_it).filter(|_| !self.is_withdrawn) else {
            return self.give_back(origin, work, loan);
        };
        if let Err(trouble) = stream.queue.push(now, origin, work, loan) {
            return self.end(origin, Some(trouble));
        }
        self.links.get_mut(&link).expect("the work came on it").parts.insert(part, id);
        self.woken.insert(Party::Stream(id));
    }

    fn change_queue(&mut self, id: StreamId, change: impl FnOnce(&mut Queue)) {
        if let Some(stream) = self.streams.get_mut(&id) {
            change(&mut stream.queue);
            self.woken.insert(Party::Stream(id));
        }
    }

    fn give_back(&mut self, origin @ (_, part): Origin, work: Work, loan: Loan) {
        self.send(origin, Message::Returned { part, work }, Some(loan));
    }

    fn end(&mut self, origin @ (_, part): Origin, trouble: Option<Trouble>) {
        self.send(origin, Message::Ended { part, trouble }, None);
    }

    fn send(&mut self, (id, part): Origin, message: Message, loan: Option<Loan>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if !matches!(message, Message::Reply { .. }) {
            link.parts.remove(&part);
        }
        link.outbox.push(message, loan);
        self.woken.extend((id != OWN_LINK).then_some(Party::Link(id)));
    }
}

impl Stream {
    fn route(&self, name: &str) -> Route {
        Route { log: self.log.clone(), name: name.to_owned(), bus: self.bus }
    }
}
