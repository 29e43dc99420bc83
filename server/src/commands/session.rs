//! `quorlog session`.

/// The arguments of `quorlog session`.
#[derive(clap::Args)]
pub struct SessionArgs {}

/// Runs the verb.
pub fn run(_args: SessionArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
