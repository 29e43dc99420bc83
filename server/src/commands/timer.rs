//! `quorlog timer`.

/// The arguments of `quorlog timer`.
#[derive(clap::Args)]
pub struct TimerArgs {}

/// Runs the verb.
pub fn run(_args: TimerArgs) -> anyhow::Result<()> {
    anyhow::bail!("this verb is not built yet")
}
