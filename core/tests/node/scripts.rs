//! Runs the scenarios in `scripts/`, which show every message between the nodes but heartbeats and pulses.
//!
//! `n0 -> n1` is a message that arrives, and `n0 -x n1` one that is lost. After a deliberate change to the
//! protocol, `UPDATE_GOLDENFILES=1` rewrites the expected output.

use std::error::Error;
use std::path::Path;

use quorlog_core::node::{Health, RequestId};

use super::*;

struct Script {
    cluster: Cluster,
    pending: Option<RequestId>,
}

impl goldenscript::Runner for Script {
    fn run(&mut self, command: &goldenscript::Command) -> Result<String, Box<dyn Error>> {
        let cluster = &mut self.cluster;
        let word = |place: usize| command.args.get(place).map(|arg| &*arg.value).ok_or("too few arguments");
        let node = |place| Ok::<usize, Box<dyn Error>>(word(place)?.trim_start_matches('n').parse()?);
        let mut result = Vec::new();
        cluster.trace = Some(Vec::new());
        match &*command.name {
            "add" => _ = cluster.add(),
            "found" => *cluster = Cluster::found(3, Limits::default()),
            "kill" => cluster.kill(node(0)?),
            "cut" => _ = cluster.cuts.insert((node(0)?, node(1)?)),
            "mend" => cluster.cuts.clear(),
            "wait_ms" => cluster.run_for(word(0)?.parse()?),
            "wait_until_ready" => {
                cluster.run_until(|all| all.running().all(|node| all.status(node).health == Health::Ready));
            }
            "append" => self.pending = Some(cluster.begin_write(node(0)?, append(word(1)?))),
            "answer" => {
                let stored = position(cluster.answer(self.pending.take().ok_or("nothing was appended")?));
                result.push(format!("the client is told: {stored:?}"));
            }
            "read" => result.push(format!("the log holds {:?}", payloads(cluster, node(0)?))),
            "status" => result.extend(cluster.running().map(|node| {
                let status = cluster.status(node);
                let role = if status.leader == Some(status.id) { "leads" } else { "follows" };
                format!("n{node} {role} in term {}, and has applied {}", status.term, status.applied)
            })),
            other => return Err(format!("there is no command {other:?}").into()),
        }
        let messages = cluster
            .trace
            .take()
            .into_iter()
            .flatten()
            .filter(|line| !line.contains("Heartbeat") && !line.contains("Pulse"));
        Ok(messages.chain(result).map(|line| line + "\n").collect())
    }
}

fn run(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node/scripts").join(name);
    let cluster = Cluster::stopped(3, Vec::new(), Limits::default());
    goldenscript::run(&mut Script { cluster, pending: None }, path).unwrap();
}

#[test]
fn blank_nodes_found_a_cluster_and_elect_a_leader() {
    run("election");
}

#[test]
fn a_write_in_flight_survives_the_death_of_the_leader() {
    run("failover");
}

#[test]
fn a_batch_that_is_sent_twice_is_applied_once() {
    run("retried_batch");
}
