//! Managing access tokens.

use quorlog_model::tokens::EVERY_NAME;
pub use quorlog_model::tokens::{Grant, Right, Token};
use quorlog_proto::native::tokens_client::TokensClient;
use quorlog_proto::native::{
    CreateTokenRequest, ListTokensRequest, RevokeTokenRequest, TokenGrant, TokenInfo,
};

use super::{Client, Code, Effect, Error, Timestamp};
use crate::wire::{grant_from_wire, grant_into_wire};

/// A token that has just been made.
#[non_exhaustive]
pub struct NewToken {
    /// What callers send. The cluster keeps only its hash, so it cannot be shown again.
    pub secret: String,
    /// Its name and its grants.
    pub token: Token,
    /// False only if the answering node runs release 0.1 with no root token, and so lets everyone in.
    pub enforced: bool,
}

impl Client {
    /// Makes a token with a random secret. From the first one on, every node of the cluster requires a token.
    pub async fn create_token(&self, name: &str, grants: &[Grant]) -> Result<NewToken, Error> {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| {
            Error::refused(Code::Unavailable, format!("the system gives no random numbers: {error}"))
        })?;
        let secret = random.iter().fold("qlt_".to_owned(), |text, byte| format!("{text}{byte:02x}"));
        self.create_token_with_secret(name, secret, grants).await
    }

    /// As [`Client::create_token`], with a secret of at least 16 ASCII characters that nobody could guess.
    pub async fn create_token_with_secret(
        &self,
        name: &str,
        secret: String,
        grants: &[Grant],
    ) -> Result<NewToken, Error> {
        let asked = grants;
        let grants = grants.iter().cloned().map(grant_into_wire).collect();
        let request = &CreateTokenRequest { name: name.into(), secret: secret.clone(), grants };
        let created = self.call(Effect::Manage, |attempt| async move {
            TokensClient::new(attempt.channel()).create_token(attempt.request(request.clone())).await
        });
        let created = created.await?;
        let token = token(created.token.unwrap_or_default());
        if token.grants != asked {
            self.revoke_token(name).await?;
            let problem = "the node runs release 0.1, whose grants are wider than these, so the token has been revoked \
                           again; upgrade the cluster first";
            return Err(Error::refused(Code::FailedPrecondition, problem));
        }
        Ok(NewToken { secret, token, enforced: created.enforced })
    }

    /// All tokens, in order of name.
    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        let mut tokens = Vec::<Token>::new();
        loop {
            let after = tokens.last().map_or("", |last| &last.name);
            let page = self.call(Effect::Read, |attempt| async move {
                let request = attempt.request(ListTokensRequest { after: after.into() });
                TokensClient::new(attempt.channel()).list_tokens(request).await
            });
            let page = page.await?;
            let more = page.more && !page.tokens.is_empty();
            tokens.extend(page.tokens.into_iter().map(token));
            if !more {
                return Ok(tokens);
            }
        }
    }

    /// Ends a token, and the streams that it has open.
    pub async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        let revoked = self.call(Effect::Manage, |attempt| async move {
            let request = attempt.request(RevokeTokenRequest { name: name.into() });
            TokensClient::new(attempt.channel()).revoke_token(request).await
        });
        revoked.await.map(drop)
    }
}

fn token(info: TokenInfo) -> Token {
    // Release 0.1 does not say how wide a grant is: each is a prefix, with all groups.
    let widen = |grant: TokenGrant| match grant.exact {
        Some(_) => grant,
        None => TokenGrant { exact: Some(false), groups: Some(EVERY_NAME.into()), ..grant },
    };
    let grants = info.grants.into_iter().map(widen).filter_map(grant_from_wire).collect();
    Token { name: info.name, grants, created: Timestamp(info.created_ms) }
}
