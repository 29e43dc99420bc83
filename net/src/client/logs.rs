//! Managing logs.

pub use quorlog_model::logs::{Retention, TrimmedEvents};
pub use quorlog_proto::native::Tiers;
use quorlog_proto::native::logs_client::LogsClient;
use quorlog_proto::native::{
    self, ArchiveLogRequest, CreateLogRequest, DeclareTrimmedRequest, DestroyLogRequest, GetLogRequest,
    ListLogsRequest, RetainLogRequest, TrimLogRequest,
};
use tonic::Response;

use super::error::Failure;
use super::{Client, Code, Effect, Error, LogUid, Position, Timestamp, id_bytes};
use crate::wire::Wire;

/// A log's entry in the catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogInfo {
    /// The log's name.
    pub name: String,
    /// Never used again, even if the name is. `None` while the log `default` has not been written.
    pub log_id: Option<LogUid>,
    /// The oldest position kept.
    pub tail: Position,
    /// The next position to be written.
    pub head: Position,
    /// The size of the events kept, before compression.
    pub bytes: u64,
    /// Whether the log is read-only.
    pub archived: bool,
    /// Log time at its creation.
    pub created: Timestamp,
    /// Which events it keeps.
    pub retention: Retention,
    /// Whether the events below the tail count for conditions and decisions.
    pub trimmed: TrimmedEvents,
    /// Where its events lie. Only [`Client::log`] and [`Client::logs`] say, and only with an object store.
    pub tiers: Option<Tiers>,
}

impl From<native::LogInfo> for LogInfo {
    fn from(info: native::LogInfo) -> Self {
        let native::Retention { max_age_ms, max_bytes } = info.retention.unwrap_or_default();
        Self {
            trimmed: Wire::from_wire(info.trimmed()),
            name: info.name,
            log_id: LogUid::from_bytes(&info.log_id),
            tail: Position(info.tail),
            head: Position(info.head),
            bytes: info.bytes,
            archived: info.archived,
            created: Timestamp(info.created_ms),
            retention: Retention { max_age_ms, max_bytes },
            tiers: info.tiers,
        }
    }
}

impl Client {
    /// Creates an empty log, or fails with `AlreadyExists`.
    pub async fn create_log(&self, log: &str) -> Result<LogInfo, Error> {
        self.create_log_at(log, Position(0)).await
    }

    /// As [`Client::create_log`], for a log whose first event will be at `first`, as if all below had been trimmed.
    pub async fn create_log_at(&self, log: &str, first: Position) -> Result<LogInfo, Error> {
        if first > Position(0) {
            self.require_version_2("a log that begins above position 0").await?;
        }
        let created = self.call(Effect::Manage, |attempt| async move {
            let request = attempt.request(CreateLogRequest { log: log.into(), first: first.0 });
            LogsClient::new(attempt.channel()).create_log(request).await
        });
        Ok(created.await?.into())
    }

    /// Describes a log, or fails with `NotFound`.
    pub async fn log(&self, log: &str) -> Result<LogInfo, Error> {
        let info = self.call(Effect::Read, |attempt| async move {
            LogsClient::new(attempt.channel())
                .get_log(attempt.request(GetLogRequest { log: log.into() }))
                .await
        });
        Ok(info.await?.into())
    }

    /// The logs whose names start with `prefix`, in order of name.
    pub async fn logs(&self, prefix: &str) -> Result<Vec<LogInfo>, Error> {
        let mut logs = Vec::<LogInfo>::new();
        loop {
            let after = logs.last().map_or("", |last| &last.name);
            let page = self.call(Effect::Read, |attempt| async move {
                let request =
                    ListLogsRequest { prefix: prefix.into(), after: after.into(), ..Default::default() };
                LogsClient::new(attempt.channel()).list_logs(attempt.request(request)).await
            });
            let page = page.await?;
            let more = page.more && !page.logs.is_empty();
            logs.extend(page.logs.into_iter().map(LogInfo::from));
            if !more {
                return Ok(logs);
            }
        }
    }

    /// Makes a log read-only, for good.
    pub async fn archive_log(&self, log: &str) -> Result<LogInfo, Error> {
        let log_id = self.log(log).await?.log_id;
        let archived = self.call(Effect::Manage, |attempt| async move {
            let request = attempt.request(ArchiveLogRequest { log: log.into(), log_id: id_bytes(log_id) });
            LogsClient::new(attempt.channel()).archive_log(request).await
        });
        Ok(archived.await?.into())
    }

    /// Says whether a log's trimmed events still count. Until then, a log that has judged a condition refuses
    /// [`Client::trim_log`] and [`Client::retain_log`] with `FailedPrecondition`.
    pub async fn declare_trimmed(&self, log: &str, trimmed: TrimmedEvents) -> Result<LogInfo, Error> {
        self.require_version_2("declaring what trimmed events mean").await?;
        let log_id = self.log(log).await?.log_id;
        let declared = self.call(Effect::Manage, |attempt| async move {
            let request = DeclareTrimmedRequest {
                log: log.into(),
                log_id: id_bytes(log_id),
                trimmed: trimmed.into_wire().into(),
            };
            LogsClient::new(attempt.channel()).declare_trimmed(attempt.request(request)).await
        });
        Ok(declared.await?.into())
    }

    /// Replaces a log's retention, and trims to it at once.
    pub async fn retain_log(&self, log: &str, retention: Retention) -> Result<LogInfo, Error> {
        let (log_id, Retention { max_age_ms, max_bytes }) = (self.log(log).await?.log_id, retention);
        let retained = self.call(Effect::Manage, |attempt| async move {
            let retention = Some(native::Retention { max_age_ms, max_bytes });
            let request = RetainLogRequest { log: log.into(), log_id: id_bytes(log_id), retention };
            LogsClient::new(attempt.channel()).retain_log(attempt.request(request)).await
        });
        Ok(retained.await?.into())
    }

    /// Drops the events below `below`, or fails with `OutOfRange` if that is past the head.
    pub async fn trim_log(&self, log: &str, below: Position) -> Result<LogInfo, Error> {
        let log_id = self.log(log).await?.log_id;
        let trimmed = self.call(Effect::Manage, |attempt| async move {
            let request = TrimLogRequest { log: log.into(), log_id: id_bytes(log_id), below: below.0 };
            LogsClient::new(attempt.channel()).trim_log(attempt.request(request)).await
        });
        Ok(trimmed.await?.into())
    }

    /// Deletes a log with everything that belongs to it, and frees its name.
    pub async fn destroy_log(&self, log: &str) -> Result<(), Error> {
        // The id keeps a retry from destroying a new log of the same name.
        let Some(log_id) = self.log(log).await?.log_id else { return Ok(()) };
        let destroyed = self.call(Effect::Manage, |attempt| async move {
            let request =
                attempt.request(DestroyLogRequest { log: log.into(), log_id: id_bytes(Some(log_id)) });
            match LogsClient::new(attempt.channel()).destroy_log(request).await {
                Ok(_) => Ok(Response::new(())),
                Err(status) => match Failure::from(status.clone()) {
                    Failure::Refused(gone) if matches!(gone.code, Code::NotFound | Code::LogReplaced) => {
                        Ok(Response::new(()))
                    }
                    _ => Err(status),
                },
            }
        });
        destroyed.await
    }
}
