//! The client's calls on schemas.
//!
//! Answers name types and modes as text, since a newer server may know more of them.

pub use quorlog_model::schemas::{Mode, SchemaType};
use quorlog_proto::native::schemas_client::SchemasClient;
use quorlog_proto::native::{
    AddSchemaRequest, DeleteSubjectRequest, EnforceSubjectRequest, GetRequirementsRequest, GetSchemaRequest,
    ListSubjectsRequest, UnenforceSubjectRequest,
};
pub use quorlog_proto::native::{AddSchemaResponse as Added, Requirements, SchemaVersion, SubjectInfo};

use super::{Client, Effect, Error};

/// One version of a subject, and who depends on the subject.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SchemaInfo {
    /// The version.
    pub schema: SchemaVersion,
    /// The first 1,000 logs that enforce the subject.
    pub enforced_by: Vec<String>,
}

impl Client {
    /// Makes a schema the latest version of `subject`, or fails with `FailedPrecondition` if incompatible.
    ///
    /// `mode` holds for this version and later ones. If the schema is the latest already, nothing is added.
    pub async fn add_schema(
        &self,
        subject: &str,
        kind: SchemaType,
        definition: &str,
        mode: Option<Mode>,
    ) -> Result<Added, Error> {
        self.add_version(subject, kind, definition, "", mode).await
    }

    /// As [`Client::add_schema`], for a `.proto` file in which `message` is the one that payloads encode.
    pub async fn add_protobuf_schema(
        &self,
        subject: &str,
        definition: &str,
        message: &str,
        mode: Option<Mode>,
    ) -> Result<Added, Error> {
        self.add_version(subject, SchemaType::Protobuf, definition, message, mode).await
    }

    async fn add_version(
        &self,
        subject: &str,
        kind: SchemaType,
        definition: &str,
        message: &str,
        mode: Option<Mode>,
    ) -> Result<Added, Error> {
        let added = self.call(Effect::Manage, |attempt| async move {
            let request = attempt.request(AddSchemaRequest {
                subject: subject.into(),
                r#type: kind.to_string(),
                definition: definition.into(),
                mode: mode.map_or("", Mode::name).into(),
                message: message.into(),
            });
            SchemasClient::new(attempt.channel()).add_schema(request).await
        });
        added.await
    }

    /// The given version of `subject`, or else its latest.
    pub async fn schema(&self, subject: &str, version: Option<u32>) -> Result<SchemaInfo, Error> {
        let found = self.call(Effect::Read, |attempt| async move {
            let request = attempt.request(GetSchemaRequest { subject: subject.into(), version });
            SchemasClient::new(attempt.channel()).get_schema(request).await
        });
        let found = found.await?;
        Ok(SchemaInfo { schema: found.schema.unwrap_or_default(), enforced_by: found.enforced_by })
    }

    /// All subjects, in order of name.
    pub async fn subjects(&self) -> Result<Vec<SubjectInfo>, Error> {
        let mut subjects = Vec::<SubjectInfo>::new();
        loop {
            let after = subjects.last().map_or("", |last| &last.name);
            let page = self.call(Effect::Read, |attempt| async move {
                let request = attempt.request(ListSubjectsRequest { after: after.into(), limit: 0 });
                SchemasClient::new(attempt.channel()).list_subjects(request).await
            });
            let page = page.await?;
            let more = page.more && !page.subjects.is_empty();
            subjects.extend(page.subjects);
            if !more {
                return Ok(subjects);
            }
        }
    }

    /// Deletes every version of `subject`, or fails with `FailedPrecondition` while a log enforces it.
    pub async fn delete_subject(&self, subject: &str) -> Result<(), Error> {
        // The id keeps a retry from deleting a new subject of the same name.
        let id = Some(self.schema(subject, None).await?.schema.id);
        let deleted = self.call(Effect::Manage, |attempt| async move {
            let request = attempt.request(DeleteSubjectRequest { subject: subject.into(), id });
            SchemasClient::new(attempt.channel()).delete_subject(request).await
        });
        deleted.await.map(drop)
    }

    /// Makes `log` take only payloads that fit the latest version of `subject`. Creates the log if need be.
    pub async fn enforce(&self, log: &str, subject: &str) -> Result<(), Error> {
        let enforced = self.call(Effect::Manage, |attempt| async move {
            let request =
                EnforceSubjectRequest { log: log.into(), subject: subject.into(), ..Default::default() };
            SchemasClient::new(attempt.channel()).enforce_subject(attempt.request(request)).await
        });
        enforced.await.map(drop)
    }

    /// Lets `log` take any payload again.
    pub async fn unenforce(&self, log: &str) -> Result<(), Error> {
        let lifted = self.call(Effect::Manage, |attempt| async move {
            let request = UnenforceSubjectRequest { log: log.into(), ..Default::default() };
            SchemasClient::new(attempt.channel()).unenforce_subject(attempt.request(request)).await
        });
        lifted.await.map(drop)
    }

    /// The limits and the schema that an append to `log` must keep to. The log need not exist.
    pub async fn requirements(&self, log: &str) -> Result<Requirements, Error> {
        let found = self.call(Effect::Read, |attempt| async move {
            let request = attempt.request(GetRequirementsRequest { log: log.into() });
            SchemasClient::new(attempt.channel()).get_requirements(request).await
        });
        found.await
    }
}
