//! `quorlog group`.

/// The arguments of `quorlog group`.
#[derive(clap::Args)]
pub struct GroupArgs {}

/// Runs the verb.
pub fn run(_args: GroupArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
