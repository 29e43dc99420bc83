//! `quorlog restore`.

/// The arguments of `quorlog restore`.
#[derive(clap::Args)]
pub struct RestoreArgs {}

/// Runs the verb.
pub fn run(_args: RestoreArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
