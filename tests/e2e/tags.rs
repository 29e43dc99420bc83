//! Changing tags, and finding a position by its time.

use std::time::Duration;

use quorlog_net::client::{Client, Config, Event, Position, Tag, Timestamp};
use quorlog_tests::PATIENCE;

use crate::{numbered_lines, quorlog};

const LOG: &str = "l";

#[test]
fn reads_and_conditions_follow_changed_tags_across_a_restart() {
    let mut cluster = quorlog().cluster(1, &["--max-tags", "3"]);
    cluster.pipe(numbered_lines(0..2), &["append", LOG, "--tag", "m=1"]).ok();
    assert_eq!(cluster.run(&["tag", "add", LOG, "1", "z=1", "m=1", "a=1"]).text(), "m=1\nz=1\na=1\n");
    cluster.run(&["tag", "add", LOG, "1", "b=1"]).fails(1, &["max-tags is 3"]);
    cluster.run(&["tag", "remove", LOG, "1", "m=1"]).ok();
    cluster.nodes[0].restart();
    assert_eq!(cluster.run(&["tag", "list", LOG, "1", "--output", "json"]).json()["tags"][0], "z=1");
    assert_eq!(cluster.run(&["read", LOG, "--tag", "m=1"]).text(), "line 0\n");
    assert_eq!(cluster.run(&["read", LOG, "--tag", "a=1"]).text(), "line 1\n");
    cluster.run(&["append", LOG, "x", "--unless-tag", "z=1"]).fails(3, &["position 1"]);
    cluster.run(&["tag", "list", LOG, "2"]).fails(1, &["no event at position 2"]);
}

#[test]
fn a_change_succeeds_although_its_token_cannot_read_the_tags() {
    const ROOT: &str = "the-root-token-of-this-test";
    let cluster = quorlog().cluster(1, &["--root-token", ROOT]);
    let writer = cluster.run(&["token", "create", "writer", "--write", LOG, "--token", ROOT]).text();
    cluster.run(&["append", LOG, "x", "--token", writer.trim()]).ok();
    cluster.run(&["tag", "add", LOG, "0", "k=v", "--token", writer.trim()]).ok();
    cluster.run(&["tag", "list", LOG, "0", "--token", writer.trim()]).fails(1, &["no read right"]);
    assert_eq!(cluster.run(&["tag", "list", LOG, "0", "--token", ROOT]).text(), "k=v\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_time_finds_the_first_event_at_or_after_it() {
    let cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    let events = [10, 30, 20].map(|time| Event { timestamp: Timestamp(time), ..Event::default() });
    client.append(LOG, Vec::from(events)).await.unwrap();
    assert_eq!(client.position_at(LOG, Timestamp(20)).await, Ok(Position(1)));
    assert_eq!(client.position_at(LOG, Timestamp(31)).await, Ok(Position(3)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_moves_on_from_a_silent_node_and_is_not_undone_when_that_returns() {
    let mut cluster = quorlog().cluster(3, &[]);
    cluster.run(&["append", LOG, "x"]).ok();
    let follower = (cluster.leader() + 1) % 3;
    let config = Config::new(cluster.addresses_from(follower)).timeout(PATIENCE);
    let client = Client::new(config.patience(Duration::from_secs(1))).unwrap();
    cluster.nodes[follower].pause();
    let tags = vec![Tag::new("k", "v")];
    client.add_tags(LOG, Position(0), tags.clone()).await.unwrap();
    assert_eq!(client.tags(LOG, Position(0)).await, Ok(tags.clone()));
    client.remove_tags(LOG, Position(0), tags).await.unwrap();
    cluster.nodes[follower].resume();
    cluster.nodes[follower].run(&["append", LOG, "y"]).ok();
    assert_eq!(client.tags(LOG, Position(0)).await, Ok(Vec::new()));
}
