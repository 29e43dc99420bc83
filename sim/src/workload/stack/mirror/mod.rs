//! Every read of every door, held against a view of the same moment.
//!
//! A probe takes a view, asks a door, and takes another view. If nothing was applied between the two, or the thing
//! has one writer and is the same in both, the door must have said what the views say. Other checkers judge the views.

mod foreign;
mod native;

use std::fmt::Debug;

use futures::future::LocalBoxFuture;
use quorlog_core::failure::Failure;
use quorlog_core::logs::{self, LogInfo, LogRef};
use quorlog_core::read::View;

pub(super) use native::{WHOLE, kept_events};

use super::dial::is_passing;
use crate::workload::admin::Objection;
use crate::workload::{Checked, Client, Context, Workload, broken};

pub(super) const WORKLOAD: Workload =
    Workload { name: "mirror", rare_paths: &["door_mirrored"], run: |context| Box::pin(run(context)) };

type Expectation<'a> = dyn Fn(&View) -> Result<String, Failure> + 'a;

/// One read, and what the view says that it should give. Both are shown as text, so that all reads have one type.
struct Probe<'a> {
    name: &'static str,
    expected: Box<Expectation<'a>>,
    answer: LocalBoxFuture<'a, Result<String, Failure>>,
}

impl<'a> Probe<'a> {
    fn new<T: Debug>(
        name: &'static str,
        expected: impl Fn(&View) -> Result<T, Failure> + 'a,
        answer: impl Future<Output = Result<T, Failure>> + 'a,
    ) -> Self {
        let show = |value: T| format!("{value:?}");
        Self {
            name,
            expected: Box::new(move |view| expected(view).map(show)),
            answer: Box::pin(async move { answer.await.map(show) }),
        }
    }
}

/// What a probe is about.
struct Target<'a> {
    client: &'a Client,
    /// The first view, from which a probe picks a group, a timer or a key to ask for.
    view: View,
    log: LogRef,
    /// Lists are compared in the names that begin with this.
    prefix: &'a str,
}

impl Target<'_> {
    fn info(&self, view: &View) -> Result<LogInfo, Failure> {
        Ok(logs::lookup(view, &self.log)?.expect("no workload uses the default log"))
    }

    /// One of `found`, or else something that may not exist.
    fn pick<T: Clone + Default>(&self, found: Result<Vec<T>, Failure>) -> T {
        found
            .ok()
            .filter(|found| !found.is_empty())
            .map(|found| self.client.dice.pick(&found))
            .unwrap_or_default()
    }
}

/// Probes whatever the run's other workloads have made.
async fn run(context: Context) -> Checked {
    let (client, mut checked) = (context.client(), 0);
    let mut probe_any = async || {
        let Ok(view) = client.read(client.node()).await else { return Ok(()) };
        let mut logs = logs::list(&view, "", "", usize::MAX).unwrap_or_default();
        // A scene checks its own log, whose events not every door can show.
        logs.retain(|log| !log.name.starts_with(super::scenes::PREFIX));
        if !logs.is_empty() {
            checked += probe(&client, view, &client.dice.pick(&logs).name, "").await?;
        }
        Ok::<_, jepsen::Violation>(())
    };
    while client.proceed().await {
        probe_any().await?;
    }
    context.settled().await;
    for _ in 0..40 {
        probe_any().await?;
    }
    Ok(checked)
}

/// Makes a read of `log`. Only the caller changes what has a name with this `prefix`.
pub(in crate::workload) async fn probe_own(client: &Client, log: &str, prefix: &str) -> Checked {
    let Ok(view) = client.read(client.node()).await else { return Ok(0) };
    probe(client, view, log, prefix).await
}

async fn probe(client: &Client, view: View, log: &str, prefix: &str) -> Checked {
    let (target, rust_client) =
        (Target { client, view, log: LogRef::existing(log), prefix }, client.native());
    let Probe { name, expected, answer } =
        if client.dice.chance(55) { native::draw(&target, &rust_client) } else { foreign::draw(&target) };
    let (before, answer) = (expected(&target.view), answer.await);
    let Ok(later) = client.read(client.node()).await else { return Ok(0) };
    let [before, after, answer] = [before, expected(&later), answer].map(|result| match result {
        Ok(text) => Some(Ok(text)),
        Err(failure) if is_passing(&failure) => None,
        Err(failure) => failure.reason().map(|reason| Err(Objection::from(reason))),
    });
    let is_still = target.view.applied() == later.applied() || !prefix.is_empty() && before == after;
    match before.zip(answer).filter(|_| is_still) {
        Some((expected, answer)) if expected != answer => broken(
            "reads through doors",
            format!("{name} on {log:?} gave\n  {answer:?}, where the state is\n  {expected:?}"),
        ),
        Some(_) => {
            client.context.passed("door_mirrored");
            Ok(1)
        }
        None => Ok(0),
    }
}
