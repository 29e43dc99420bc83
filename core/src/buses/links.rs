//! The links that a node has dialed, and what it concludes when one breaks.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;

use super::memory::Loan;
use super::message::{Message, Outbox};
use super::{LinkId, OWN_LINK, Packet, Party, Woken};

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has not been tried since this node started. No call is routed without knowing its handlers.
    Unknown,
    /// It has listed its handlers on the present link.
    Up,
    /// The next try will tell. Its handlers keep their routing keys until then.
    Doubted,
    /// The last try failed.
    Down,
}

struct Peer {
    state: State,
    link: Option<LinkId>,
    outbox: Outbox,
}

pub(super) struct Links {
    /// By name, this node among them.
    peers: BTreeMap<String, Peer>,
    knows_peers: bool,
    pub woken: Woken,
}

impl Links {
    pub fn new(node: &str) -> Self {
        let own = Peer { state: State::Up, link: Some(OWN_LINK), outbox: Outbox::default() };
        Self { peers: [(node.to_owned(), own)].into(), knows_peers: false, woken: Woken::new() }
    }

    /// Adds the new ones among `names`, and gives the peers that are not among them.
    pub fn add_peers(&mut self, names: &BTreeSet<String>) -> Vec<String> {
        let state =
            if std::mem::replace(&mut self.knows_peers, true) { State::Doubted } else { State::Unknown };
        for name in names {
            self.peers.entry(name.clone()).or_insert_with(|| Peer {
                state,
                link: None,
                outbox: Outbox::default(),
            });
        }
        let others =
            self.peers.iter().filter(|(name, peer)| peer.link != Some(OWN_LINK) && !names.contains(*name));
        others.map(|(name, _)| name.clone()).collect()
    }

    pub fn remove_peer(&mut self, name: &str) {
        self.peers.remove(name);
    }

    /// Notes that `name` has dialed this node, so it is probably back.
    pub fn expect(&mut self, name: &str) {
        if let Some(peer) = self.peers.get_mut(name).filter(|peer| peer.state == State::Down) {
            peer.state = State::Doubted;
        }
    }

    pub fn open(&mut self, name: &str, link: LinkId, hello: Message) {
        if let Some(peer) = self.peers.get_mut(name) {
            peer.link = Some(link);
            peer.outbox.push(hello, None);
        }
    }

    pub fn link_to(&self, name: &str) -> Option<LinkId> {
        self.peers.get(name)?.link
    }

    pub fn peer_of(&self, link: LinkId) -> Option<String> {
        self.peers.iter().find(|(_, peer)| peer.link == Some(link)).map(|(name, _)| name.clone())
    }

    /// Notes a packet from `name`, and says whether it is the link's first.
    pub fn hear(&mut self, name: &str) -> bool {
        self.peers
            .get_mut(name)
            .is_some_and(|peer| std::mem::replace(&mut peer.state, State::Up) != State::Up)
    }

    /// Ends the link to `name`, and says whether the peer now counts as down.
    pub fn close(&mut self, name: &str) -> bool {
        let Some(peer) = self.peers.get_mut(name) else { return true };
        self.woken.extend(peer.link.map(Party::Link));
        let state = if peer.state == State::Up { State::Doubted } else { State::Down };
        *peer = Peer { state, link: None, outbox: Outbox::default() };
        state == State::Down
    }

    /// The link on which `name` can be sent work.
    pub fn working_link(&self, name: &str) -> Option<LinkId> {
        self.peers.get(name).filter(|peer| peer.state == State::Up)?.link
    }

    /// Whether every peer has been tried.
    pub fn are_settled(&self) -> bool {
        self.knows_peers && self.peers.values().all(|peer| peer.state != State::Unknown)
    }

    /// The nodes that may be serving callers. `None` until the peers are known.
    pub fn within_reach(&self) -> Option<impl Iterator<Item = &str>> {
        let alive = self.peers.iter().filter(|(_, peer)| peer.state != State::Down);
        self.knows_peers.then(|| alive.map(|(name, _)| name.as_str()))
    }

    pub fn send(&mut self, link: LinkId, message: Message, loan: Option<Loan>) {
        if let Some(peer) = self.peers.values_mut().find(|peer| peer.link == Some(link)) {
            peer.outbox.push(message, loan);
            self.woken.extend((link != OWN_LINK).then_some(Party::Link(link)));
        }
    }

    pub fn poll(&mut self, link: LinkId) -> Poll<Option<Packet>> {
        let Some(peer) = self.peers.values_mut().find(|peer| peer.link == Some(link)) else {
            return Poll::Ready(None);
        };
        peer.outbox.take(Vec::new()).map_or(Poll::Pending, |packet| Poll::Ready(Some(packet)))
    }
}
