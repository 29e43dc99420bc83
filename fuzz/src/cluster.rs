//! Nodes in one loop, on disks in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use quorlog_core::Command;
use quorlog_core::append::Append;
use quorlog_core::disk::MemoryDisk;
use quorlog_core::limits::Limits;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Event, Now, Tag, Timestamp, Uptime};
use quorlog_core::node::{Bootstrap, Config, Input, Message, Node, Output, RequestId};
use quorlog_core::read::View;

pub const LOG: &str = "log";

const STEP_MS: u64 = 25;

/// The most inputs in one step. Altered messages can set two nodes answering each other without end.
const INPUTS_PER_STEP: usize = 10_000;

pub struct Cluster {
    /// `None` for one that has refused to start.
    nodes: Vec<Option<Node>>,
    /// The latest that each node has published.
    pub views: Vec<Option<View>>,
    pub acknowledged: usize,
    now: Now,
    requests: u64,
}

pub fn event(number: u64) -> Event {
    let payload = format!("{number}.").repeat(1 + number as usize % 5 * 9).into();
    Event {
        kind: format!("T{}", number % 2),
        tags: vec![Tag::new("k", (number % 3).to_string())],
        payload,
        ..Event::default()
    }
}

impl Cluster {
    /// A node on each of `disks`, whose name and address are its number.
    pub fn start(disks: &[Arc<MemoryDisk>]) -> Self {
        let now = Now { uptime: Uptime(0), wall: Timestamp(1_700_000_000_000) };
        let start = |(number, disk): (usize, &Arc<MemoryDisk>)| {
            let peers = (0..disks.len()).map(|peer| (peer.to_string(), peer.to_string())).collect();
            let config = Config {
                peer_address: number.to_string(),
                bootstrap: Bootstrap::Peers(peers),
                limits: Limits::tiny(),
                ..Config::alone(&number.to_string(), number as u64)
            };
            Node::open(config, disk.clone(), now).ok()
        };
        let nodes = disks.iter().enumerate().map(start).collect();
        Self { nodes, views: vec![None; disks.len()], acknowledged: 0, now, requests: 0 }
    }

    fn ask(&mut self, node: usize, input: impl FnOnce(RequestId, Uptime) -> Input) {
        self.requests += 1;
        if let Some(node) = &mut self.nodes[node] {
            node.handle(self.now, input(RequestId(self.requests), self.now.uptime.after_ms(5000)));
        }
    }

    pub fn append(&mut self, node: usize, events: Vec<Event>) {
        let command = Command::from(Append::new(LogRef::or_create(LOG), events)).into();
        self.ask(node, |id, deadline| Input::Write { id, command: Box::new(command), deadline });
    }

    pub fn read(&mut self, node: usize) {
        self.ask(node, |id, deadline| Input::Read { id, deadline });
    }

    /// Lets `ms` pass. `network` gets each message with its addressee, and returns what arrives.
    pub fn run(&mut self, ms: u64, mut network: impl FnMut(usize, Message) -> Option<Message>) {
        for _ in 0..ms / STEP_MS {
            (self.now.uptime, self.now.wall) =
                (self.now.uptime.after_ms(STEP_MS), self.now.wall.after_ms(STEP_MS));
            let mut work: VecDeque<_> = (0..self.nodes.len()).map(|node| (node, None)).collect();
            for _ in 0..INPUTS_PER_STEP {
                let Some((number, input)) = work.pop_front() else { break };
                let Some(Some(node)) = self.nodes.get_mut(number) else { continue };
                input.into_iter().for_each(|input| node.handle(self.now, input));
                while let Some(output) = node.poll(self.now) {
                    match output {
                        Output::Send { to, message } => {
                            let Ok(to) = to.parse() else { continue };
                            work.extend(
                                network(to, message).map(|message| (to, Some(Input::Message(message)))),
                            );
                        }
                        Output::Job(job) => work.push_back((number, Some(Input::Done(job.run())))),
                        Output::Applied { view, .. } => self.views[number] = Some(view),
                        Output::Written { result: Ok(_), .. } => self.acknowledged += 1,
                        _ => {}
                    }
                }
            }
        }
    }
}

/// Continues a CRC-32C, which starts at 0.
pub fn crc(sum: u32, bytes: &[u8]) -> u32 {
    let bit = |sum: u32, _| sum >> 1 ^ 0x82f6_3b78 & (sum & 1).wrapping_neg();
    !bytes.iter().fold(!sum, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), bit))
}
