//! `quorlog snapshot`.

/// The arguments of `quorlog snapshot`.
#[derive(clap::Args)]
pub struct SnapshotArgs {}

/// Runs the verb.
pub fn run(_args: SnapshotArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
