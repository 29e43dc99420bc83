//! TLS for the client. A server uses the same pieces toward its peers.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, InvalidMessage, RootCertStore};

use super::Config;
use super::config::connect_tcp;

impl Config {
    /// Connects with TLS, and trusts the certificates in the PEM file at `authorities`.
    pub fn tls(self, authorities: &Path) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(load_certificates(authorities)?);
        if roots.is_empty() {
            return Err(io::Error::other(format!("{authorities:?} holds no usable TLS certificate")));
        }
        let builder = ClientConfig::builder_with_provider(cryptography());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has them");
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let connector = TlsConnector::from(Arc::new(config));
        Ok(self.connector(move |address| {
            let connector = connector.clone();
            async move { secure(&connector, &address, connect_tcp(address.clone()).await?).await }
        }))
    }
}

/// The ciphers and key exchanges.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
pub fn cryptography() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// The certificates in a PEM file, of which there must be at least one.
pub fn load_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let problem = match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => "it has none in PEM form".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(io::Error::other(format!("cannot read TLS certificates from {path:?}: {problem}")))
}

/// Starts TLS on a connection to `address`, whose host the server's certificate must name.
pub async fn secure<S>(connector: &TlsConnector, address: &str, socket: S) -> io::Result<TlsStream<S>>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    connector.connect(name, socket).await.map_err(|error| {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
                io::Error::other(NotTls)
            }
            _ => io::Error::new(error.kind(), format!("the TLS handshake failed: {error}")),
        }
    })
}

/// The answer to a handshake was in another protocol.
#[derive(Debug, thiserror::Error)]
#[error("it does not speak TLS")]
pub(super) struct NotTls;
