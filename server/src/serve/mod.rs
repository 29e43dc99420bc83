//! `quorlog serve`: a server on the real disk, clocks and network.

mod allocator;
#[cfg(target_os = "linux")]
mod direct;
mod directory;
mod disk;
#[cfg(feature = "test-faults")]
mod faults;
mod flags;
mod host;
mod logging;
mod mistakes;
mod pauses;
mod security;
mod settings;
mod threads;
mod tls;
pub(crate) mod values;

use std::sync::Arc;

use anyhow::Context;
use quorlog_net::server::{Handle, Ports, Server};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use directory::{DataDirectory, Holding};
pub(crate) use directory::{MARKER, SHARD};
pub use disk::RealDisk;
pub use settings::ServeArgs;

use flags::Flags;
use host::RealHost;
use tls::Tls;

use crate::path;

/// Serves until a signal asks it to stop, or the node cannot go on.
pub fn run(args: ServeArgs) -> anyhow::Result<()> {
    let flags = args.0;
    logging::start(flags.log_format, flags.log_level);
    abort_on_panic();
    let runtime = threads::runtime(flags.threads).context("cannot start the runtime")?;
    let result = runtime.block_on(serve(&flags));
    // A merge may take minutes, and the files are safe wherever it is cut off.
    runtime.shutdown_background();
    result.map_err(mistakes::judged)
}

async fn serve(flags: &Flags) -> anyhow::Result<()> {
    let shutdown = stop_signal().context("cannot listen for signals")?;
    // From here on a SIGHUP no longer ends the process. One that comes during the start is acted on after it.
    let hangups = signal(SignalKind::hangup()).context("cannot listen for signals")?;
    check_places(flags).map_err(mistakes::certain)?;
    let tls = flags.security.tls().map_err(mistakes::certain)?;
    let objects = flags.object_store().map_err(mistakes::certain)?;
    let host =
        RealHost::new(tls.to_peers(), flags.data_dir.clone()).context("cannot start the server's threads")?;
    let host = Arc::new(host);
    let ports = tls.protect(Ports::bind(&*host, &flags.listen, flags.peer_listen()).await?);
    flags.security.check_exposure(&ports).map_err(mistakes::certain)?;
    let seed = random_seed()?;
    let directory = DataDirectory::open(&flags.data_dir)?;
    let config = flags.config(&ports, seed, flags.security.root_token_in(&directory)?, objects);
    let disk = Arc::new(directory.into_disk()?);
    #[cfg(feature = "test-faults")]
    let disk = faults::attach(disk, &flags.data_dir).context("cannot set up the test faults")?;

    let (name, address) = (config.name.clone(), ports.client.address.clone());
    let peer_address = ports.peer.as_ref().map(|port| port.address.clone());
    let in_directory = || format!("the node in {:?}", flags.data_dir);
    let server = Server::start_with(config, flags.doors(), disk, host, ports).await;
    let server = server.with_context(|| format!("{} cannot start", in_directory()))?;
    *server.handle().meters().certificates.lock() = tls.expiries();
    tokio::spawn(reload_on(hangups, tls, server.handle().clone()));
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(name, address, peer_address, data_dir = ?flags.data_dir, version, "listening");
    server.run(shutdown).await.with_context(|| format!("{} has stopped", in_directory()))?;
    tracing::info!("stopped");
    Ok(())
}

fn check_places(flags: &Flags) -> anyhow::Result<()> {
    for (flag, given) in [("--data-dir", Some(&flags.data_dir)), ("--config", flags.config.as_ref())] {
        let Some(given) = given else { continue };
        path::check(given).map_err(|problem| anyhow::anyhow!("{flag} is {given:?}: {problem}"))?;
    }
    let is_shared = flags.peer_listen() == Some(&flags.listen) && !flags.listen.ends_with(":0");
    anyhow::ensure!(
        !is_shared,
        "clients and peers cannot share {}; give --listen another port",
        flags.listen
    );
    Ok(())
}

async fn reload_on(mut hangups: Signal, tls: Tls, node: Handle) {
    while hangups.recv().await.is_some() {
        let (tls, node) = (tls.clone(), node.clone());
        let reload = move || {
            tls.reload();
            *node.meters().certificates.lock() = tls.expiries();
        };
        drop(tokio::task::spawn_blocking(reload).await);
    }
}

/// The source of a node's ids.
pub(crate) fn random_seed() -> anyhow::Result<u64> {
    getrandom::u64().map_err(|error| anyhow::anyhow!("cannot get a random seed: {error}"))
}

/// Takes over SIGTERM and SIGINT now, and waits for either.
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A server that lost one thread to a panic would look alive and do nothing.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
