//! The buses of three nodes, joined by links that carry packets only when a test says so.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;

use bytes::Bytes;
use quorlog_core::buses::{
    Answer, Bus, Buses, CallId, Delivery, Handler, Kind, LinkId, Packet, Reach, Request, StreamId,
};
use quorlog_core::limits::Limits;
use quorlog_core::model::{ClusterId, Uptime};

pub const NODES: [&str; 3] = ["n0", "n1", "n2"];
pub const CLUSTER: ClusterId = ClusterId(7);
pub const NAME: &str = "name";

/// A handler or a call, with the number of its node.
pub type On<T> = (usize, T);

pub struct Network {
    pub now: Uptime,
    pub nodes: Vec<Buses>,
    /// By the dialer and the dialed: their two ends.
    pub links: BTreeMap<(usize, usize), (LinkId, LinkId)>,
}

pub fn request(kind: Kind, id: &str, reach: Reach) -> Request {
    let (log, name, body) = ("log".into(), NAME.into(), Bytes::from(id.to_owned()));
    Request { log, name, kind, id: id.into(), reach, priority: 0, timeout_ms: None, body }
}

pub fn command(id: &str, key: &str) -> Request {
    request(Kind::Command, id, Reach::Key(key.into()))
}

pub fn work(kind: Kind, id: &str) -> Delivery {
    Delivery::Work(kind, id.to_owned().into())
}

/// The component is what comes before a `/` in `client`.
pub fn handler(client: &str) -> Handler {
    Handler { client: client.into(), component: client.split('/').next().unwrap().into(), load_factor: 0 }
}

fn take(buses: &mut Buses, link: LinkId) -> Option<Packet> {
    let Poll::Ready(packet) = buses.poll_link(link) else { return None };
    Some(Packet::decode(&packet?.encode()).unwrap())
}

impl Network {
    pub fn new() -> Self {
        Self::with(&Limits::default())
    }

    pub fn with(limits: &Limits) -> Self {
        let nodes = NODES.map(|name| Buses::new(name, limits)).into();
        let mut network = Self { now: Uptime(0), nodes, links: BTreeMap::new() };
        for (node, name) in network.nodes.iter_mut().zip(NODES) {
            let others = NODES.iter().filter(|other| **other != name).map(ToString::to_string);
            node.set_peers(Uptime(0), &BTreeSet::from_iter(others));
        }
        (0..3).for_each(|from| (1..3).for_each(|step| network.dial(from, (from + step) % 3)));
        network.flow();
        network
    }

    pub fn dial(&mut self, from: usize, to: usize) {
        let near = self.nodes[from].dial(self.now, CLUSTER, NODES[to]);
        let hello = take(&mut self.nodes[from], near).unwrap();
        let far = self.nodes[to].accept(self.now, CLUSTER, &hello).unwrap();
        self.links.insert((from, to), (near, far));
    }

    /// Only the dialer notices.
    pub fn cut(&mut self, from: usize, to: usize) {
        if let Some((near, _)) = self.links.remove(&(from, to)) {
            self.nodes[from].close_link(self.now, near);
        }
    }

    pub fn fail_to_dial(&mut self, from: usize, to: usize) {
        self.cut(from, to);
        let link = self.nodes[from].dial(self.now, CLUSTER, NODES[to]);
        self.nodes[from].close_link(self.now, link);
    }

    /// Carries a packet of one link, towards the dialed node or `back`, and says whether there was one.
    pub fn carry(&mut self, (from, to): (usize, usize), back: bool) -> bool {
        let Some(&(near, far)) = self.links.get(&(from, to)) else { return false };
        let [(sender, out), (receiver, into)] =
            if back { [(to, far), (from, near)] } else { [(from, near), (to, far)] };
        let packet = take(&mut self.nodes[sender], out);
        packet.map(|packet| self.nodes[receiver].receive(self.now, into, packet)).is_some()
    }

    pub fn flow(&mut self) {
        let links = Vec::from_iter(self.links.keys().copied());
        while links.iter().any(|&link| self.carry(link, false) || self.carry(link, true)) {}
    }

    pub fn pass(&mut self, ms: u64) {
        self.now = self.now.after_ms(ms);
        self.nodes.iter_mut().for_each(|node| node.tick(self.now));
        self.flow();
    }

    /// A handler of [`NAME`], which the other nodes have yet to hear of.
    pub fn subscribe(&mut self, node: usize, bus: Bus, handler: Handler, permits: u64) -> On<StreamId> {
        let stream = self.nodes[node].open_stream("log", bus);
        self.nodes[node].subscribe(self.now, stream, NAME.into(), handler).unwrap();
        self.nodes[node].permit_work(stream, permits);
        (node, stream)
    }

    pub fn call(&mut self, node: usize, request: Request) -> On<CallId> {
        self.flow();
        (node, self.nodes[node].open_call(self.now, request))
    }

    pub fn deliveries(&mut self, handler: On<StreamId>) -> Vec<Delivery> {
        self.flow();
        self.deliveries_so_far(handler)
    }

    pub fn deliveries_so_far(&mut self, (node, stream): On<StreamId>) -> Vec<Delivery> {
        let next = || match self.nodes[node].poll_stream(self.now, stream) {
            Poll::Ready(delivery) => delivery,
            Poll::Pending => None,
        };
        std::iter::from_fn(next).collect()
    }

    pub fn reply(&mut self, (node, stream): On<StreamId>, kind: Kind, id: &str, body: &str, is_last: bool) {
        self.nodes[node].reply(self.now, stream, (kind, id.into()), Some(body.to_owned().into()), is_last);
    }

    /// The answers that are ready, and whether the call has ended.
    pub fn answers(&mut self, (node, call): On<CallId>) -> (Vec<Answer>, bool) {
        self.flow();
        let mut answers = Vec::new();
        loop {
            match self.nodes[node].poll_call(self.now, call) {
                Poll::Ready(Some(answer)) => answers.push(answer),
                end => return (answers, end.is_ready()),
            }
        }
    }

    /// Which of `handlers` gets the command with this key that is sent to `node`.
    pub fn owner(&mut self, node: usize, key: &str, handlers: &[On<StreamId>]) -> usize {
        let call = self.call(node, command("id", key));
        let owner = handlers.iter().position(|&handler| !self.deliveries(handler).is_empty()).unwrap();
        self.reply(handlers[owner], Kind::Command, "id", "done", true);
        assert_eq!(self.answers(call), (vec![Ok("done".into())], true));
        owner
    }
}
