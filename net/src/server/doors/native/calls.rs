//! The `Calls` service.

use quorlog_core::tokens::Access;
use quorlog_proto::native::calls_server::Calls;
use quorlog_proto::native::{BeginCallRequest, BeginCallResponse, GetCallerRequest, GetCallerResponse};
use tonic::{Request, Response, Status};

use super::Door;
use super::error::status;
use super::tokens::describe;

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

    async fn get_caller(
        &self,
        request: Request<GetCallerRequest>,
    ) -> Result<Response<GetCallerResponse>, Status> {
        let (call, GetCallerRequest {}) = self.begin(request);
        let token = match call.access().map_err(status)? {
            Access::Unlimited => None,
            Access::Granted(token) => Some(describe(token)),
        };
        Ok(Response::new(GetCallerResponse { token }))
    }
}
