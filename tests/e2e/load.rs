//! Writers that go on while a test does things to their cluster, and the check that nothing was lost.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use quorlog_net::client::{Client, Config, Event, Query, Tag};
use quorlog_tests::{Node, PATIENCE, wait_for};
use tokio::task::JoinHandle;

use crate::{event, payloads};

pub const LOG: &str = "load";

/// Sizes at which a few hundred events fill every kind of file.
pub const SMALL_FILES: [&str; 4] = [
    "--checkpoint-bytes=64KiB",
    "--wal-file-bytes=64KiB",
    "--wal-retained-bytes=64KiB",
    "--segment-bytes=16KiB",
];

const WRITERS: usize = 3;
const EVENTS_PER_APPEND: usize = 10;

/// Payloads by the position that their append was told.
pub type Acknowledged = BTreeMap<u64, String>;

pub struct Load {
    acknowledged: Arc<Mutex<Acknowledged>>,
    stop: Arc<AtomicBool>,
    writers: Vec<JoinHandle<()>>,
}

impl Load {
    /// Starts writers that know all of `nodes`, running or not, and begin on different ones. No call may fail.
    pub fn start(nodes: &[Node]) -> Self {
        let (acknowledged, stop) = (Arc::<Mutex<Acknowledged>>::default(), Arc::<AtomicBool>::default());
        let writers = (0..WRITERS).map(|writer| {
            let addresses = nodes.iter().cycle().skip(writer).take(nodes.len()).map(Node::address);
            let client = Client::new(Config::new(addresses).timeout(PATIENCE)).unwrap();
            tokio::spawn(write(client, writer, acknowledged.clone(), stop.clone()))
        });
        let load = Self { writers: writers.collect(), acknowledged, stop };
        load.advance();
        load
    }

    /// Waits until some more events have been acknowledged.
    pub fn advance(&self) {
        self.advance_by(10 * EVENTS_PER_APPEND);
    }

    pub fn advance_by(&self, events: usize) {
        let goal = self.acknowledged.lock().len() + events;
        wait_for("the load to advance", || {
            assert!(!self.writers.iter().any(JoinHandle::is_finished), "a writer has failed");
            (self.acknowledged.lock().len() >= goal).then_some(())
        });
    }

    pub fn acknowledged(&self) -> Acknowledged {
        self.acknowledged.lock().clone()
    }

    /// Stops, and checks that each of `nodes` holds exactly what was acknowledged.
    pub async fn finish(self, nodes: &[Node]) -> Acknowledged {
        self.advance();
        self.stop.store(true, Ordering::Relaxed);
        try_join_all(self.writers).await.unwrap();
        let acknowledged = self.acknowledged.lock().clone();
        for node in nodes {
            assert!(stored(node).await == acknowledged, "{} differs from what was acknowledged", node.name);
        }
        acknowledged
    }
}

async fn write(client: Client, writer: usize, acknowledged: Arc<Mutex<Acknowledged>>, stop: Arc<AtomicBool>) {
    for round in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let texts = Vec::from_iter((0..EVENTS_PER_APPEND).map(|nth| format!("{writer} {round} {nth}")));
        let tagged = |text: &String| Event { tags: vec![Tag::new("text", text.as_str())], ..event(text) };
        let events = Vec::from_iter(texts.iter().map(tagged));
        let appended = client.append(LOG, events).await.unwrap();
        acknowledged.lock().extend((appended.first.0..).zip(texts));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// All that `node` holds of the load. Its index must find the oldest of it too.
pub async fn stored(node: &Node) -> Acknowledged {
    let client = node.client();
    let events = client.read_all(LOG, Query::all()).await.unwrap().events;
    let oldest = Query::tagged(events[0].event.tags[0].clone());
    assert_eq!(client.read_all(LOG, oldest).await.unwrap().events, events[..1]);
    events.iter().map(|stored| stored.position.0).zip(payloads(&events)).collect()
}

/// The files of a data directory or a backup whose names start with `prefix`, and their sizes, by name.
pub fn files(directory: &Path, prefix: &str) -> BTreeMap<PathBuf, u64> {
    let entries = fs::read_dir(directory.join("shard-0")).unwrap().map(Result::unwrap);
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    named.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len()))).collect()
}

/// Every byte of a directory that is not in use.
pub fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = files(directory, "").into_keys().chain([directory.join("QUORLOG")]);
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Flips a bit near the start of `file`, in place, and gives the file's name.
pub fn flip(file: &Path) -> String {
    use std::os::unix::fs::FileExt;
    let (open, mut byte) = (fs::File::options().read(true).write(true).open(file).unwrap(), [0]);
    let name = file.file_name().unwrap().to_str().unwrap().to_owned();
    let offset = if name.starts_with("wal-") && open.metadata().unwrap().len() > 512 { 540 } else { 12 };
    open.read_exact_at(&mut byte, offset).unwrap();
    open.write_all_at(&[byte[0] ^ 4], offset).unwrap();
    name
}

/// Waits until `node` sees exactly `count` members, all of them voters.
pub fn wait_for_voters(node: &Node, count: usize) {
    wait_for(&format!("{count} voters"), || {
        let status = node.status();
        let members = status["members"].as_array().unwrap();
        (members.len() == count && members.iter().all(|member| member["role"] == "voter")).then_some(())
    });
}

/// Gives `node` a peer port and small files, and has it join `seed` if there is one.
pub fn configure(node: &mut Node, seed: Option<String>) {
    node.flags = vec!["--peer-listen".into(), node.peer_address()];
    node.flags.extend(SMALL_FILES.map(String::from));
    node.flags.extend(seed.map(|address| format!("--join={address}")));
}
