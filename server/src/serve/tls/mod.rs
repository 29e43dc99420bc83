//! TLS on the client port, and mutual TLS between nodes.
//!
//! Each handshake takes the certificates that are in force at that moment, so a reload cuts no connection.

mod dialing;
mod files;
mod handshake;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use quorlog_core::model::Timestamp;
use quorlog_net::server::Ports;
use quorlog_net::server::host::{Listener, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(super) use self::files::Files;
use self::files::Loaded;
use self::handshake::Handshaking;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How much more a refused caller may send while it learns of that.
const LINGER_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct Tls {
    clients: Option<Arc<Certificates>>,
    peers: Option<Arc<Certificates>>,
}

/// The files of one port, and what was last taken from them.
#[derive(Debug)]
struct Certificates {
    files: Files,
    in_force: RwLock<Arc<Loaded>>,
}

impl Tls {
    pub fn load(clients: Option<Files>, peers: Option<Files>) -> anyhow::Result<Self> {
        let load = |files: Option<Files>| files.map(Certificates::load).transpose();
        Ok(Self { clients: load(clients)?, peers: load(peers)? })
    }

    /// Reads the files again. Each port changes over whole, or not at all.
    pub fn reload(&self) {
        self.ports().for_each(Certificates::reload);
        if self.ports().next().is_none() {
            tracing::info!("SIGHUP: this node has no TLS certificates to reload");
        }
    }

    /// When each file in force expires, by the name of its setting.
    pub fn expiries(&self) -> Vec<(&'static str, Timestamp)> {
        self.ports().flat_map(|port| port.current().expiries.clone()).collect()
    }

    pub fn to_peers(&self) -> Option<TlsConnector> {
        self.peers.clone().map(dialing::connector)
    }

    /// The same ports, whose connections carry nothing until their handshake has succeeded.
    pub fn protect(&self, Ports { client, peer }: Ports) -> Ports {
        Ports { client: protect(client, &self.clients), peer: peer.map(|peer| protect(peer, &self.peers)) }
    }

    fn ports(&self) -> impl Iterator<Item = &Certificates> {
        [&self.clients, &self.peers].into_iter().filter_map(Option::as_deref)
    }
}

impl Certificates {
    /// A flaw does not keep the node from starting, as it may still serve its other port.
    fn load(files: Files) -> anyhow::Result<Arc<Self>> {
        let loaded = files.load()?;
        if let Some(flaw) = &loaded.flaw {
            tracing::warn!(file = ?files.certificate, flaw, "others may refuse this TLS certificate");
        }
        Ok(Arc::new(Self { files, in_force: RwLock::new(Arc::new(loaded)) }))
    }

    fn current(&self) -> Arc<Loaded> {
        self.in_force.read().clone()
    }

    fn reload(&self) {
        let file = &self.files.certificate;
        let loaded = self.files.load().and_then(|loaded| match (&loaded.flaw, &self.current().flaw) {
            (Some(flaw), None) => anyhow::bail!("{flaw}"),
            _ => Ok(loaded),
        });
        match loaded {
            Ok(loaded) => {
                *self.in_force.write() = Arc::new(loaded);
                tracing::info!(?file, "SIGHUP: reloaded the TLS certificate");
            }
            Err(error) => {
                let cause = format!("{error:#}");
                tracing::error!(
                    ?file,
                    cause,
                    "SIGHUP: cannot reload the TLS certificate; keeping the old one"
                );
            }
        }
    }
}

fn protect(listener: Listener, certificates: &Option<Arc<Certificates>>) -> Listener {
    let Some(certificates) = certificates.clone() else { return listener };
    let sockets = listener.sockets.map_ok(move |socket| {
        let handshake = handshake(certificates.current().server.clone().into(), socket);
        Box::new(Handshaking::Pending(Box::pin(handshake))) as Box<dyn Socket>
    });
    Listener { address: listener.address, sockets: sockets.boxed() }
}

async fn handshake(acceptor: TlsAcceptor, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
    let secured = tokio::time::timeout(HANDSHAKE_TIMEOUT, accept(acceptor, socket)).await;
    let secured = secured.unwrap_or_else(|late| Err(late.into()));
    secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake has failed"))
}

async fn accept(acceptor: TlsAcceptor, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
    let (error, mut socket) = match acceptor.accept(socket).into_fallible().await {
        Ok(socket) => return Ok(Box::new(socket)),
        Err(refused) => refused,
    };
    // Closing a socket with unread bytes resets it, and the caller would lose the alert that says why.
    if socket.shutdown().await.is_ok() {
        drop(tokio::io::copy(&mut socket.take(LINGER_BYTES), &mut tokio::io::sink()).await);
    }
    Err(error)
}
