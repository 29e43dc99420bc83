//! Making, listing, archiving and destroying topics.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;
use quorlog_core::dedup::{self, CreateDedupLog};
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::fault::Fault;
use quorlog_core::logs::{self, ArchiveLog, CreateLog, DestroyLog, LogInfo};
use quorlog_core::membership;
use quorlog_core::read::View;
use quorlog_proto::ensign::topic_mod::Operation;
use quorlog_proto::ensign::{
    Node, PageInfo, Placement, ShardingStrategy, Topic, TopicExistsInfo, TopicMod, TopicName, TopicNamesPage,
    TopicState, TopicStatus, TopicsPage,
};

use super::{LIST_BYTES, catalog, event, ids, policy, time};
use crate::server::call::Call;
use crate::server::doors::EnsignRevision;

const USUAL_PAGE_TOPICS: usize = 100;
const MOST_PAGE_TOPICS: usize = 10_000;

pub(super) async fn create(call: &Call, topic: Topic) -> Result<Topic, Failure> {
    check_name(&topic.name)?;
    if ![0, 16].contains(&topic.project_id.len()) {
        return Reason::Invalid.refuse("a project_id has 16 bytes; it can be left out");
    }
    let log = match policy::policy(topic.deduplication)? {
        Some(policy) => call.write(CreateDedupLog { name: topic.name, policy }).await?,
        None => call.write(CreateLog { name: topic.name }).await?,
    };
    Ok(describe(&call.view_after_write()?, log)?)
}

fn check_name(name: &str) -> Result<(), Refusal> {
    logs::check_name("topic", name)?;
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || ".-_".contains(letter);
    if !name.starts_with(|first: char| first.is_ascii_alphabetic()) || !name.chars().all(is_allowed) {
        return Reason::Invalid.refuse(format!(
            "{name:?} is no topic name: one starts with a letter, and goes on with letters, digits, '.', '-' and '_'"
        ));
    }
    Ok(())
}

pub(super) async fn retrieve(call: &Call, topic: Topic) -> Result<Topic, Failure> {
    let reference = if topic.id.is_empty() { topic.name.into() } else { topic.id };
    catalog::read(call, move |catalog| Ok(describe(&catalog.view, catalog.resolve(&reference)?)?)).await
}

pub(super) async fn exists(call: &Call, asked: TopicName) -> Result<TopicExistsInfo, Failure> {
    let TopicName { topic_id, name, .. } = asked;
    let log = catalog::find(call, if topic_id.is_empty() { name.clone() } else { topic_id.clone() }).await;
    let exists = catalog::optional(log)?.is_some_and(|log| name.is_empty() || catalog::is_named(&log, &name));
    let terms = [("name", name), ("id", topic_id)].into_iter().filter(|(_, given)| !given.is_empty());
    let terms: Vec<_> = terms.map(|(what, given)| format!("{what}={given:?}")).collect();
    Ok(TopicExistsInfo { query: terms.join(" and "), exists })
}

pub(super) async fn delete(
    call: &Call,
    change: TopicMod,
    revision: EnsignRevision,
) -> Result<TopicStatus, Failure> {
    let state = match change.operation() {
        Operation::Archive => TopicState::Readonly,
        Operation::Destroy => TopicState::Deleting,
        Operation::Noop => return Reason::Invalid.refuse("the operation must be ARCHIVE or DESTROY"),
    };
    let log = catalog::find(call, change.id).await?;
    match state {
        TopicState::Readonly => drop(call.write(ArchiveLog { log: catalog::exactly(&log) }).await?),
        _ => call.write(DestroyLog { log: catalog::exactly(&log) }).await?,
    }
    let state = match revision {
        EnsignRevision::Latest => state.into(),
        // It had no READY before these two.
        EnsignRevision::May2023 => i32::from(state) - 1,
    };
    Ok(TopicStatus { id: ids::topic_id(&log).to_string(), state })
}

pub(super) async fn list(call: &Call, request: PageInfo) -> Result<TopicsPage, Failure> {
    let (topics, next_page_token) = page(call, request, describe).await?;
    Ok(TopicsPage { topics, next_page_token })
}

pub(super) async fn names(call: &Call, request: PageInfo) -> Result<TopicNamesPage, Failure> {
    let name = |_: &View, log: LogInfo| {
        Ok(TopicName {
            topic_id: ids::topic_id(&log).to_string(),
            project_id: ids::project_id(log.uid.cluster).to_string(),
            name: ids::hashed_name(&log.name),
        })
    };
    let (topic_names, next_page_token) = page(call, request, name).await?;
    Ok(TopicNamesPage { topic_names, next_page_token })
}

/// An entry for each log of a page, in order of name, and the token of the next page if there is one.
async fn page<T: Message + 'static>(
    call: &Call,
    request: PageInfo,
    entry: fn(&View, LogInfo) -> Result<T, Fault>,
) -> Result<(Vec<T>, String), Failure> {
    let mut last = name_in_token(&request.next_page_token)?;
    let most = match request.page_size {
        0 => call.local().host().size(USUAL_PAGE_TOPICS),
        asked => MOST_PAGE_TOPICS.min(asked as usize),
    };
    catalog::read(call, move |catalog| {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for log in catalog.logs_after(last.clone()) {
            let log = log?;
            if entries.len() == most || bytes > LIST_BYTES {
                return Ok((entries, token_after(&last)));
            }
            last.clone_from(&log.name);
            let entry = entry(&catalog.view, log)?;
            bytes += entry.encoded_len();
            entries.push(entry);
        }
        Ok((entries, String::new()))
    })
    .await
}

/// The name has a checksum before it, or nearly any text would pass for a token.
fn token_after(name: &str) -> String {
    BASE64_URL_SAFE_NO_PAD
        .encode([&crc_fast::crc32_iscsi(name.as_bytes()).to_be_bytes(), name.as_bytes()].concat())
}

fn name_in_token(token: &str) -> Result<String, Refusal> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
    let name = String::from_utf8_lossy(bytes.get(size_of::<u32>()..).unwrap_or_default());
    if !token.is_empty() && token != token_after(&name) {
        return Reason::Invalid
            .refuse("the page token is not one that was given out; start again without it");
    }
    Ok(name.into_owned())
}

pub(super) fn state(log: &LogInfo) -> TopicState {
    if log.archived { TopicState::Readonly } else { TopicState::Ready }
}

fn describe(view: &View, log: LogInfo) -> Result<Topic, Fault> {
    let standing = dedup::active_policy(view, log.uid.log)?;
    let tallies = dedup::tallies(view, log.uid.log)?.into_iter();
    let mut types: Vec<_> =
        tallies.map(|((kind, version, _), _)| event::event_type(kind, &version)).collect();
    types.dedup();
    Ok(Topic {
        id: ids::bytes(ids::topic_id(&log)),
        project_id: ids::bytes(ids::project_id(log.uid.cluster)),
        readonly: log.archived,
        offset: log.head.0,
        shards: 1,
        status: state(&log).into(),
        placements: vec![placement(view)?],
        types,
        created: Some(time::instant(log.created)),
        modified: Some(time::instant(standing.changed.unwrap_or(log.created))),
        deduplication: Some(policy::deduplication(standing.policy)),
        name: log.name,
    })
}

/// Every node has every topic.
fn placement(view: &View) -> Result<Placement, Fault> {
    let nodes = membership::current(view)?.members.into_iter().map(|member| Node {
        id: member.peer.name,
        hostname: member.client_address.rsplit_once(':').map(|(host, _)| host.to_owned()).unwrap_or_default(),
        url: member.client_address,
        ..Node::default()
    });
    Ok(Placement {
        sharding: ShardingStrategy::NoSharding.into(),
        nodes: nodes.collect(),
        ..Placement::default()
    })
}
