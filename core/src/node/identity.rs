//! Who a data directory is.
//!
//! A Raft id stands for a set of promises: votes cast, entries acknowledged. So the id lives and dies with
//! the WAL that records them. It is drawn at random, and synced before the node says a word.

use bincode::{Decode, Encode};

use super::{Config, Stop};
use crate::codec;
use crate::disk::Files;
use crate::fault::Fault;
use crate::machine::membership::Founding;
use crate::model::{ClusterId, NodeId};
use crate::store::Store;
use crate::wal::Wal;

pub(super) const FILE: &str = "identity";
const MAGIC: [u8; 4] = *b"QLID";

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(super) struct Identity {
    pub id: NodeId,
    /// Counts starts. It keeps this start's batches and questions apart from those of earlier ones.
    pub epoch: u64,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(super) enum Standing {
    /// It has never been in a cluster, and may help to found one.
    Blank,
    /// It has been in a cluster and cannot tell which. It may join, but never found.
    Lost,
    /// It is in this cluster, or asking to be.
    Member(Founding),
}

impl Identity {
    /// Reads or makes the identity, and starts its next epoch.
    pub fn open(files: &Files, config: &Config, rng: &mut fastrand::Rng) -> Result<Self, Stop> {
        let mut identity = match Self::read(files) {
            Ok(identity) => identity,
            Err(Fault::Damaged { .. }) if Self::is_unused(files)? => Self::fresh(Standing::Blank, rng),
            Err(fault @ Fault::Damaged { .. }) if !config.contacts().is_empty() => {
                tracing::debug!(rare = "new_identity");
                tracing::warn!("{fault}; rejoining under a new id");
                Wal::set_aside(files)?;
                Self::fresh(Standing::Lost, rng)
            }
            Err(fault) => return Err(fault.into()),
        };
        identity.epoch += 1;
        identity.save(files)?;
        Ok(identity)
    }

    pub fn read(files: &Files) -> Result<Self, Fault> {
        codec::unseal(MAGIC, &files.read_all(FILE)?).map_err(|error| error.in_file(FILE))
    }

    /// The WAL and the store are made only after the identity, so without them nothing has been promised.
    fn is_unused(files: &Files) -> Result<bool, Fault> {
        Ok(!Wal::exists(files)? && !Store::exists(files)?)
    }

    pub fn fresh(standing: Standing, rng: &mut fastrand::Rng) -> Self {
        Self { id: NodeId(rng.u64(1..)), epoch: 1, standing }
    }

    pub fn save(&self, files: &Files) -> Result<(), Fault> {
        files.replace(FILE, &codec::seal(MAGIC, self))
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        match &self.standing {
            Standing::Member(founding) => Some(founding.cluster),
            Standing::Blank | Standing::Lost => None,
        }
    }
}
