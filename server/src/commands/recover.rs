//! `quorlog recover`.

/// The arguments of `quorlog recover`.
#[derive(clap::Args)]
pub struct RecoverArgs {}

/// Runs the verb.
pub fn run(_args: RecoverArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
