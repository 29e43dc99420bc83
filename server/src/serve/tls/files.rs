//! Reads and checks the PEM files of one port.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use quorlog_core::model::Timestamp;
use quorlog_net::client::{cryptography, load_certificates};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{CertificateError, Error, RootCertStore, ServerConfig};

/// The settings of one port.
#[derive(Debug)]
pub(in crate::serve) struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Given for the peer port, whose callers must show a certificate that it has signed.
    pub authority: Option<PathBuf>,
}

/// What the files held at one moment.
#[derive(Debug)]
pub(super) struct Loaded {
    pub server: Arc<ServerConfig>,
    pub own: Arc<CertifiedKey>,
    /// Judges the peers that this node dials.
    pub verifier: Option<Arc<WebPkiServerVerifier>>,
    /// By the name of the setting.
    pub expiries: Vec<(&'static str, Timestamp)>,
    /// Why others would refuse the certificate, if they would.
    pub flaw: Option<String>,
}

impl Files {
    pub(super) fn load(&self) -> anyhow::Result<Loaded> {
        let Self { certificate, key, authority } = self;
        let own = CertifiedKey::from_der(load_certificates(certificate)?, load_key(key)?, &cryptography());
        let own = Arc::new(own.with_context(|| {
            format!("cannot use the TLS certificate {certificate:?} with the key {key:?}")
        })?);
        let expires = first_expiry(&own.cert)
            .with_context(|| format!("{certificate:?} holds no usable TLS certificate"))?;
        let (leaf, intermediates) = own.cert.split_first().expect("a file has at least one");
        let resolver = Arc::new(SingleCertAndKey::from(own.clone()));
        let builder = ServerConfig::builder_with_provider(cryptography());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has them");

        let Some(authority) = authority else {
            let mut server = builder.with_no_client_auth().with_cert_resolver(resolver);
            server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            // Only clients know the authority.
            let flaw = verdict_at(leaf, UnixTime::now())
                .filter(|flaw| *flaw != CertificateError::UnknownIssuer.into());
            let (flaw, expiries) = (flaw.map(|flaw| flaw.to_string()), vec![("tls-cert", expires)]);
            return Ok(Loaded { server: Arc::new(server), own, verifier: None, expiries, flaw });
        };
        let (authorities, mut roots) = (load_certificates(authority)?, RootCertStore::empty());
        roots.add_parsable_certificates(authorities.iter().cloned());
        if roots.is_empty() {
            bail!("{authority:?} holds no usable TLS authority");
        }
        let roots = Arc::new(roots);
        let of_callers =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), cryptography()).build()?;
        let verifier = Some(WebPkiServerVerifier::builder_with_provider(roots, cryptography()).build()?);
        let flaw = of_callers.verify_client_cert(leaf, intermediates, UnixTime::now()).err();
        let flaw = flaw.map(|flaw| format!("judged by the authority {authority:?}: {flaw}"));
        let server = Arc::new(builder.with_client_cert_verifier(of_callers).with_cert_resolver(resolver));
        let mut expiries = vec![("peer-tls-cert", expires)];
        expiries.extend(first_expiry(&authorities).map(|expires| ("peer-tls-ca", expires)));
        Ok(Loaded { server, own, verifier, expiries, flaw })
    }
}

fn load_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .map_err(|error| anyhow::anyhow!("cannot read a TLS private key from {path:?}: {error}"))
}

/// rustls gives a certificate's last moment only as the reason for refusing it at a later one.
fn first_expiry(certificates: &[CertificateDer<'_>]) -> Option<Timestamp> {
    let end_of_time = UnixTime::since_unix_epoch(Duration::MAX);
    let expiries =
        certificates.iter().filter_map(|certificate| match verdict_at(certificate, end_of_time)? {
            Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. }) => {
                Some(not_after.as_secs())
            }
            _ => None,
        });
    expiries.min().map(|seconds| Timestamp(seconds as i64 * 1000))
}

/// What a client that trusts no authority has against `certificate` at `time`. It judges the issuer last.
fn verdict_at(certificate: &CertificateDer<'_>, time: UnixTime) -> Option<Error> {
    let verify =
        |parsed| verify_server_cert_signed_by_trust_anchor(&parsed, &RootCertStore::empty(), &[], time, &[]);
    ParsedCertificate::try_from(certificate).and_then(verify).err()
}
