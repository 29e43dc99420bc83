//! The connector with which a node dials its peers. It shows and trusts what is in force at each handshake.

use std::sync::Arc;

use quorlog_net::client::cryptography;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{ResolvesClientCert, Resumption, WebPkiServerVerifier};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::Certificates;

pub(super) fn connector(certificates: Arc<Certificates>) -> TlsConnector {
    let builder = ClientConfig::builder_with_provider(cryptography());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has them");
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(certificates.clone())
        .with_client_cert_resolver(certificates);
    // A resumed session would rest on the certificates of before a reload.
    config.resumption = Resumption::disabled();
    Arc::new(config).into()
}

impl Certificates {
    fn verifier(&self) -> Arc<WebPkiServerVerifier> {
        self.current().verifier.clone().expect("the peer port has an authority")
    }
}

impl ResolvesClientCert for Certificates {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current().own.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// Every verdict is that of rustls's own verifier.
impl ServerCertVerifier for Certificates {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verifier().verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier().verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier().verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier().supported_verify_schemes()
    }
}
