//! The faults.
//!
//! They come in rounds, dealt from a shuffled deck so that each gets its turn. A round may have slow links or
//! wrong clocks beside its own fault, and ends only when the cluster is whole again. So no more than a
//! minority ever lacks its data, which is what the design survives.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use super::cluster::{Cluster, name};
use super::directory::{self, StoredFile};
use super::network::Link;
use super::workload::Stage;
use crate::history::{NoteId, NoteKind};

/// About how long it takes to deal every fault once.
const FIRST_DECK: Duration = Duration::from_secs(90);

/// How long a node whose syncs hang may go on saying that it is ready.
const HANG_NOTICE_LIMIT: Duration = Duration::from_secs(15);

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Nemesis {
    /// kill -9, of a minority or of all
    Kill,
    /// SIGSTOP, of a minority
    Pause,
    /// A minority and the majority cannot reach each other
    Partition,
    /// Two halves reach each other only through one node
    Bridge,
    /// A minority can only send, or only receive
    OneWay,
    /// Links take up to 150 ms, or in namespaces lose up to a quarter of their packets
    Slow,
    /// A minority's clocks are wrong by up to an hour
    Skew,
    /// A member is removed, and a new one joins
    Membership,
    /// One bit of one file changes
    BitFlip,
    /// One file loses its end
    Truncate,
    /// One node loses all its files
    Wipe,
    /// A minority or all lose power, and with it every unsynced write
    Power,
    /// One node starts on an earlier copy of its directory, and often the leader changes
    OldCopy,
    /// A minority's syncs hang for seconds
    HungSync,
    /// One block of one file gives EIO on every read
    ReadError,
    /// One node or all return at new peer addresses
    NewAddress,
    /// No fault
    None,
}

impl Nemesis {
    pub(super) fn needs_test_faults(self) -> bool {
        matches!(self, Self::Skew | Self::Power | Self::HungSync | Self::ReadError)
    }

    fn is_mild(self) -> bool {
        matches!(self, Self::Slow | Self::Skew)
    }
}

/// Injects faults until the time is up. Unless it fails, the cluster is then whole.
pub(super) async fn torment(
    cluster: &mut Cluster,
    stage: &Stage,
    nemeses: &[Nemesis],
    mut random: fastrand::Rng,
) -> Result<()> {
    let (mut deck, failing_disk) = (Vec::new(), random.usize(..cluster.size()));
    while !stage.is_over() {
        sleep(Duration::from_millis(random.u64(500..1500))).await;
        let leader = cluster.wait_until_whole().await?;
        if stage.is_over() {
            break;
        }
        stage
            .journal
            .write(|recorder, now| recorder.note(now, Some(&name(leader)), NoteKind::Leader, "leads"));
        if deck.is_empty() {
            deck = nemeses.to_vec();
            random.shuffle(&mut deck);
        }
        let main = deck.pop().unwrap_or(Nemesis::None);
        let beside = random.choice(nemeses).copied().filter(|other| other.is_mild() && *other != main);
        let (random, notes, undos) = (random.fork(), Vec::new(), Vec::new());
        let mut round = Round { cluster, stage, random, leader, failing_disk, notes, undos };
        for nemesis in beside.into_iter().chain([main]) {
            round.inject(nemesis).await?;
        }
        round.hold_and_heal().await?;
        cluster.wait_until_whole().await?;
    }
    Ok(())
}

struct Round<'a> {
    cluster: &'a mut Cluster,
    stage: &'a Stage,
    random: fastrand::Rng,
    leader: usize,
    /// Damage may lie unnoticed for long, so it always goes to this node: the others have a good copy.
    failing_disk: usize,
    notes: Vec<NoteId>,
    undos: Vec<Undo>,
}

enum Undo {
    Resume(usize),
    SetClock(usize),
    Release(usize),
}

impl Round<'_> {
    fn note(&mut self, nodes: &[usize], what: &str) {
        let text = format!("{what}: {}", Vec::from_iter(nodes.iter().copied().map(name)).join(", "));
        eprintln!("{:7.1}s {text}", self.stage.journal.elapsed().as_secs_f64());
        self.notes
            .push(self.stage.journal.write(|recorder, now| recorder.begin(now, None, NoteKind::Fault, text)));
    }

    /// All nodes in a random order, in which the leader often comes first.
    fn line_up(&mut self) -> Vec<usize> {
        let mut nodes = Vec::from_iter(0..self.cluster.size());
        self.random.shuffle(&mut nodes);
        if self.random.bool() {
            nodes.sort_by_key(|&node| node != self.leader);
        }
        nodes
    }

    async fn inject(&mut self, nemesis: Nemesis) -> Result<()> {
        let all = self.line_up();
        let half = all.len() / 2;
        let (few, rest) = all.split_at(self.random.usize(1..=half));
        match nemesis {
            Nemesis::Kill => {
                let victims = if self.random.u8(..4) == 0 { &all } else { few };
                self.note(victims, "kill");
                victims.iter().try_for_each(|&node| self.cluster.stop(node))?;
            }
            Nemesis::Pause => {
                self.note(few, "pause");
                few.iter().try_for_each(|&node| self.cluster.signal(node, Signal::STOP))?;
                self.undos.extend(few.iter().copied().map(Undo::Resume));
            }
            Nemesis::Partition => {
                self.note(few, "partition");
                self.cluster.network.cut([links(few, rest), links(rest, few)].concat())?;
            }
            Nemesis::Bridge => {
                let (left, right) = (&all[..half], &all[half + 1..]);
                self.note(&all[half..=half], "bridge");
                self.cluster.network.cut([links(left, right), links(right, left)].concat())?;
            }
            Nemesis::OneWay => {
                let (what, from, to) = if self.random.bool() {
                    ("cannot send", few, rest)
                } else {
                    ("cannot receive", rest, few)
                };
                self.note(few, what);
                self.cluster.network.cut(links(from, to))?;
            }
            Nemesis::Slow => {
                self.note(&all, "slow links");
                let delay = |link| (link, Duration::from_millis(self.random.u64(5..150)));
                self.cluster.network.slow(links(&all, &all).into_iter().map(delay).collect())?;
            }
            Nemesis::Skew => {
                let skew_ms = self.random.choice([-3_600_000, -2000, 2000, 3_600_000]).unwrap_or_default();
                self.note(few, &format!("clock {skew_ms:+} ms"));
                few.iter().try_for_each(|&node| self.cluster.order(node, &format!("skew {skew_ms}")))?;
                self.undos.extend(few.iter().copied().map(Undo::SetClock));
            }
            Nemesis::Membership => {
                let node = self.disk_to_lose(all[0])?;
                self.note(&[node], "remove and add");
                self.cluster.remove(node).await?;
            }
            Nemesis::BitFlip | Nemesis::Truncate => self.damage(nemesis)?,
            Nemesis::Wipe => {
                let node = self.disk_to_lose(all[0])?;
                self.note(&[node], "wipe");
                self.cluster.wipe(node)?;
            }
            Nemesis::Power => {
                // Only a cut of all can show an early ack, and a short run may have just one.
                let spares_some = self.stage.journal.elapsed() > FIRST_DECK && self.random.u8(..4) == 0;
                let victims = if spares_some { few } else { &all };
                self.note(victims, "power loss");
                // Slow syncs make it likely that the cut finds writes that none has covered.
                victims.iter().try_for_each(|&node| self.cluster.order(node, "slow 200"))?;
                sleep(Duration::from_millis(self.random.u64(300..700))).await;
                self.cluster.cut_power(victims).await?;
            }
            Nemesis::OldCopy => self.roll_back(self.disk_to_lose(all[0])?).await?,
            Nemesis::HungSync => self.hang_syncs(few).await?,
            Nemesis::ReadError => self.spoil_block().await?,
            Nemesis::NewAddress => {
                let movers = if self.random.bool() { &all } else { &all[..1] };
                self.note(movers, "new address");
                self.cluster.move_away(movers).await?;
            }
            Nemesis::None => {}
        }
        Ok(())
    }

    /// `wanted`, unless the failing disk may cost its node its id at any moment, which would make two losses.
    fn disk_to_lose(&self, wanted: usize) -> Result<usize> {
        let is_as_good_as_lost =
            directory::has_unreadable_promises(&self.cluster.data_dir(self.failing_disk))?;
        Ok(if is_as_good_as_lost { self.failing_disk } else { wanted })
    }

    /// Copies the directory of `node`, lets the node work on, and then starts it on the copy.
    async fn roll_back(&mut self, node: usize) -> Result<()> {
        let (data_dir, is_live) = (self.cluster.data_dir(node), self.random.bool());
        let copy = data_dir.with_extension("copy");
        self.note(&[node], if is_live { "copy while paused" } else { "copy while stopped" });
        if is_live {
            self.cluster.freeze(node)?;
            directory::copy(&data_dir, &copy)?;
            self.cluster.signal(node, Signal::CONT)?;
        } else {
            // Its next start and the one on the copy then begin from the same state.
            self.cluster.stop(node)?;
            directory::copy(&data_dir, &copy)?;
            self.cluster.revive()?;
        }
        self.cluster.wait_until_whole().await?;
        sleep(Duration::from_millis(self.random.u64(1000..3000))).await;

        let leader = self.cluster.wait_until_whole().await?;
        self.note(&[node], "start on the old copy");
        self.cluster.wipe(node)?;
        fs::rename(copy, data_dir)?;
        self.cluster.revive()?;
        // Killing the leader instead could leave a write with no running node that holds it.
        let heirs =
            Vec::from_iter((0..self.cluster.size()).filter(|&other| other != node && other != leader));
        if let Some(heir) = self.random.choice(heirs).filter(|_| self.random.u8(..4) > 0) {
            sleep(Duration::from_millis(self.random.u64(..1000))).await;
            self.note(&[heir], "transfer leadership");
            self.cluster.suggest_leader(heir).await;
        }
        Ok(())
    }

    /// Half of the hangs are too short to be noticed. The others last until each node says that it is not ready.
    async fn hang_syncs(&mut self, nodes: &[usize]) -> Result<()> {
        self.note(nodes, "hung sync");
        nodes.iter().try_for_each(|&node| self.cluster.order(node, "hang"))?;
        self.undos.extend(nodes.iter().copied().map(Undo::Release));
        if self.random.bool() {
            return Ok(());
        }
        let deadline = Instant::now() + HANG_NOTICE_LIMIT;
        for &node in nodes {
            // Once the clients have stopped, there may be nothing to sync.
            while !self.stage.is_over() && self.cluster.status(node).await.is_none_or(|status| status.ready) {
                self.cluster.check_running()?;
                ensure!(
                    Instant::now() < deadline,
                    "the syncs of {} have hung for {HANG_NOTICE_LIMIT:?}, and it has not said that it is not ready",
                    name(node)
                );
                sleep(Duration::from_millis(200)).await;
            }
        }
        Ok(())
    }

    /// Makes a block of the failing disk unreadable while its node runs, and often restarts the node.
    async fn spoil_block(&mut self) -> Result<()> {
        let (node, data_dir) = (self.failing_disk, self.cluster.data_dir(self.failing_disk));
        let Some(file) = directory::pick_file(&data_dir, &mut self.random)? else { return Ok(()) };
        let Some(block) = directory::spoil_block(&data_dir, &file, &mut self.random)? else { return Ok(()) };
        self.note(&[node], &format!("EIO in block {block} of {}", file.name));
        self.cluster.order(node, "bad-blocks")?;
        if file.holds_promises() || self.random.bool() {
            sleep(Duration::from_millis(self.random.u64(..1000))).await;
            self.cluster.stop(node)?;
        }
        Ok(())
    }

    /// Kills the node with the failing disk, and harms one of its files.
    fn damage(&mut self, how: Nemesis) -> Result<()> {
        self.cluster.stop(self.failing_disk)?;
        let picked = directory::pick_file(&self.cluster.data_dir(self.failing_disk), &mut self.random)?;
        let Some(StoredFile { name, path, size, .. }) = picked else { return Ok(()) };
        let (file, offset) = (File::options().read(true).write(true).open(path)?, self.random.u64(..size));
        if how == Nemesis::Truncate {
            self.note(&[self.failing_disk], &format!("truncate {name} from {size} to {offset}"));
            return Ok(file.set_len(offset)?);
        }
        self.note(&[self.failing_disk], &format!("flip a bit of {name} at {offset}"));
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset)?;
        Ok(file.write_all_at(&[byte[0] ^ (1 << self.random.u8(..8))], offset)?)
    }

    fn undo(&mut self) -> Result<()> {
        std::mem::take(&mut self.undos).into_iter().try_for_each(|undo| match undo {
            Undo::Resume(node) => self.cluster.signal(node, Signal::CONT),
            Undo::Release(node) => self.cluster.order(node, "release"),
            Undo::SetClock(node) => self.cluster.order(node, "skew 0"),
        })
    }

    async fn hold_and_heal(mut self) -> Result<()> {
        sleep(Duration::from_millis(self.random.u64(1000..3000))).await;
        self.cluster.network.heal()?;
        self.cluster.revive()?;
        self.undo()?;
        self.stage.journal.write(|recorder, now| self.notes.iter().for_each(|&note| recorder.end(now, note)));
        Ok(())
    }
}

fn links(from: &[usize], to: &[usize]) -> Vec<Link> {
    from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to))).collect()
}
