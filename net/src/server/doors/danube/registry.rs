//! Registration and heartbeats, by which an edge learns its topics' schemas.

use std::time::Duration;

use prost::Message;
use quorlog_core::edges::{self, Admission, Declaration, RegisterEdge, Registered, Topic};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::fault::Fault;
use quorlog_core::node::Health;
use quorlog_core::read::View;
use quorlog_core::schemas;
use quorlog_core::tokens::Need;
use quorlog_proto::danube::edge::{
    EdgeChange, EdgeChangeType, EdgeHeartbeatRequest, EdgeHeartbeatResponse, RegisterEdgeRequest,
    RegisterEdgeResponse, ResolvedSchema, TopicRegistrationResult,
};

use crate::server::call::Call;

/// A stock edge registers once, with no deadline, and exits if that fails. So the door tries for this long.
const REGISTER_PATIENCE_MS: u64 = 60_000;
const REGISTER_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn register(
    call: &Call,
    request: RegisterEdgeRequest,
) -> Result<RegisterEdgeResponse, Failure> {
    let declared = request.topics.into_iter().map(|topic| Declaration {
        topic: topic.topic_name,
        subject: topic.schema_subject.filter(|subject| !subject.is_empty()),
    });
    let declared: Vec<_> = declared.collect();
    let command = RegisterEdge { edge: request.edge_name, topics: declared.clone() };
    let Registered { version, topics } = insist(call, command).await?;

    // Schemas in this view may be newer than `version`, and then the next heartbeat repeats them.
    let view = call.view_after_write()?;
    let results =
        move || declared.into_iter().zip(topics).map(|(topic, end)| result(&view, topic, end)).collect();
    let results: Result<_, Fault> = call.local().blocking(results).await;
    Ok(RegisterEdgeResponse {
        success: true,
        message: "registered".into(),
        config_version: version,
        topics: results?,
    })
}

/// Registers, which is safe to repeat, waiting out the loss of a leader.
async fn insist(call: &Call, command: RegisterEdge) -> Result<Registered, Failure> {
    let (local, host) = (call.local(), call.local().host());
    let last_try = host.uptime().after_ms(REGISTER_PATIENCE_MS);
    let mut doubt = None;
    loop {
        let failure = match call.write(command.clone()).await {
            Err(unknown @ Failure::Unknown(_)) => doubt.insert(unknown).clone(),
            Err(failure) if failure.reason() == Some(Reason::Unavailable) => failure,
            result => return result,
        };
        tokio::time::sleep(REGISTER_PAUSE).await;
        if host.uptime() >= last_try.min(call.deadline()) || local.health() == Health::Stopping {
            return Err(doubt.unwrap_or(failure));
        }
    }
}

fn result(
    view: &View,
    declared: Declaration,
    admission: Admission,
) -> Result<TopicRegistrationResult, Fault> {
    let result = TopicRegistrationResult { topic_name: declared.topic, ..Default::default() };
    if let Some(error) = admission.refusal() {
        return Ok(TopicRegistrationResult { error: error.into(), ..result });
    }
    let topic_created = admission == Admission::Created;
    let schema = resolve(view, declared.subject.as_deref())?;
    let error = match (declared.subject, &schema) {
        (Some(subject), None) => {
            format!("there is no subject named {subject:?}; a heartbeat brings it once it is added")
        }
        _ => String::new(),
    };
    Ok(TopicRegistrationResult { topic_created, schema_resolved: error.is_empty(), schema, error, ..result })
}

pub(super) async fn heartbeat(
    call: &Call,
    request: EdgeHeartbeatRequest,
) -> Result<EdgeHeartbeatResponse, Failure> {
    let view = call.read_for(Need::any_on(edges::prefix(&request.edge_name))).await?;
    let compare = move || {
        let (config_version, topics) = edges::changes(&view, &request.edge_name, request.config_version)?;
        let changes = topics.into_iter().map(|(name, topic)| change(&view, name, topic));
        Ok(EdgeHeartbeatResponse {
            changed: config_version != request.config_version,
            config_version,
            changes: changes.collect::<Result<_, _>>()?,
        })
    };
    call.local().fetch(compare, Message::encoded_len).await
}

fn change(view: &View, topic_name: String, topic: Topic) -> Result<EdgeChange, Fault> {
    let schema = resolve(view, topic.subject.as_deref().filter(|_| !topic.removed))?;
    let (kind, detail) = match (&schema, topic.subject) {
        _ if topic.removed => (EdgeChangeType::TopicRemoved, "the topic has been destroyed".into()),
        (Some(ResolvedSchema { subject, schema_version, .. }), _) => {
            (EdgeChangeType::SchemaUpdated, format!("the subject {subject:?} is at version {schema_version}"))
        }
        (None, Some(subject)) => {
            (EdgeChangeType::SchemaRemoved, format!("there is no subject named {subject:?}"))
        }
        (None, None) => {
            (EdgeChangeType::SchemaRemoved, "the topic has been registered with no subject".into())
        }
    };
    Ok(EdgeChange { topic_name, change_type: kind.into(), schema, detail })
}

fn resolve(view: &View, subject: Option<&str>) -> Result<Option<ResolvedSchema>, Fault> {
    let latest = subject.map_or(Ok(None), |subject| schemas::latest(view, subject))?;
    Ok(latest.map(|latest| ResolvedSchema {
        subject: latest.subject,
        schema_id: latest.id,
        schema_version: latest.version,
        schema_type: latest.kind.to_string(),
        schema_definition: latest.text.into(),
        fingerprint: latest.fingerprint.to_string(),
        compatibility_mode: latest.mode.to_string(),
    }))
}
