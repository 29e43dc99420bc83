//! Opening a node's files, and what it does when they fail.
//!
//! There is one way back into service: wait for the jobs that are out, drop everything, and recover from the
//! disk as after a crash. Installing a checkpoint and repairing damage both end in it.
//!
//! | What fails | With peers | Alone |
//! |---|---|---|
//! | The store is damaged | Fetch a checkpoint, and keep the id: no promise was lost | Stop |
//! | The WAL or the identity is damaged | Set the WAL aside, and rejoin under a new id | Stop |
//! | The disk is full | Refuse writes, and try again | The same |
//! | Anything else, such as an fsync | Stop | Stop |

use super::fetch::Fetch;
use super::identity::{Affiliation, Identity};
use super::replica::Replica;
use super::search::Search;
use super::writer::Writer;
use super::{Bootstrap, Health, Node, Phase, Stop};
use crate::fault::Fault;
use crate::machine::dispatch::machine::Machine;
use crate::machine::state::membership::Founding;
use crate::model::{RaftIndex, Uptime};
use crate::planted::{self, Bug};
use crate::store::{Staging, Store};
use crate::wal::Wal;

/// Why a step of the node could not be finished.
pub(super) enum Trouble {
    Wal(Fault),
    Store(Fault),
    Stop(Stop),
}

impl From<Stop> for Trouble {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

/// What to do once no job is out.
pub(super) enum Restart {
    Reopen,
    Install(Box<Staging>),
    RepairStore(Fault),
    Renounce(Fault),
}

impl Node {
    /// Runs `step`, and deals with its trouble.
    pub(super) fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Trouble>) {
        match step(self) {
            Ok(()) => {}
            Err(Trouble::Wal(fault @ Fault::Damaged { .. })) => self.restart = Some(Restart::Renounce(fault)),
            Err(Trouble::Store(fault @ Fault::Damaged { .. })) => {
                self.restart.get_or_insert(Restart::RepairStore(fault));
            }
            Err(Trouble::Stop(Stop::Fault(fault @ Fault::DiskFull { .. }))) => {
                tracing::warn!("{fault}");
                self.phase = Phase::Closed;
                self.next_tick = self.outbox.now.uptime.after_ms(self.config.timing.retry_ms());
            }
            Err(Trouble::Wal(fault) | Trouble::Store(fault)) => self.stop(fault.into()),
            Err(Trouble::Stop(stop)) => self.stop(stop),
        }
    }

    fn stop(&mut self, stop: Stop) {
        if stop == Stop::Removed {
            self.orders.confirm_own_removal(&mut self.outbox);
        }
        let end_of_time = Uptime(u64::MAX);
        self.writer.expire(end_of_time, &Health::Stopping, &mut self.outbox);
        self.reader.expire(end_of_time, &Health::Stopping, &mut self.outbox);
        self.orders.expire(end_of_time, &Health::Stopping, &mut self.outbox);
        (self.phase, self.restart, self.fetch) = (Phase::Stopped(Some(stop)), None, None);
    }

    /// Becomes part of the cluster with this founding, as a voter if it names this id.
    pub(super) fn adopt(&mut self, founding: Founding) -> Result<(), Stop> {
        let mut identity = self.identity.clone();
        let namesake = founding.voters.iter().find(|peer| peer.name == self.config.name);
        if let Some(peer) = namesake.filter(|_| planted::is_on(Bug::WipedNodeKeepsVote)) {
            identity.id = peer.id;
        }
        tracing::info!(cluster = %founding.cluster, id = %identity.id, "found the cluster");
        identity.affiliation = Affiliation::Member(founding);
        // The WAL comes first, so that a member with no WAL is known to have lost it.
        Wal::open(self.files.clone(), &self.config.limits)?;
        self.assume(identity)?;
        self.open_files(None)
    }

    fn assume(&mut self, identity: Identity) -> Result<(), Fault> {
        identity.save(&self.files)?;
        if identity.id != self.identity.id {
            let fresh = Writer::new(&identity, &self.config);
            std::mem::replace(&mut self.writer, fresh).hand_over(&mut self.writer, &mut self.outbox);
        }
        self.outbox.set_identity(&identity);
        self.identity = identity;
        Ok(())
    }

    pub(super) fn restart_if_idle(&mut self) -> Result<(), Trouble> {
        let Some(restart) = self.restart.take_if(|_| !self.outbox.has_jobs_out()) else { return Ok(()) };
        self.fetch = None;
        let (old, wal_base) = match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Serving(replica) => {
                if let Restart::Renounce(fault) = &restart
                    && replica.machine.state.membership.is_sole_voter(self.identity.id)
                {
                    return Err(Stop::Fault(fault.clone()).into());
                }
                let base = replica.consensus.wal().base().index;
                (Some(replica.machine.state.store), base)
            }
            Phase::Repairing { old, .. } => (old.map(|store| *store), RaftIndex(0)),
            _ => (None, RaftIndex(0)),
        };
        match restart {
            Restart::RepairStore(fault) => return Ok(self.repair(fault, old, wal_base)?),
            Restart::Renounce(fault) => self.renounce(fault)?,
            // The node has overtaken the checkpoint by itself, and let go of the WAL after it.
            Restart::Install(staging) if staging.applied().index < wal_base => {}
            Restart::Install(staging) => {
                let index = staging.applied().index;
                staging.commit().map_err(Stop::Fault)?;
                tracing::debug!(rare = "checkpoint_install");
                tracing::info!(%index, "installed a peer's checkpoint");
                self.checkpoints_installed += 1;
            }
            Restart::Reopen => {}
        }
        Ok(self.open_files(old)?)
    }

    /// Recovers the store and the WAL, and enters the phase that they allow.
    pub(super) fn open_files(&mut self, old: Option<Store>) -> Result<(), Stop> {
        let Affiliation::Member(founding) = self.identity.affiliation.clone() else {
            self.phase = Phase::Searching(Search::default());
            return Ok(());
        };
        let machine = Store::reopen(old, self.files.clone(), &self.config.limits)
            .and_then(|store| Machine::open(store, &founding));
        match &machine {
            Ok(machine) if machine.state.membership.cluster != founding.cluster => {
                return Err(Stop::Misconfigured(format!(
                    "the data directory holds events of cluster {}, but the peers are cluster {}; check --data-dir, --peers and --join",
                    machine.state.membership.cluster, founding.cluster
                )));
            }
            Ok(machine) => {
                self.config.check_supports(machine.state.membership.version)?;
                self.outbox.learn(&machine.state.membership);
            }
            Err(Fault::Damaged { .. }) => {}
            Err(fault) => return Err(fault.clone().into()),
        }
        let wal = self.open_wal()?;
        let base = wal.base().index;
        match machine {
            Ok(machine) if machine.state.store.checkpointed().index < base => {
                let fault = Fault::damaged("manifest", "it is older than the start of the WAL");
                self.repair(fault, Some(machine.state.store), base)
            }
            Ok(machine) => {
                self.phase = Phase::Serving(Box::new(Replica::new(
                    machine,
                    wal,
                    &self.config,
                    &mut self.rng,
                    &self.outbox,
                )));
                Ok(())
            }
            Err(fault) => self.repair(fault, None, base),
        }
    }

    fn open_wal(&mut self) -> Result<Wal, Stop> {
        let opened = if Wal::exists(&self.files)? {
            Wal::open(self.files.clone(), &self.config.limits)
        } else {
            Err(Fault::damaged("the WAL", "its files are missing"))
        };
        match opened {
            Err(fault @ Fault::Damaged { .. }) => {
                self.renounce(fault)?;
                Ok(Wal::open(self.files.clone(), &self.config.limits)?)
            }
            opened => Ok(opened?),
        }
    }

    /// Gives up an id whose promises may be lost. The store holds only committed entries, so it stays.
    fn renounce(&mut self, fault: Fault) -> Result<(), Stop> {
        if self.outbox.contacts().is_empty() {
            return Err(fault.into());
        }
        tracing::debug!(rare = "new_identity");
        tracing::warn!("{fault}; rejoining under a new id");
        // The id goes first: the old one must never meet an empty WAL.
        let identity = Identity::fresh(self.identity.affiliation.clone(), &mut self.rng);
        self.assume(identity)?;
        Wal::set_aside(&self.files)?;
        Wal::open(self.files.clone(), &self.config.limits)?;
        Ok(())
    }

    fn repair(&mut self, fault: Fault, old: Option<Store>, wal_base: RaftIndex) -> Result<(), Stop> {
        if self.outbox.contacts().is_empty() {
            return Err(fault.into());
        }
        tracing::debug!(rare = "repair");
        tracing::warn!("{fault}; repairing from a peer");
        self.fetch = Some(Fetch::new(wal_base, None));
        self.phase = Phase::Repairing { fault, old: old.map(Box::new) };
        Ok(())
    }

    /// Refuses settings that would be harmless today, and wrong after the loss of this disk.
    pub(super) fn check_settings_fit(&self) -> Result<(), Stop> {
        let Some(membership) = self.replica().map(|replica| &replica.machine.state.membership) else {
            return Ok(());
        };
        if membership.members.iter().all(|member| member.peer.id == self.identity.id) {
            return Ok(());
        }
        if self.config.bootstrap == Bootstrap::Alone {
            return Err(Stop::Misconfigured(
                "the data directory belongs to a cluster of several nodes; start it with --peers or --join"
                    .to_owned(),
            ));
        }
        match membership.member(self.identity.id) {
            Some(member) if member.peer.name != self.config.name => Err(Stop::Misconfigured(format!(
                "the data directory belongs to the node {:?}, not to {:?}; check --name and --data-dir",
                member.peer.name, self.config.name
            ))),
            _ => Ok(()),
        }
    }
}
