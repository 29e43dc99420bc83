//! The fine rules of each feature, held to exact models.
//!
//! In a [`Trial`] one client gives commands on names of its own, so a plain model knows every answer and all that a view
//! must show. The workload of a feature ends with a trial of its rules, once the faults are over. The workload `rules`
//! makes trials during the faults too. They go through no door, so only the core tier has them.

mod aggregates;
mod calendar;
mod calls;
mod commands;
mod cron;
mod dedup;
mod edges;
mod expiry;
mod ingest;
mod languages;
mod registry;
mod series;
mod sessions;
mod snapshots;
mod timers;
mod tokens;
mod trial;

use self::trial::{Halt, Step, Trial};
use super::{Checked, Client, Context, Workload, broken};
use crate::Tier;

pub(super) const WORKLOAD: Workload =
    Workload { name: "rules", rare_paths: &["key_expired"], run: |context| Box::pin(run(context)) };

/// What a trial is of.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rules {
    Aggregates,
    Calendar,
    Calls,
    Cron,
    Dedup,
    Edges,
    Ingest,
    Languages,
    Registry,
    Series,
    Sessions,
    Snapshots,
    Timers,
    Tokens,
}

async fn run(context: Context) -> Checked {
    use Rules::*;
    let (client, mut checked) = (context.client(), 0);
    // A node may not know yet that the version has risen, and would refuse what the models allow.
    while !context.starts_in_old_format() && client.proceed().await {
        let rules = client.dice.pick(&[Aggregates, Dedup, Edges, Ingest, Registry, Snapshots, Timers]);
        checked += hold(client.clone(), rules, false).await?;
    }
    for rules in [Dedup, Languages, Calendar] {
        checked += check(&context, rules).await?;
    }
    Ok(checked)
}

/// Makes a trial of `rules` once the run has settled.
pub(super) async fn check(context: &Context, rules: Rules) -> Checked {
    context.settled().await;
    if context.world.plan.tier == Tier::Core { hold(context.client(), rules, true).await } else { Ok(0) }
}

async fn hold(client: Client, rules: Rules, is_calm: bool) -> Checked {
    let name = if is_calm { "calm".to_owned() } else { client.draw_event().id.to_string() };
    let trial = Trial::new(client, format!("{rules:?}_{name}_"), is_calm);
    match Box::pin(follow(&trial, rules)).await {
        Ok(()) => {}
        Err(Halt::Doubt) => {
            trial.client.context.passed(if is_calm { "calm_trial_in_doubt" } else { "trial_in_doubt" })
        }
        Err(Halt::Fault(fault)) => trial.read_failed(&fault),
        Err(Halt::Broken(why)) => return broken("rules", format!("{rules:?}: {why}\n{}", trial.last_sent())),
    }
    Ok(trial.steps())
}

async fn follow(trial: &Trial, rules: Rules) -> Step {
    match rules {
        // Their models forget nothing.
        Rules::Series if trial.forgets_soon() => Ok(()),
        Rules::Sessions | Rules::Timers if trial.forgets_soon() => expiry::run(trial).await,
        Rules::Aggregates => aggregates::run(trial).await,
        Rules::Calendar => calendar::run(trial).await,
        Rules::Calls => calls::run(trial).await,
        Rules::Cron => cron::run(trial).await,
        Rules::Dedup => dedup::run(trial).await,
        Rules::Edges => edges::run(trial).await,
        Rules::Ingest => ingest::run(trial).await,
        Rules::Languages => languages::run(trial).await,
        Rules::Registry => registry::run(trial).await,
        Rules::Series => series::run(trial).await,
        Rules::Sessions => sessions::run(trial).await,
        Rules::Snapshots => snapshots::run(trial).await,
        Rules::Timers => timers::run(trial).await,
        Rules::Tokens => tokens::run(trial).await,
    }
}
