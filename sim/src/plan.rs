//! All that a seed decides before the run begins. A plan is plain data, so it can be shrunk or written by hand.

use std::fmt;

use quorlog_core::Version;
use quorlog_core::limits::Limits;
use quorlog_core::node::Timing;

use crate::workload::{self, Workload};
use crate::{Counts, Dice, Fault, Harm, Part, SCRIPTS, Step, Tier, Who};

/// Rare paths after which a fault does the most harm, and how a write's answer is named among them.
const MOMENTS: &[&str] = &[
    "acknowledged",
    "acknowledged",
    "vote_granted",
    "elected",
    "elected",
    "entries_replaced",
    "late_sync",
    "checkpoint_needed",
    "checkpoint_install",
    "membership_change",
    "new_identity",
    "repair",
    "wal_recycle",
    "torn_tail",
    "entry_sliced",
    "file_mended",
    "merge",
    "merge_for_reads",
    "merge_for_space",
    "terms_gathered",
    "tier_skipped",
    "trim",
    "manifest",
    "manifest",
    "segment_roll",
    "pieces_joined",
    "segment_purged",
    "runs_purged",
    "purged",
];

/// The same in a run with an object store.
const STORE_MOMENTS: &[&str] =
    &["object_uploaded", "object_renewed", "object_deleted", "objects_swept", "outlined"];

const KIB: usize = 1 << 10;

/// What a node may keep whole.
pub(crate) const LOCAL_BYTES: &[u64] = &[0, 0, 512, 4 << 10];

/// One run.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What the machines run.
    pub tier: Tier,
    /// The source of every choice that is left to the run.
    pub seed: u64,
    /// Machines that found the cluster.
    pub founders: usize,
    /// Machines that may join it.
    pub spares: usize,
    /// The version that every machine's release supports at first. All end with the newest.
    pub first_release: Version,
    /// Every node's limits.
    pub limits: Limits,
    /// Whether a node draws the sizes of its files and caches afresh at each start.
    pub uneven: bool,
    /// Whether the nodes have an object store.
    pub has_store: bool,
    /// Every node's time-outs.
    pub timing: Timing,
    /// The longest that a write to a healthy disk takes.
    pub disk_ms: u64,
    /// The longest that a client waits between operations.
    pub think_ms: u64,
    /// How often a client's request is held up, or its answer lost.
    pub mishap_percent: u64,
    /// Whether every promise of Raft is held against the disks, which takes time.
    pub audits_disks: bool,
    /// Whether the state at every index is kept for nodes that replay it, which takes time too.
    pub digests_all: bool,
    /// How the server is set up, in the stack tier.
    pub server: ServerPlan,
    /// What the clients do.
    pub workloads: Vec<&'static Workload>,
    /// The most operations that each client named here may begin.
    pub quotas: Counts,
    /// How long faults and new operations go on.
    pub faults_ms: u64,
    /// The faults.
    pub steps: Vec<Step>,
}

/// What a seed decides about the code around the node.
#[derive(Clone, Copy, Debug)]
pub struct ServerPlan {
    /// Whether callers need a token.
    pub has_root_token: bool,
    /// Whether workloads that could reach the node directly go through a door.
    pub relays: bool,
    /// The chance that each page or window is tiny.
    pub tiny_percent: u64,
    /// Whether idle streams look again with no signal.
    pub polls: bool,
    /// How many files and sockets a process may have open.
    pub descriptors: usize,
}

impl ServerPlan {
    fn draw(dice: &Dice) -> Self {
        Self {
            has_root_token: dice.chance(30),
            relays: dice.chance(70),
            tiny_percent: dice.pick(&[0, 60, 60, 100]),
            polls: dice.chance(50),
            descriptors: dice.pick(&[120, 1024, 1024, 1024]),
        }
    }
}

impl Plan {
    /// The run of `seed`.
    pub fn draw(tier: Tier, seed: u64) -> Self {
        let dice = Dice::new(seed, "faults");
        // Under heavy faults few calls get through. A feature's own rules need many, and need no cluster.
        let is_mild = dice.chance(if tier == Tier::Core { 30 } else { 45 });
        let mut plan = Self::calm(
            tier,
            seed,
            dice.pick(if is_mild { &[1, 1, 1, 1, 1, 3, 3] } else { &[1, 3, 3, 3, 3, 3, 5] }),
        );
        if is_mild {
            (plan.think_ms, plan.disk_ms) = (plan.timing.election_ms / 5, plan.disk_ms.min(2));
        } else {
            plan.spares = dice.pick(&[0, 0, 0, 0, 0, 0, 1, 2]);
        }
        plan.mishap_percent = dice.pick(&[0, 2, 10]);
        // Each run has only some kinds of fault. With all of them on, the harsh ones would hide the subtle.
        let percent = dice.pick(&[15, 30, 60]);
        let mut kinds: Vec<_> = plan.kinds_of_fault().into_iter().filter(|_| dice.chance(percent)).collect();
        kinds.extend([Fault::Join, Fault::Remove].repeat(plan.spares));
        kinds.push(dice.pick(&[Fault::Partition, Fault::PowerCut, Fault::PowerCutInJob]));
        let most_steps = if is_mild { 4 } else { dice.pick(&[8, 20, 20, 50]) };
        let first_ms = plan.timing.election_ms * dice.pick(&[0, 3, 3, 3]);
        plan.steps = (0..dice.roll(2..=most_steps))
            .map(|_| plan.draw_step(dice.pick(&kinds), first_ms, &dice))
            .collect();
        // Some runs build on a script, so that its order meets other faults.
        let script = dice.pick(&Vec::from_iter(SCRIPTS));
        if script.founders == plan.founders && !is_mild && dice.chance(25) {
            plan.steps.truncate(dice.below(6));
            plan = (script.faults)(plan);
        }
        let dice = Dice::new(seed, "releases");
        if dice.chance(25) && !is_mild {
            plan.draw_upgrade(first_ms, &dice);
        }
        plan.steps.sort_by_key(|step| step.at_ms);
        let needs_store =
            plan.workloads.iter().any(|workload| workload.name == workload::objects::WORKLOAD.name);
        if needs_store || Dice::new(seed, "has a store").chance(20) { plan.with_store() } else { plan }
    }

    /// Gives the nodes an object store, with faults of its own, unless they have one.
    #[must_use]
    pub fn with_store(mut self) -> Self {
        use Fault::*;
        if std::mem::replace(&mut self.has_store, true) {
            return self;
        }
        let dice = Dice::new(self.seed, "store");
        self.limits.local_bytes = dice.pick(LOCAL_BYTES);
        self.limits.object_bytes = dice.pick(&[256, KIB, 4 * KIB]);
        self.limits.object_block_bytes = dice.pick(&[64, 512, 2 * KIB]);
        for _ in 0..dice.pick(&[0, 1, 2, 4]) {
            let step = self.draw_step(dice.pick(&[StoreDown, StoreHung, StoreFlaky, StoreDamage]), 0, &dice);
            self.steps.push(Step { on: None, who: dice.pick(&[Who::All, Who::All, Who::Leader]), ..step });
        }
        for _ in 0..dice.pick(&[0, 1, 2]) {
            let cut = if self.founders > 1 { Partition } else { Crash };
            let step = self.draw_step(dice.pick(&[PowerCut, PowerCutInJob, Pause, cut, cut]), 0, &dice);
            self.steps.push(Step { on: Some(dice.pick(STORE_MOMENTS)), who: Who::Culprit, ..step });
        }
        self.steps.sort_by_key(|step| step.at_ms);
        self
    }

    /// Starts every machine on the first release. Most are upgraded among the other faults, and some go back.
    fn draw_upgrade(&mut self, first_ms: u64, dice: &Dice) {
        self.first_release = Version::FIRST;
        let mut installs = Vec::new();
        for machine in (0..self.founders + self.spares).filter(|_| dice.chance(90)) {
            let again = [Fault::Downgrade, Fault::Upgrade].repeat(dice.pick(&[0, 0, 1]));
            let mut times: Vec<_> = (0..=again.len()).map(|_| dice.roll(first_ms..self.faults_ms)).collect();
            times.sort_unstable();
            installs.extend([Fault::Upgrade].into_iter().chain(again).zip(times).map(|step| (machine, step)));
        }
        for (machine, (fault, at_ms)) in installs {
            let lasts_ms = dice.roll(..=self.timing.election_ms);
            self.steps.push(Step {
                at_ms,
                on: None,
                fault,
                who: Who::Node(machine),
                lasts_ms,
                seed: dice.roll(..),
            });
        }
        let fault = dice.pick(&[Fault::PowerCut, Fault::Crash, Fault::Downgrade, Fault::Partition]);
        let who = dice.pick(&[Who::Culprit, Who::Anyone, Who::All]);
        self.steps.push(Step {
            at_ms: 0,
            on: Some("version_raised"),
            who,
            ..self.draw_step(fault, first_ms, dice)
        });
    }

    /// The limits and workloads of `seed`, on `founders` machines and with no faults.
    pub fn calm(tier: Tier, seed: u64, founders: usize) -> Self {
        let dice = Dice::new(seed, "setting");
        let beat = if tier == Tier::Core { 120 } else { Timing::default().election_ms };
        // Ranked one by one, so that a new workload changes only the runs that it is in.
        let mut workloads = workload::all(tier);
        workloads.sort_by_key(|workload| Dice::new(seed, workload.name).roll(..));
        if tier == Tier::Stack {
            // The doors are what this tier is for, so two of a run's workloads use them.
            let doors =
                Vec::from_iter(workloads.extract_if(.., |workload| workload::needs_stack(workload)).take(2));
            workloads = [doors, workloads].concat();
        }
        workloads.truncate(if tier == Tier::Core { dice.pick(&[1, 2, 2, 3]) } else { 3 });
        Self {
            tier,
            seed,
            founders,
            spares: 0,
            first_release: Version::NEWEST,
            limits: draw_limits(beat, &dice),
            uneven: dice.chance(30),
            has_store: false,
            timing: Timing {
                election_ms: beat,
                silence_ms: 5 * beat,
                transfer_idle_ms: beat * dice.pick(&[2, 8]),
                scrub_pause_ms: beat * dice.pick(&[1, 100]),
                stall_ms: beat * dice.pick(&[3, 10]),
                clock_doubt_ms: beat * dice.pick(&[0, 2, 100]),
            },
            disk_ms: dice.pick(&[0, 2, 2, 8, 25]),
            think_ms: beat / dice.pick(&[1, 2, 4]),
            mishap_percent: 0,
            audits_disks: dice.chance(50),
            digests_all: dice.chance(15),
            server: ServerPlan::draw(&dice),
            workloads,
            quotas: Counts::default(),
            faults_ms: beat * dice.roll(16..=28),
            steps: Vec::new(),
        }
    }

    /// Has the clients do only the workload of this name.
    ///
    /// # Panics
    /// If the tier has no such workload.
    #[must_use]
    pub fn only(mut self, name: &str) -> Self {
        self.workloads =
            workload::all(self.tier).into_iter().filter(|workload| workload.name == name).collect();
        assert!(!self.workloads.is_empty(), "the {} tier has no workload named {name:?}", self.tier);
        if name == workload::objects::WORKLOAD.name { self.with_store() } else { self }
    }

    /// Adds a fault that lasts from one time to another, in election time-outs.
    #[must_use]
    pub fn during(self, beats: std::ops::Range<u64>, fault: Fault, who: Who) -> Self {
        self.with(beats.start, None, fault, who, beats.end - beats.start)
    }

    /// Adds a fault that begins when a node first takes the rare `path` after the time `from`.
    #[must_use]
    pub fn upon(self, from: u64, path: &'static str, fault: Fault, who: Who, lasts: u64) -> Self {
        self.with(from, Some(path), fault, who, lasts)
    }

    fn with(mut self, at: u64, on: Option<&'static str>, fault: Fault, who: Who, lasts: u64) -> Self {
        let (beat, seed) =
            (self.timing.election_ms, Dice::new(self.seed, &format!("step {}", self.steps.len())).roll(..));
        self.steps.push(Step { at_ms: at * beat, on, fault, who, lasts_ms: lasts * beat, seed });
        self.faults_ms = self.faults_ms.max((at + lasts + 4) * beat);
        self
    }

    /// Whether the nodes have a root token. A workload that makes tokens would shut the others out without one.
    pub(crate) fn has_root_token(&self) -> bool {
        self.tier == Tier::Stack
            && (self.server.has_root_token || self.workloads.iter().any(|workload| workload.name == "tokens"))
    }

    /// Whether a session can be idle for long enough to expire.
    pub(crate) fn sessions_expire(&self) -> bool {
        self.limits.session_idle_ms < Limits::default().session_idle_ms
    }

    fn kinds_of_fault(&self) -> Vec<Fault> {
        use Fault::*;
        let mut kinds = vec![Crash, PowerCut, CrashInJob, PowerCutInJob, CrashLoop, Shutdown, Pause];
        kinds.extend([SlowDisk, HungDisk, FailedSync, IoError, FullDisk, ClockStep, ClockDrift]);
        kinds.extend([Damage(Part::Promises, Harm::BitFlip), Damage(Part::Store, Harm::BitFlip)]);
        if self.tier == Tier::Stack {
            kinds.extend([Disconnect, Disconnect, LostAnswer, LostAnswer, LostAnswer]);
        }
        if self.founders + self.spares > 1 {
            kinds.extend([
                Partition,
                Deafness,
                Muteness,
                Bridge,
                Clog,
                Loss,
                Duplication,
                Delay,
                Wipe,
                OldCopy,
                SpreadDamage,
                Transfer,
            ]);
            kinds.extend((self.tier == Tier::Core).then_some(Move));
        }
        kinds
    }

    fn draw_step(&self, fault: Fault, first_ms: u64, dice: &Dice) -> Step {
        let fault = match fault {
            Fault::Damage(part, _) if self.founders > 1 => Fault::Damage(
                part,
                dice.pick(&[
                    Harm::BitFlip,
                    Harm::Truncation,
                    Harm::MisdirectedWrite,
                    Harm::Unreadable,
                    Harm::LostFile,
                ]),
            ),
            other => other,
        };
        let on = if fault == Fault::LostAnswer {
            Some("acknowledged")
        } else {
            dice.chance(35).then(|| dice.pick(MOMENTS))
        };
        let who = match on {
            Some(_) if dice.chance(70) => Who::Culprit,
            _ if fault == Fault::Clog => dice.pick(&[Who::Several, Who::All]),
            _ => dice.pick(&[
                Who::Leader,
                Who::Leader,
                Who::Follower,
                Who::Anyone,
                Who::Anyone,
                Who::Several,
                Who::All,
            ]),
        };
        let longest_ms = self.timing.election_ms * dice.pick(&[1, 6, 12, 12, 40]) / 4;
        let (at_ms, lasts_ms) = (dice.roll(first_ms..self.faults_ms), dice.roll(..=longest_ms));
        Step { at_ms, on, fault, who, lasts_ms, seed: dice.roll(..) }
    }
}

fn draw_limits(beat: u64, dice: &Dice) -> Limits {
    let usual = Limits::default();
    let limits = Limits {
        event_bytes: 4 * KIB,
        append_bytes: 16 * KIB,
        page_bytes: dice.pick(&[512, KIB, KIB, 2 * KIB]),
        in_flight_bytes: dice.pick(&[8 * KIB, 64 * KIB, usual.in_flight_bytes]),
        response_bytes: dice.pick(&[32 * KIB, usual.response_bytes]),
        reserve_bytes: dice.pick(&[4 << 10, 32 << 10]),
        session_results: dice.pick(&[2, 8, 64]),
        session_idle_ms: dice.pick(&[3 * beat, usual.session_idle_ms, usual.session_idle_ms]),
        ..usual
    };
    draw_sizes(limits, dice)
}

/// `limits` with sizes at which a few dozen events roll every file. Clients cannot tell them apart.
pub(crate) fn draw_sizes(limits: Limits, dice: &Dice) -> Limits {
    let drawn = Limits {
        batch_bytes: dice.pick(&[64, 512, 4 * KIB]),
        wal_file_bytes: dice.pick(&[4 * KIB, 8 * KIB, 16 * KIB]),
        slice_bytes: dice.pick(&[KIB / 2, 4 * KIB, 1024 * KIB]),
        small_segments: dice.pick(&[0, 1, 16]),
        wal_cache_bytes: dice.pick(&[0, KIB, 16 * KIB]),
        wal_retained_bytes: dice.pick(&[0, 2 * KIB, 16 * KIB]),
        checkpoint_bytes: dice.pick(&[4 * KIB, 8 * KIB, 24 * KIB]),
        segment_bytes: dice.pick(&[KIB, 2 * KIB, 8 * KIB]),
        run_block_bytes: dice.pick(&[128, 256, KIB]),
        cache_bytes: dice.pick(&[4 * KIB, 64 * KIB]),
        merge_runs: dice.pick(&[2, 3, 4]),
        chunk_bytes: dice.pick(&[KIB, 4 * KIB, 16 * KIB]),
        ..limits
    };
    Limits { segment_block_bytes: drawn.run_block_bytes, ..drawn }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { founders, spares, first_release, faults_ms, .. } = self;
        let workloads: Vec<_> = self.workloads.iter().map(|workload| workload.name).collect();
        write!(
            f,
            "{founders} nodes and {spares} spare from version {first_release}, {} for {faults_ms} ms",
            workloads.join(" and ")
        )?;
        f.write_str(if self.has_store { ", with an object store" } else { "" })?;
        self.steps.iter().try_for_each(|step| write!(f, "\n  {step}"))
    }
}
