//! The `Calls` service.

use quorlog_proto::native::calls_server::Calls;
use quorlog_proto::native::{BeginCallRequest, BeginCallResponse};
use tonic::{Request, Response, Status};

use super::Door;
use super::error::status;

#[tonic::async_trait]
impl Calls for Door {
    async fn begin_call(
        &self,
        request: Request<BeginCallRequest>,
    ) -> Result<Response<BeginCallResponse>, Status> {
        let (call, BeginCallRequest {}) = self.begin(request);
        let index = call.begin().await.map_err(status)?.map(|index| index.0);
        Ok(Response::new(BeginCallResponse { index }))
    }
}
