//! TLS on the client port, and mutual TLS between nodes.

use std::future::ready;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use quorlog_net::client::{cryptography, load_certificates, trusting};
use quorlog_net::server::Ports;
use quorlog_net::server::host::{Listener, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Handshakes run side by side and have a time limit, so that a silent caller holds up nobody.
const HANDSHAKES: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How much more a refused caller may send while it learns of that.
const LINGER_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Tls {
    from_clients: Option<TlsAcceptor>,
    from_peers: Option<TlsAcceptor>,
    pub to_peers: Option<TlsConnector>,
}

impl Tls {
    pub fn for_clients(&mut self, certificate: &Path, key: &Path) -> anyhow::Result<()> {
        let config = server().with_no_client_auth();
        let config = config.with_single_cert(load_certificates(certificate)?, load_key(key)?);
        let mut config = config.with_context(|| unusable(certificate, key))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        self.from_clients = Some(Arc::new(config).into());
        Ok(())
    }

    pub fn for_peers(&mut self, certificate: &Path, key: &Path, authority: &Path) -> anyhow::Result<()> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(load_certificates(authority)?);
        let (roots, chain) = (Arc::new(roots), load_certificates(certificate)?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), cryptography()).build();
        let verifier = verifier.with_context(|| format!("{authority:?} holds no usable authority"))?;

        let config = server().with_client_cert_verifier(verifier);
        let config = config.with_single_cert(chain.clone(), load_key(key)?);
        self.from_peers = Some(Arc::new(config.with_context(|| unusable(certificate, key))?).into());
        let client = trusting(roots);
        self.to_peers = Some(Arc::new(client.with_client_auth_cert(chain, load_key(key)?)?).into());
        Ok(())
    }

    /// The same ports, giving only connections whose handshake has succeeded.
    pub fn protect(&self, Ports { client, peer }: Ports) -> Ports {
        Ports {
            client: protect(client, &self.from_clients),
            peer: peer.map(|peer| protect(peer, &self.from_peers)),
        }
    }
}

fn protect(listener: Listener, acceptor: &Option<TlsAcceptor>) -> Listener {
    let Some(acceptor) = acceptor.clone() else { return listener };
    let handshakes = listener.sockets.map(move |socket| handshake(acceptor.clone(), socket));
    let sockets = handshakes.buffer_unordered(HANDSHAKES).filter_map(|socket| ready(socket.transpose()));
    Listener { address: listener.address, sockets: sockets.boxed() }
}

/// `None` if the caller failed. An error is the port's own.
async fn handshake(
    acceptor: TlsAcceptor,
    socket: io::Result<Box<dyn Socket>>,
) -> io::Result<Option<Box<dyn Socket>>> {
    let secured = tokio::time::timeout(HANDSHAKE_TIMEOUT, accept(acceptor, socket?)).await;
    let secured = secured.unwrap_or_else(|late| Err(late.into()));
    Ok(secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake has failed")).ok())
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

fn server() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    let builder = ServerConfig::builder_with_provider(cryptography());
    builder.with_safe_default_protocol_versions().expect("ring has them")
}

fn load_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .map_err(|error| anyhow::anyhow!("cannot read a private key from {path:?}: {error}"))
}

fn unusable(certificate: &Path, key: &Path) -> String {
    format!("cannot use the certificate {certificate:?} with the key {key:?}")
}
