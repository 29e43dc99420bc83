//! `quorlog consume`.

/// The arguments of `quorlog consume`.
#[derive(clap::Args)]
pub struct ConsumeArgs {}

/// Runs the verb.
pub fn run(_args: ConsumeArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
