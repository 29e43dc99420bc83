//! Which token has created a group. A reader may consume in its own groups with no grant that names them.

use quorlog_model::groups::GroupKey;
use quorlog_model::tokens::Right;

use super::catalog::{self, Named};
use super::commands::CreateGroup;
use super::group::Group;
use crate::failure::{Failure, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::logs;
use crate::machine::state::apply::{Apply, Change};
use crate::machine::tokens::{self, ALL_LOGS, ConsumedGroup, Need, SecretHash};
use crate::store::{Row, Table, View};

/// Filed in the group's log, under its number. It is the secret that counts, so a later token of the same name
/// inherits nothing.
pub(crate) struct Creator(pub SecretHash);

impl Row for Creator {
    const TABLE: Table = Table::tokens(2);
    type Key = u64;
}

/// As [`CreateGroup`], and records whose the group is.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateOwnGroup {
    pub(crate) create: CreateGroup,
    pub(crate) creator: SecretHash,
}

impl Change for CreateOwnGroup {
    type Answer = ();

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.create.check(limits)
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let named = self.create.group.clone();
        self.create.apply(apply)?;
        let group = catalog::find(apply, &named)?;
        apply.store().put(group.log, &group.id, &Creator(self.creator));
        Ok(())
    }
}

/// Removes the row of a group that is being deleted.
pub(super) fn forget(apply: &mut Apply, group: Group) -> Result<(), Fault> {
    if apply.view().get::<Creator>(group.log, &group.id)?.is_some() {
        apply.store().delete::<Creator>(group.log, &group.id);
    }
    Ok(())
}

/// The need to read the log of the group `key`. A log that `view` does not know could be anyone's.
pub(crate) fn reading(key: &GroupKey, view: &View) -> Result<Need, Fault> {
    let log = logs::lookup_id(view, key.log.log)?;
    Ok(Need::to(Right::Read, log.map_or_else(|| ALL_LOGS.to_owned(), |log| log.name)))
}

/// What it takes to join the group `key`, or to ack in it with an append. One that is gone has nothing left to move.
pub fn consuming(key: &GroupKey, view: &View) -> Result<Need, Fault> {
    let group = Group::from(*key);

    let mut names = view.scan::<Named>(group.log, ..);
    let named = names.find(|row| row.as_ref().map_or(true, |(_, Named(id))| *id == group.id)).transpose()?;
    let creator =
        view.get(group.log, &group.id)?.map_or(Ok(None), |Creator(hash)| tokens::find(view, hash))?;
    let group = named.map(|(name, _)| ConsumedGroup { name, creator: creator.map(|token| token.name) });
    Ok(Need { group, ..reading(key, view)? })
}
