//! The `Logs` service. An empty name is refused here: nobody should destroy `default` by leaving one out.

use quorlog_core::failure::Failure;
use quorlog_core::logs::{
    ArchiveLog, CreateLog, CreateTrimmedLog, DeclareTrimmed, DestroyLog, Expect, LogInfo, LogRef, Retention,
    SetRetention, TrimLog,
};
use quorlog_core::model::Position;
use quorlog_core::objects::Tiers;
use quorlog_core::read::{Budget, View};
use quorlog_core::tokens::{Access, Need};
use quorlog_core::{groups, logs, timers};
use quorlog_proto::native::logs_server::Logs;
use quorlog_proto::native::{
    self, ArchiveLogRequest, CreateLogRequest, DeclareTrimmedRequest, DestroyLogRequest, DestroyLogResponse,
    GetLogRequest, ListLogsRequest, ListLogsResponse, RetainLogRequest, TrimLogRequest,
};
use tonic::{Request, Response, Status};

use super::error::status;
use super::{Door, log_id, log_ref};
use crate::server::call::Call;
use crate::wire::Wire;

const PAGE_LOGS: usize = 1000;

type Described = Result<Response<native::LogInfo>, Status>;

#[tonic::async_trait]
impl Logs for Door {
    async fn create_log(&self, request: Request<CreateLogRequest>) -> Described {
        let (call, request) = self.begin(request);
        match request.first {
            0 => change(&call, CreateLog { name: request.log }).await,
            first => change(&call, CreateTrimmedLog { name: request.log, first: Position(first) }).await,
        }
    }

    async fn get_log(&self, request: Request<GetLogRequest>) -> Described {
        let (call, request) = self.begin(request);
        let log = LogRef::existing(request.log);
        let view = call.read_for(Need::any_on(&log.name)).await.map_err(status)?;
        let found = logs::lookup(&view, &log).map_err(status)?.map(|log| self.describe_in(&view, log));
        Ok(Response::new(found.unwrap_or(native::LogInfo { name: log.name, ..Default::default() })))
    }

    async fn list_logs(
        &self,
        request: Request<ListLogsRequest>,
    ) -> Result<Response<ListLogsResponse>, Status> {
        let (call, request) = self.begin(request);
        let most = self.0.page_rows(request.limit, PAGE_LOGS);
        let (view, access) = call.read_filtered().await.map_err(status)?;
        let list = move || list(&view, &access, request, most + 1).map(|found| (found, view));
        let (found, view) = self.0.blocking(list).await.map_err(status)?;
        let more = found.len() > most;
        Ok(Response::new(ListLogsResponse {
            logs: found.into_iter().take(most).map(|log| self.describe_in(&view, log)).collect(),
            more,
        }))
    }

    async fn archive_log(&self, request: Request<ArchiveLogRequest>) -> Described {
        let (call, request) = self.begin(request);
        let log = log_ref(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        change(&call, ArchiveLog { log }).await
    }

    async fn destroy_log(
        &self,
        request: Request<DestroyLogRequest>,
    ) -> Result<Response<DestroyLogResponse>, Status> {
        let (call, request) = self.begin(request);
        let log = log_ref(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        call.write(DestroyLog { log }).await.map_err(status)?;
        Ok(Response::new(DestroyLogResponse {}))
    }

    async fn declare_trimmed(&self, request: Request<DeclareTrimmedRequest>) -> Described {
        let (call, request) = self.begin(request);
        let trimmed = Wire::from_wire(request.trimmed());
        let log = log_ref(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        change(&call, DeclareTrimmed { log, trimmed }).await
    }

    async fn retain_log(&self, request: Request<RetainLogRequest>) -> Described {
        let (call, request) = self.begin(request);
        let log = log_ref(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        let native::Retention { max_age_ms, max_bytes } = request.retention.unwrap_or_default();
        let command = SetRetention { log, retention: Retention { max_age_ms, max_bytes } };
        change(&call, command).await
    }

    async fn trim_log(&self, request: Request<TrimLogRequest>) -> Described {
        let (call, request) = self.begin(request);
        let log = log_ref(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        change(&call, TrimLog { log, below: Position(request.below) }).await
    }
}

impl Door {
    fn describe_in(&self, view: &View, log: LogInfo) -> native::LogInfo {
        let Tiers { local_bytes, uploaded_bytes, lag_bytes } = view.tiers(log.uid.log);
        let tiers = native::Tiers { local_bytes, uploaded_bytes, upload_lag_bytes: lag_bytes };
        native::LogInfo { tiers: self.0.config().objects.as_ref().map(|_| tiers), ..describe(log) }
    }
}

/// The first `most` logs that `request` asks for.
fn list(
    view: &View,
    access: &Access,
    request: ListLogsRequest,
    most: usize,
) -> Result<Vec<LogInfo>, Failure> {
    let ListLogsRequest { prefix, mut after, with_groups, with_timers, .. } = request;
    let has_groups = |log: &LogInfo| groups::list(view, log, "", 1).map(|found| !found.is_empty());
    let has_timers = |log: &LogInfo| {
        let found = timers::list(view, &LogRef::existing(&log.name), None, Budget { events: 1, bytes: 1 });
        found.map(|found| found.pending + found.parked > 0)
    };
    let mut found = Vec::new();
    while found.len() < most {
        let page = access.list_logs(view, &prefix, &after, most)?;
        let next = page.get(most - 1).map(|last| last.name.clone());
        for log in page {
            if (!with_groups || has_groups(&log)?) && (!with_timers || has_timers(&log)?) {
                found.push(log);
            }
        }
        let Some(next) = next else { break };
        after = next;
    }
    found.truncate(most);
    Ok(found)
}

async fn change(call: &Call, command: impl quorlog_core::Request<Answer = LogInfo>) -> Described {
    let log = call.write(command).await.map_err(status)?;
    Ok(Response::new(describe(log)))
}

fn describe(log: LogInfo) -> native::LogInfo {
    let Retention { max_age_ms, max_bytes } = log.retention;
    native::LogInfo {
        name: log.name,
        log_id: log_id(Some(log.uid)),
        tail: log.tail.0,
        head: log.head.0,
        bytes: log.bytes,
        archived: log.archived,
        created_ms: log.created.0,
        retention: Some(native::Retention { max_age_ms, max_bytes }),
        trimmed: log.trimmed.into_wire().into(),
        tiers: None,
    }
}
