//! The object store of a run, its faults, and the checker that holds it to the nodes' state.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quorlog_core::backup::{Object, Place};
use quorlog_core::fault::Fault;
use quorlog_core::limits::Limits;
use quorlog_core::logs;
use quorlog_core::model::Timestamp;
use quorlog_core::node::Health;
use quorlog_core::objects::{ObjectStore, Tiers};
use quorlog_core::read::View;

use crate::Dice;
use crate::machine::{Duty, Machine};
use crate::world::World;

/// The objects by name. As a [`Place`] it never fails, which is how checkers reach it.
#[derive(Default)]
pub(crate) struct Bucket(pub Mutex<BTreeMap<String, Vec<u8>>>);

impl Bucket {
    /// It caches nothing, so that a read shows what the bucket has now.
    pub fn for_checkers(self: &Arc<Self>) -> ObjectStore {
        ObjectStore::new(self.clone(), &Limits { cache_bytes: 0, ..Limits::default() })
    }
}

impl Place for Bucket {
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault> {
        let describe = |(name, bytes): (&String, &Vec<u8>)| Object {
            name: name.clone(),
            bytes: bytes.len() as u64,
            written: Timestamp::default(),
        };
        Ok(self.0.lock().iter().filter(|(name, _)| name.starts_with(prefix)).map(describe).collect())
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let objects = self.0.lock();
        let bytes = objects.get(name).and_then(|bytes| bytes.get(range.start as usize..range.end as usize));
        bytes.map(<[u8]>::to_vec).ok_or_else(|| Fault::damaged(name, MISSING))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        assert!(self.0.lock().insert(name.to_owned(), bytes.to_vec()).is_none(), "no name is written twice");
        Ok(())
    }

    fn delete(&self, name: &str) -> Result<(), Fault> {
        self.0.lock().remove(name);
        Ok(())
    }

    fn is_shared(&self) -> bool {
        true
    }
}

/// What the bucket says of an object that it lacks.
pub(crate) const MISSING: &str = "it is missing";

/// How many faults of each kind are on one machine's way to the bucket.
#[derive(Clone, Copy, Default)]
pub(crate) struct Troubles {
    pub down: u32,
    pub hung: u32,
    pub flaky: u32,
    pub damaging: u32,
}

/// The bucket as one machine reaches it.
pub(crate) struct Link {
    pub world: Weak<World>,
    pub machine: usize,
    pub dice: Dice,
}

impl Link {
    /// `request` gets the bucket, and a function that may damage bytes on their way, by flipping a pattern of bits in one.
    fn send<T>(
        &self,
        name: &str,
        request: impl FnOnce(&World, &dyn Fn(&mut [u8], u8)) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let failed =
            |detail: &str| Fault::Io { action: "reach", file: name.to_owned(), detail: detail.to_owned() };
        let world = self.world.upgrade().ok_or_else(|| failed("the run is over"))?;
        let Troubles { down, flaky, damaging, .. } = world.machines[self.machine].state.peek().troubles;
        if down > 0 || flaky > 0 && self.dice.chance(20) {
            return Err(failed("503 Service Unavailable"));
        }
        let damage = |bytes: &mut [u8], pattern: u8| {
            if damaging > 0 && self.dice.chance(50) {
                bytes[self.dice.below(bytes.len())] ^= pattern.rotate_left(self.dice.roll(..8) as u32);
            }
        };
        let answer = request(&world, &damage);
        if flaky > 0 && self.dice.chance(30) { Err(failed("the answer was lost")) } else { answer }
    }
}

impl Place for Link {
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault> {
        self.send(prefix, |world, _| Ok(self.dice.shuffled(world.bucket.objects(prefix)?)))
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        self.send(name, |world, damage| {
            let mut bytes = world.bucket.get(name, range)?;
            damage(&mut bytes, 0b1);
            Ok(bytes)
        })
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        self.send(name, |world, damage| {
            let mut bytes = bytes.to_vec();
            // No check could see damage that the read back happens to undo, so the two patterns differ.
            damage(&mut bytes, 0b11);
            world.trace(&bytes);
            world.bucket.put(name, &bytes)
        })
    }

    fn delete(&self, name: &str) -> Result<(), Fault> {
        self.send(name, |world, _| {
            if let Some(machine) = world.machines.iter().find(|machine| needs(machine, name)) {
                world.check("objects", Err(format!("{name} is deleted while {} needs it", machine.name)));
            }
            world.bucket.delete(name)
        })
    }

    fn is_shared(&self) -> bool {
        true
    }
}

/// Whether `machine` is a member in service, and its newest view has the object.
fn needs(machine: &Machine, name: &str) -> bool {
    let is_ready = machine.state.peek().status.as_ref().is_some_and(|status| status.health == Health::Ready);
    let process = machine.process().filter(|_| is_ready && machine.duty() == Duty::Member);
    let view = process.and_then(|process| process.newest_view());
    view.is_some_and(|view| view.objects().flatten().any(|object| object.name() == name))
}

/// What is still wrong, in a cluster that has been healed and has had a checkpoint. `view` is the newest of `machine`.
pub(crate) fn untidiness(world: &World, machine: &Machine, view: &View) -> Result<Option<String>, Fault> {
    let needed = view.objects().map(|object| Ok(object?.name())).collect::<Result<BTreeSet<_>, Fault>>()?;
    let stored = BTreeSet::from_iter(world.bucket.0.lock().keys().cloned());
    let (limits, fault) = {
        let state = machine.state.peek();
        (state.limits.clone(), state.status.as_ref().and_then(|status| status.object_fault.clone()))
    };
    let is_over = view.all_tiers().local_bytes > limits.local_bytes;
    let is_behind = |Tiers { local_bytes, lag_bytes, .. }| {
        lag_bytes >= limits.object_bytes as u64 || is_over && lag_bytes == 0 && local_bytes > 0
    };
    let behind =
        logs::list(view, "", "", usize::MAX)?.into_iter().find(|log| is_behind(view.tiers(log.uid.log)));
    let complaints = [
        needed.difference(&stored).next().map(|name| format!("needs {name}, which the bucket lacks")),
        stored
            .difference(&needed)
            .next()
            .map(|name| format!("has no use for {name}, which the bucket keeps")),
        fault.map(|fault| format!("says that {fault}")),
        behind.map(|log| format!("has {:?} of the log {:?}", view.tiers(log.uid.log), log.name)),
    ];
    Ok(complaints.into_iter().flatten().next().map(|complaint| format!("{} {complaint}", machine.name)))
}
