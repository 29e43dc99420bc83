//! Scenarios written by hand, for orders of events that random faults seldom reach.
//!
//! A script fixes the faults, and leaves limits, workload and timing to the seed. All checkers judge it like
//! any other run. Times are in election time-outs, which are called beats; a cluster has a leader after three.

use quorlog_core::Version;
use quorlog_core::limits::Limits;
use quorlog_core::node::Timing;

use crate::Fault::*;
use crate::Who::*;
use crate::{Harm, Part, Plan, Tier};

/// One scenario.
pub struct Script {
    /// What it shows.
    pub name: &'static str,
    /// The size of the cluster.
    pub founders: usize,
    /// Adds the faults to a calm run.
    pub faults: fn(Plan) -> Plan,
    /// Rare paths that one run must take, to show that the order was reached.
    pub reaches: &'static [&'static str],
}

impl Script {
    /// The scenario under `seed`.
    pub fn plan(&self, tier: Tier, seed: u64) -> Plan {
        (self.faults)(Plan::calm(tier, seed, self.founders).only("appends"))
    }
}

/// Every scenario.
pub const SCRIPTS: &[Script] = &[
    Script {
        name: "every node loses power as a write is acknowledged",
        founders: 3,
        faults: |plan| plan.during(4..12, SlowDisk, Several).upon(6, "acknowledged", PowerCut, All, 1),
        reaches: &[],
    },
    Script {
        name: "a voter loses power after each vote, between two candidates that cannot hear each other",
        founders: 3,
        faults: |plan| {
            let plan =
                plan.during(4..20, SlowDisk, All).during(4..20, Bridge, Node(0)).during(5..5, Crash, All);
            (0..4).fold(plan, |plan, round| plan.upon(5 + 2 * round, "vote_granted", PowerCut, Culprit, 0))
        },
        reaches: &["vote_granted"],
    },
    Script {
        name: "a write ends after its entries were replaced, and power fails before the next",
        founders: 3,
        faults: |plan| {
            let plan = plan.during(5..12, SlowDisk, Leader).during(6..8, Muteness, Leader);
            plan.upon(6, "late_sync", PowerCut, Culprit, 0)
        },
        reaches: &["late_sync"],
    },
    Script {
        name: "answers to heartbeats come late and twice, while busy clients read",
        founders: 3,
        faults: |plan| {
            let plan = Plan { think_ms: plan.timing.election_ms / 15, ..plan };
            plan.during(3..20, Duplication, All).during(3..20, Delay, All).during(16..20, Partition, Leader)
        },
        reaches: &["elected"],
    },
    Script {
        name: "a sync fails, and power fails later",
        founders: 3,
        faults: |plan| plan.during(5..8, FailedSync, All).during(8..9, PowerCut, All),
        reaches: &[],
    },
    Script {
        name: "a deposed leader's entries are replaced, and it loses power at once",
        founders: 3,
        faults: |plan| {
            let plan = plan.during(5..10, Partition, Leader);
            plan.upon(5, "entries_replaced", PowerCut, Culprit, 1)
        },
        reaches: &["entries_replaced"],
    },
    Script {
        name: "the source of a checkpoint dies during the transfer",
        founders: 3,
        faults: |plan| plan.during(4..18, Crash, Follower).upon(18, "checkpoint_needed", Crash, Leader, 6),
        reaches: &["checkpoint_needed", "checkpoint_install"],
    },
    Script {
        name: "followers that hear nothing go on forwarding, and learn what came of it from a checkpoint",
        founders: 3,
        faults: |plan| {
            let limits = Limits {
                wal_retained_bytes: 0,
                wal_cache_bytes: 0,
                checkpoint_bytes: 2 << 10,
                wal_file_bytes: 4 << 10,
                batch_bytes: 64,
                ..plan.limits.clone()
            };
            let plan =
                Plan { limits, uneven: false, disk_ms: 2, think_ms: plan.timing.election_ms / 10, ..plan };
            (1..5).fold(plan, |plan, round| plan.during(4 * round..4 * round + 2, Deafness, Follower))
        },
        reaches: &["answers_from_checkpoint"],
    },
    Script {
        name: "a node loses power as it installs a checkpoint",
        founders: 3,
        faults: |plan| {
            let plan = plan.during(4..18, Partition, Follower);
            plan.upon(18, "checkpoint_install", PowerCut, Culprit, 4)
        },
        reaches: &["checkpoint_install"],
    },
    Script {
        name: "a wiped leader returns, and power fails while it replaces its old self",
        founders: 3,
        faults: |plan| plan.during(8..9, Wipe, Leader).upon(14, "membership_change", PowerCut, All, 1),
        reaches: &["membership_change"],
    },
    Script {
        name: "a node is wiped twice, and its first self's requests to join arrive late",
        founders: 3,
        faults: |plan| {
            let plan =
                plan.during(3..24, Duplication, All).during(5..5, Wipe, Node(2)).during(8..8, Wipe, Node(2));
            plan.during(11..20, Muteness, Node(2))
        },
        reaches: &["membership_change"],
    },
    Script {
        name: "a node loses power as it gives up its id",
        founders: 3,
        faults: |plan| {
            let plan = plan.during(8..9, Damage(Part::Promises, Harm::LostFile), Follower);
            plan.upon(8, "new_identity", PowerCut, Culprit, 4)
        },
        reaches: &["new_identity", "membership_change"],
    },
    Script {
        name: "a damaged store is repaired on a full disk",
        founders: 3,
        faults: |plan| {
            let plan = plan.during(10..11, Damage(Part::Store, Harm::LostFile), Leader);
            plan.upon(10, "repair", FullDisk, Culprit, 6)
        },
        reaches: &["repair"],
    },
    Script {
        name: "the leader is put back to an old copy of its disk",
        founders: 3,
        faults: |plan| {
            Plan { faults_ms: 24 * plan.timing.election_ms, ..plan }.during(6..11, OldCopy, Leader)
        },
        reaches: &["old_copy", "membership_change"],
    },
    Script {
        name: "the leader's disk hangs",
        founders: 3,
        faults: |plan| plan.during(5..20, HungDisk, Leader),
        reaches: &["disk_hung"],
    },
    Script {
        name: "the leader's next write waits for a spare WAL file that is never made",
        founders: 3,
        faults: |plan| {
            // Each file has room for one write.
            let limits = Limits { page_bytes: 2 << 10, wal_file_bytes: 4 << 10, ..plan.limits };
            let timing = Timing { stall_ms: 2 * plan.timing.election_ms, ..plan.timing };
            let plan = Plan { limits, timing, uneven: false, disk_ms: 8, ..plan };
            plan.upon(5, "acknowledged", HungDisk, Leader, 13)
        },
        reaches: &["disk_hung"],
    },
    Script {
        name: "a wiped node dies between making its WAL and saving its identity, and that WAL is damaged",
        founders: 3,
        faults: |plan| {
            let plan = plan.during(5..6, Wipe, Node(2)).upon(5, "wal_made", Crash, Culprit, 4);
            plan.during(9..9, Damage(Part::Promises, Harm::BitFlip), Node(2))
        },
        reaches: &["unused_wal_replaced"],
    },
    Script {
        name: "one clock is wrong and another voter is down, while timers are due",
        founders: 3,
        faults: |plan| {
            let plan = Plan { spares: 0, ..plan }.only("timers").during(4..20, Crash, Node(0));
            plan.during(6..12, ClockStep, Node(1)).during(13..19, ClockStep, Node(1))
        },
        reaches: &[],
    },
    Script {
        name: "every disk fills, and has room again",
        founders: 3,
        faults: |plan| plan.during(6..16, FullDisk, All),
        reaches: &["disk_full"],
    },
    Script {
        name: "a lone node names its damaged file",
        founders: 1,
        faults: |plan| {
            let plan = plan.during(8..9, Damage(Part::Promises, Harm::BitFlip), Leader);
            plan.during(10..11, Crash, Leader)
        },
        reaches: &["lone_node_names_damage"],
    },
    Script {
        name: "a lone node recycles a WAL file with a flipped bit, and a directory sync fails",
        founders: 1,
        faults: |plan| {
            let limits = Limits { wal_file_bytes: 4 << 10, checkpoint_bytes: 4 << 10, ..plan.limits };
            (3..9).fold(Plan { limits, ..plan }, |plan, round| {
                let plan = plan.during(2 * round..2 * round, Rot(Part::Promises), Leader);
                plan.upon(2 * round, "wal_recycle", FailedSync, Culprit, 0)
            })
        },
        reaches: &["wal_recycle", "damaged_file_released"],
    },
    Script {
        name: "two nodes have damage in different files",
        founders: 3,
        faults: |plan| {
            let limits = Limits { checkpoint_bytes: 4 << 10, ..plan.limits };
            Plan { limits, uneven: false, ..plan }.during(16..17, SpreadDamage, Anyone)
        },
        reaches: &["file_mended"],
    },
    Script {
        name: "nodes are upgraded in turn, one goes back first, and power fails as the version rises",
        founders: 3,
        faults: |plan| {
            let plan = Plan { first_release: Version::FIRST, ..plan }.during(4..5, Upgrade, Node(0));
            let plan = plan.during(7..8, Upgrade, Node(1)).during(10..11, Downgrade, Node(0));
            let plan = plan.during(14..15, Upgrade, Node(2)).during(17..18, Upgrade, Node(0));
            plan.upon(17, "version_raised", PowerCut, All, 1)
        },
        reaches: &["version_raised"],
    },
    Script {
        name: "a node goes back while it is down, misses the rise, and is told that it is too old",
        founders: 3,
        faults: |plan| {
            let plan = Plan { first_release: Version::FIRST, ..plan }.during(4..4, Upgrade, Node(0));
            plan.during(7..7, Upgrade, Node(1)).during(10..16, Downgrade, Node(0)).during(
                12..12,
                Upgrade,
                Node(2),
            )
        },
        reaches: &["version_raised", "told_too_old"],
    },
    Script {
        name: "a follower is cut off as the version rises, and takes writes of a token that is then revoked",
        founders: 3,
        faults: |plan| {
            let workload = if plan.tier == Tier::Core { "revocations" } else { "tokens" };
            let plan = Plan { first_release: Version::FIRST, ..plan }.only(workload);
            let plan = plan.during(4..4, Upgrade, Node(0)).during(7..7, Upgrade, Node(1));
            plan.during(10..10, Upgrade, Node(2)).upon(10, "version_raised", Partition, Follower, 12)
        },
        reaches: &["version_raised"],
    },
    Script {
        name: "a wiped node returns with a release that the cluster has left behind",
        founders: 3,
        faults: |plan| plan.during(6..9, Wipe, Node(2)).during(7..8, Downgrade, Node(2)),
        reaches: &["told_too_old", "membership_change"],
    },
];
