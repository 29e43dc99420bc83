//! A topic's whole life through the door: every field, each way to name it, and what must be refused.

use futures::future::try_join_all;
use quorlog_core::dedup::{self, Policy};
use quorlog_proto::ensign::deduplication::{OffsetPosition, Strategy};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::topic_mod::Operation;
use quorlog_proto::ensign::{
    Deduplication, HealthCheck, InfoRequest, PageInfo, ShardingStrategy, Topic, TopicMod, TopicName,
    TopicPolicy, TopicState, TopicStatus, service_state,
};
use tonic::Code;

use super::shapes::{instant, retrieve, ulid};
use crate::Dice;
use crate::machine::CLIENT_PORT;
use crate::workload::Log;
use crate::workload::stack::retried::trial::{Trial, Tried, refused, same, served, spoiled};

/// A name and its hash, from Ensign's own tests.
const HASHED: (&str, &str) = ("mock1", "lVEWQE8IkIM1MokVF0V1mw");

fn draw_policy(dice: &Dice) -> (Deduplication, Policy) {
    let (names, none) = (|| vec!["a".to_owned(), "b".to_owned()], Vec::new);
    let set = || names().into_iter().collect();
    let (strategy, keys, fields, policy) = dice.pick(&[
        (Strategy::None, none(), none(), Policy::Off),
        (Strategy::Strict, none(), none(), Policy::Whole),
        (Strategy::Datagram, none(), none(), Policy::Payload),
        (Strategy::KeyGrouped, names(), none(), Policy::PayloadAndKeys(set())),
        (Strategy::UniqueKey, names(), none(), Policy::Keys(set())),
        (Strategy::UniqueField, none(), names(), Policy::Fields(set())),
    ]);
    let (strategy, offset) = (strategy.into(), OffsetPosition::OffsetEarliest.into());
    (Deduplication { strategy, offset, keys, fields, overwrite_duplicate: false }, policy)
}

pub async fn script(trial: &Trial) -> Tried {
    let (dice, mut stub) = (&trial.dice, EnsignClient::new(trial.link()));
    let (name, (given, policy)) = (format!("{}.Z_1", trial.name), draw_policy(dice));
    let project_id = vec![1; dice.pick(&[0, 16])].into();
    let request =
        Topic { name: name.clone(), project_id, deduplication: Some(given.clone()), ..Topic::default() };
    let topic = served(trial.one(stub.create_topic(request.clone())).await?)?;
    let (id, log) = (ulid(&topic.id), trial.client.create_log(&name).await);
    check_topic(trial, &log, &topic, given, policy, TopicState::Ready).await?;
    try_join_all((0..2).map(|_| check_refusal(trial, &request, &id))).await?;

    let (given, policy) = draw_policy(dice);
    let status = |state: TopicState| Ok(TopicStatus { id: id.clone(), state: state.into() });
    let sharding_strategy = dice.pick(&[ShardingStrategy::Unknown, ShardingStrategy::NoSharding]).into();
    let change = TopicPolicy {
        id: dice.pick(&[&id, &name]).clone(),
        deduplication_policy: Some(given.clone()),
        sharding_strategy,
    };
    same(&change, trial.one(stub.set_topic_policy(change.clone())).await?, status(TopicState::Ready))?;
    let state = dice.pick(&[TopicState::Ready, TopicState::Readonly]);
    let delete =
        |operation: Operation| TopicMod { id: dice.pick(&[&id, &name]).clone(), operation: operation.into() };
    if state == TopicState::Readonly {
        same("ARCHIVE", trial.one(stub.delete_topic(delete(Operation::Archive))).await?, status(state))?;
    }
    let change = TopicPolicy {
        id: id.clone(),
        deduplication_policy: None,
        sharding_strategy: ShardingStrategy::NoSharding.into(),
    };
    same(&change, trial.one(stub.set_topic_policy(change.clone())).await?, status(state))?;
    let changed = served(
        trial
            .one(stub.retrieve_topic(Topic { id: topic.id.clone(), name: "other".into(), ..<_>::default() }))
            .await?,
    )?;
    check_topic(trial, &log, &changed, given, policy, state).await?;
    check_names(trial, &changed).await?;

    same(
        "DESTROY",
        trial.one(stub.delete_topic(delete(Operation::Destroy))).await?,
        status(TopicState::Deleting),
    )?;
    let again = served(trial.one(stub.create_topic(request)).await?)?;
    same("the id of a topic that is made again", again.id == topic.id, false)?;
    same("the id of a destroyed topic", retrieve(trial, &id).await?, refused(Code::NotFound))?;
    match served(trial.one(stub.status(HealthCheck::default())).await?)?.status() {
        service_state::Status::Healthy => Ok(()),
        status => Err(spoiled(format!("the node is {status:?}"))),
    }
}

async fn check_topic(
    trial: &Trial,
    log: &Log,
    found: &Topic,
    given: Deduplication,
    policy: Policy,
    state: TopicState,
) -> Tried {
    let look = |view| {
        Ok((quorlog_core::logs::lookup(&view, &log.target())?, dedup::active_policy(&view, log.uid.log)?))
    };
    let (info, active) = trial.look(look).await?;
    same("the policy", active.policy, policy)?;
    let created = info.map(|info| info.created);
    let expected = Topic {
        name: log.name.clone(),
        readonly: state == TopicState::Readonly,
        offset: 0,
        shards: 1,
        status: state.into(),
        deduplication: Some(given),
        types: Vec::new(),
        created: created.and_then(instant),
        modified: active.changed.or(created).and_then(instant),
        ..found.clone()
    };
    same("a topic", (found, found.id.len(), found.project_id.len()), (&expected, 16, 16))?;
    let (node, mut nodes) = (trial.nodes[0], found.placements.iter().flat_map(|it| &it.nodes));
    let placed = nodes.find(|it| it.id == node.to_string()).map(|it| (it.hostname.clone(), it.url.clone()));
    same("a topic's nodes", placed, Some((node.to_string(), format!("{node}:{CLIENT_PORT}"))))
}

async fn check_refusal(trial: &Trial, created: &Topic, id: &str) -> Tried {
    let (dice, mut stub, choice) = (&trial.dice, EnsignClient::new(trial.link()), trial.dice.roll(..12));
    let (mut topic, mut policy) = (created.clone(), TopicPolicy { id: id.into(), ..TopicPolicy::default() });
    let dedup = |strategy: Strategy, keys: usize, fields: usize| {
        let (keys, fields) = (vec!["a".into(); keys], vec!["a".into(); fields]);
        Some(Deduplication { strategy: strategy.into(), keys, fields, ..<_>::default() })
    };
    match choice {
        1 | 2 => topic.name = dice.pick(&["1topic", "_topic", "a/b", "aé"]).into(),
        3 => topic.project_id = vec![1; 15].into(),
        5 => {
            policy.deduplication_policy =
                dice.pick(&[dedup(Strategy::Datagram, 1, 0), dedup(Strategy::UniqueField, 1, 1)])
        }
        6 => {
            policy.deduplication_policy =
                dice.pick(&[dedup(Strategy::Strict, 0, 1), dedup(Strategy::UniqueKey, 1, 1)])
        }
        7 => policy.sharding_strategy = dice.roll(2..6) as i32,
        _ => {}
    }
    let found = match choice {
        0..4 => trial.one(stub.create_topic(topic)).await?.map(drop),
        4..8 => trial.one(stub.set_topic_policy(policy)).await?.map(drop),
        8 => trial.one(stub.delete_topic(TopicMod { id: id.into(), operation: 0 })).await?.map(drop),
        9 => trial
            .one(stub.list_topics(PageInfo { page_size: 0, next_page_token: "AAAAAGFi".into() }))
            .await?
            .map(drop),
        10 => trial.one(stub.info(InfoRequest { topics: vec![id.to_owned().into()] })).await?.map(drop),
        _ => retrieve(trial, "").await?.map(drop),
    };
    let code = match choice {
        0 => Code::AlreadyExists,
        7 => Code::Unimplemented,
        _ => Code::InvalidArgument,
    };
    same(("a bad request", choice), found, refused(code))
}

/// Other workloads' topics come and go meanwhile, so a listing is held only to its order and the size of its pages.
async fn check_names(trial: &Trial, topic: &Topic) -> Tried {
    let (dice, mut stub, id) = (&trial.dice, EnsignClient::new(trial.link()), ulid(&topic.id));
    trial.client.create_log(HASHED.0).await;
    same("a hashed name", retrieve(trial, HASHED.1).await?.map(|it| it.name), Ok(HASHED.0.into()))?;
    let (mut page, mut listed) =
        (PageInfo { page_size: dice.roll(3..9) as u32, ..<_>::default() }, Vec::new());
    loop {
        let found = served(trial.one(stub.topic_names(page.clone())).await?)?;
        let (count, is_last) = (found.topic_names.len() as u32, found.next_page_token.is_empty());
        same("the size of a page", count, if is_last { count.min(page.page_size) } else { page.page_size })?;
        listed.extend(found.topic_names);
        page.next_page_token = found.next_page_token;
        if is_last {
            break;
        }
    }
    listed.retain(|it| it.topic_id == id || it.name == HASHED.1);
    same(
        "TopicNames",
        Vec::from_iter(listed.iter().map(|it| (it.topic_id == id, it.project_id.clone()))),
        [true, false].map(|own| (own, ulid(&topic.project_id))).into(),
    )?;

    let own = [&*topic.name, &id, &listed[0].name];
    let found = retrieve(trial, dice.pick(&own)).await?;
    same("a topic by any name", found.map(|it| it.id), Ok(topic.id.clone()))?;
    let (topic_id, name) =
        (dice.pick(&["", &id, &id]), dice.pick(&[own[0], own[1], own[2], HASHED.0, HASHED.1, "none"]));
    let exists = name != "none" && (topic_id.is_empty() || own.contains(&name));
    let asked = TopicName { topic_id: topic_id.into(), name: name.into(), ..TopicName::default() };
    same(&asked, trial.one(stub.topic_exists(asked.clone())).await?.map(|it| it.exists), Ok(exists))
}
