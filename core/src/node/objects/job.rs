//! The jobs that wait for the object store.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::fault::Fault;
use crate::model::{ClusterId, LogId, Position, RaftIndex};
use crate::store::{Inventory, Object, ObjectId, ObjectStore, Packed, View};

pub(in crate::node) struct ObjectJob {
    pub objects: ObjectStore,
    pub task: Task,
}

pub(in crate::node) enum Task {
    /// Reads one block, chosen by the seed, and any that a read has found lost.
    Probe(View, u64),
    /// With the node's limit.
    Upload(View, ObjectId, u64),
    UploadAgain(View, ObjectId, (LogId, Position)),
    /// Probes too, so that a leader with the wrong store neither uploads nor sweeps. The first of a term also lists the
    /// store, to find out whether the node's state is a copy.
    Survey {
        view: View,
        cluster: ClusterId,
        floor: RaftIndex,
        seed: u64,
        is_first: bool,
    },
    List {
        cluster: ClusterId,
        floor: RaftIndex,
        kept: Arc<BTreeMap<u64, u64>>,
    },
    Delete(Vec<String>),
}

pub(in crate::node) enum ObjectDone {
    /// False if there was no object to read.
    Probed(Result<bool, Fault>),
    Uploaded(Result<Option<Object>, Fault>),
    Swept(Result<Step, Fault>),
}

/// What a job of a sweep has achieved.
pub(in crate::node) enum Step {
    Surveyed(Inventory),
    /// The store has an object from this entry, which the survey's state has not reached.
    Overtaken(RaftIndex),
    /// With a fault if the old object is missing or damaged, so that no new one can be made of it.
    UploadedAgain(Result<Option<Object>, Fault>),
    Listed {
        count: usize,
        unneeded: Vec<String>,
        loss: Option<Fault>,
    },
    Deleted(usize),
}

impl ObjectJob {
    pub fn run(self) -> ObjectDone {
        let Self { objects, task } = self;
        // Each takes its view, so that none is kept while the store is waited for.
        let probe = |view: View, seed| {
            let sample = view.sample(seed)?;
            objects.check_loss(view)?;
            sample.map_or(Ok(false), |sample| objects.check(&sample).map(|()| true))
        };
        let upload = |view: View, pack: &dyn Fn(&View) -> Result<Option<Packed>, Fault>| {
            let packed = pack(&view.waiting_on(objects.clone()))?;
            packed.map(|packed| objects.upload(packed)).transpose()
        };
        match task {
            Task::Probe(view, seed) => ObjectDone::Probed(probe(view, seed)),
            Task::Upload(view, id, most_local_bytes) => {
                ObjectDone::Uploaded(upload(view, &|view| view.pack_next(id, most_local_bytes)))
            }
            Task::UploadAgain(view, id, key) => {
                ObjectDone::Swept(match upload(view, &|view| view.pack_again(id, key)) {
                    made @ (Ok(_) | Err(Fault::ObjectLost(_))) => Ok(Step::UploadedAgain(made)),
                    Err(fault) => Err(fault),
                })
            }
            Task::Survey { view, cluster, floor, seed, is_first } => {
                let survey = || {
                    let inventory = view.inventory(cluster, floor)?;
                    let probed = probe(view, seed);
                    match is_first.then(|| newest(&objects, cluster)).transpose()? {
                        Some(newest) if newest > inventory.as_of => Ok(Step::Overtaken(newest)),
                        _ => probed.map(|_| Step::Surveyed(inventory)),
                    }
                };
                ObjectDone::Swept(survey())
            }
            Task::List { cluster, floor, kept } => ObjectDone::Swept(list(&objects, cluster, floor, &kept)),
            Task::Delete(names) => {
                let deleted = objects.call(|place| names.iter().try_for_each(|name| place.delete(name)));
                ObjectDone::Swept(deleted.map(|()| Step::Deleted(names.len())))
            }
        }
    }
}

fn newest(objects: &ObjectStore, cluster: ClusterId) -> Result<RaftIndex, Fault> {
    let listed = objects.call(|place| place.objects(&ObjectId::prefix(cluster)))?;
    let ids = listed.iter().filter_map(|object| ObjectId::parse(cluster, &object.name));
    Ok(ids.map(|id| id.as_of).max().unwrap_or_default())
}

fn list(
    objects: &ObjectStore,
    cluster: ClusterId,
    floor: RaftIndex,
    kept: &BTreeMap<u64, u64>,
) -> Result<Step, Fault> {
    let listed = objects.call(|place| place.objects(&ObjectId::prefix(cluster)))?;
    let (count, mut unneeded, mut lost) = (listed.len(), Vec::new(), kept.clone());
    for object in listed {
        let Some(id) = ObjectId::parse(cluster, &object.name).filter(|id| id.as_of < floor) else { continue };
        match kept.get(&id.nonce) {
            Some(&bytes) if bytes == object.bytes => drop(lost.remove(&id.nonce)),
            Some(_) => {}
            None => unneeded.push(object.name),
        }
    }
    let loss = lost.first_key_value().map(|(nonce, _)| {
        Fault::ObjectStore(format!(
            "{} of the cluster's objects are missing or have the wrong size, such as the one that ends in {nonce:016x}",
            lost.len()
        ))
    });
    Ok(Step::Listed { count, unneeded, loss })
}
