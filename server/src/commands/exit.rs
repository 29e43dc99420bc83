//! From a verb's result to a message and an exit code.

use std::process::ExitCode;
use std::{fmt, io};

use quorlog_net::client::{self, Code};

use super::output::note;

const USAGE: u8 = 2;
const CONDITION_NOT_MET: u8 = 3;

/// A mistake on the command line that parsing alone does not find.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Runs `work`. Ctrl-C ends it with an error that says what `is_left`.
pub(super) async fn unless_interrupted<T>(
    work: impl Future<Output = anyhow::Result<T>>,
    is_left: &str,
) -> anyhow::Result<T> {
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => anyhow::bail!("interrupted; {is_left}"),
        done = work => done,
    }
}

/// Reports a failure on standard error, and gives the exit code.
pub fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    note(format_args!("quorlog: {error:#}"));
    if error.is::<Usage>() {
        ExitCode::from(USAGE)
    } else if error.downcast_ref::<client::Error>().is_some_and(|error| error.code() == Code::ConditionNotMet)
    {
        ExitCode::from(CONDITION_NOT_MET)
    } else {
        ExitCode::FAILURE
    }
}
