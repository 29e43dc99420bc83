//! What each command that cannot be undone would take, as of now, in words for its user.

use std::ops::Range;

use indicatif::HumanBytes;
use quorlog_net::client::groups::{GroupInfo, Start};
use quorlog_net::client::snapshots::ALL;
use quorlog_net::client::timers::TimerState;
use quorlog_net::client::tokens::{Grant, Right};
use quorlog_net::client::{Client, Code, Error, LogInfo, Position, Read, Refusal, Retention};

use super::consent::Losses;
use super::output::{calendar, counted};
use super::when;

pub(super) async fn destroy_log(client: &Client, name: &str) -> Losses {
    let log = client.log(name).await?;
    let (groups, timers) = (client.groups(name).await?, client.timers(name, None).await?);
    let mut losses = vec![
        format!(
            "The log {name:?} will be destroyed, with {} ({}).",
            events(log.tail..log.head),
            HumanBytes(log.bytes)
        ),
        format!(
            "With it go {}, {}, and its snapshots and sessions.",
            counted(groups.len() as u64, "group"),
            counted(timers.pending + timers.parked, "waiting timer")
        ),
    ];
    losses.extend(groups.iter().flat_map(|group| unconsumed(group, log.tail..log.head)));
    // The log may be no edge's, and the caller need not have the right to see the edge.
    if let Some((edge, _)) = name.strip_prefix('/').and_then(|rest| rest.split_once('/'))
        && let Ok((_, topics)) = client.edge(edge).await
        && topics.iter().any(|topic| topic.name == name && !topic.removed)
    {
        losses.push(format!(
            "The edge {edge:?} will take no message for it until the edge has been restarted."
        ));
    }
    Ok(losses)
}

pub(super) async fn archive_log(client: &Client, name: &str) -> Losses {
    let is_news = !client.log(name).await?.archived;
    Ok(Vec::from_iter(
        is_news.then(|| format!("The log {name:?} will be read-only for good. It keeps its events.")),
    ))
}

pub(super) async fn trim_log(client: &Client, name: &str, below: Position) -> Losses {
    let log = client.log(name).await?;
    if below > log.head {
        return refused(Code::OutOfRange, format!("cannot trim to {below}: the log's head is {}", log.head));
    }
    if below <= log.tail {
        return Ok(Vec::new());
    }
    let mut losses = vec![format!(
        "The log {name:?} will lose {}, at positions {} to {}, and keep {}.",
        events(log.tail..below),
        log.tail,
        below.0 - 1,
        events(below..log.head)
    )];
    losses.extend(client.groups(name).await?.iter().flat_map(|group| unconsumed(group, log.tail..below)));
    Ok(losses)
}

pub(super) async fn retain_log(client: &Client, name: &str, retention: Retention) -> Losses {
    let log = client.log(name).await?;
    if retention == Retention::default() {
        return Ok(Vec::new());
    }
    let by_age = match retention.max_age_ms {
        Some(age_ms) => first_younger_than(client, &log, age_ms).await?,
        None => log.tail,
    };
    let excess_bytes = retention.max_bytes.map_or(0, |most| log.bytes.saturating_sub(most));
    let tail = by_age.max(estimate_tail(&log, excess_bytes));
    let mut losses = vec![format!(
        "The log {name:?} will lose {}{} at once, of its {} ({}), and more whenever it is past the limit.",
        if excess_bytes > 0 { "about " } else { "" },
        events(log.tail..tail),
        events(log.tail..log.head),
        HumanBytes(log.bytes),
    )];
    for group in client.groups(name).await? {
        let lost = unconsumed(&group, log.tail..tail);
        if lost.is_empty() && group.lag_events > 0 {
            let lag = counted(group.lag_events, "event");
            losses.push(format!(
                "The group {:?} has not consumed {lag}, and retention will not wait for it.",
                group.name
            ));
        }
        losses.extend(lost);
    }
    Ok(losses)
}

/// Commit times never fall, so a binary search finds it.
async fn first_younger_than(client: &Client, log: &LogInfo, age_ms: u64) -> Result<Position, Error> {
    let (now, mut low, mut high) = (when::now(), log.tail.0, log.head.0);
    while low < high {
        let middle = low.midpoint(high);
        let read =
            Read { from: Some(Position(middle)), limit: Some(1), log_id: log.log_id, ..Read::default() };
        let is_old = match client.read_all(&log.name, read).await {
            Ok(found) => found.events.iter().all(|event| event.committed.after_ms(age_ms) <= now),
            Err(error) if error.code() == Code::Trimmed => true,
            Err(error) => return Err(error),
        };
        if is_old { low = middle + 1 } else { high = middle }
    }
    Ok(Position(low))
}

/// By the mean size of an event, as only a node knows each one's. The newest is never trimmed for size.
fn estimate_tail(log: &LogInfo, excess_bytes: u64) -> Position {
    let count = log.head.0 - log.tail.0;
    let lost = (u128::from(excess_bytes) * u128::from(count)).div_ceil(log.bytes.max(1).into()) as u64;
    Position(log.tail.0 + lost.min(count.saturating_sub(1)))
}

/// What `group` has not done with the events in `lost`. A filter or a lane that is ahead makes it an upper bound.
fn unconsumed(group: &GroupInfo, lost: Range<Position>) -> Vec<String> {
    let GroupInfo { name, next, lag_events, parked, .. } = group;
    let count = lost.end.0.saturating_sub(lost.start.max(*next).0).min(*lag_events);
    let waiting = (count > 0)
        .then(|| format!("The group {name:?} has not consumed up to {count} of the events that go."));
    let parked = (*parked > 0 && !lost.is_empty()).then(|| {
        format!(
            "The group {name:?} has {}, and any that go cannot be replayed.",
            counted(*parked, "parked event")
        )
    });
    waiting.into_iter().chain(parked).collect()
}

pub(super) async fn delete_group(client: &Client, log: &str, name: &str) -> Losses {
    let group = client.group(log, name).await?;
    Ok(vec![format!(
        "The group {name:?} of the log {log:?} will be deleted, with its progress at position {}. It has not consumed {}, and has {} and {}.",
        group.next,
        counted(group.lag_events, "event"),
        counted(group.parked, "parked event"),
        counted(group.members.len() as u64, "member"),
    )])
}

pub(super) async fn reset_group(client: &Client, log: &str, name: &str, to: Start) -> Losses {
    let (info, group) = (client.log(log).await?, client.group(log, name).await?);
    let target = match to {
        Start::Tail => info.tail,
        Start::Head => info.head,
        Start::At(position) => position,
        Start::Time(time) => client.position_at(log, time).await?,
    };
    let next = group.next.max(info.tail);
    let effect = if target >= next {
        format!("skip up to {} that it has not consumed", events(next..target))
    } else {
        format!("get up to {} again", events(target..next))
    };
    Ok(vec![format!(
        "The group {name:?} of the log {log:?} will move from position {} to {target}, and {effect}.",
        group.next
    )])
}

pub(super) async fn delete_snapshots(client: &Client, log: &str, key: &[u8], below: Position) -> Losses {
    let (mut count, mut range) = (0, ALL.start..below);
    loop {
        let page = client.snapshots(log, key, range.clone()).await?;
        let Some(last) = page.last() else { break };
        (count, range.end) = (count + page.len() as u64, last.position);
    }
    let key = String::from_utf8_lossy(key);
    Ok(Vec::from_iter(
        (count > 0)
            .then(|| format!("The key {key:?} of the log {log:?} will lose {}.", counted(count, "snapshot"))),
    ))
}

pub(super) async fn delete_session(client: &Client, log: &str, name: &str) -> Losses {
    let stored = counted(client.session(log, name).await?.events, "event");
    Ok(vec![format!(
        "The session {name:?} of the log {log:?} will be forgotten. It has stored {stored}, which would be stored twice if sent again."
    )])
}

pub(super) async fn cancel_timer(client: &Client, log: &str, token: &str) -> Losses {
    let timer = client.timer(log, token).await?;
    let is_waiting = matches!(timer.state, TimerState::Pending | TimerState::Parked(_));
    let due = calendar(timer.due);
    Ok(Vec::from_iter(is_waiting.then(|| format!("The timer {token:?} of the log {log:?}, due at {due}, will be cancelled, and its event never stored."))))
}

pub(super) async fn delete_subject(client: &Client, subject: &str) -> Losses {
    let versions = counted(client.schema(subject, None).await?.schema.version.into(), "version");
    let mut losses = vec![format!("The subject {subject:?} will be deleted, with {versions}.")];
    for edge in client.edges().await? {
        let (_, topics) = client.edge(&edge.name).await?;
        let count =
            topics.iter().filter(|topic| !topic.removed && topic.subject.as_deref() == Some(subject)).count();
        losses.extend((count > 0).then(|| format!("The edge {:?} will take no message for {} until the subject is back and the edge has been restarted.", edge.name, counted(count as u64, "topic"))));
    }
    Ok(losses)
}

pub(super) async fn reset_edge(client: &Client, edge: &str, topic: Option<&str>) -> Losses {
    let (_, topics) = client.edge(edge).await?;
    let count = topics.iter().filter(|each| topic.is_none_or(|topic| each.name == topic)).count();
    let topics = counted(count as u64, "topic");
    Ok(vec![format!(
        "The offsets of the edge {edge:?} in {topics} will be forgotten, so what it sends again will be stored twice."
    )])
}

pub(super) async fn delete_edge(client: &Client, edge: &str) -> Losses {
    let mut losses = reset_edge(client, edge, None).await?;
    losses.push("Its registration will be deleted, so what it sends is refused until it has been restarted. Its logs stay.".into());
    Ok(losses)
}

/// Whether these grants allow making and revoking tokens.
fn administers(grants: &[Grant]) -> bool {
    grants.iter().any(|grant| grant.right == Right::Admin && grant.covers_log(""))
}

/// `anonymous` has no token. If it may list the tokens, the server lets everyone in, and a first one ends that.
pub(super) async fn create_token(anonymous: &Client, grants: &[Grant]) -> Losses {
    let locks_out = !administers(grants)
        && match anonymous.tokens().await {
            Ok(tokens) => tokens.is_empty(),
            Err(error) if error.code() == Code::Unauthenticated => false,
            Err(error) => return Err(error),
        };
    let loss = "This is the cluster's first token, so every call will need one, and this one cannot make others. Nobody \
                can then manage the cluster until a node is restarted with --root-token. To avoid that, first create a \
                token with --admin ''.";
    Ok(Vec::from_iter(locks_out.then(|| loss.to_owned())))
}

pub(super) async fn revoke_token(client: &Client, name: &str) -> Losses {
    let (named, others): (Vec<_>, Vec<_>) =
        client.tokens().await?.into_iter().partition(|token| token.name == name);
    let Some(token) = named.first() else {
        return refused(Code::NotFound, format!("there is no token named {name:?}"));
    };
    let mut losses = vec![format!(
        "The token {name:?} will be revoked, and its streams ended. Its secret cannot be used again."
    )];
    if others.is_empty() {
        losses.push(
            "It is the last token, so a node that has never had a root token will let everyone in.".into(),
        );
    } else if administers(&token.grants) && !others.iter().any(|other| administers(&other.grants)) {
        losses.push("No other token can manage the cluster, so only a root token will.".into());
    }
    Ok(losses)
}

pub(super) async fn remove_member(client: &Client, name: &str) -> Losses {
    let (named, others): (Vec<_>, Vec<_>) =
        client.cluster_status().await?.members.into_iter().partition(|member| member.name == name);
    if named.is_empty() {
        return refused(Code::NotFound, format!("there is no member named {name:?}"));
    }
    let left = counted(others.len() as u64, "member");
    Ok(vec![format!(
        "The member {name:?} will be removed, which leaves {left}. It can return only with an empty data directory."
    )])
}

fn events(positions: Range<Position>) -> String {
    counted(positions.end.0.saturating_sub(positions.start.0), "event")
}

/// What the command itself would be told.
fn refused(code: Code, message: String) -> Losses {
    Err(Error::Refused(Refusal { code, message, position: None }))
}
