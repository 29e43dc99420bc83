//! Ensign's topics on real disks. Stock clients and failover are in `tests/clients/ensign`.

use std::fs;
use std::path::Path;
use std::process::Command;

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::topic_mod::Operation;
use quorlog_proto::ensign::*;
use quorlog_tests::{Node, Process, wait_for};
use tonic::transport::Channel;

use crate::quorlog;

#[derive(Clone)]
struct Ensign(EnsignClient<Channel>);

impl Ensign {
    fn of(node: &Node) -> Self {
        Self(EnsignClient::new(node.channel()))
    }

    async fn create(mut self, name: String) -> Topic {
        self.0.create_topic(Topic { name, ..Topic::default() }).await.unwrap().into_inner()
    }

    async fn delete(mut self, name: &str, operation: Operation) -> i32 {
        let change = TopicMod { id: name.into(), operation: operation.into() };
        self.0.delete_topic(change).await.unwrap().into_inner().state
    }

    /// Publishes `data` to each topic, and expects an ack for each.
    async fn publish(mut self, topics: &[Topic], data: &str) {
        let event = Event { data: data.to_owned().into(), ..Event::default() }.encode_to_vec();
        let mut requests = vec![publisher_request::Embed::OpenStream(OpenStream::default())];
        requests.extend(topics.iter().map(|topic| {
            let (topic_id, event) = (topic.id.clone(), event.clone().into());
            publisher_request::Embed::Event(EventWrapper { topic_id, event, ..EventWrapper::default() })
        }));
        let requests = stream::iter(requests).map(|embed| PublisherRequest { embed: Some(embed) });
        let replies: Vec<_> =
            self.0.publish(requests).await.unwrap().into_inner().try_collect().await.unwrap();
        let Some(publisher_reply::Embed::CloseStream(counts)) = replies.last().unwrap().embed else {
            panic!("the stream ended with no counts");
        };
        assert_eq!((counts.acks, counts.nacks), (topics.len() as u64, 0));
    }

    /// The offset and the data of each event of `topic`.
    async fn read(mut self, topic: &Topic) -> Vec<(u64, String)> {
        let query = Query { query: format!("SELECT * FROM {}", topic.name), ..Query::default() };
        let wrappers = self.0.en_sql(query).await.unwrap().into_inner().map_ok(|wrapper| {
            assert_eq!(wrapper.topic_id, topic.id);
            (wrapper.offset, String::from_utf8(Event::decode(wrapper.event).unwrap().data.into()).unwrap())
        });
        wrappers.try_collect().await.unwrap()
    }
}

/// How many segments there are under `folder`.
fn segments(folder: &Path) -> usize {
    let count = |entry: fs::DirEntry| match entry.path().is_dir() {
        true => segments(&entry.path()),
        false => entry.file_name().to_string_lossy().starts_with("segment-").into(),
    };
    fs::read_dir(folder).unwrap().flatten().map(count).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn destroying_a_topic_removes_its_files_on_every_node_and_the_name_starts_again_at_0() {
    let cluster = quorlog().cluster(3, &["--checkpoint-bytes", "64KiB"]);
    let ensign = || Ensign::of(&cluster.nodes[0]);
    let old = ensign().create("t".into()).await;
    ensign().publish(&vec![old.clone(); 200], &"x".repeat(1000)).await;
    for node in &cluster.nodes {
        wait_for("a checkpoint", || (segments(&node.data_dir()) > 0).then_some(()));
    }

    ensign().delete("t", Operation::Destroy).await;
    for node in &cluster.nodes {
        wait_for("the segments to go", || (segments(&node.data_dir()) == 0).then_some(()));
    }
    let new = ensign().create("t".into()).await;
    assert_ne!(new.id, old.id);
    ensign().publish(std::slice::from_ref(&new), "new").await;
    for node in &cluster.nodes {
        assert_eq!(Ensign::of(node).read(&new).await, [(0, "new".into())]);
    }
}

/// `TOPICS=10000 OPEN_FILES=1024` is the full size.
#[tokio::test(flavor = "multi_thread")]
async fn there_can_be_many_more_topics_than_open_files() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse::<usize>().unwrap());
    let (count, open_files) = (setting("TOPICS", 200), setting("OPEN_FILES", 96));
    let mut node = Node::new(&quorlog(), "n1");
    node.flags = vec!["--checkpoint-bytes".into(), (count * 500).to_string()];
    let start = || {
        let serve = node.serve_command();
        let mut limited = Command::new("sh");
        limited.env_clear().args(["-c", &format!("ulimit -n {open_files} && exec \"$@\""), "sh"]);
        let process = Process::spawn(limited.arg(serve.get_program()).args(serve.get_args()));
        wait_for("the node to be ready", || node.get("/readyz").filter(|(status, _)| *status == 200));
        (process, Ensign::of(&node))
    };

    let (process, ensign) = start();
    let created = stream::iter(0..count).map(|number| ensign.clone().create(format!("t{number}")));
    let topics: Vec<_> = created.buffered(64).collect().await;
    ensign.clone().publish(&topics, "before").await;
    // A destroy is followed by a checkpoint, which gives only some topics a file of their own.
    ensign.clone().create("spare".into()).await;
    ensign.delete("spare", Operation::Destroy).await;
    let applied = node.status()["applied_index"].as_u64().unwrap();
    wait_for("a checkpoint", || node.status()["checkpoint_index"].as_u64().filter(|index| *index >= applied));
    assert!((1..count / 2).contains(&segments(&node.data_dir())));
    drop(process);

    let (_process, mut ensign) = start();
    ensign.clone().publish(&topics, "after").await;
    let reads = stream::iter(&topics).map(|topic| ensign.clone().read(topic)).buffered(64);
    assert!(reads.all(async |events| events == [(0, "before".into()), (1, "after".into())]).await);
    let info = ensign.0.info(InfoRequest::default()).await.unwrap().into_inner();
    assert_eq!((info.num_topics, info.events, info.topics.len()), (count as u64, 2 * count as u64, count));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_revision_chooses_the_states_of_a_deleted_topic_and_the_form_of_the_projects_id() {
    for (flags, states, id_bytes) in [(&[][..], [2, 3], 16), (&["--ensign-revision", "2023-05"], [1, 2], 26)]
    {
        let cluster = quorlog().cluster(1, flags);
        let ensign = || Ensign::of(&cluster.nodes[0]);
        ensign().create("t".into()).await;
        assert_eq!(
            [ensign().delete("t", Operation::Archive).await, ensign().delete("t", Operation::Destroy).await],
            states
        );
        assert_eq!(
            ensign().0.info(InfoRequest::default()).await.unwrap().into_inner().project_id.len(),
            id_bytes
        );
    }
    quorlog().run(&["serve", "--ensign-revision", "2024"]).fails(2, &["latest and 2023-05"]);
}
