//! The server's threads, and their priorities.
//!
//! The runtimes and the WAL's threads keep the priority of the process, since every write waits for them. All other
//! work gives way to those when cores are short, and has the whole of any core that is free.

use std::cell::OnceCell;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{getpid, getpriority_process, setpriority_process};
use tokio::runtime::{Builder, Handle, Runtime};

use super::allocator::{IDLE_THREAD_LIFE, reclaim, reclaiming};

/// Linux gives such a thread about a quarter of a core that another wants too.
const POOL_NICENESS: i32 = 5;
/// And such a thread about a tenth.
const LONG_WORK_NICENESS: i32 = 10;

/// The allocator keeps freed memory for the thread that took it, so work on large messages stays on a few threads.
const HEAVY_THREADS: usize = 2;
/// How often an idle one of them takes back what has been freed.
const RECLAIM_INTERVAL: Duration = Duration::from_millis(200);

/// How often a busy runtime takes a task that another thread has woken, and looks at its sockets. With tokio's own
/// values of 31 and 61, an answer from the node can wait seconds behind a flood of connections.
const POLLS_PER_REMOTE_TASK: u32 = 2;
const POLLS_PER_SOCKET_CHECK: u32 = 11;

pub(super) type Work = Box<dyn FnOnce() + Send>;

/// The runtime for calls. One core is left to the WAL, checkpoints and long reads. Threads that outnumber the free
/// cores only pass work from one's cache to another's.
pub(super) fn runtime(threads: Option<u16>) -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = threads.map_or((cores - 1).max(1), usize::from);
    // One thread runs tasks strictly in turn, so many answers share one write to their socket.
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.global_queue_interval(POLLS_PER_REMOTE_TASK).event_interval(POLLS_PER_SOCKET_CHECK);
    builder.worker_threads(threads).thread_keep_alive(IDLE_THREAD_LIFE).enable_all().build()
}

/// A runtime on a thread of its own, which lives as long as the process.
pub(super) fn node_runtime() -> io::Result<Handle> {
    let runtime = runtime(Some(1))?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("node".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Starts the threads for heavy calls.
pub(super) fn heavy() -> io::Result<mpsc::Sender<Work>> {
    let (heavy, queue) = mpsc::channel::<Work>();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..HEAVY_THREADS {
        let (queue, runtime) = (queue.clone(), Handle::current());
        std::thread::Builder::new().name("heavy".into()).spawn(move || {
            // The work is a part of a call, which may set timers and start tasks.
            let _runtime = runtime.enter();
            give_way(LONG_WORK_NICENESS);
            loop {
                let next = queue.lock().recv_timeout(RECLAIM_INTERVAL);
                match next {
                    Ok(work) => reclaiming(work),
                    Err(RecvTimeoutError::Timeout) => reclaim(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
    }
    Ok(heavy)
}

pub(super) fn run_in_pool(work: impl FnOnce() + Send + 'static) {
    thread_local!(static HAS_GIVEN_WAY: OnceCell<()> = const { OnceCell::new() });
    tokio::task::spawn_blocking(|| {
        HAS_GIVEN_WAY.with(|once| *once.get_or_init(|| give_way(POOL_NICENESS)));
        reclaiming(work);
    });
}

/// A thread cannot take its priority back, so this work gets a new one.
pub(super) fn run_long(work: impl FnOnce() + Send + 'static) {
    std::thread::spawn(|| {
        give_way(LONG_WORK_NICENESS);
        work();
    });
}

/// Puts this thread's priority below that of the process, for good. Anywhere but on Linux, that would slow the whole
/// process.
fn give_way(niceness: i32) {
    static USUAL: LazyLock<i32> = LazyLock::new(|| getpriority_process(Some(getpid())).unwrap_or(0));
    if cfg!(target_os = "linux")
        && let Err(error) = setpriority_process(None, *USUAL + niceness)
    {
        tracing::debug!(%error, "a thread keeps the priority that it has");
    }
}
