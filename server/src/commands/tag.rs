//! `quorlog tag`.

/// The arguments of `quorlog tag`.
#[derive(clap::Args)]
pub struct TagArgs {}

/// Runs the verb.
pub fn run(_args: TagArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
