//! Looking at a log's sessions, and ending them.

pub use quorlog_proto::native::SessionInfo;
pub use quorlog_proto::native::session_info::Kind as SessionKind;
use quorlog_proto::native::sessions_client::SessionsClient;
use quorlog_proto::native::{DeleteSessionRequest, GetSessionRequest, ListSessionsRequest};

use super::{Client, Effect, Error};

impl Client {
    /// The sessions of `log`, in order of name.
    pub async fn sessions(&self, log: &str) -> Result<Vec<SessionInfo>, Error> {
        self.list_sessions(log, false).await
    }

    /// Those of them that `quorlog import` has made. The right to write is enough for this.
    pub async fn import_sessions(&self, log: &str) -> Result<Vec<SessionInfo>, Error> {
        self.list_sessions(log, true).await
    }

    async fn list_sessions(&self, log: &str, imports: bool) -> Result<Vec<SessionInfo>, Error> {
        let mut sessions = Vec::<SessionInfo>::new();
        loop {
            let after = sessions.last().map_or("", |last| &last.name);
            let page = self.call(Effect::Read, |attempt| async move {
                let request = ListSessionsRequest { log: log.into(), after: after.into(), limit: 0, imports };
                SessionsClient::new(attempt.channel()).list_sessions(attempt.request(request)).await
            });
            let page = page.await?;
            let more = page.more && !page.sessions.is_empty();
            sessions.extend(page.sessions);
            if !more {
                return Ok(sessions);
            }
        }
    }

    /// Describes a session, or fails with `NotFound`.
    pub async fn session(&self, log: &str, name: &str) -> Result<SessionInfo, Error> {
        self.call(Effect::Read, |attempt| async move {
            let request = attempt.request(GetSessionRequest { log: log.into(), name: name.into() });
            SessionsClient::new(attempt.channel()).get_session(request).await
        })
        .await
    }

    /// Forgets a session and stops its holder. Whatever is then sent again under its name is stored again.
    pub async fn delete_session(&self, log: &str, name: &str) -> Result<(), Error> {
        let deleted = self.call(Effect::Manage, |attempt| async move {
            let request = attempt.request(DeleteSessionRequest { log: log.into(), name: name.into() });
            SessionsClient::new(attempt.channel()).delete_session(request).await
        });
        deleted.await.map(drop)
    }
}
