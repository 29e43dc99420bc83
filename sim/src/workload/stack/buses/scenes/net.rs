//! Three nodes' `Buses` with no driver, on links and a clock that a scene controls.
//!
//! Like the real driver, it polls a party that has had nothing only once that has been woken. What parties get is put
//! in words, so that a scene reads as a conversation.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::panic::Location;
use std::task::Poll;

use quorlog_core::buses::{
    Buses, CallId, Delivery, Handler, Kind, LinkId, Packet, Party, Reach, Request, StreamId,
};
use quorlog_core::limits::Limits;
use quorlog_core::model::{ClusterId, Uptime};

use crate::Dice;

pub const NODES: [&str; 3] = ["n0", "n1", "n2"];
pub const CLUSTER: ClusterId = ClusterId(1);
pub const LOG: &str = "log";
pub const NAME: &str = "work";
pub const QUEUE: usize = 6;
pub const MESSAGE_BYTES: usize = 66_000;
/// Each message is counted with 256 bytes more than its own.
pub const MEMORY_BYTES: usize = 16 * (MESSAGE_BYTES + 256);

/// Each with its node.
pub type Stream = (usize, StreamId);
pub type Call = (usize, CallId);

pub struct Net {
    pub dice: Dice,
    /// What calls are, unless they say otherwise.
    pub kind: Kind,
    /// Nothing travels from the first of these nodes to the second.
    pub stalled: Option<(usize, usize)>,
    /// The first thing that went wrong.
    pub failure: Option<String>,
    pub nodes: [Buses; 3],
    now: Uptime,
    /// Both ends of each link, by the node that has dialed and the one that has accepted.
    links: BTreeMap<(usize, usize), [LinkId; 2]>,
    asleep: BTreeSet<(usize, Party)>,
    streams: Vec<Stream>,
    calls: Vec<Call>,
}

/// `text`, filled up with dots.
pub fn padded(text: &str, bytes: usize) -> String {
    text.to_owned() + &".".repeat(bytes - text.len())
}

fn shown(body: &[u8]) -> String {
    String::from_utf8_lossy(body.split(|byte| *byte == b'.').next().unwrap_or_default()).into_owned()
}

impl Net {
    /// No node has been told of its peers yet.
    pub fn new(dice: &Dice, kind: Kind) -> Self {
        let limits =
            Limits { event_bytes: MESSAGE_BYTES, bus_bytes: 0, bus_queue: QUEUE, ..Limits::default() };
        let (dice, nodes) = (dice.clone(), NODES.map(|name| Buses::new(name, &limits)));
        let (stalled, failure, links, asleep, streams, calls) = Default::default();
        Self { dice, kind, stalled, failure, nodes, now: Uptime(1000), links, asleep, streams, calls }
    }

    pub fn any(&self) -> usize {
        self.dice.below(NODES.len())
    }

    /// All nodes, in any order.
    pub fn distinct(&self) -> [usize; 3] {
        let order = self.dice.shuffled(0..3);
        [order[0], order[1], order[2]]
    }

    pub fn set_peers(&mut self, node: usize, peers: &[usize]) {
        self.on(node, |buses, now| {
            buses.set_peers(now, &peers.iter().map(|peer| NODES[*peer].into()).collect())
        });
    }

    pub fn join(&mut self, node: usize) {
        let peers = [(node + 1) % 3, (node + 2) % 3];
        self.set_peers(node, &peers);
        peers.into_iter().for_each(|peer| self.dial(node, peer));
    }

    /// The first half of [`Net::dial`].
    pub fn greet(&mut self, from: usize, to: usize) -> (LinkId, Packet) {
        self.links.remove(&(from, to));
        let link = self.on(from, |buses, now| buses.dial(now, CLUSTER, NODES[to]));
        let Poll::Ready(Some(hello)) = self.nodes[from].poll_link(link) else {
            panic!("a link has no greeting")
        };
        (link, hello)
    }

    pub fn dial(&mut self, from: usize, to: usize) {
        let (dialed, hello) = self.greet(from, to);
        let accepted =
            self.nodes[to].accept(self.now, CLUSTER, &hello).expect("the greeting is for this node");
        self.links.insert((from, to), [dialed, accepted]);
        self.flow();
    }

    /// Breaks a link. The node that has accepted it may not notice.
    pub fn cut(&mut self, from: usize, to: usize, is_noticed: bool) {
        let [dialed, accepted] = self.links.remove(&(from, to)).expect("it has been dialed");
        self.on(from, |buses, now| buses.close_link(now, dialed));
        if is_noticed {
            self.on(to, |buses, now| buses.close_link(now, accepted));
        }
    }

    pub fn fail_to_dial(&mut self, from: usize, to: usize) {
        let (link, _) = self.greet(from, to);
        self.on(from, |buses, now| buses.close_link(now, link));
    }

    /// Gives a node an input, and carries all that follows from it.
    pub fn on<T>(&mut self, node: usize, input: impl FnOnce(&mut Buses, Uptime) -> T) -> T {
        let result = input(&mut self.nodes[node], self.now);
        self.flow();
        result
    }

    pub fn pass(&mut self, ms: u64) {
        self.now = self.now.after_ms(ms);
        (0..NODES.len()).for_each(|node| self.on(node, Buses::tick));
    }

    pub fn flow(&mut self) {
        let ways = self
            .links
            .iter()
            .flat_map(|(&(from, to), &[ours, theirs])| [(from, ours, to, theirs), (to, theirs, from, ours)]);
        let ways = Vec::from_iter(ways.filter(|&(from, _, to, _)| self.stalled != Some((from, to))));
        for _ in 0..100 {
            let mut has_moved = false;
            for &(from, ours, to, theirs) in &ways {
                if let Poll::Ready(Some(packet)) =
                    self.poll(from, Party::Link(ours), |buses, _| buses.poll_link(ours))
                {
                    let packet = Packet::decode(&packet.encode()).expect("it has just been encoded");
                    self.nodes[to].receive(self.now, theirs, packet);
                    has_moved = true;
                }
            }
            if !has_moved {
                return;
            }
        }
        self.failure.get_or_insert("the nodes send packets without end".into());
    }

    fn poll<T>(
        &mut self,
        node: usize,
        party: Party,
        poll: impl FnOnce(&mut Buses, Uptime) -> Poll<T>,
    ) -> Poll<T> {
        for woken in self.nodes[node].take_woken() {
            self.asleep.remove(&(node, woken));
        }
        let polled = if self.asleep.contains(&(node, party)) {
            Poll::Pending
        } else {
            poll(&mut self.nodes[node], self.now)
        };
        self.asleep.extend(polled.is_pending().then_some((node, party)));
        polled
    }

    /// A handler of [`NAME`].
    pub fn handler(&mut self, node: usize, client: &str, permits: u64) -> Stream {
        let stream = (node, self.nodes[node].open_stream(LOG, self.kind.bus()));
        self.streams.push(stream);
        self.subscribe(stream, NAME, client, 0);
        self.permit(stream, permits);
        stream
    }

    /// The client's component is its first letter.
    pub fn subscribe(&mut self, (node, id): Stream, name: &str, client: &str, load_factor: u32) {
        let handler = Handler { client: client.into(), component: client[..1].into(), load_factor };
        let result = self.on(node, |buses, now| buses.subscribe(now, id, name.into(), handler));
        self.check(result, Ok(()));
    }

    pub fn unsubscribe(&mut self, (node, id): Stream) {
        self.on(node, |buses, now| buses.unsubscribe(now, id, NAME));
    }

    pub fn permit(&mut self, (node, id): Stream, count: u64) {
        self.on(node, |buses, _| buses.permit_work(id, count));
    }

    pub fn reply(&mut self, (node, stream): Stream, (kind, id): (Kind, &str), body: &str, is_last: bool) {
        self.on(node, |buses, now| {
            buses.reply(now, stream, (kind, id.into()), Some(body.to_owned().into()), is_last)
        });
    }

    /// Gives the last reply, which is the id after `re `.
    pub fn finish(&mut self, stream: Stream, id: &str) {
        self.reply(stream, (self.kind, id), &format!("re {id}"), true);
    }

    pub fn close(&mut self, (node, id): Stream) -> Vec<Delivery> {
        self.on(node, |buses, now| buses.close_stream(now, id))
    }

    /// A call of [`NAME`], whose body is its id.
    pub fn call(&mut self, node: usize, id: &str) -> Call {
        self.call_with(node, id, |_| {})
    }

    pub fn call_with(&mut self, node: usize, id: &str, change: impl FnOnce(&mut Request)) -> Call {
        let (log, name, id, body) = (LOG.into(), NAME.into(), id.into(), id.to_owned().into());
        let mut request = Request {
            log,
            name,
            kind: self.kind,
            id,
            reach: Reach::Any,
            priority: 0,
            timeout_ms: None,
            body,
        };
        change(&mut request);
        let call = (node, self.on(node, |buses, now| buses.open_call(now, request)));
        self.calls.push(call);
        call
    }

    pub fn leave(&mut self, (node, id): Call) {
        self.on(node, |buses, now| buses.close_call(now, id));
    }

    /// All that `poll` has now.
    fn drain(
        &mut self,
        node: usize,
        party: Party,
        poll: impl Fn(&mut Buses, Uptime) -> Poll<Option<String>>,
    ) -> String {
        let mut words = Vec::new();
        while words.last().is_none_or(|last| last != "end")
            && let Poll::Ready(next) = self.poll(node, party, &poll)
        {
            words.push(next.unwrap_or("end".into()));
            self.flow();
        }
        words.join(", ")
    }

    pub fn deliveries(&mut self, (node, id): Stream) -> String {
        let word = |delivery| match delivery {
            Delivery::Ack(id, result) => format!("ack {id} {result:?}"),
            Delivery::Work(Kind::Subscription, body) => format!("follow {}", shown(&body)),
            Delivery::Work(_, body) => shown(&body),
            Delivery::Credit(id, count) => format!("credit {id} {count}"),
            Delivery::Cancel(Kind::Subscription, id) => format!("unfollow {id}"),
            Delivery::Cancel(_, id) => format!("cancel {id}"),
        };
        self.drain(node, Party::Stream(id), |buses, now| {
            buses.poll_stream(now, id).map(|next| next.map(word))
        })
    }

    #[track_caller]
    pub fn gets(&mut self, stream: Stream, expected: &str) {
        let found = self.deliveries(stream);
        self.check(&*found, expected);
    }

    #[track_caller]
    pub fn hears(&mut self, (node, id): Call, expected: &str) {
        let word = |answer: quorlog_core::buses::Answer| {
            answer.map_or_else(|trouble| format!("{trouble:?}"), |body| shown(&body))
        };
        let found = self
            .drain(node, Party::Call(id), |buses, now| buses.poll_call(now, id).map(|next| next.map(word)));
        self.check(&*found, expected);
    }

    /// Makes a call through any node, which must fail at once.
    #[track_caller]
    pub fn refuses(&mut self, id: &str, trouble: &str, change: impl FnOnce(&mut Request)) {
        let call = self.call_with(self.any(), id, change);
        self.hears(call, &format!("{trouble}, end"));
    }

    #[track_caller]
    pub fn check<T: Debug + PartialEq>(&mut self, found: T, expected: T) {
        if found != expected {
            self.failure
                .get_or_insert(format!("{} found {found:?}, and not {expected:?}", Location::caller()));
        }
    }

    /// Once all clients have gone, no node holds anything.
    pub fn end(&mut self) {
        self.stalled = None;
        std::mem::take(&mut self.calls).into_iter().for_each(|call| self.leave(call));
        std::mem::take(&mut self.streams).into_iter().for_each(|stream| drop(self.close(stream)));
        let held = self
            .nodes
            .each_ref()
            .map(|it| (it.memory_bytes(), it.open_calls(), it.held_messages(), it.is_handling()));
        self.check(held, [((0, MEMORY_BYTES), 0, 0, false); 3]);
    }
}
