//! The flags that say who may connect, and the refusal to open a port to everyone by accident.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::bail;
use quorlog_core::tokens::SecretHash;
use quorlog_net::server::Ports;
use quorlog_net::server::host::Listener;

use super::directory::{DataDirectory, TOKEN_REQUIRED};
use super::random_seed;
use super::tls::{Files, Tls};
use crate::{path, text};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Security")]
pub(super) struct SecurityFlags {
    /// Require tokens, and let this one do anything. Prefer the variable or the file: others can see a flag
    #[arg(long, value_name = "SECRET", hide_env_values = true)]
    #[arg(value_parser = |secret: &str| SecretHash::of_new(text::token(secret)))]
    root_token: Option<SecretHash>,
    /// Serve other machines with no root token, or their nodes with no peer TLS
    #[arg(long)]
    allow_anonymous: bool,
    /// Serve clients with TLS, under the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", value_parser = path::local())]
    pub tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(long, value_name = "FILE", value_parser = path::local())]
    tls_key: Option<PathBuf>,
    /// Use mutual TLS between nodes, under the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", value_parser = path::local())]
    peer_tls_cert: Option<PathBuf>,
    /// The private key of --peer-tls-cert
    #[arg(long, value_name = "FILE", value_parser = path::local())]
    peer_tls_key: Option<PathBuf>,
    /// The authority of the nodes' certificates. Whoever holds one that it signed can join the cluster
    #[arg(long, value_name = "FILE", value_parser = path::local())]
    peer_tls_ca: Option<PathBuf>,
}

impl SecurityFlags {
    pub fn check(&self) -> Result<(), String> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return Err("--tls-cert and --tls-key go together".into());
        }
        if [&self.peer_tls_key, &self.peer_tls_ca]
            .iter()
            .any(|file| file.is_some() != self.peer_tls_cert.is_some())
        {
            return Err("--peer-tls-cert, --peer-tls-key and --peer-tls-ca go together".into());
        }
        Ok(())
    }

    /// The root token of the node in `directory`. One that has had a root token and is now given none gets one that
    /// nobody knows, so that a lost setting does not open it to everyone.
    pub fn root_token_in(&self, directory: &DataDirectory) -> anyhow::Result<Option<SecretHash>> {
        match (self.root_token, directory.requires_token()?) {
            (Some(_), false) => directory.require_token()?,
            (None, true) => {
                tracing::warn!(
                    "this node has had a root token and is given none, so only the cluster's other tokens work; give \
                     --root-token, or delete {TOKEN_REQUIRED} in the data directory to do without"
                );
                return Ok(Some(SecretHash::of(&format!("{} {}", random_seed()?, random_seed()?))));
            }
            _ => {}
        }
        Ok(self.root_token)
    }

    pub fn tls(&self) -> anyhow::Result<Tls> {
        let files = |certificate: &Option<PathBuf>, key: &Option<PathBuf>, authority| {
            Some(Files { certificate: certificate.clone()?, key: key.clone()?, authority })
        };
        Tls::load(
            files(&self.tls_cert, &self.tls_key, None),
            files(&self.peer_tls_cert, &self.peer_tls_key, self.peer_tls_ca.clone()),
        )
    }

    /// Judges the addresses as bound, so that a host name is judged by what it resolves to.
    pub fn check_exposure(&self, ports: &Ports) -> anyhow::Result<()> {
        self.check_addresses(
            &ports.client.address,
            ports.peer.as_ref().map(|Listener { address, .. }| &**address),
        )
    }

    fn check_addresses(&self, client: &str, peer: Option<&str>) -> anyhow::Result<()> {
        let is_exposed = |address: &str| {
            !address.parse::<SocketAddr>().is_ok_and(|address| address.ip().to_canonical().is_loopback())
        };
        if self.root_token.is_some() && self.tls_cert.is_none() && is_exposed(client) {
            tracing::warn!("tokens will cross the network in the clear; give --tls-cert and --tls-key");
        }
        if self.allow_anonymous {
            return Ok(());
        }
        if is_exposed(client) && self.root_token.is_none() {
            bail!(
                "anyone who can reach {client} could read and destroy every log; give --root-token, or --allow-anonymous"
            );
        }
        if let Some(peer) = peer.filter(|peer| is_exposed(peer) && self.peer_tls_ca.is_none()) {
            bail!(
                "anyone who can reach {peer} could join the cluster; give --peer-tls-cert, --peer-tls-key and \
                 --peer-tls-ca, or --allow-anonymous"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn verdict(flags: &[&str], client: &str, peer: Option<&str>) -> Result<(), String> {
        let command = SecurityFlags::augment_args(clap::Command::new("serve").no_binary_name(true));
        let flags = SecurityFlags::from_arg_matches(&command.get_matches_from(flags)).unwrap();
        flags.check_addresses(client, peer).map_err(|error| error.to_string())
    }

    #[test]
    fn a_port_that_other_machines_can_reach_needs_authentication_or_leave() {
        let (local, open, token) = ("127.0.0.1:1", "0.0.0.0:2", "--root-token=0123456789abcdef");
        assert_eq!(verdict(&[], local, Some("[::1]:2")), Ok(()));
        assert!(verdict(&[], open, None).unwrap_err().contains("--root-token"));
        assert_eq!(verdict(&[token], open, Some(local)), Ok(()));
        assert!(verdict(&[token], local, Some(open)).unwrap_err().contains("--peer-tls-cert"));
        assert_eq!(verdict(&[token, "--peer-tls-ca=ca.pem"], open, Some(open)), Ok(()));
        assert_eq!(verdict(&["--allow-anonymous"], open, Some(open)), Ok(()));
    }
}
