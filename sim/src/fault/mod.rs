//! What can go wrong, to whom, and when. `inject` does it, and `tolerance` keeps it survivable.

mod inject;
mod old_copy;
mod spread;
pub(crate) mod tolerance;
mod trap;

use std::fmt;

pub(crate) use inject::play;
pub(crate) use old_copy::Calm;
pub(crate) use trap::Trap;

use crate::{Harm, Part};

/// One kind of trouble. How much of it, such as which file or how slow, is drawn when it begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process dies. The page cache lives on.
    Crash,
    /// The machine dies, and with it any of what was not synced.
    PowerCut,
    /// A crash between two calls to the disk.
    CrashInJob,
    /// A power cut between two calls to the disk.
    PowerCutInJob,
    /// The process dies in a job, and then again and again as it recovers.
    CrashLoop,
    /// The process is asked to stop.
    Shutdown,
    /// The process stands still while time passes.
    Pause,

    /// The victims reach each other, and nobody else.
    Partition,
    /// The victims hear nobody else, but are heard.
    Deafness,
    /// The victims hear everybody, but are not heard.
    Muteness,
    /// The others are split in two, and only the victims reach both halves.
    Bridge,
    /// One victim after another has its traffic held back. They are freed in another order.
    Clog,
    /// Datagrams are lost on every link.
    Loss,
    /// Datagrams arrive again, much later.
    Duplication,
    /// Messages are late, and so out of order.
    Delay,
    /// Every connection of the victim is reset, those of its clients too.
    Disconnect,
    /// The answer to a write is lost with its connection, and then every node turns the retry away.
    LostAnswer,

    /// Disk jobs take as long as several elections.
    SlowDisk,
    /// No job ends, until the fault does.
    HungDisk,
    /// A sync fails, and drops the pages that it should have written.
    FailedSync,
    /// A call to the disk fails.
    IoError,
    /// The disk has little or no room.
    FullDisk,
    /// A file is damaged at rest.
    Damage(Part, Harm),
    /// A bit is flipped at rest, and the node runs on.
    Rot(Part),
    /// All nodes but one get a flipped bit, each in another segment.
    SpreadDamage,
    /// The machine gets an empty disk.
    Wipe,
    /// The machine's disk is copied, and at the end of the fault is put back to that copy.
    OldCopy,

    /// The object store fails every request of the victims.
    StoreDown,
    /// It answers none of them, until the fault ends.
    StoreHung,
    /// It fails some, and does others but loses their answers.
    StoreFlaky,
    /// It flips bits in what they store and in what they read.
    StoreDamage,

    /// The calendar clock is wrong by anything from milliseconds to an hour, and later set right.
    ClockStep,
    /// Both clocks run fast or slow.
    ClockDrift,

    /// A spare machine joins the cluster.
    Join,
    /// An operator removes a member.
    Remove,
    /// The machine restarts at a new peer address.
    Move,
    /// An operator moves leadership.
    Transfer,
    /// An operator installs the newest release, and restarts the node.
    Upgrade,
    /// The same with the first release, whether or not the cluster has left it behind.
    Downgrade,
}

/// The victims of a fault, found when it begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    /// The machine of this index, from 0.
    Node(usize),
    /// The leader of the latest term.
    Leader,
    /// Any one that is not the leader.
    Follower,
    /// All but the leader.
    Followers,
    /// Any one.
    Anyone,
    /// Any number.
    Several,
    /// Every machine.
    All,
    /// The machine that passed [`Step::on`].
    Culprit,
}

/// A fault in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// When it begins, or begins to wait.
    pub at_ms: u64,
    /// A rare path that it waits for, `acknowledged` for the next write to be answered, or `wal_made` for a new WAL.
    pub on: Option<&'static str>,
    /// What happens.
    pub fault: Fault,
    /// To whom.
    pub who: Who,
    /// For how long. A machine that died stays down for this long.
    pub lasts_ms: u64,
    /// Decides all that the other fields leave open.
    pub seed: u64,
}

impl Fault {
    /// Its name in a summary.
    pub(crate) fn name(self) -> String {
        match self {
            Self::Damage(_, harm) => format!("{harm:?}"),
            Self::Rot(_) => "Rot".to_owned(),
            other => format!("{other:?}"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { at_ms, on, fault, who, lasts_ms, .. } = self;
        let on = on.map(|path| format!(", on the next {path}")).unwrap_or_default();
        write!(f, "at {at_ms} ms{on}: {fault:?} of {who:?} for {lasts_ms} ms")
    }
}
