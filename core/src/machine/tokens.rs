//! Access tokens: who may do what, to which logs.
//!
//! A token grants rights on prefixes of log names. Only a hash of its secret is proposed or stored. The
//! root token is a setting of each node rather than a row, so that it exists before the first entry and
//! cannot be revoked by mistake. A node with no root token checks nothing.

use std::fmt;
use std::ops::Bound;

use quorlog_model::tokens::{Grant, Right, Token};
use sha2::{Digest, Sha256};

use super::logs::{NAME_BYTES, check_name};
use super::state::apply::Apply;
use super::state::signal::Signal;
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::state::apply::Change;
use crate::model::LogId;
use crate::store::{Row, Table, View};

/// The shortest secret. A fast hash is enough only for secrets that cannot be guessed.
pub const SECRET_BYTES: usize = 16;

/// The most grants on one token.
pub const GRANTS: usize = 256;

/// The prefix that covers every log, and with it what belongs to the cluster as a whole.
pub const ALL_LOGS: &str = "";

/// The SHA-256 of a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SecretHash(pub(crate) [u8; 32]);

impl SecretHash {
    /// The hash of what a caller has shown.
    pub fn of(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }

    /// The hash of a new secret, if it is long enough and can travel in a header.
    pub fn of_new(secret: &str) -> Result<Self, Refusal> {
        if secret.len() < SECRET_BYTES || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Reason::Invalid
                .refuse(format!("a token has at least {SECRET_BYTES} ASCII characters, and no spaces"));
        }
        Ok(Self::of(secret))
    }

    /// Raised when the token is revoked.
    pub fn signal(&self) -> Signal {
        Signal::named("token", &self.0)
    }
}

impl fmt::Debug for SecretHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretHash(..)")
    }
}

/// What a request must have been granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    /// `None` if any right will do, as it does for learning that a log exists.
    pub right: Option<Right>,
    /// A log's name, or a prefix to stand for all logs that have it.
    pub log: String,
}

impl Need {
    /// The need for `right` on `log`.
    pub fn to(right: Right, log: impl Into<String>) -> Self {
        Self { right: Some(right), log: log.into() }
    }

    /// The need for any right at all on `log`.
    pub fn any_on(log: impl Into<String>) -> Self {
        Self { right: None, log: log.into() }
    }
}

impl Row for Token {
    const TABLE: Table = Table::tokens(0);
    type Key = Vec<u8>;
}

impl Row for SecretHash {
    const TABLE: Table = Table::tokens(1);
    /// The token's name.
    type Key = String;
}

/// What a caller may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Anything: it holds the root token, or the node checks none.
    Unlimited,
    /// What this token grants.
    Granted(Token),
}

impl Access {
    /// The access of a caller that has `shown` a secret to a node with this `root` token.
    ///
    /// `view` is called only for a token that is a row, so the root token works on a node that has no state.
    pub fn of(
        root: Option<SecretHash>,
        shown: Option<SecretHash>,
        view: impl FnOnce() -> Result<View, Refusal>,
    ) -> Result<Self, Failure> {
        if root.is_none() || shown == root {
            return Ok(Self::Unlimited);
        }
        let Some(shown) = shown else {
            return Reason::TokenMissing.refuse("this server needs a token, and the request has none");
        };
        Self::granted_by(shown, &view()?)
    }

    /// The access of a token that is a row.
    pub(crate) fn granted_by(token: SecretHash, view: &View) -> Result<Self, Failure> {
        match view.get(LogId::CLUSTER, &token.0.to_vec())? {
            Some(token) => Ok(Self::Granted(token)),
            None => Reason::TokenInvalid.refuse("the token is unknown, or has been revoked"),
        }
    }

    /// Whether `need` is met.
    pub fn allows(&self, need: &Need) -> bool {
        let Self::Granted(token) = self else { return true };
        let suffices = |right| right == Right::Admin || need.right.is_none_or(|needed| needed == right);
        token.grants.iter().any(|grant| suffices(grant.right) && need.log.starts_with(&grant.prefix))
    }

    /// Refuses unless `need` is met.
    pub fn check(&self, need: &Need) -> Result<(), Refusal> {
        let (Self::Granted(Token { name, .. }), false) = (self, self.allows(need)) else { return Ok(()) };
        let right = match need.right {
            Some(Right::Read) => "read right",
            Some(Right::Write) => "write right",
            Some(Right::Admin) => "admin right",
            None => "right",
        };
        let logs = if need.log == ALL_LOGS { "all logs".to_owned() } else { format!("{:?}", need.log) };
        Reason::PermissionDenied.refuse(format!("the token {name:?} has no {right} on {logs}"))
    }
}

/// Up to `most` tokens whose names sort after `after`, in order.
pub fn list(view: &View, after: &str, most: usize) -> Result<Vec<Token>, Fault> {
    view.scan::<SecretHash>(LogId::CLUSTER, (Bound::Excluded(after.to_owned()), Bound::Unbounded))
        .take(most)
        .filter_map(|row| row.and_then(|(_, hash)| view.get(LogId::CLUSTER, &hash.0.to_vec())).transpose())
        .collect()
}

/// Makes a token. Doing so again with the same secret and grants changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateToken {
    /// The operator's name for it, which must be free.
    pub name: String,
    /// The secret itself is never proposed.
    pub secret: SecretHash,
    /// From 1 to [`GRANTS`].
    pub grants: Vec<Grant>,
}

impl Change for CreateToken {
    type Answer = Token;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("token", &self.name)?;
        if !(1..=GRANTS).contains(&self.grants.len()) {
            return Reason::Invalid
                .refuse(format!("a token has 1 to {GRANTS} grants, and this has {}", self.grants.len()));
        }
        if self.grants.iter().any(|grant| grant.prefix.len() > NAME_BYTES) {
            return Reason::Invalid
                .refuse(format!("a prefix has at most {NAME_BYTES} bytes, as a log's name does"));
        }
        Ok(())
    }

    fn apply(self, apply: &mut Apply) -> Result<Token, Failure> {
        let Self { name, secret, grants } = self;
        match apply.view().get::<Token>(LogId::CLUSTER, &secret.0.to_vec())? {
            Some(same) if same.name == name && same.grants == grants => return Ok(same),
            Some(_) => return Reason::AlreadyExists.refuse("another token has that secret"),
            None => {}
        }
        if apply.view().get::<SecretHash>(LogId::CLUSTER, &name)?.is_some() {
            return Reason::AlreadyExists.refuse(format!("there is already a token named {name:?}"));
        }
        let token = Token { name, grants, created: apply.now() };
        apply.store().put(LogId::CLUSTER, &token.name, &secret);
        apply.store().put(LogId::CLUSTER, &secret.0.to_vec(), &token);
        Ok(token)
    }
}

/// Ends a token, and the streams that it has open.
#[derive(Clone, Debug, PartialEq)]
pub struct RevokeToken {
    /// The operator's name for it.
    pub name: String,
}

impl Change for RevokeToken {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("token", &self.name)
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let Self { name } = self;
        let Some(hash) = apply.view().get::<SecretHash>(LogId::CLUSTER, &name)? else {
            return Reason::NotFound(Thing::Token).refuse(format!("there is no token named {name:?}"));
        };
        apply.store().delete::<SecretHash>(LogId::CLUSTER, &name);
        apply.store().delete::<Token>(LogId::CLUSTER, &hash.0.to_vec());
        apply.signal(hash.signal());
        Ok(())
    }
}
