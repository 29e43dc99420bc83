//! Servers inside the test's own process.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, stream};
use quorlog_core::disk::MemoryDisk;
use quorlog_core::limits::Limits;
use quorlog_core::model::{Position, Timestamp, Uptime};
use quorlog_core::node::{Bootstrap, Config, Done, Health, Job, Stop};
use quorlog_net::client::Erase;
use quorlog_net::server::host::{Host, Listener, Socket};
use quorlog_net::server::{Handle, Ports, Server, Settings};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::transport::{Channel, Endpoint};

const ANY_PORT: &str = "127.0.0.1:0";

/// One server. Dropping it shuts it down.
pub struct TestServer {
    pub address: String,
    pub handle: Handle,
    shutdown: oneshot::Sender<()>,
    running: JoinHandle<Result<(), Stop>>,
}

impl TestServer {
    /// A lone node that is ready.
    pub async fn start() -> Self {
        Self::with_limits(Limits::default()).await
    }

    pub async fn with_limits(limits: Limits) -> Self {
        let ports = Ports::bind(&Loopback::new(), ANY_PORT, None).await.unwrap();
        Self::launch(Config { limits, ..Config::alone("n0", 1) }, ports).await
    }

    pub async fn with_settings(settings: Settings) -> Self {
        let ports = Ports::bind(&Loopback::new(), ANY_PORT, None).await.unwrap();
        Self::launch_with(Config::alone("n0", 1), settings, ports).await
    }

    /// A cluster whose nodes are all ready.
    pub async fn cluster(size: usize) -> Vec<Self> {
        let host = Loopback::new();
        let ports =
            join_all((0..size).map(|_| Ports::bind(&host, ANY_PORT, Some(ANY_PORT)).map(Result::unwrap)))
                .await;
        let peer = |(number, ports): (usize, &Ports)| {
            (format!("n{number}"), ports.peer.as_ref().unwrap().address.clone())
        };
        let peers: Vec<_> = ports.iter().enumerate().map(peer).collect();
        join_all(ports.into_iter().zip(&peers).zip(1..).map(|((ports, (name, address)), seed)| {
            let (peer_address, bootstrap) = (address.clone(), Bootstrap::Peers(peers.clone()));
            Self::launch(Config { peer_address, bootstrap, ..Config::alone(name, seed) }, ports)
        }))
        .await
    }

    async fn launch(config: Config, ports: Ports) -> Self {
        Self::launch_with(config, Settings::default(), ports).await
    }

    async fn launch_with(config: Config, settings: Settings, ports: Ports) -> Self {
        let address = ports.client.address.clone();
        let config = Config { client_address: address.clone(), ..config };
        let (disk, host) = (Arc::new(MemoryDisk::default()), Arc::new(Loopback::new()));
        let server = Server::start_with(config, settings, disk, host, ports).await.unwrap();
        let handle = server.handle().clone();
        let (shutdown, asked) = oneshot::channel();
        let running = tokio::spawn(server.run(asked.map(drop)));
        soon(handle.until_health(|health| *health == Health::Ready)).await;
        Self { address, handle, shutdown, running }
    }

    /// A new connection.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address)).unwrap().connect_lazy()
    }

    /// Shuts it down gracefully.
    pub async fn stop(self) {
        drop(self.shutdown);
        soon(self.running).await.unwrap().unwrap();
    }
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it happens within a minute")
}

/// Fails the test unless `holds` comes true.
pub async fn eventually(holds: impl AsyncFn() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

struct Loopback(Instant);

impl Loopback {
    fn new() -> Self {
        Self(Instant::now())
    }
}

fn boxed(socket: TcpStream) -> io::Result<Box<dyn Socket>> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

impl Host for Loopback {
    fn uptime(&self) -> Uptime {
        Uptime(self.0.elapsed().as_millis() as u64)
    }

    fn wall(&self) -> Timestamp {
        Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64)
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Listener>> {
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            let address = listener.local_addr()?.to_string();
            let accepted = stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
            Ok(Listener { address, sockets: accepted.map(|accepted| boxed(accepted?.0)).boxed() })
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        TcpStream::connect(address).map(|socket| boxed(socket?)).boxed()
    }

    fn run_job(&self, job: Job, done: Box<dyn FnOnce(Done) + Send>) {
        tokio::task::spawn_blocking(move || done(job.run()));
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

/// Erases the event at `position`.
pub async fn erase(server: &TestServer, log: &str, position: u64) {
    let erase = Erase { positions: vec![Position(position)], ..Erase::default() };
    assert_eq!(crate::streams::client(server).erase(log, erase, |_| {}).await.unwrap().events, 1);
}
