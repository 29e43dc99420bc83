//! Opening a node's files, and what it does when they fail.
//!
//! | What fails | With peers | Alone |
//! |---|---|---|
//! | A reader, a merge or the scrub finds a store's file damaged | Serve on, and [`super::repair`] the file | Stop |
//! | Apply or a start finds that | Only vote, as a [`Witness`], until the file is repaired | Stop |
//! | The WAL is damaged where a checkpoint holds its entries | Drop those files | The same |
//! | It is damaged elsewhere, or the identity is, or the directory is an old copy | Rejoin under a new id | Stop |
//! | The disk is full | Go on with the [`super::room`] that was set aside | The same |
//! | Anything else, such as an fsync | Stop | Stop |
//!
//! There is one way to change phase: wait for the jobs that are out, drop everything, and recover from the disk as
//! after a crash.

use super::consensus::Consensus;
use super::identity::{Affiliation, Identity};
use super::purge::Purge;
use super::repair::Repair;
use super::replica::Replica;
use super::search::Search;
use super::{Bootstrap, Health, Node, Phase, Stop};
use crate::fault::{Fault, damage_as_none};
use crate::machine::dispatch::machine::Machine;
use crate::machine::state::membership::{Founding, Membership};
use crate::model::{RaftIndex, Uptime};
use crate::store::{Checkpoint, Staging, Store};
use crate::wal::{Losses, Wal};

/// Why a step of the node could not be finished.
pub(super) enum Trouble {
    Wal(Fault),
    /// The store cannot go on.
    Store(Fault),
    /// A read of the store has failed, and the store can go on without it.
    Read(Fault),
    /// The peers know more of this node than it does, as this says.
    OldCopy(String),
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

/// A node whose store is damaged. Its WAL is whole, so it votes and takes entries, and it serves its files to peers.
pub(super) struct Witness {
    pub fault: Fault,
    pub consensus: Consensus,
    /// `None` if the manifest is damaged.
    pub checkpoint: Option<Checkpoint>,
    /// It pins the files that readers may still have.
    old: Option<Store>,
}

impl Node {
    /// Runs `step`, and deals with its trouble.
    pub(super) fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Trouble>) {
        match step(self) {
            Ok(()) => {}
            Err(Trouble::Wal(fault @ Fault::Damaged { .. })) => {
                tracing::warn!("{fault}");
                self.restart.get_or_insert(Restart::Reopen);
            }
            Err(Trouble::OldCopy(why)) => {
                tracing::debug!(rare = "old_copy");
                self.restart = Some(Restart::Renounce(Fault::damaged(
                    "the data directory",
                    format!("it is an old copy: {why}"),
                )));
            }
            Err(Trouble::Read(fault @ Fault::Damaged { .. })) => {
                if let Err(fault) = self.repair_in_service(fault) {
                    self.stop(fault.into());
                }
            }
            Err(
                Trouble::Wal(fault @ Fault::DiskFull { .. })
                | Trouble::Store(fault @ Fault::DiskFull { .. })
                | Trouble::Read(fault @ Fault::DiskFull { .. }),
            ) => {
                self.room.note_full(&fault, self.outbox.now.uptime);
            }
            Err(Trouble::Store(fault @ Fault::Damaged { .. })) => {
                self.restart.get_or_insert(Restart::RepairStore(fault));
            }
            Err(Trouble::Stop(Stop::Fault(fault @ Fault::DiskFull { .. }))) => {
                self.room.note_full(&fault, self.outbox.now.uptime);
                self.phase = Phase::Closed;
                self.next_tick = self.outbox.now.uptime.after_ms(self.config.timing.retry_ms());
            }
            Err(Trouble::Wal(fault) | Trouble::Store(fault) | Trouble::Read(fault)) => {
                self.stop(fault.into())
            }
            Err(Trouble::Stop(stop)) => self.stop(stop),
        }
    }

    fn stop(&mut self, stop: Stop) {
        if stop == Stop::Removed {
            self.orders.confirm_own_removal(&mut self.outbox);
        }
        self.expire(Uptime(u64::MAX), &Health::Stopping);
        (self.phase, self.restart, self.fetch) = (Phase::Stopped(Some(stop)), None, None);
    }

    /// Becomes part of the cluster with this founding, as a voter if it names this id.
    pub(super) fn adopt(&mut self, founding: Founding) -> Result<(), Stop> {
        let mut identity = self.identity.clone();
        tracing::info!(cluster = %founding.cluster, id = %identity.id, "found the cluster");
        identity.affiliation = Affiliation::Member(founding);
        // The WAL comes first, so that a member with no WAL is known to have lost it.
        let open = || Wal::open(self.files.clone(), &self.config.limits);
        if damage_as_none(open())?.is_none() {
            // An earlier start got this far and no further, so that WAL holds no promise.
            tracing::debug!(rare = "unused_wal_replaced");
            Wal::set_aside(&self.files)?;
            open()?;
        }
        self.assume(identity)?;
        self.open_files(None)
    }

    fn assume(&mut self, identity: Identity) -> Result<(), Fault> {
        identity.save(&self.files)?;
        if identity.id != self.identity.id {
            self.writer.renew(&identity, &self.config, &mut self.outbox);
        }
        self.outbox.set_identity(&identity);
        self.identity = identity;
        Ok(())
    }

    pub(super) fn restart_if_idle(&mut self) -> Result<(), Trouble> {
        let Some(restart) = self.restart.take_if(|_| !self.outbox.has_jobs_out()) else { return Ok(()) };
        (self.fetch, self.repair, self.purge) = (None, Repair::default(), Purge::default());
        self.offers.withdraw();
        let wal_base = self.consensus_base();
        let old = match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Serving(replica) => Some(replica.machine.state.store),
            Phase::Repairing(witness) => witness.old,
            _ => None,
        };
        match restart {
            Restart::RepairStore(fault) => {
                let wal = self.open_wal(old.as_ref().map(|store| store.checkpointed().index), false)?;
                return Ok(self.become_witness(fault, old, wal)?);
            }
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
        let machine =
            Store::reopen(old, self.files.clone(), &self.config.limits, self.config.objects.clone())
                .and_then(|store| Machine::open(store, &founding, &self.config.limits));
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
        let state = machine.as_ref().ok().map(|machine| &machine.state);
        let is_sole_voter = state.is_some_and(|state| state.membership.is_sole_voter(self.identity.id));
        let wal = self.open_wal(state.map(|state| state.store.checkpointed().index), is_sole_voter)?;
        match machine {
            Ok(machine) if machine.state.store.checkpointed().index < wal.base().index => {
                let fault = Fault::damaged("manifest", "it is older than the start of the WAL");
                self.become_witness(fault, Some(machine.state.store), wal)
            }
            Ok(mut machine) => {
                // Nothing else would name the cluster if the identity were lost, and a sole voter has no peer to ask.
                if is_sole_voter
                    && wal.last().index == RaftIndex(0)
                    && machine.state.store.pending_bytes() > 0
                {
                    machine.state.store.checkpoint_in_place()?;
                }
                self.purge =
                    Purge::open(&self.files, self.identity.id, machine.state.store.view().purge_wanted())?;
                self.phase = Phase::Serving(Box::new(Replica::new(machine, wal, &self.config, &self.outbox)));
                Ok(())
            }
            Err(fault) => self.become_witness(fault, None, wal),
        }
    }

    fn open_wal(&mut self, checkpointed: Option<RaftIndex>, is_sole_voter: bool) -> Result<Wal, Stop> {
        let (files, limits) = (self.files.clone(), self.config.limits.clone());
        let losses = Losses { checkpointed: checkpointed.unwrap_or_default(), last_write: false };
        let open = |losses| {
            if !Wal::exists(&files)? {
                return Err(Fault::damaged("the WAL", "its files are missing"));
            }
            Wal::open_despite(losses, files.clone(), &limits)
        };
        match open(losses) {
            // The id goes first: the old one must never meet a WAL that has lost anything.
            Err(fault @ Fault::Damaged { .. }) if !is_sole_voter => self.renounce(fault)?,
            opened => return Ok(opened?),
        }
        // One power cut can garble the last write of every node, and then the rest of each WAL is needed.
        if let Some(wal) = damage_as_none(open(Losses { last_write: true, ..losses }))? {
            return Ok(wal);
        }
        Wal::set_aside(&files)?;
        Ok(Wal::open(files, &limits)?)
    }

    /// Gives up an id whose promises may be lost. Entries are the same under any id, so the files stay.
    fn renounce(&mut self, fault: Fault) -> Result<(), Stop> {
        if self.outbox.contacts().is_empty() {
            return Err(fault.into());
        }
        tracing::debug!(rare = "new_identity");
        tracing::warn!("{fault}; rejoining under a new id");
        let identity = self.identity.renewed(&mut self.rng);
        Ok(self.assume(identity)?)
    }

    fn become_witness(&mut self, fault: Fault, old: Option<Store>, wal: Wal) -> Result<(), Stop> {
        let (Affiliation::Member(founding), Fault::Damaged { file, .. }) =
            (&self.identity.affiliation, &fault)
        else {
            return Err(fault.into());
        };
        if self.outbox.contacts().is_empty() {
            return Err(fault.into());
        }
        tracing::debug!(rare = "repair");
        tracing::warn!("{fault}; repairing from a peer, and until then only voting");
        let checkpoint = damage_as_none(Checkpoint::on_disk(&self.files, &self.config.limits))?.flatten();
        if let Some(checkpoint) = &checkpoint {
            self.outbox.version = self.outbox.version.max(checkpoint.version());
        }
        let is_one_file = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.original(file).is_some());
        self.repair.needs_checkpoint = !(is_one_file && self.repair.add(file));
        // It never campaigns, and a voter answers whoever asks, so it need not know the present members.
        let (base, members) = (wal.base(), Membership::founded(founding));
        let consensus = Consensus::new(self.identity.id, wal, base, &members, &self.config);
        self.phase = Phase::Repairing(Box::new(Witness { fault, consensus, checkpoint, old }));
        Ok(())
    }

    /// Fails if there is no peer to repair from.
    fn repair_in_service(&mut self, fault: Fault) -> Result<(), Fault> {
        let (Phase::Serving(replica), Fault::Damaged { file, .. }) = (&mut self.phase, &fault) else {
            return Ok(());
        };
        let store = &mut replica.machine.state.store;
        if store.rewrite(file) {
            tracing::warn!("{fault}; writing it again");
        } else if store.checkpoint().original(file).is_none() {
            // It is about to be deleted, or about to be in a checkpoint and be found again.
        } else if self.outbox.contacts().is_empty() {
            return Err(fault);
        } else if self.repair.add(file) {
            tracing::debug!(rare = "repair");
            tracing::warn!("{fault}; repairing it from a peer");
        }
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
