//! The JWTs that Ensign's clients trade their secret for.
//!
//! The secret is a quorlog token, and a JWT simply carries it, signed with itself. So any node can get back to
//! the token with no shared key, and every call is judged by the token as it stands then. A JWT is therefore
//! worth as much as its secret, and its times only tell the client when to ask for another.

use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use quorlog_core::model::Timestamp;
use serde::{Deserialize, Serialize};

const ISSUER: &str = "quorlog";
const ACCESS_SECONDS: i64 = 60 * 60;
const REFRESH_SECONDS: i64 = 24 * 60 * 60;

/// How far a client's clock may be behind the node's.
const SKEW_SECONDS: i64 = 5 * 60;

/// Who has logged in, and with what.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Login {
    #[serde(rename = "sub")]
    pub client_id: String,
    #[serde(rename = "quorlog_token")]
    pub token: String,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'static str,
    iat: i64,
    nbf: i64,
    exp: i64,
    #[serde(flatten)]
    login: &'a Login,
}

/// The answer to a login.
#[derive(Serialize)]
pub(super) struct Pair {
    access_token: String,
    refresh_token: String,
}

impl Login {
    /// The login that `jwt` was issued for, if it is one of these.
    pub fn behind(jwt: &str) -> Option<Self> {
        let mut unchecked = Validation::default();
        unchecked.insecure_disable_signature_validation();
        unchecked.validate_exp = false;
        jsonwebtoken::decode(jwt, &DecodingKey::from_secret(&[]), &unchecked).ok().map(|read| read.claims)
    }

    pub fn issue(&self, now: Timestamp) -> Pair {
        let (iat, key) = (now.0 / 1000, EncodingKey::from_secret(self.token.as_bytes()));
        let jwt = |seconds| {
            let claims =
                Claims { iss: ISSUER, iat, nbf: iat - SKEW_SECONDS, exp: iat + seconds, login: self };
            jsonwebtoken::encode(&Header::default(), &claims, &key).expect("text and numbers can be encoded")
        };
        Pair { access_token: jwt(ACCESS_SECONDS), refresh_token: jwt(REFRESH_SECONDS) }
    }
}

/// The quorlog token that a bearer shows: the one in its JWT, or else the text itself.
pub(super) fn token_behind(bearer: &str) -> String {
    Login::behind(bearer).map_or_else(|| bearer.to_owned(), |login| login.token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bearer_leads_back_to_its_token_with_no_key() {
        let pair = Login { client_id: "c".into(), token: "secret".into() }.issue(Timestamp(0));
        assert_eq!(token_behind(&pair.access_token), "secret");
        assert_eq!(token_behind("a.plain.token"), "a.plain.token");
    }
}
