//! The JWTs that Ensign's clients trade their secret for.
//!
//! The secret is a quorlog token. A JWT holds that token's name, and is signed with a key that every node derives
//! from the hash that it keeps. So any node can check it, and none can once the token is revoked. Every call is
//! judged by the token as it stands then, and a JWT's times only tell the client when to ask for another.

use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use quorlog_core::failure::Failure;
use quorlog_core::tokens::Access;
use serde::{Deserialize, Serialize};
use tonic::metadata::MetadataMap;

use crate::server::call::{Call, Local};

const ISSUER: &str = "quorlog";
const ACCESS_SECONDS: i64 = 60 * 60;
const REFRESH_SECONDS: i64 = 24 * 60 * 60;

/// How far a client's clock may be behind the node's.
const SKEW_SECONDS: i64 = 5 * 60;

#[derive(Deserialize, Serialize)]
struct Claims {
    iss: String,
    iat: i64,
    nbf: i64,
    exp: i64,
    /// The client's id.
    sub: String,
    /// `None` for the root token, and on a server that requires no token.
    #[serde(skip_serializing_if = "Option::is_none")]
    quorlog_token_name: Option<String>,
}

/// The answer to a login.
#[derive(Serialize)]
pub(super) struct Pair {
    access_token: String,
    refresh_token: String,
}

/// The claims of `jwt`, if it is one of these. Only with a `key` are they more than its bearer's word.
fn read(jwt: &str, key: Option<&[u8]>) -> Option<Claims> {
    let mut validation = Validation::default();
    validation.validate_exp = false;
    if key.is_none() {
        validation.insecure_disable_signature_validation();
    }
    let key = DecodingKey::from_secret(key.unwrap_or_default());
    jsonwebtoken::decode(jwt, &key, &validation).ok().map(|read| read.claims)
}

/// The id of the client that `jwt` says it was issued to, if it is one of these.
pub(super) fn client_id(jwt: &str) -> Option<String> {
    read(jwt, None).map(|claims| claims.sub)
}

/// The call of a `bearer` of a JWT, or of a token itself.
pub(super) fn call(local: &Local, headers: &MetadataMap, bearer: Option<&str>) -> Call {
    let call = Call::new(local, headers, bearer);
    match bearer.and_then(|jwt| Some((jwt, read(jwt, None)?))) {
        Some((jwt, claims)) => {
            call.signed(claims.quorlog_token_name.as_deref(), |key| read(jwt, Some(key)).is_some())
        }
        None => call,
    }
}

/// JWTs that stand for the token of `call`.
pub(super) fn issue(call: &Call, client_id: &str) -> Result<Pair, Failure> {
    let name = match call.access()? {
        Access::Granted(token) => Some(token.name),
        Access::Unlimited => None,
    };
    let (iat, key) = (call.local().host().wall().0 / 1000, EncodingKey::from_secret(&call.signing_key()));
    let jwt = |seconds| {
        let claims = Claims {
            iss: ISSUER.into(),
            iat,
            nbf: iat - SKEW_SECONDS,
            exp: iat + seconds,
            sub: client_id.into(),
            quorlog_token_name: name.clone(),
        };
        jsonwebtoken::encode(&Header::default(), &claims, &key).expect("text and numbers can be encoded")
    };
    Ok(Pair { access_token: jwt(ACCESS_SECONDS), refresh_token: jwt(REFRESH_SECONDS) })
}
