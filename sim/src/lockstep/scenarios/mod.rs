//! What operators are told that a cluster does, each as a short story with a few random choices.

mod disks;
mod members;
mod service;
mod sizes;
mod timers;

use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::limits::Limits;
use quorlog_core::logs::LogRef;
use quorlog_core::membership::Role;
use quorlog_core::model::Event;
use quorlog_core::node::{Bootstrap, Config, Health};

use super::cluster::{Answer, Cluster, TIMING};
use super::{Verdict, same};
use crate::Dice;

type Scenario = fn(&mut Cluster) -> Verdict;

const SCENARIOS: &[(&str, Scenario)] = &[
    ("orders", members::orders),
    ("orders", members::orders),
    ("joining", members::joining),
    ("strangers", members::strangers),
    ("divergence", members::divergence),
    ("replacement", members::replacement),
    ("a damaged store", disks::witness),
    ("a full disk", disks::full),
    ("a hung disk", disks::hung),
    ("the scrub", disks::scrub),
    ("absence", service::absence),
    ("broken connections", service::disconnection),
    ("a purge", service::purge),
    ("the calendar", service::calendar),
    ("fairness", service::fairness),
    ("a crowd", service::crowd),
    ("a closed log", timers::closed_log),
    ("great numbers", sizes::either),
];

const PLAYED: usize = 6;
const LOG: &str = "default";
const UNAVAILABLE: Answer = Err(Some(Reason::Unavailable));

pub(super) fn run(dice: &Dice) -> Verdict<usize> {
    for (name, play) in dice.shuffled(SCENARIOS).into_iter().take(PLAYED) {
        play(&mut Cluster::new(dice)).map_err(|why| format!("in the scenario of {name}, {why}"))?;
    }
    Ok(PLAYED)
}

/// A node's name is its address too.
fn name(index: usize) -> String {
    format!("n{}", index + 1)
}

fn config(index: usize, bootstrap: Bootstrap) -> Config {
    let limits = Limits {
        page_bytes: 512,
        reserve_bytes: 128 << 10,
        wal_file_bytes: 8 << 10,
        checkpoint_bytes: 24 << 10,
        batch_bytes: 4 << 10,
        cache_bytes: 16 << 10,
        chunk_bytes: 1 << 10,
        ..Limits::default()
    };
    Config { peer_address: name(index), bootstrap, limits, timing: TIMING, ..Config::alone(&name(index), 0) }
}

fn append(log: &str, payload: Vec<u8>) -> Append {
    Append::new(LogRef::or_create(log), vec![Event { payload, ..Event::default() }])
}

impl Cluster {
    /// Adds the hosts that will found it.
    fn list(&mut self, count: usize) {
        let peers = Bootstrap::Peers((0..count).map(|index| (name(index), name(index))).collect());
        for index in 0..count {
            self.add(config(index, if count == 1 { Bootstrap::Alone } else { peers.clone() }));
        }
    }

    /// Starts every host, and gives the leader.
    fn start_all(&mut self) -> Verdict<usize> {
        (0..self.hosts.len()).try_for_each(|index| self.start(index))?;
        self.until_ready()?;
        self.leader()
    }

    fn found(&mut self, count: usize) -> Verdict<usize> {
        self.list(count);
        self.start_all()
    }

    /// The hosts whose nodes run, in a random order.
    fn running(&self) -> Vec<usize> {
        self.dice.shuffled((0..self.hosts.len()).filter(|index| self.hosts[*index].node.is_some()))
    }

    fn other_than(&self, index: usize) -> usize {
        self.running().into_iter().find(|other| *other != index).expect("another node runs")
    }

    /// The host that leads the latest term.
    fn leader(&self) -> Verdict<usize> {
        let statuses =
            self.hosts.iter().enumerate().filter_map(|(index, host)| Some((index, host.status().ok()?)));
        let leaders = statuses.filter(|(_, status)| status.leader == Some(status.id));
        Ok(leaders.max_by_key(|(_, status)| status.term).ok_or("no node leads")?.0)
    }

    /// The members as the leader has them, by name.
    fn members(&self) -> Verdict<Vec<(String, Role)>> {
        let membership =
            self.hosts[self.leader()?].status()?.membership.ok_or("the leader has no members")?;
        let mut members = Vec::from_iter(membership.members.into_iter().map(|it| (it.peer.name, it.role)));
        members.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(members)
    }

    fn store(&mut self, index: usize, count: u64) -> Verdict {
        (0..count).try_for_each(|_| self.change(index, append(LOG, vec![index as u8])).map(drop))
    }

    fn check_health(&self, index: usize, expected: Health) -> Verdict {
        same(format_args!("the health of {}", name(index)), self.hosts[index].health(), Some(expected))
    }

    /// A node that cannot take a write says so without waiting.
    fn check_turns_away(&mut self, index: usize) -> Verdict {
        let (before, answer) = (self.now, self.write(index, append(LOG, Vec::new()))?);
        same(
            format_args!("the answer of {}, with its time", name(index)),
            (answer, self.now),
            (UNAVAILABLE, before),
        )
    }
}
