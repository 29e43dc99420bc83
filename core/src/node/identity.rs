//! Who a data directory is.
//!
//! A Raft id stands for a set of promises: votes cast, entries acknowledged. So the id lives and dies with
//! the WAL that records them. It is drawn at random, and synced before the node says a word.

use super::{Config, Stop};
use crate::codec::{self, Version};
use crate::disk::Files;
use crate::fault::Fault;
use crate::machine::state::membership::Founding;
use crate::model::{ClusterId, NodeId};
use crate::store::Store;
use crate::wal::Wal;

/// The file that a node has, and a backup has not.
pub const FILE: &str = "identity";
const MAGIC: [u8; 4] = *b"QLID";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub id: NodeId,
    /// Keeps this start's batches and questions apart from those of all others. It rises at each start by a random
    /// amount, so that two starts from copies of one directory differ too.
    pub epoch: u64,
    pub affiliation: Affiliation,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Affiliation {
    /// It has never been in a cluster, and may help to found one.
    Blank,
    /// It has been in a cluster and cannot tell which. It may join, but never found.
    Lost,
    /// It is in this cluster, or asking to be.
    Member(Founding),
}

impl Identity {
    /// Reads or makes the identity, and starts its next epoch. It also gives the epoch before.
    pub fn open(files: &Files, config: &Config, rng: &mut fastrand::Rng) -> Result<(Self, u64), Stop> {
        let mut identity = match Self::read(files) {
            Ok(identity) => identity,
            Err(Fault::Damaged { .. }) if Self::is_unused(files)? => Self::fresh(Affiliation::Blank, rng),
            Err(fault @ Fault::Damaged { .. }) if !config.contacts().is_empty() => {
                tracing::debug!(rare = "new_identity");
                tracing::warn!("{fault}; rejoining under a new id");
                Wal::set_aside(files)?;
                Self::fresh(Affiliation::Lost, rng)
            }
            Err(fault) => return Err(fault.into()),
        };
        config.check_supports(identity.version())?;
        let before = identity.epoch;
        identity.epoch += u64::from(rng.u32(1..));
        identity.save(files)?;
        Ok((identity, before))
    }

    pub fn read(files: &Files) -> Result<Self, Fault> {
        codec::unseal(MAGIC, &files.read_all(FILE)?).map_err(|error| error.in_file(FILE))
    }

    /// The WAL and the store are made only after the identity, so without them nothing has been promised.
    fn is_unused(files: &Files) -> Result<bool, Fault> {
        Ok(!Wal::exists(files)? && !Store::exists(files)?)
    }

    pub fn fresh(affiliation: Affiliation, rng: &mut fastrand::Rng) -> Self {
        Self { id: NodeId(rng.u64(1..)), epoch: 1, affiliation }
    }

    /// Another id for the same start.
    pub fn renewed(&self, rng: &mut fastrand::Rng) -> Self {
        Self { epoch: self.epoch, ..Self::fresh(self.affiliation.clone(), rng) }
    }

    pub fn save(&self, files: &Files) -> Result<(), Fault> {
        files.replace(FILE, &codec::seal(MAGIC, self.version(), self))
    }

    /// The version at which its cluster was founded, which is all that a node knows until it opens its store.
    pub fn version(&self) -> Version {
        match &self.affiliation {
            Affiliation::Member(founding) => founding.version,
            Affiliation::Blank | Affiliation::Lost => Version::FIRST,
        }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        match &self.affiliation {
            Affiliation::Member(founding) => Some(founding.cluster),
            Affiliation::Blank | Affiliation::Lost => None,
        }
    }
}
