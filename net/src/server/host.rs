//! All that a server takes from the machine it runs on, apart from its disk and tokio's timers.
//!
//! The binary gives it real clocks, sockets and threads. The simulator gives it its own, and since the
//! only randomness is the seed in the node's configuration, a run then repeats exactly.

use std::io;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use quorlog_core::disk::Space;
use quorlog_core::model::{Now, Timestamp, Uptime};
use quorlog_core::node::{Done, Job};
use quorlog_core::read::Budget;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime;
use tokio::sync::oneshot;

/// A machine.
pub trait Host: Send + Sync + 'static {
    /// The boot clock, which never steps. It runs at about the rate of tokio's.
    fn uptime(&self) -> Uptime;

    /// The calendar clock.
    fn wall(&self) -> Timestamp;

    /// Takes a `HOST:PORT`.
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Listener>>;

    /// Connects to a `HOST:PORT`. The caller sets the time-out.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;

    /// Where a node that has peers runs, with its links to them. On a thread of its own, no crowd of calls can delay
    /// a heartbeat.
    fn node_runtime(&self) -> runtime::Handle {
        runtime::Handle::current()
    }

    /// Runs `job` without holding up the caller, then calls `done`. An urgent job waits for no other kind.
    fn run_job(&self, job: Job, done: Box<dyn FnOnce(Done) + Send>);

    /// Runs an urgent job on the caller's thread if such jobs have lately been quick, or else gives it back.
    fn run_job_in_place(&self, job: Job) -> Result<Done, Job> {
        Err(job)
    }

    /// Runs work that may wait for the disk.
    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Runs work that waits for the object store, perhaps for long.
    fn run_download(&self, work: Box<dyn FnOnce() + Send>) {
        self.run_blocking(work);
    }

    /// Runs work that only computes, on large messages. Few threads should do that, and always the same ones.
    fn run_heavy(&self, work: Box<dyn FnOnce() + Send>) {
        self.run_blocking(work);
    }

    /// How many items or bytes a page or a window holds. Any size from 1 up gives the same answers, which a
    /// simulation shows by choosing its own.
    fn size(&self, usual: usize) -> usize {
        usual
    }

    /// How often an idle stream looks again with no signal. No delivery may depend on that.
    fn idle_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// How many files and sockets the process may have open.
    fn descriptors(&self) -> usize {
        usize::MAX
    }

    /// The room on the node's disk, if that can be known. It may block.
    fn disk_space(&self) -> Option<Space> {
        None
    }
}

/// One end of a connection. It sends small writes at once.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A port that has been taken.
pub struct Listener {
    /// Its address, with the real port where 0 was asked for.
    pub address: String,
    /// Its connections. An error does not end them.
    pub sockets: BoxStream<'static, io::Result<Box<dyn Socket>>>,
}

impl dyn Host {
    /// [`Host::size`], for both bounds of a page.
    pub(crate) fn budget(&self, usual: Budget) -> Budget {
        Budget { events: self.size(usual.events), bytes: self.size(usual.bytes) }
    }

    pub(crate) fn now(&self) -> Now {
        Now { uptime: self.uptime(), wall: self.wall() }
    }

    /// The result of `work`, which may wait for the disk.
    pub(crate) async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (reply, result) = oneshot::channel();
        self.run_blocking(Box::new(move || drop(reply.send(work()))));
        match result.await {
            Ok(result) => result,
            // A host drops work only as it goes down, and takes this task with it.
            Err(_) => std::future::pending().await,
        }
    }
}
