//! The `Sessions` service.

use quorlog_core::failure::Failure;
use quorlog_core::logs::LogRef;
use quorlog_core::sessions::{self, DeleteSession, IMPORT_PREFIX, Kind, Session};
use quorlog_core::tokens::{Need, Right};
use quorlog_proto::native::sessions_server::{Sessions, SessionsServer};
use quorlog_proto::native::{
    DeleteSessionRequest, DeleteSessionResponse, GetSessionRequest, ListSessionsRequest,
    ListSessionsResponse, SessionInfo, session_info,
};
use tonic::{Request, Response, Status};

use super::Door;
use super::error::status;
use crate::server::doors::{Services, add_service};

pub(super) const PAGE_ROWS: usize = 1000;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, SessionsServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Sessions for Door {
    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Result<Response<ListSessionsResponse>, Status> {
        let (call, ListSessionsRequest { log, after, limit, imports }) = self.begin(request);
        let (log, prefix) = (LogRef::existing(log), if imports { IMPORT_PREFIX } else { "" });
        let to_write = Need::to(Right::Write, &log.name);
        let view = match imports && call.check(to_write.clone()).is_ok() {
            true => call.read_for(to_write).await,
            false => call.read_log(&log).await,
        };
        let (view, most) = (view.map_err(status)?, self.0.page_rows(limit, PAGE_ROWS));
        let list = move || sessions::list(&view, &log, prefix.max(after.as_str()), most + 1);
        let mut found = self.0.blocking(list).await.map_err(status)?;
        found.retain(|(name, _)| name.starts_with(prefix));
        let more = found.len() > most;
        let sessions = found.into_iter().take(most).map(|(name, session)| describe(name, &session)).collect();
        Ok(Response::new(ListSessionsResponse { sessions, more }))
    }

    async fn get_session(
        &self,
        request: Request<GetSessionRequest>,
    ) -> Result<Response<SessionInfo>, Status> {
        let (call, GetSessionRequest { log, name }) = self.begin(request);
        let log = LogRef::existing(log);
        let view = call.read_log(&log).await.map_err(status)?;
        let find = move || {
            let session = sessions::lookup(&view, &log, &name)?;
            Ok::<_, Failure>(describe(name, &session))
        };
        self.0.blocking(find).await.map(Response::new).map_err(status)
    }

    async fn delete_session(
        &self,
        request: Request<DeleteSessionRequest>,
    ) -> Result<Response<DeleteSessionResponse>, Status> {
        let (call, DeleteSessionRequest { log, name }) = self.begin(request);
        call.write(DeleteSession { log: LogRef::existing(log), name }).await.map_err(status)?;
        Ok(Response::new(DeleteSessionResponse {}))
    }
}

pub(super) fn describe(name: String, session: &Session) -> SessionInfo {
    let mark = session.progress.mark.map(|mark| mark.number);
    let (kind, last_seq_no) = match session.kind {
        Kind::Native => (session_info::Kind::Native, Some(session.last_seq_no).filter(|&last| last > 0)),
        Kind::Agent => (session_info::Kind::Agent, mark),
        Kind::Edge => (session_info::Kind::Edge, mark),
    };
    SessionInfo {
        name,
        kind: kind.into(),
        epoch: session.epoch,
        last_seq_no,
        events: session.events,
        skipped: session.progress.skipped,
        rejected: session.progress.rejected,
        last_used_ms: session.last_used.0,
        expires_ms: session.expires().map(|time| time.0),
        lasting: session.lasting,
        restarts: session.progress.restarts,
    }
}
