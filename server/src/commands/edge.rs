//! `quorlog edge`.

/// The arguments of `quorlog edge`.
#[derive(clap::Args)]
pub struct EdgeArgs {}

/// Runs the verb.
pub fn run(_args: EdgeArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
