//! The real machine, as a server sees it.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use quorlog_core::disk::Space;
use quorlog_core::model::{Timestamp, Uptime};
use quorlog_core::node::{Done, Job};
use quorlog_net::client::secure;
use quorlog_net::server::host::{Host, Listener, Socket};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::runtime;
use tokio_rustls::TlsConnector;

use super::allocator::reclaim;
use super::pauses;
use super::threads::{self, Work};

/// It goes on while the machine sleeps.
#[cfg(target_os = "linux")]
const BOOT_CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const BOOT_CLOCK: ClockId = ClockId::Monotonic;

/// Names this boot of this machine, on systems that say.
pub(super) fn boot_id() -> Option<u64> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u128::from_str_radix(&id.trim().replace('-', ""), 16).ok().map(|id| id as u64)
}

/// Connections that wait to be accepted. A caller past these is made to try again a second later.
const BACKLOG: u32 = 4096;

const WRITES_PER_RECLAIM: usize = 8;

type Finish = Box<dyn FnOnce(Done) + Send>;

pub(super) struct RealHost {
    /// WAL writes have a thread of their own, so that they wait for nothing else.
    urgent: mpsc::Sender<(Job, Finish)>,
    heavy: mpsc::Sender<Work>,
    node_runtime: runtime::Handle,
    descriptors: usize,
    pace: Arc<Pace>,
    to_peers: Option<TlsConnector>,
    data_dir: PathBuf,
}

/// How many WAL writes in a row have been quick.
#[derive(Default)]
struct Pace(AtomicU64);

impl Pace {
    const QUICK: Duration = Duration::from_millis(1);
    const ENOUGH: u64 = 8;

    fn time(&self, job: Job) -> Done {
        let started = Instant::now();
        let done = job.run();
        self.0.store(if started.elapsed() < Self::QUICK { self.0.load(Relaxed) + 1 } else { 0 }, Relaxed);
        done
    }

    fn is_quick(&self) -> bool {
        self.0.load(Relaxed) >= Self::ENOUGH
    }
}

impl RealHost {
    pub fn new(to_peers: Option<TlsConnector>, data_dir: PathBuf) -> io::Result<Self> {
        let descriptors = most_descriptors();
        grow_descriptor_table(descriptors);
        let (urgent, jobs) = mpsc::channel::<(Job, Finish)>();
        let pace = Arc::<Pace>::default();
        let timer = pace.clone();
        let work = move || {
            for (count, (job, done)) in jobs.into_iter().enumerate() {
                done(timer.time(job));
                if count % WRITES_PER_RECLAIM == 0 {
                    reclaim();
                }
            }
        };
        std::thread::Builder::new().name("wal".into()).spawn(work)?;
        Ok(Self {
            urgent,
            heavy: threads::heavy()?,
            node_runtime: threads::node_runtime()?,
            descriptors,
            pace,
            to_peers,
            data_dir,
        })
    }
}

impl Host for RealHost {
    fn uptime(&self) -> Uptime {
        let since_boot = clock_gettime(BOOT_CLOCK);
        Uptime(since_boot.tv_sec as u64 * 1000 + since_boot.tv_nsec as u64 / 1_000_000)
    }

    fn wall(&self) -> Timestamp {
        let now = SystemTime::now();
        #[cfg(feature = "test-faults")]
        let now = super::faults::skewed(now);
        match now.duration_since(UNIX_EPOCH) {
            Ok(after) => Timestamp(after.as_millis() as i64),
            Err(before) => Timestamp(-(before.duration().as_millis() as i64)),
        }
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Listener>> {
        Box::pin(async move {
            let listener = bind(address).await?;
            let address = listener.local_addr()?.to_string();
            let accepted = stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
            Ok(Listener { address, sockets: accepted.map(|accepted| undelayed(accepted?.0)).boxed() })
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let socket = undelayed(TcpStream::connect(address).await?)?;
            let Some(connector) = &self.to_peers else { return Ok(socket) };
            Ok(Box::new(secure(connector, address, socket).await?) as Box<dyn Socket>)
        })
    }

    fn node_runtime(&self) -> runtime::Handle {
        self.node_runtime.clone()
    }

    fn run_job(&self, job: Job, done: Finish) {
        if job.is_urgent() {
            self.urgent.send((job, done)).expect("the WAL's thread lives as long as the host");
        } else if job.keeps_wal() {
            std::thread::spawn(move || done(job.run()));
        } else if job.can_give_way() {
            threads::run_long(move || {
                if job.can_rest() {
                    pauses::allow_rests();
                }
                done(job.run());
            });
        } else {
            threads::run_in_pool(move || done(job.run()));
        }
    }

    fn run_job_in_place(&self, job: Job) -> Result<Done, Job> {
        if self.pace.is_quick() { Ok(self.pace.time(job)) } else { Err(job) }
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        threads::run_in_pool(work);
    }

    fn run_heavy(&self, work: Work) {
        self.heavy.send(work).expect("its threads live as long as the host");
    }

    fn descriptors(&self) -> usize {
        self.descriptors
    }

    fn disk_space(&self) -> Option<Space> {
        super::disk::space(&self.data_dir).ok()
    }
}

/// Raises the limit on descriptors as far as is allowed.
fn most_descriptors() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |most| most as usize)
}

/// Linux doubles the table as it fills, and each time stops the thread that asks until every core has rescheduled. On a
/// busy machine that takes tens of milliseconds, so it is done once, before any client waits.
fn grow_descriptor_table(descriptors: usize) {
    let highest = descriptors.min(1 << 16) as i32 - 1;
    if let Err(error) = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest) {
        tracing::debug!(%error, "cannot grow the table of open files");
    }
}

/// Listens on the first of the name's addresses that can be had.
async fn bind(address: &str) -> io::Result<TcpListener> {
    let mut listener = Err(io::Error::new(io::ErrorKind::InvalidInput, "the name has no address"));
    for address in lookup_host(address).await? {
        listener = listener.or_else(|_| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        });
    }
    listener
}

fn undelayed(socket: TcpStream) -> io::Result<Box<dyn Socket>> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}
