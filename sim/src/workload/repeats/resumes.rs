//! A job that is run again and again under one session, as its input grows. Now and then it is given other input,
//! sends other events under a used seq_no, or idles for longer than a session lives.

use jepsen::history::EventId;
use jepsen::model::Life;
use jepsen::repeats::{self, Offer};
use quorlog_core::Outcome;
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::sessions::{self, OpenSession, Resume, SessionStep};

use super::{contents, event, has_risen};
use crate::workload::rules::{self, Rules};
use crate::workload::{Checked, Client, Context, Log, Workload};

pub(in crate::workload) const RESUMES: Workload = Workload {
    name: "resumes",
    rare_paths: &["other_input_refused", "other_events_refused"],
    run: |context| Box::pin(run(context)),
};

const SESSION: &str = "job";

#[derive(Default)]
struct Job {
    input: Life,
    offers: Vec<(Offer, bool)>,
    /// Whether the cluster is known to have left version 1.
    risen: bool,
    /// Whether an append was sent before that.
    has_old_events: bool,
}

async fn run(context: Context) -> Checked {
    let client = context.client();
    let (log, mut job) = (client.create_log("resumes").await, Job::default());
    let sessions_expire = context.world.plan.sessions_expire();
    while client.proceed().await {
        job.risen = job.risen || has_risen(&client).await;
        // In version 1 no session lasts.
        if job.risen || !sessions_expire {
            job.run(&client, &log).await;
        }
        if client.dice.chance(3) {
            context.sleep_ms(context.beats(4)).await;
        }
    }
    context.settled().await;
    let stored: Vec<_> = contents(&context, &log).await?.into_iter().map(|(_, event)| event).collect();
    Ok(repeats::check_session(&stored, &job.input, &job.offers)?
        + rules::check(&context, Rules::Aggregates).await?)
}

impl Job {
    /// One run, which ends at its first failure.
    async fn run(&mut self, client: &Client, log: &Log) -> Option<()> {
        let (node, dice, name) = (client.node(), &client.dice, SESSION.to_owned());
        let open = OpenSession { log: log.target(), name: name.clone(), lasting: true };
        let Ok(Outcome::Opened(opened)) = client.write(node, open).await else { return None };
        let older = sessions::older_digest(&client.read(node).await.ok()?, log.uid.log, &name).ok()?;
        let stored = opened.events as usize;

        let mut input = self.input.made.clone();
        // Of the events of version 1, only the latest are sure to be compared.
        let compared =
            if self.has_old_events { stored.saturating_sub(1) } else { 0 }..stored.min(input.len());
        match dice.roll(..10) {
            0 if !compared.is_empty() => {
                input[compared.start + dice.below(compared.len())] = client.draw_event().id
            }
            1 if stored > 0 => input.truncate(dice.below(stored)),
            _ => {}
        }
        let (mut resume, mut rest) = (Resume::new(opened.events, &[older, opened.digest]), events(&input));
        let is_skipped = resume.skip(&mut rest).and_then(|()| resume.finish()).is_ok();
        self.offers.push((Offer::Resume { stored, input }, is_skipped));
        if !is_skipped {
            client.context.passed("other_input_refused");
            return None;
        }

        let end = stored + 1 + dice.below(3);
        while self.input.made.len() < end {
            self.input.made.push(client.draw_event().id);
        }
        let step = SessionStep { name, epoch: opened.epoch, seq_no: opened.last_seq_no + 1, chained: true };
        let append = |ids: &[EventId]| Append {
            session: Some(step.clone()),
            ..Append::new(log.target(), events(ids))
        };
        let mut ids = self.input.made[stored..end].to_vec();
        self.has_old_events |= !self.risen;
        client.write(node, append(&ids)).await.ok()?;
        self.input.acked = end;

        if self.risen && dice.chance(50) {
            ids[dice.below(end - stored)] = client.draw_event().id;
        }
        let is_skipped = match client.write(client.node(), append(&ids)).await {
            Ok(_) => true,
            Err(failure) if failure.reason() == Some(Reason::FailedPrecondition) => {
                client.context.passed("other_events_refused");
                false
            }
            Err(_) => return None,
        };
        self.offers.push((Offer::Retry { stored: stored..end, events: ids }, is_skipped));
        Some(())
    }
}

fn events(ids: &[EventId]) -> Vec<quorlog_core::model::Event> {
    ids.iter().copied().map(event).collect()
}
