//! `quorlog verify`.

/// The arguments of `quorlog verify`.
#[derive(clap::Args)]
pub struct VerifyArgs {}

/// Runs the verb.
pub fn run(_args: VerifyArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
