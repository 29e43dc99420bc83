//! `quorlog backup`.

/// The arguments of `quorlog backup`.
#[derive(clap::Args)]
pub struct BackupArgs {}

/// Runs the verb.
pub fn run(_args: BackupArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
