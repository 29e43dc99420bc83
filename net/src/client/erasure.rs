//! Erasing events, and waiting until their bytes have left every live member's files.

pub use quorlog_proto::native::ErasureProgress;
use quorlog_proto::native::erasure_client::ErasureClient;
pub use quorlog_proto::native::erasure_progress::Stage as ErasureStage;
use quorlog_proto::native::{EraseRequest, PurgeRequest};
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

impl Client {
    /// Erases events, and waits until no live member has their bytes. `progress` hears of it about twice a second.
    ///
    /// It goes on from another node if its own fails, and takes as long as it needs. A call that fails may have done a
    /// part, and can be made again. The counts may then lack the last events that the failed try erased.
    pub async fn erase(
        &self,
        log: &str,
        erase: Erase,
        progress: impl FnMut(&ErasureProgress),
    ) -> Result<ErasureProgress, Error> {
        self.require_version_2("erasing").await?;
        let effect = if erase.dry_run { Effect::Read } else { Effect::Write };
        let request = &EraseRequest {
            log: log.into(),
            // The id keeps a retry from erasing in a new log of the same name.
            log_id: id_bytes(self.log(log).await?.log_id),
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

    async fn follow<Opened: Future<Output = Result<Response<Streaming<ErasureProgress>>, Status>>>(
        &self,
        effect: Effect,
        mut open: impl FnMut(Attempt) -> Opened,
        mut progress: impl FnMut(&ErasureProgress),
    ) -> Result<ErasureProgress, Error> {
        let (mut tries, mut latest) = (Tries::new(&self.nodes, effect), ErasureProgress::default());
        loop {
            let (opened, link) = tries.run(&mut open).await?;
            // A dry run counts the same events again, and an erasure only those that are left.
            let earlier = if effect == Effect::Write { latest.clone() } else { ErasureProgress::default() };
            let mut reports = opened.into_inner();
            let failure = loop {
                latest = match timeout(tries.patience(), reports.message()).await {
                    Ok(Ok(Some(report))) => report,
                    Ok(Ok(None)) => break Failure::Lost("it ended the call early".into()),
                    Ok(Err(status)) => break status.into(),
                    Err(_) => break Failure::Silent,
                };
                latest.events += earlier.events;
                latest.rejected_copies += earlier.rejected_copies;
                if latest.stage() == ErasureStage::Done {
                    return Ok(latest);
                }
                progress(&latest);
                tries.deadline = Instant::now() + self.nodes.config.timeout;
            };
            tries.recover(&link, failure).await?;
        }
    }
}
