//! `quorlog schema`.

/// The arguments of `quorlog schema`.
#[derive(clap::Args)]
pub struct SchemaArgs {}

/// Runs the verb.
pub fn run(_args: SchemaArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
