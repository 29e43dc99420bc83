//! The stack tier: the production server, with its driver, doors and peer transport, on a simulated [`Host`].
//!
//! A crash drops the server, and its disk and sockets go dead. Turmoil's own crash is not used, since tokio
//! then drops tasks in an order that differs from one run to the next.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use quorlog_core::Outcome;
use quorlog_core::model::{Now, Timestamp, Uptime};
use quorlog_core::node::{Config, Done, Job, Stop};
use quorlog_net::server::host::{Host, Listener, Socket};
use quorlog_net::server::{Handle, Ports, Server};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use turmoil::net::TcpListener;

use super::dismissal::Dismissal;
use super::{End, REQUEST_BEATS, waking};
use crate::process::{Mail, Process};
use crate::runtime::{self, sleep_ms, unless};
use crate::world::World;
use crate::{Dice, cost, observer};

pub(super) async fn host(world: Arc<World>, index: usize) {
    world.machines[index].supervise(&world, serve).await;
}

async fn serve(process: Arc<Process>, config: Config, inbox: UnboundedReceiver<Mail>) -> Result<(), Stop> {
    let host = Arc::new(SimulatedHost { clocks: Mutex::new(process.now()), process: process.clone() });
    let ports = Ports::bind(&*host, &config.client_address, Some(&config.peer_address)).await;
    let ports = ports.expect("the last process has let go of its ports");
    let server = Server::start(config, process.disk(), host, ports).await?;
    let (handle, terminated) = (server.handle().clone(), Notify::new());
    let attending = join(pass_mail(&process, &handle, inbox, &terminated), watch(&process, &handle));
    unless(attending, server.run(terminated.notified())).await.unwrap_or(Ok(()))
}

/// Gives the node the requests of the workloads that pass no door.
async fn pass_mail(
    process: &Arc<Process>,
    handle: &Handle,
    mut inbox: UnboundedReceiver<Mail>,
    terminated: &Notify,
) {
    while let Some(mail) = inbox.recv().await {
        process.awake().await;
        let deadline = handle.host().uptime().after_ms(process.world.beats(REQUEST_BEATS));
        let (process, handle) = (process.clone(), handle.clone());
        match mail {
            Mail::Write(command, reply) => runtime::spawn(async move {
                process.answer(reply, handle.write(command, deadline).await);
            }),
            Mail::Order(order, reply) => runtime::spawn(async move {
                process.answer(reply, handle.order(order, deadline).await.map(|()| Outcome::Done));
            }),
            Mail::Read(reply) => {
                runtime::spawn(async move { process.answer(reply, handle.read(deadline).await) })
            }
            Mail::Terminate => terminated.notify_one(),
            Mail::Input(_) => unreachable!("the server has its own ways to its node"),
        }
    }
}

/// Shows the checkers the node's status and view, once a tick.
async fn watch(process: &Process, handle: &Handle) {
    let (mut dismissal, mut check_waking) = (Dismissal::default(), waking::checker(handle));
    loop {
        if let Some(status) = handle.status().await.ok().filter(|_| process.is_alive()) {
            let (is_dismissing, now) = (handle.check_not_dismissing().is_err(), handle.host().uptime());
            let is_due = dismissal.check(&handle.health(), status.term, is_dismissing, now);
            process.world.check("health", is_due.map_err(|why| format!("{} {why}", process.machine().name)));
            process.machine().observe(&process.world, status);
            if let Ok(view) = handle.latest() {
                let has_woken =
                    check_waking(&view).map_err(|why| format!("{} {why}", process.machine().name));
                process.world.check("wake-ups", has_woken);
                process.publish(view);
            }
            check_account(process, handle);
        }
        sleep_ms(process.world.plan.timing.tick_ms()).await;
    }
}

/// Also notes the shares that have lent anything, which none may have once the clients have gone.
fn check_account(process: &Process, handle: &Handle) {
    let (machine, mut loans) = (process.machine(), Vec::new());
    for (name, lent_bytes, bytes) in
        handle.meters().account.loans().filter(|&(_, lent_bytes, _)| lent_bytes > 0)
    {
        let bounded = cost::share(name, lent_bytes, bytes, handle.limits());
        process.world.check("cost", bounded.map_err(|why| format!("{} {why}", machine.name)));
        loans.push(name);
    }
    machine.state.peek().loans = loans;
}

struct SimulatedHost {
    process: Arc<Process>,
    /// The last reading. A paused process goes on seeing it, so that its node does not tick.
    clocks: Mutex<Now>,
}

impl SimulatedHost {
    fn now(&self) -> Now {
        let (now, mut clocks) = (self.process.now(), self.clocks.lock());
        if !self.process.is_paused() {
            *clocks = now;
        }
        *clocks
    }

    fn end(&self) -> End {
        let process = &self.process;
        End {
            world: process.world.clone(),
            process: Some(process.clone()),
            dice: process.machine().dice.clone(),
        }
    }
}

impl Host for SimulatedHost {
    fn uptime(&self) -> Uptime {
        self.now().uptime
    }

    fn wall(&self) -> Timestamp {
        self.now().wall
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Listener>> {
        Box::pin(async move {
            let port = address.rsplit(':').next().and_then(|port| port.parse().ok());
            let listener =
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, port.ok_or(io::ErrorKind::InvalidInput)?)).await?;
            let sockets = futures::stream::unfold((listener, self.end()), |(listener, end)| async move {
                let accepted = listener.accept().await.map(|(stream, from)| {
                    Box::new(end.clone().hold(stream, runtime::index_of(from.ip()))) as Box<dyn Socket>
                });
                Some((accepted, (listener, end)))
            });
            Ok(Listener { address: address.to_owned(), sockets: sockets.boxed() })
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        self.end().connect(address.to_owned()).map(|wire| Ok(Box::new(wire?) as Box<dyn Socket>)).boxed()
    }

    fn size(&self, usual: usize) -> usize {
        let plan = &self.process.world.plan;
        let dice = Dice::new(plan.seed ^ usual as u64, "size");
        let tiny = if usual > 8 << 10 { dice.pick(&[1, 300, 2000]) } else { dice.pick(&[1, 2, 3, 7]) };
        if dice.chance(plan.server.tiny_percent) { tiny.min(usual) } else { usual }
    }

    fn idle_interval(&self) -> Duration {
        Duration::from_secs(if self.process.world.plan.server.polls { 1 } else { 3600 })
    }

    fn descriptors(&self) -> usize {
        self.process.world.plan.server.descriptors
    }

    fn run_job(&self, job: Job, done: Box<dyn FnOnce(Done) + Send>) {
        self.process.start_job(job, done);
    }

    fn run_download(&self, work: Box<dyn FnOnce() + Send>) {
        let process = self.process.clone();
        runtime::spawn(async move {
            process.wait_for_store().await;
            process.run_unless_dead(work).await;
        });
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let process = self.process.clone();
        runtime::spawn(async move {
            sleep_ms(process.machine().dice.roll(..=process.world.plan.disk_ms)).await;
            process.run_unless_dead(work).await;
        });
    }
}

impl Process {
    async fn run_unless_dead(&self, work: Box<dyn FnOnce() + Send>) {
        self.awake().await;
        if self.is_alive() {
            observer::attribute_to(Some(self.machine().index));
            work();
        }
    }
}
