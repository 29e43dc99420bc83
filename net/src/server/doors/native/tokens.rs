//! The `Tokens` service.

use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::tokens::{self, ALL_LOGS, CreateToken, Grant, Need, RevokeToken, Right, SecretHash, Token};
use quorlog_proto::native::tokens_server::{Tokens, TokensServer};
use quorlog_proto::native::{
    CreateTokenRequest, CreateTokenResponse, ListTokensRequest, ListTokensResponse, RevokeTokenRequest,
    RevokeTokenResponse, TokenGrant, TokenInfo,
};
use tonic::{Request, Response, Status};

use super::Door;
use super::error::status;
use crate::server::doors::{Services, add_service};

/// A token can have 256 KiB of names, and a page must fit in a message.
const PAGE_TOKENS: usize = 12;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, TokensServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Tokens for Door {
    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Result<Response<CreateTokenResponse>, Status> {
        let (call, CreateTokenRequest { name, secret, grants }) = self.begin(request);
        let grants = grants.into_iter().map(grant).collect::<Result<_, _>>().map_err(status)?;
        let command = CreateToken { name, secret: SecretHash::of_new(&secret).map_err(status)?, grants };
        let token = call.write(command).await.map_err(status)?;

        Ok(Response::new(CreateTokenResponse { token: Some(describe(token)), enforced: true }))
    }

    async fn list_tokens(
        &self,
        request: Request<ListTokensRequest>,
    ) -> Result<Response<ListTokensResponse>, Status> {
        let (call, request) = self.begin(request);
        let view = call.read_for(Need::to(Right::Admin, ALL_LOGS)).await.map_err(status)?;
        let most = self.0.host().size(PAGE_TOKENS);
        let found = tokens::list(&view, &request.after, most + 1).map_err(status)?;
        let more = found.len() > most;
        Ok(Response::new(ListTokensResponse {
            tokens: found.into_iter().take(most).map(describe).collect(),
            more,
        }))
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Result<Response<RevokeTokenResponse>, Status> {
        let (call, request) = self.begin(request);
        call.write(RevokeToken { name: request.name }).await.map_err(status)?;
        Ok(Response::new(RevokeTokenResponse {}))
    }
}

fn grant(wire: TokenGrant) -> Result<Grant, Refusal> {
    crate::wire::grant_from_wire(wire)
        .map_or_else(|| Reason::Invalid.refuse("a grant's right is read, write, admin or monitor"), Ok)
}

pub(super) fn describe(token: Token) -> TokenInfo {
    let grants = token.grants.into_iter().map(crate::wire::grant_into_wire).collect();
    TokenInfo { name: token.name, grants, created_ms: token.created.0 }
}
