//! Stands between a Rust client and the nodes, so that a scene decides which bytes arrive.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use quorlog_net::client::{Client, Config};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};

use crate::Dice;
use crate::machine::{CLIENT_PORT, ROOT_TOKEN};
use crate::runtime::{self, sleep_ms, unless};
use crate::tier::{End, Wire};
use crate::watched::Watched;
use crate::workload::{Context, NodeIndex};

/// What a new connection to one of the client's addresses finds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Place {
    #[default]
    Open,
    Refusing,
    Silent,
    /// A mock of a node of another cluster.
    Stranger,
}

#[derive(Default)]
pub(super) struct Switches {
    pub places: [Place; 3],
    /// Raising this breaks the connections that are open.
    cuts: u32,
    /// Raising this loses all that they receive from then on.
    silences: u32,
    /// A text, and how many requests with it pass before the one whose answer is lost.
    trap: Option<(String, usize)>,
    pub connections: usize,
    pub received_bytes: usize,
    /// A connection breaks when `received_bytes` reaches this.
    pub breaks_at: Option<usize>,
    /// Whether a stranger has been asked for more than its cluster's id.
    pub has_called_stranger: bool,
}

/// Three addresses, which lead to the members in turn.
#[derive(Clone)]
pub(super) struct Tap {
    end: End,
    nodes: Vec<NodeIndex>,
    pub switches: Arc<Watched<Switches>>,
}

impl Tap {
    /// Its first address leads to `first`.
    pub fn to(context: &Context, first: NodeIndex, dice: &Dice) -> Self {
        let mut nodes = context.members();
        nodes.sort_by_key(|node| *node != first);
        let end = End { world: context.world.clone(), process: None, dice: dice.clone() };
        Self { end, nodes, switches: Arc::default() }
    }

    /// A client whose calls give up after this many election time-outs.
    pub fn client(&self, timeout_beats: u64) -> Client {
        Client::new(self.config(timeout_beats)).expect("the addresses are valid")
    }

    pub fn config(&self, timeout_beats: u64) -> Config {
        let (tap, beats) = (self.clone(), |count| Duration::from_millis(self.end.world.beats(count)));
        Config::new(["tap:0", "tap:1", "tap:2"])
            .token(ROOT_TOKEN)
            .seed(self.end.dice.roll(..))
            .timeout(beats(timeout_beats))
            .patience(beats(3))
            .connector(move |address| {
                tap.clone().connect(address["tap:".len()..].parse().expect("it is listed"))
            })
    }

    /// Breaks the open connections, and lets the client notice. New ones find `places`.
    pub async fn cut(&self, places: [Place; 3]) {
        self.switches.update(|switches| (switches.cuts, switches.places) = (switches.cuts + 1, places));
        sleep_ms(10).await;
    }

    /// Has the open connections receive nothing more.
    pub fn silence(&self) {
        self.switches.peek().silences += 1;
    }

    /// Lets `skipped` requests pass that hold `text`. The next one arrives too, but its answer is lost, and every
    /// address refuses from then on.
    pub fn lose_answer(&self, text: &str, skipped: usize) {
        self.switches.peek().trap = Some((text.into(), skipped));
    }

    async fn connect(self, number: usize) -> io::Result<DuplexStream> {
        let (client_side, near) = duplex(1 << 20);
        self.switches.peek().connections += 1;
        let (place, cuts, switches) =
            self.switches.update(|it| (it.places[number], it.cuts, self.switches.clone()));
        let far = match place {
            Place::Refusing => return Err(io::ErrorKind::ConnectionRefused.into()),
            Place::Stranger | Place::Silent => None,
            Place::Open => {
                let machine = &self.end.world.machines[self.nodes[number % self.nodes.len()].0];
                Some(self.end.clone().connect(machine.address(CLIENT_PORT)).await?)
            }
        };
        runtime::spawn(async move {
            let serving = async {
                match far {
                    Some(far) => self.pass(near, far).await,
                    None => self.mock(near, place).await,
                }
            };
            unless(switches.until(|switches| switches.cuts != cuts), serving).await;
        });
        Ok(client_side)
    }

    /// It ends with an error as soon as either side closes.
    async fn pass(&self, near: DuplexStream, far: Wire) -> io::Result<()> {
        let ((mut from_client, mut to_client), (mut from_node, mut to_node)) = (split(near), split(far));
        let silences = self.switches.peek().silences;
        let closed = || io::Error::from(io::ErrorKind::ConnectionReset);
        let requests = async {
            let mut bytes = Vec::with_capacity(16 << 10);
            while from_client.read_buf(&mut bytes).await? > 0 {
                self.switches.peek().note_request(&bytes);
                to_node.write_all(&bytes).await?;
                bytes.clear();
            }
            Err::<(), _>(closed())
        };
        let responses = async {
            let mut bytes = Vec::with_capacity(16 << 10);
            while from_node.read_buf(&mut bytes).await? > 0 {
                if self.switches.peek().silences == silences {
                    let kept = self.switches.peek().note_response(bytes.len());
                    to_client.write_all(&bytes[..kept]).await?;
                    if kept < bytes.len() {
                        break;
                    }
                }
                bytes.clear();
            }
            Err::<(), _>(closed())
        };
        try_join(requests, responses).await.map(drop)
    }

    /// A stranger speaks just enough HTTP/2 to name its cluster to each request that has no body.
    async fn mock(&self, mut near: DuplexStream, place: Place) -> io::Result<()> {
        const HEADERS: u8 = 1;
        const END_OF_STREAM: u8 = 1;
        const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
        near.read_exact(&mut [0; 24]).await?;
        if place == Place::Stranger {
            near.write_all(SETTINGS).await?;
        }
        loop {
            let mut head = [0; 9];
            near.read_exact(&mut head).await?;
            let [_, high, low, kind, flags, stream @ ..] = head;
            near.read_exact(&mut vec![0; u16::from_be_bytes([high, low]).into()]).await?;
            match (place, kind, flags & END_OF_STREAM) {
                (Place::Stranger, HEADERS, 0) => self.switches.peek().has_called_stranger = true,
                (Place::Stranger, HEADERS, _) => {
                    near.write_all(
                        &[&b"\0\0\x14\x01\x05"[..], &stream, b"\x88\0\x0fquorlog-cluster\x01x"].concat(),
                    )
                    .await?;
                }
                _ => {}
            }
        }
    }
}

impl Switches {
    fn note_request(&mut self, bytes: &[u8]) {
        let holds =
            |(text, _): &mut (String, usize)| bytes.windows(text.len()).any(|part| part == text.as_bytes());
        match self.trap.take_if(holds) {
            Some((_, 0)) => (self.silences, self.places) = (self.silences + 1, [Place::Refusing; 3]),
            Some((text, skipped)) => self.trap = Some((text, skipped - 1)),
            None => {}
        }
    }

    /// How many of these bytes arrive.
    fn note_response(&mut self, bytes: usize) -> usize {
        let before = self.received_bytes;
        self.received_bytes += bytes;
        self.breaks_at.take_if(|at| *at < before + bytes).map_or(bytes, |at| at.saturating_sub(before))
    }
}
