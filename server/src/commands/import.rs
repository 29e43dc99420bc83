//! `quorlog import`.

/// The arguments of `quorlog import`.
#[derive(clap::Args)]
pub struct ImportArgs {}

/// Runs the verb.
pub fn run(_args: ImportArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
