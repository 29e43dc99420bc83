//! Erasing events, and waiting until their bytes have left every live member's files.

use quorlog_proto::native::erasure_client::ErasureClient;
pub use quorlog_proto::native::erasure_progress::Stage as ErasureStage;
use quorlog_proto::native::{self, EraseRequest, PurgeRequest};
use tokio::time::{Instant, timeout};
use tonic::{Response, Status, Streaming};

use super::error::Failure;
use super::retry::Tries;
use super::{Attempt, Client, Effect, Error, Position, Query, Tag, id_bytes};
use crate::wire::Wire;

/// Which events to erase. It needs a query that restricts something, or positions. With both, an event must meet both.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Erase {
    /// With no positions, it also covers the rejected records in `LOG.rejected`.
    pub query: Query,
    /// In any order.
    pub positions: Vec<Position>,
    /// Tags that the erased events lose. Conditions no longer find them by those.
    pub remove_tags: Vec<Tag>,
    /// Only counts what would be erased.
    pub dry_run: bool,
}

/// How far an erasure or a purge has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErasureProgress {
    /// What it is doing.
    pub stage: ErasureStage,
    /// The events that it has changed in the log.
    pub events: u64,
    /// Those in `LOG.rejected`.
    pub rejected_copies: u64,
    /// How many of all those have lost a tag.
    pub untagged: u64,
    /// How many others match, and were erased already.
    pub unchanged: u64,
    /// Whether a node failed while it was erasing. Its last events may then be counted as unchanged, or not at all.
    pub was_interrupted: bool,
    /// The members that have the bytes in no file.
    pub purged: Vec<String>,
    /// Those that it is waiting for.
    pub waiting: Vec<String>,
    /// Those of them that cannot go on until their disks have room.
    pub full: Vec<String>,
    /// Those that cannot be reached. Each purges itself when it returns.
    pub down: Vec<String>,
    /// Once done, what may still hold the events' contents, in words for people.
    pub not_covered: Vec<String>,
}

impl ErasureProgress {
    /// Takes a report of a try that follows those which have come this far.
    fn with(&self, report: native::ErasureProgress) -> Self {
        let stage = report.stage();
        let native::ErasureProgress { purged, waiting, full, down, not_covered, .. } = report;
        let mut all = Self { stage, purged, waiting, full, down, not_covered, ..*self };
        if self.stage != ErasureStage::Purging {
            all.events += report.events;
            all.rejected_copies += report.rejected_copies;
            all.untagged += report.untagged;
            all.unchanged = report.unchanged.saturating_sub(self.events + self.rejected_copies);
        }
        all
    }
}

impl Client {
    /// Erases events, and waits until no live member has their bytes. `progress` hears of it about twice a second.
    ///
    /// It goes on from another node if its own fails, and takes as long as it needs. A call that fails may have done a
    /// part, and can be made again.
    pub async fn erase(
        &self,
        log: &str,
        erase: Erase,
        progress: impl FnMut(&ErasureProgress),
    ) -> Result<ErasureProgress, Error> {
        self.require_version_2("erasing").await?;
        let effect = if erase.dry_run { Effect::Read } else { Effect::Write };
        let info = self.log(log).await?;
        let request = &EraseRequest {
            log: log.into(),
            // These keep a retry from erasing in a new log of the same name, or what has been written meanwhile.
            log_id: id_bytes(info.log_id),
            below: Some(info.head.0),
            query: Some(erase.query.into_wire()),
            positions: erase.positions.iter().map(|position| position.0).collect(),
            remove_tags: erase.remove_tags.into_wire(),
            dry_run: erase.dry_run,
        };
        let open = |attempt: Attempt| async move {
            ErasureClient::new(attempt.channel()).erase(attempt.stream_request(request.clone())).await
        };
        self.follow(effect, open, progress).await
    }

    /// Waits until no live member has the bytes of what has been erased or trimmed from `log`, or of any log that has
    /// been destroyed. There need be no log of this name any more.
    pub async fn purge_log(
        &self,
        log: &str,
        progress: impl FnMut(&ErasureProgress),
    ) -> Result<ErasureProgress, Error> {
        self.require_version_2("purging").await?;
        let open = |attempt: Attempt| async move {
            ErasureClient::new(attempt.channel())
                .purge(attempt.stream_request(PurgeRequest { log: log.into() }))
                .await
        };
        self.follow(Effect::Write, open, progress).await
    }

    async fn follow<Opened: Future<Output = Result<Response<Streaming<native::ErasureProgress>>, Status>>>(
        &self,
        effect: Effect,
        mut open: impl FnMut(Attempt) -> Opened,
        mut progress: impl FnMut(&ErasureProgress),
    ) -> Result<ErasureProgress, Error> {
        let (mut tries, mut latest) = (Tries::new(&self.nodes, effect), ErasureProgress::default());
        loop {
            let (opened, link) = tries.run(&mut open).await?;
            // A try may have erased events though not even the start of its response arrived.
            latest.was_interrupted |= tries.in_doubt && latest.stage != ErasureStage::Purging;
            // A dry run counts the same events again, and an erasure only those that are left.
            let earlier = if effect == Effect::Write { latest.clone() } else { ErasureProgress::default() };
            let mut reports = opened.into_inner();
            let failure = loop {
                latest = match timeout(tries.patience(), reports.message()).await {
                    Ok(Ok(Some(report))) => earlier.with(report),
                    Ok(Ok(None)) => break Failure::Lost("it ended the call early".into()),
                    Ok(Err(status)) => break status.into(),
                    Err(_) => break Failure::Silent,
                };
                if latest.stage == ErasureStage::Done {
                    return Ok(latest);
                }
                progress(&latest);
                tries.deadline = Instant::now() + self.nodes.config.timeout;
            };
            latest.was_interrupted |= latest.stage != ErasureStage::Purging;
            tries.recover(&link, failure).await?;
        }
    }
}
