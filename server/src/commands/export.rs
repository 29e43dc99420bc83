//! `quorlog export`.

/// The arguments of `quorlog export`.
#[derive(clap::Args)]
pub struct ExportArgs {}

/// Runs the verb.
pub fn run(_args: ExportArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
