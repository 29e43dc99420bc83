//! `quorlog completions`.

use clap::{Args, Command};
use clap_complete::Shell;

use super::output::Output;

/// The arguments of `quorlog completions`.
#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that will read the script
    shell: Shell,
}

/// Prints the script that completes `command`.
pub fn run(args: CompletionsArgs, mut command: Command) -> anyhow::Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "quorlog", &mut script);
    let mut output = Output::new();
    output.bytes(&script)?;
    Ok(output.flush()?)
}
