//! Registration and heartbeats, by which an edge learns its topics' schemas.

use prost::Message;
use quorlog_core::edges::{self, Admission, Declaration, RegisterEdge, Registered, Topic};
use quorlog_core::failure::Failure;
use quorlog_core::fault::Fault;
use quorlog_core::logs::NAME_BYTES;
use quorlog_core::read::View;
use quorlog_core::schemas;
use quorlog_core::tokens::Need;
use quorlog_proto::danube::edge::{
    EdgeChange, EdgeChangeType, EdgeHeartbeatRequest, EdgeHeartbeatResponse, RegisterEdgeRequest,
    RegisterEdgeResponse, ResolvedSchema, TopicRegistrationResult,
};

use crate::server::call::Call;

/// A stock edge registers once, with no deadline. If that fails it runs on and takes no message, so this waits for a quorum.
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
    let Registered { version, topics } = call.insist(|| call.write(command.clone())).await?;

    // Schemas in this view may be newer than `version`, and then the next heartbeat repeats them.
    let view = call.view_after_write()?;
    let results =
        move || declared.into_iter().zip(topics).map(|(topic, end)| result(&view, topic, end)).collect();
    let results: Result<Vec<_>, Fault> = call.local().blocking(results).await;
    let topics = results?;
    let mut unready = topics.iter().filter(|topic| !topic.error.is_empty());
    if let Some(TopicRegistrationResult { topic_name, error, .. }) = unready.next() {
        let topic = &topic_name[..topic_name.floor_char_boundary(NAME_BYTES)];
        tracing::warn!(edge = ?command.edge, ?topic, ?error, other_topics = unready.count(), "an edge will take no message for a topic until it registers again");
    }
    Ok(RegisterEdgeResponse { success: true, message: "registered".into(), config_version: version, topics })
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
        (Some(subject), None) => missing(&subject),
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
        _ if topic.removed => (
            EdgeChangeType::TopicRemoved,
            "the topic has been destroyed; restart the edge to create it again".into(),
        ),
        (Some(ResolvedSchema { subject, schema_version, .. }), _) => {
            (EdgeChangeType::SchemaUpdated, format!("the subject {subject:?} is at version {schema_version}"))
        }
        (None, Some(subject)) => (EdgeChangeType::SchemaRemoved, missing(&subject)),
        (None, None) => {
            (EdgeChangeType::SchemaRemoved, "the topic has been registered with no subject".into())
        }
    };
    Ok(EdgeChange { topic_name, change_type: kind.into(), schema, detail })
}

/// A stock edge makes a topic ready only as it registers, whatever a heartbeat brings later.
fn missing(subject: &str) -> String {
    format!("there is no subject named {subject:?}; add it, and then restart the edge")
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
