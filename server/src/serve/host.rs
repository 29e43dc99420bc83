//! The real clocks, sockets and threads.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use quorlog_core::model::{Timestamp, Uptime};
use quorlog_core::node::{Done, Job};
use quorlog_net::client::secure;
use quorlog_net::server::host::{DiskSpace, Host, Listener, Socket};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;

/// Linux gives such a thread about a tenth of a core that another wants too.
const LOW_PRIORITY_NICENESS: i32 = 10;

type Finish = Box<dyn FnOnce(Done) + Send>;

pub(super) struct RealHost {
    started: Instant,
    /// WAL writes have a thread of their own, so that they wait for nothing else.
    urgent: mpsc::Sender<(Job, Finish)>,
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
        let (urgent, jobs) = mpsc::channel::<(Job, Finish)>();
        let pace = Arc::<Pace>::default();
        let timer = pace.clone();
        let work = move || jobs.into_iter().for_each(|(job, done)| done(timer.time(job)));
        std::thread::Builder::new().name("wal".into()).spawn(work)?;
        Ok(Self { started: Instant::now(), urgent, pace, to_peers, data_dir })
    }
}

impl Host for RealHost {
    fn uptime(&self) -> Uptime {
        Uptime(self.started.elapsed().as_millis() as u64)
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
            let listener = TcpListener::bind(address).await?;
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

    fn run_job(&self, job: Job, done: Finish) {
        if job.is_urgent() {
            self.urgent.send((job, done)).expect("the WAL's thread lives as long as the host");
        } else if job.can_give_way() {
            tokio::task::spawn_blocking(move || done(run_at_low_priority(job)));
        } else {
            tokio::task::spawn_blocking(move || done(job.run()));
        }
    }

    fn run_job_in_place(&self, job: Job) -> Result<Done, Job> {
        if self.pace.is_quick() { Ok(self.pace.time(job)) } else { Err(job) }
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        let disk = rustix::fs::statvfs(&self.data_dir).ok()?;
        Some(DiskSpace {
            free_bytes: disk.f_bavail * disk.f_frsize,
            size_bytes: disk.f_blocks * disk.f_frsize,
        })
    }
}

/// A thread cannot take its priority back, so the job gets a new one.
fn run_at_low_priority(job: Job) -> Done {
    let work = move || {
        // Elsewhere, this would slow the whole process.
        if cfg!(target_os = "linux")
            && let Err(error) = rustix::process::nice(LOW_PRIORITY_NICENESS)
        {
            tracing::debug!(%error, "a merge runs at the usual priority");
        }
        job.run()
    };
    std::thread::spawn(work).join().expect("a panic ends the process")
}

fn undelayed(socket: TcpStream) -> io::Result<Box<dyn Socket>> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}
