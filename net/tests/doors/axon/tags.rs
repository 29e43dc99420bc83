//! Changing the tags of stored events.

use quorlog_proto::axon::dcb::{AddTagsRequest, GetTagsRequest, RemoveTagsRequest, Tag};
use tonic::{Code, Status};

use super::{Store, about, append, events, outline, source, tag, unless};
use crate::harness::TestServer;

async fn add(store: &mut Store, sequence: i64, courses: &[&'static str]) -> Result<(), Status> {
    let tag = courses.iter().copied().map(tag).collect();
    store.add_tags(AddTagsRequest { sequence, tag }).await.map(drop)
}

async fn remove(store: &mut Store, sequence: i64, courses: &[&'static str]) -> Result<(), Status> {
    let tag = courses.iter().copied().map(tag).collect();
    store.remove_tags(RemoveTagsRequest { sequence, tag }).await.map(drop)
}

async fn get(store: &mut Store, sequence: i64) -> Result<Vec<Tag>, Status> {
    Ok(store.get_tags(GetTagsRequest { sequence }).await?.into_inner().tag)
}

#[tokio::test]
async fn tags_are_a_set_in_the_order_of_adding_and_repeats_succeed() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    append(store, vec![events(&["m"])]).await.unwrap();
    for _ in 0..2 {
        add(store, 0, &["z", "m", "a", "z"]).await.unwrap();
        assert_eq!(get(store, 0).await.unwrap(), ["m", "z", "a"].map(tag));
    }
    for _ in 0..2 {
        remove(store, 0, &["z", "absent"]).await.unwrap();
        assert_eq!(get(store, 0).await.unwrap(), ["m", "a"].map(tag));
    }
}

#[tokio::test]
async fn reads_and_conditions_on_any_node_see_the_current_tags() {
    let servers = TestServer::cluster(3).await;
    let [one, other] = &mut [0, 1].map(|node| Store::new(servers[node].channel()));
    append(one, vec![events(&["old"])]).await.unwrap();
    add(one, 0, &["new"]).await.unwrap();
    remove(one, 0, &["old"]).await.unwrap();
    assert_eq!(get(other, 0).await.unwrap(), [tag("new")]);
    assert_eq!(outline(&source(other, 0, about("new")).await.unwrap()), (vec![0], 1));
    assert_eq!(outline(&source(other, 0, about("old")).await.unwrap()), (vec![], 1));
    let conflict = append(other, vec![unless(about("new"), 0), events(&["x"])]).await.unwrap_err();
    assert_eq!(conflict.code(), Code::Cancelled);
    append(other, vec![unless(about("old"), 0), events(&["x"])]).await.unwrap();
}

#[tokio::test]
async fn an_unknown_sequence_is_out_of_range() {
    let server = TestServer::start().await;
    let store = &mut Store::new(server.channel());
    assert_eq!(get(store, 0).await.unwrap_err().code(), Code::OutOfRange);
    append(store, vec![events(&["a"])]).await.unwrap();
    for sequence in [i64::MIN, -1, 1, i64::MAX] {
        assert_eq!(add(store, sequence, &["b"]).await.unwrap_err().code(), Code::OutOfRange);
        assert_eq!(remove(store, sequence, &["a"]).await.unwrap_err().code(), Code::OutOfRange);
        assert_eq!(get(store, sequence).await.unwrap_err().code(), Code::OutOfRange);
    }
}
