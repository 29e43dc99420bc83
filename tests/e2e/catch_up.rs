//! A node that was away for longer than the WAL reaches.

use quorlog_net::client::{Query, Tag};

use crate::quorlog;

const SMALL_FILES: [&str; 6] =
    ["--checkpoint-bytes", "256KiB", "--wal-file-bytes", "64KiB", "--wal-retained-bytes", "64KiB"];

/// With `QUORLOG_TEST_CATCH_UP_EVENTS=1000000`, it runs at that size with the server's default sizes.
#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_was_down_catches_up_through_a_checkpoint() {
    let events = std::env::var("QUORLOG_TEST_CATCH_UP_EVENTS").map_or(10_000, |count| count.parse().unwrap());
    let mut cluster = quorlog().cluster(3, if events < 1_000_000 { &SMALL_FILES } else { &[] });
    let leader = cluster.leader();
    let [absent, other] = [1, 2].map(|step| (leader + step) % 3);
    cluster.nodes[absent].kill();
    let fill = format!("bench append --log l --in-flight 4 --events-per-append 100 --count {}", events / 100);
    cluster.run(&Vec::from_iter(fill.split(' '))).ok();

    cluster.nodes[absent].restart();
    let [returned, stayed] = [absent, other].map(|node| cluster.nodes[node].client());
    let (mut reader, mut read) = (returned.read("l", Query::all()).await.unwrap(), 0);
    while let Some(batch) = reader.next().await.unwrap() {
        let same = quorlog_net::client::Read {
            from: Some(batch[0].position),
            limit: Some(batch.len() as u64),
            ..Default::default()
        };
        assert!(batch == stayed.read_all("l", same).await.unwrap().events, "the nodes differ after {read}");
        read += batch.len();
    }
    assert_eq!(read, events / 100 * 100);
    let course = Query::tagged(Tag::new("course", "7"));
    assert!(
        returned.read_all("l", course.clone()).await.unwrap() == stayed.read_all("l", course).await.unwrap()
    );
    assert!(cluster.nodes[absent].status()["checkpoints_installed"].as_u64().unwrap() >= 1);

    // It now counts towards a majority.
    cluster.nodes[leader].kill();
    assert_eq!(returned.append("l", crate::event("last")).await.unwrap().first.0, read as u64);
}
