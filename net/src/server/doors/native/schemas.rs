//! The `Schemas` service.

use prost::Message;
use quorlog_core::failure::{Failure, Reason, Refusal, Thing};
use quorlog_core::logs::{self, Expect, LogRef};
use quorlog_core::schemas::{
    self, AddVersion, AddedVersion, DeleteSubject, DeleteSubjectExactly, EnforceSubject, Formats,
    SchemaVersion, UnenforceSubject,
};
use quorlog_core::tokens::Need;
use quorlog_proto::native::schemas_server::{Schemas, SchemasServer};
use quorlog_proto::native::{
    self, AddSchemaRequest, AddSchemaResponse, DeleteSubjectRequest, DeleteSubjectResponse,
    EnforceSubjectRequest, EnforceSubjectResponse, GetRequirementsRequest, GetSchemaRequest,
    GetSchemaResponse, ListSubjectsRequest, ListSubjectsResponse, Requirements, SubjectInfo,
    UnenforceSubjectRequest, UnenforceSubjectResponse,
};
use tonic::{Request, Response, Status};

use super::error::status;
use super::{Door, log_ref};
use crate::server::call::Call;
use crate::server::doors::{Services, add_service};

const PAGE_NAMES: usize = 1000;

type Reply<T> = Result<Response<T>, Status>;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, SchemasServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Schemas for Door {
    async fn add_schema(&self, request: Request<AddSchemaRequest>) -> Reply<AddSchemaResponse> {
        let (call, request) = self.begin(request);
        let AddedVersion { id, version, is_new } =
            change(&call, new_version(request).map_err(status)?).await?;
        Ok(Response::new(AddSchemaResponse { id, version, added: is_new }))
    }

    async fn get_schema(&self, request: Request<GetSchemaRequest>) -> Reply<GetSchemaResponse> {
        let (call, GetSchemaRequest { subject, version }) = self.begin(request);
        let view = call.read().await.map_err(status)?;
        let found = self.0.fetch(
            move || {
                let schema = schemas::lookup(&view, &subject, version)?;
                let enforced_by = schemas::enforcers(&view, schema.id, PAGE_NAMES)?;
                Ok::<_, Failure>(GetSchemaResponse { schema: Some(describe(schema)), enforced_by })
            },
            Message::encoded_len,
        );
        found.await.map(Response::new).map_err(status)
    }

    async fn list_subjects(&self, request: Request<ListSubjectsRequest>) -> Reply<ListSubjectsResponse> {
        let (call, ListSubjectsRequest { after, limit }) = self.begin(request);
        let most = self.0.page_rows(limit, PAGE_NAMES);
        let view = call.read().await.map_err(status)?;
        let found = self.0.blocking(move || schemas::list(&view, &after, most + 1)).await.map_err(status)?;
        let more = found.len() > most;
        let subjects = found.into_iter().take(most).map(|(name, subject)| SubjectInfo {
            name,
            id: subject.id,
            latest_version: subject.latest,
            r#type: subject.kind.to_string(),
            mode: subject.mode.to_string(),
        });
        Ok(Response::new(ListSubjectsResponse { subjects: subjects.collect(), more }))
    }

    async fn delete_subject(&self, request: Request<DeleteSubjectRequest>) -> Reply<DeleteSubjectResponse> {
        let (call, DeleteSubjectRequest { subject, id }) = self.begin(request);
        match id {
            Some(id) => change(&call, DeleteSubjectExactly { subject, id }).await?,
            None => change(&call, DeleteSubject { subject }).await?,
        }
        Ok(Response::new(DeleteSubjectResponse {}))
    }

    async fn enforce_subject(
        &self,
        request: Request<EnforceSubjectRequest>,
    ) -> Reply<EnforceSubjectResponse> {
        let (call, request) = self.begin(request);
        let log = log_ref(request.log, &request.log_id, Expect::OrCreate).map_err(status)?;
        change(&call, EnforceSubject { log, subject: request.subject }).await?;
        Ok(Response::new(EnforceSubjectResponse {}))
    }

    async fn unenforce_subject(
        &self,
        request: Request<UnenforceSubjectRequest>,
    ) -> Reply<UnenforceSubjectResponse> {
        let (call, request) = self.begin(request);
        let log = log_ref(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        change(&call, UnenforceSubject { log }).await?;
        Ok(Response::new(UnenforceSubjectResponse {}))
    }

    async fn get_requirements(&self, request: Request<GetRequirementsRequest>) -> Reply<Requirements> {
        let (call, request) = self.begin(request);
        let limits = self.0.limits();
        Ok(Response::new(Requirements {
            max_event_bytes: limits.event_bytes as u64,
            max_append_bytes: limits.append_bytes as u64,
            max_tags: limits.tags_per_event as u64,
            schema: enforced(&call, request.log).await.map_err(status)?.map(describe),
        }))
    }
}

async fn change<R: quorlog_core::Request>(call: &Call, command: R) -> Result<R::Answer, Status> {
    call.write(command).await.map_err(status)
}

async fn enforced(call: &Call, log: String) -> Result<Option<SchemaVersion>, Failure> {
    let view = call.read_for(Need::any_on(&log)).await?;
    let read = move || {
        let found = match logs::lookup(&view, &LogRef::existing(log)) {
            Err(failure) if failure.reason() == Some(Reason::NotFound(Thing::Log)) => None,
            found => found?,
        };
        match found.map_or(Ok(None), |log| schemas::enforced_by(&view, log.uid.log))? {
            Some((subject, _)) => schemas::lookup(&view, &subject, None).map(Some),
            None => Ok(None),
        }
    };
    call.local().fetch(read, |found| found.as_ref().map_or(0, |schema| schema.text.len())).await
}

fn new_version(request: AddSchemaRequest) -> Result<AddVersion, Refusal> {
    let mode = (!request.mode.is_empty()).then(|| request.mode.parse()).transpose()?;
    let new = AddVersion::new(request.subject, request.r#type.parse()?, request.definition, mode);
    Ok(new.with_message(Some(request.message).filter(|message| !message.is_empty())))
}

fn describe(schema: SchemaVersion) -> native::SchemaVersion {
    native::SchemaVersion {
        subject: schema.subject,
        id: schema.id,
        version: schema.version,
        r#type: schema.kind.to_string(),
        definition: schema.text,
        fingerprint: schema.fingerprint.to_string(),
        mode: schema.mode.to_string(),
        created_ms: schema.created.0,
        message: schema.reading.message.unwrap_or_default(),
        checks_formats: schema.reading.formats == Formats::Checked,
    }
}
