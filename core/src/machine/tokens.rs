//! Access tokens: who may do what, to which logs.
//!
//! A token grants rights on logs, by name or by prefix. Only a hash of its secret is proposed or stored. The
//! root token is a setting of each node rather than a row, so that it exists before the first entry and
//! cannot be revoked by mistake. A node checks nothing only while it has no root token and its cluster has no
//! other token either.

use std::fmt;
use std::ops::Bound;

use quorlog_model::tokens::{EVERY_NAME, Grant, Right, Token};
use sha2::{Digest, Sha256};

use super::logs::{self, LogInfo, NAME_BYTES, check_name};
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

    /// A key for signing what stands in for the secret. Every node can derive it while the token lasts.
    pub fn signing_key(&self) -> [u8; 32] {
        Sha256::new().chain_update("quorlog signing key").chain_update(self.0).finalize().into()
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
    /// A log's name, or a prefix that is empty or ends in `/`, to stand for all logs that have it.
    pub log: String,
    /// A group of that log in which the request consumes.
    pub group: Option<ConsumedGroup>,
}

/// What decides who may consume in a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumedGroup {
    pub(crate) name: String,
    /// The name of the token that created it, unless that has been revoked or had no need to own it.
    pub(crate) creator: Option<String>,
}

impl Need {
    /// The need for `right` on `log`.
    pub fn to(right: Right, log: impl Into<String>) -> Self {
        Self { right: Some(right), log: log.into(), group: None }
    }

    /// The need for any right at all on `log`.
    pub fn any_on(log: impl Into<String>) -> Self {
        Self { right: None, log: log.into(), group: None }
    }

    fn is_met_by(&self, grant: &Grant) -> bool {
        let suffices = match (grant.right, self.right) {
            (Right::Admin, _) | (Right::Read, Some(Right::Monitor)) => true,
            (granted, Some(needed)) => granted == needed,
            (granted, None) => granted != Right::Monitor,
        };
        suffices && grant.covers_log(&self.log)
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

/// Says that a token has been revoked since the cluster left version 1.
pub(crate) struct Revoked;

impl Row for Revoked {
    const TABLE: Table = Table::tokens(3);
    type Key = ();
}

/// What a caller may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Anything: it holds the root token, or no token is required.
    Unlimited,
    /// What this token grants.
    Granted(Token),
}

impl Access {
    /// The access of a caller that has `shown` a secret to a node with this `root` token.
    ///
    /// `view` is not called for the root token, which so works on a node that has no state.
    pub fn of(
        root: Option<SecretHash>,
        shown: Option<SecretHash>,
        view: impl FnOnce() -> Result<View, Refusal>,
    ) -> Result<Self, Failure> {
        const MISSING: &str = "this server needs a token, and the request has none";
        match (root, shown) {
            (Some(_), None) => return Reason::TokenMissing.refuse(MISSING),
            (Some(root), Some(shown)) if root == shown => return Ok(Self::Unlimited),
            _ => {}
        }
        let view = view()?;
        if let Some(token) = shown.map_or(Ok(None), |shown| find(&view, shown))? {
            return Ok(Self::Granted(token));
        }
        let hint = match root {
            Some(_) => "",
            None if exist(&view)? => "; its cluster has tokens, and this node was started with no root token",
            None => return Ok(Self::Unlimited),
        };
        match shown {
            Some(_) => {
                Reason::TokenInvalid.refuse(format!("the token is unknown, or has been revoked{hint}"))
            }
            None => Reason::TokenMissing.refuse(format!("{MISSING}{hint}")),
        }
    }

    /// The access of a token that is a row.
    pub(crate) fn granted_by(token: SecretHash, view: &View) -> Result<Self, Failure> {
        match find(view, token)? {
            Some(token) => Ok(Self::Granted(token)),
            None => Reason::TokenInvalid.refuse("the token is unknown, or has been revoked"),
        }
    }

    /// Whether `need` is met.
    pub fn allows(&self, need: &Need) -> bool {
        let Self::Granted(token) = self else { return true };
        let may_move = |group: &ConsumedGroup| {
            group.creator.as_ref() == Some(&token.name) || self.names_group(&need.log, &group.name)
        };
        token.grants.iter().any(|grant| need.is_met_by(grant)) && need.group.as_ref().is_none_or(may_move)
    }

    /// Whether it may move this group, whoever has created it.
    pub(crate) fn names_group(&self, log: &str, group: &str) -> bool {
        let Self::Granted(token) = self else { return true };
        token.grants.iter().any(|grant| grant.covers_log(log) && grant.covers_group(group))
    }

    /// Refuses unless `need` is met.
    pub fn check(&self, need: &Need) -> Result<(), Refusal> {
        let (Self::Granted(Token { name, grants, .. }), false) = (self, self.allows(need)) else {
            return Ok(());
        };
        if let Some(group) = need.group.as_ref().filter(|_| grants.iter().any(|grant| need.is_met_by(grant)))
        {
            return Reason::PermissionDenied.refuse(format!(
                "the token {name:?} did not create the group {:?} of {:?}, and no grant of its names that group; \
                 consume in another, or use a token made with --consume",
                group.name, need.log
            ));
        }
        let right = match need.right {
            Some(Right::Read) => "read right",
            Some(Right::Write) => "write right",
            Some(Right::Admin) => "admin right",
            Some(Right::Monitor) => "monitor or read right",
            None => "right",
        };
        let logs = if need.log == ALL_LOGS { "all logs".to_owned() } else { format!("{:?}", need.log) };
        Reason::PermissionDenied.refuse(format!("the token {name:?} has no {right} on {logs}"))
    }

    /// As [`logs::list`], but only the logs on which it has some right. It needs one on `prefix`, taken as a name.
    pub fn list_logs(
        &self,
        view: &View,
        prefix: &str,
        after: &str,
        most: usize,
    ) -> Result<Vec<LogInfo>, Failure> {
        self.check(&Need::any_on(prefix))?;
        let (mut shown, mut after) = (Vec::new(), after.to_owned());
        while shown.len() < most {
            let page = logs::list(view, prefix, &after, most)?;
            let next = page.get(most - 1).map(|last| last.name.clone());
            shown.extend(page.into_iter().filter(|log| self.allows(&Need::any_on(&log.name))));
            let Some(next) = next else { break };
            after = next;
        }
        shown.truncate(most);
        Ok(shown)
    }
}

/// Whether the cluster has any token. If so, every node requires one.
pub fn exist(view: &View) -> Result<bool, Fault> {
    Ok(view.scan::<SecretHash>(LogId::CLUSTER, ..).next().transpose()?.is_some())
}

/// Raised when any token is created or revoked.
pub fn changed() -> Signal {
    Signal::named("tokens", &[])
}

/// The token with this secret.
pub(crate) fn find(view: &View, secret: SecretHash) -> Result<Option<Token>, Fault> {
    view.get(LogId::CLUSTER, &secret.0.to_vec())
}

/// Revokes the tokens that a `later` state of the cluster has revoked, and gives their names.
pub(crate) fn repeat_revocations(apply: &mut Apply, later: &View) -> Result<Vec<String>, Fault> {
    let mut revoked = Vec::new();
    for row in apply.view().scan::<SecretHash>(LogId::CLUSTER, ..) {
        let (name, hash) = row?;
        if find(later, hash)? != find(apply.view(), hash)? {
            revoke(apply, &name, hash);
            revoked.push(name);
        }
    }
    Ok(revoked)
}

/// The hash of the secret of the token called `name`.
pub fn hash_of(view: &View, name: &str) -> Result<Option<SecretHash>, Fault> {
    view.get(LogId::CLUSTER, &name.to_owned())
}

fn check_grant(grant: &Grant) -> Result<(), Refusal> {
    let usual = Grant::new(grant.right, &grant.logs());
    let problem = match (grant.right, grant.groups.as_deref()) {
        _ if grant.prefix.len() > NAME_BYTES => format!("has a name of more than {NAME_BYTES} bytes"),
        (_, Some(groups)) if groups.len() > NAME_BYTES => {
            format!("names groups in more than {NAME_BYTES} bytes")
        }
        // An exact name like that would pass for a prefix in a `Need`.
        _ if grant.exact && !Grant::new(grant.right, &grant.prefix).exact => {
            "is exact, so its name cannot be empty or end in `/` or `*`".into()
        }
        (Right::Monitor, _) if grant.logs() != EVERY_NAME => {
            "is for monitoring, so it must be on all logs".into()
        }
        (Right::Write | Right::Admin | Right::Monitor, _) if grant.groups != usual.groups => {
            "names groups, which only a grant of the read right can".into()
        }
        _ => return Ok(()),
    };
    let shown = &grant.prefix[..grant.prefix.floor_char_boundary(NAME_BYTES)];
    Reason::Invalid.refuse(format!("the grant on {shown:?} {problem}"))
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
        self.grants.iter().try_for_each(check_grant)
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
        apply.signal(changed());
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
        revoke(apply, &name, hash);
        Ok(())
    }
}

fn revoke(apply: &mut Apply, name: &String, hash: SecretHash) {
    apply.store().delete::<SecretHash>(LogId::CLUSTER, name);
    apply.store().delete::<Token>(LogId::CLUSTER, &hash.0.to_vec());
    if !apply.state.membership.version.is_first() {
        apply.store().put(LogId::CLUSTER, &(), &Revoked);
    }
    apply.signal(hash.signal());
    apply.signal(changed());
}
