//! `quorlog token`.

/// The arguments of `quorlog token`.
#[derive(clap::Args)]
pub struct TokenArgs {}

/// Runs the verb.
pub fn run(_args: TokenArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
