//! Tells a mistake in the settings from a failure that a restart may mend.
//!
//! The first exits with 2, on which a supervisor leaves the node stopped. So a cause that can pass by itself is
//! never one: a port or a directory that is still in use, a name that cannot be looked up, a failing disk.

use std::io::{self, ErrorKind};

use quorlog_core::node::Stop;
use quorlog_net::server::BindError;

use super::directory::WrongDirectory;
use crate::commands::exit::Usage;

/// `error`, as a mistake in the settings.
pub(super) fn certain(error: anyhow::Error) -> anyhow::Error {
    Usage(format!("{error:#}")).into()
}

/// `error`, as a mistake in the settings if its cause is one.
pub(super) fn judged(error: anyhow::Error) -> anyhow::Error {
    let is_mistake = error.chain().any(|cause| {
        let system = cause.downcast_ref::<BindError>().map(|error| &error.cause).or(cause.downcast_ref());
        cause.is::<WrongDirectory>()
            || matches!(cause.downcast_ref(), Some(Stop::Misconfigured(_)))
            || system.is_some_and(is_lasting)
    });
    if is_mistake { certain(error) } else { error }
}

fn is_lasting(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::AddrNotAvailable
            | ErrorKind::InvalidFilename
            | ErrorKind::InvalidInput
            | ErrorKind::NotADirectory
            | ErrorKind::NotFound
            | ErrorKind::PermissionDenied
            | ErrorKind::ReadOnlyFilesystem
    )
}
