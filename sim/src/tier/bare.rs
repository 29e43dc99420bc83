//! The core tier: the least that drives a `Node`, with a datagram for each message.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorlog_core::Outcome;
use quorlog_core::model::{Now, RaftIndex, Uptime};
use quorlog_core::node::{Config, Input, Job, Message, Node, Output, RequestId, Stop};
use quorlog_core::read::View;
use tokio::sync::mpsc::UnboundedReceiver;

use super::REQUEST_BEATS;
use crate::process::{Mail, Process, Reply};
use crate::runtime::{self, Datagrams, sleep_ms, within};
use crate::world::World;
use crate::{Dice, cost, promises};

/// More than any message under the simulator's limits.
const DATAGRAM_BYTES: usize = 1 << 16;

pub(super) async fn host(world: Arc<World>, index: usize) {
    let port = Datagrams::bind().await;
    let run = |process, config, mail| drive(process, config, mail, &port);
    futures::future::join(receive(&world, index, &port), world.machines[index].supervise(&world, run)).await;
}

/// Gives each datagram to whichever process runs when the network lets it through.
async fn receive(world: &Arc<World>, index: usize, port: &Datagrams) {
    let (dice, mut buffer) =
        (Dice::new(world.plan.seed, &format!("network of {index}")), vec![0; DATAGRAM_BYTES]);
    let deliver = move |world: &World, message| {
        world.machines[index].process().inspect(|process| process.post(Mail::Input(Input::Message(message))));
    };
    loop {
        let (length, from) = port.receive(&mut buffer).await;
        let (link, bytes) = ((from, index), &buffer[..length]);
        world.trace(bytes);
        let copies = world.network.peek().copies(link, world.beats(8), &dice);
        for delay_ms in copies {
            let message = Message::decode(bytes).expect("datagrams arrive whole");
            if delay_ms == 0 && !world.network.peek().is_clogged(link) {
                deliver(world, message);
                continue;
            }
            let world = world.clone();
            runtime::spawn(async move {
                sleep_ms(delay_ms).await;
                world.network.until(|network| !network.is_clogged(link)).await;
                deliver(&world, message);
            });
        }
    }
}

struct Driver {
    process: Arc<Process>,
    node: Node,
    last_id: u64,
    writes: BTreeMap<RequestId, Reply<Outcome>>,
    reads: BTreeMap<RequestId, Reply<View>>,
    /// Of the requests that have no answer yet.
    deadlines: BTreeMap<RequestId, Uptime>,
    /// The last entry in a view that the node has given out as applied.
    shown: Option<RaftIndex>,
    /// When to exit, once it has been told to.
    exit: Option<Uptime>,
}

async fn drive(
    process: Arc<Process>,
    config: Config,
    mut inbox: UnboundedReceiver<Mail>,
    port: &Datagrams,
) -> Result<(), Stop> {
    let node = Node::open(config, process.disk(), process.now())?;
    let (writes, reads, deadlines, shown) = Default::default();
    let mut driver =
        Driver { process: process.clone(), node, last_id: 0, writes, reads, deadlines, shown, exit: None };
    let (mut first, mut datagrams) = (None, Vec::new());
    loop {
        process.awake().await;
        let now = process.now();
        for mail in first.take().into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
            driver.accept(now, mail);
        }
        driver.turn(now, &mut datagrams)?;
        for (to, bytes) in datagrams.drain(..) {
            port.send(to, &bytes).await;
        }
        if !process.is_alive() || driver.exit.is_some_and(|exit| exit <= now.uptime) {
            return Ok(());
        }
        let wait_ms = driver.node.deadline().ms_since(now.uptime);
        first = within(wait_ms, inbox.recv()).await.flatten();
    }
}

fn start_job(process: &Arc<Process>, job: Job) {
    let owner = process.clone();
    process.start_job(job, move |done| {
        if let Some(next) = done.deliver(|done| owner.post(Mail::Input(Input::Done(done)))) {
            start_job(&owner, next);
        }
    });
}

impl Driver {
    fn accept(&mut self, now: Now, mail: Mail) {
        self.last_id += 1;
        let world = &self.process.world;
        let (id, deadline) = (RequestId(self.last_id), now.uptime.after_ms(world.beats(REQUEST_BEATS)));
        let input = match mail {
            Mail::Write(command, reply) => {
                self.writes.insert(id, reply);
                Input::Write { id, command: Box::new(command), deadline }
            }
            Mail::Order(order, reply) => {
                self.writes.insert(id, reply);
                Input::Order { id, order, deadline }
            }
            Mail::Read(reply) => {
                self.reads.insert(id, reply);
                Input::Read { id, deadline }
            }
            Mail::Terminate => {
                self.exit.get_or_insert(now.uptime.after_ms(world.beats(1)));
                Input::Drain
            }
            Mail::Input(input) => input,
        };
        if matches!(input, Input::Write { .. } | Input::Order { .. } | Input::Read { .. }) {
            self.deadlines.insert(id, deadline);
        }
        self.node.handle(now, input);
    }

    /// Carries out all that the node wants. Its process can die in any call, and then nothing more leaves it.
    fn turn(&mut self, now: Now, datagrams: &mut Vec<(usize, Vec<u8>)>) -> Result<(), Stop> {
        let (process, world) = (&self.process, &self.process.world);
        while let Some(output) = self.node.poll(now).filter(|_| process.is_alive()) {
            match output {
                Output::Send { to, message } => {
                    message
                        .promise()
                        .into_iter()
                        .for_each(|promise| promises::sent(world, process.machine(), promise));
                    let found = world.machines.iter().position(|machine| machine.peer_address() == *to);
                    datagrams.extend(found.map(|to| (to, message.encode())));
                    // As a connection is refused, or reset by whatever has cut the link.
                    let is_broken = |to: usize| {
                        world.machines[to].process().is_none()
                            || world.network.peek().is_cut((process.machine().index, to))
                    };
                    if found.is_none_or(is_broken) && process.machine().dice.chance(50) {
                        process.post(Mail::Input(Input::Disconnected(to)));
                    }
                }
                Output::Job(job) => start_job(process, job),
                Output::Written { id, result } => {
                    self.deadlines.remove(&id);
                    process.acknowledge(self.writes.remove(&id).expect("a write is answered once"), result);
                }
                Output::Readable { id, result } => {
                    self.deadlines.remove(&id);
                    let index = result.as_ref().ok().map(|view| view.applied().index);
                    assert!(index <= self.shown, "a view is given out as applied before a read gets it");
                    process.answer(self.reads.remove(&id).expect("a read is answered once"), result);
                }
                Output::Applied { view, .. } => {
                    self.shown = Some(view.applied().index);
                    process.publish(view);
                }
                Output::Stopped(stop) => {
                    assert!(
                        self.writes.is_empty() && self.reads.is_empty(),
                        "a node answers before it stops"
                    );
                    return Err(stop);
                }
            }
        }
        if process.is_alive() {
            let (machine, status) = (process.machine(), self.node.status());
            let bounded = {
                let state = machine.state.peek();
                state.status.as_ref().map_or(Ok(()), |before| cost::turn(before, &status, &state.limits))
            };
            world.check("cost", bounded.map_err(|why| format!("{} {why}", machine.name)));
            // A node that has no room to open its files ticks only once in an election time-out.
            if self
                .deadlines
                .values()
                .next()
                .is_some_and(|first| now.uptime.ms_since(*first) > world.beats(1))
            {
                world.check("deadlines", Err(format!("{} keeps a request past its deadline", machine.name)));
            }
            machine.observe(world, status);
        }
        Ok(())
    }
}
