//! An erasure from its first step until every live member has purged, as a stream of reports.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use quorlog_core::erasure::{EraseEvents, Erasure, PurgeLog, Purging};
use quorlog_core::failure::Failure;
use quorlog_core::model::RaftIndex;
use quorlog_core::node::PurgeStatus;
use quorlog_core::tokens::{Need, Right};

use super::Call;

/// A client takes a node that is silent for much longer than this to be hung.
const REPORT_MS: u64 = 500;

/// How far an erasure has come.
#[derive(Clone, Default)]
pub struct Progress {
    pub events: u64,
    pub rejected_copies: u64,
    pub untagged: u64,
    pub unchanged: u64,
    /// Set once the events are erased.
    pub members: Option<PurgeStatus>,
    pub is_done: bool,
}

/// It ends after the report that is done, or at its first failure.
pub type Reports = BoxStream<'static, Result<Progress, Failure>>;

struct Erasing {
    call: Call,
    log: String,
    is_dry_run: bool,
    steps: VecDeque<EraseEvents>,
    /// Whether a command has been applied.
    has_begun: bool,
    /// Whether the next step goes on with the range of the last, whose line in the audit log covers it.
    goes_on: bool,
    awaited: Option<RaftIndex>,
    progress: Progress,
}

impl Call {
    /// Erases the events that there are now, or only counts them.
    pub async fn erase(self, erasure: Erasure, is_dry_run: bool) -> Result<Reports, Failure> {
        let log = erasure.log.name.clone();
        let view = self.read_for(Need::to(Right::Admin, &log)).await?;
        let steps = erasure.plan(&view, self.handle().limits())?;
        Ok(self.report(log, steps, is_dry_run))
    }

    /// Purges `log`, and the logs that have been destroyed.
    pub async fn purge(self, log: String) -> Result<Reports, Failure> {
        self.read_for(Need::to(Right::Admin, &log)).await?;
        Ok(self.report(log, Vec::new(), false))
    }

    fn report(self, log: String, steps: Vec<EraseEvents>, is_dry_run: bool) -> Reports {
        let (steps, progress) = (steps.into(), Progress::default());
        let erasing = Erasing {
            call: self,
            log,
            is_dry_run,
            steps,
            has_begun: false,
            goes_on: false,
            awaited: None,
            progress,
        };
        let reports = stream::try_unfold(erasing, async |mut erasing| {
            if erasing.progress.is_done {
                return Ok(None);
            }
            match erasing.work().await {
                Ok(()) => Ok(Some((erasing.progress.clone(), erasing))),
                Err(failure) if erasing.has_begun => {
                    Err(Failure::Unknown(format!("it has been done in part, and then: {failure}")))
                }
                Err(failure) => Err(failure),
            }
        });
        reports.boxed()
    }
}

impl Erasing {
    /// Goes on until the next report is due.
    async fn work(&mut self) -> Result<(), Failure> {
        let host = self.call.handle().host().clone();
        let due = host.uptime().after_ms(REPORT_MS);
        while !self.progress.is_done && host.uptime() < due {
            if let Some(step) = self.steps.pop_front() {
                self.erase(step).await?;
            } else if self.is_dry_run {
                self.progress.is_done = true;
            } else if let Some(index) = self.awaited {
                self.look_at_members(index).await?;
            } else {
                let purging = self.call.write(PurgeLog { name: self.log.clone() }).await?;
                self.has_begun = true;
                if let Purging::Requested(index) = purging {
                    self.awaited = Some(index);
                }
            }
        }
        Ok(())
    }

    async fn erase(&mut self, step: EraseEvents) -> Result<(), Failure> {
        let answer = if self.is_dry_run {
            let (view, step) = (self.call.latest_for(Need::to(Right::Admin, &self.log))?, step.clone());
            self.call.handle().blocking(move || step.rehearse(&view)).await?
        } else if self.goes_on {
            match self.call.submit(step.clone()) {
                Ok(submitted) => submitted.await?,
                Err(waiting) => waiting.await.await?,
            }
        } else {
            self.call.write(step.clone()).await?
        };
        self.has_begun = !self.is_dry_run;
        let count = if step.is_of_rejected() {
            &mut self.progress.rejected_copies
        } else {
            &mut self.progress.events
        };
        *count += answer.events;
        self.progress.untagged += answer.untagged;
        self.progress.unchanged += answer.unchanged;
        let next = step.advance(answer);
        self.goes_on = next.is_some();
        next.into_iter().for_each(|next| self.steps.push_front(next));
        Ok(())
    }

    async fn look_at_members(&mut self, index: RaftIndex) -> Result<(), Failure> {
        let handle = self.call.handle();
        tokio::time::sleep(Duration::from_millis(handle.config().timing.tick_ms())).await;
        handle.check_not_dismissing()?;
        self.progress.members = handle.status().await?.purge_status(index).or(self.progress.members.take());
        self.progress.is_done =
            self.progress.members.as_ref().is_some_and(|members| members.waiting.is_empty());
        Ok(())
    }
}
