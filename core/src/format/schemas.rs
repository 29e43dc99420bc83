//! The schema registry.

use quorlog_model::schemas::{Mode, SchemaType};

use crate::codec::layout;
use crate::failure::Refusal;
use crate::machine::logs::LogRef;
use crate::machine::schemas::enforcement::{
    DeleteSubject, DeleteSubjectExactly, EnforceSubject, Enforcer, Enforces, RejectAppend, UnenforceSubject,
    Validated, Verdict,
};
use crate::machine::schemas::subjects::{
    AddVersion, AddedVersion, Fingerprint, Repeats, Review, Subject, Text, VersionInfo,
};
use crate::machine::sessions::session::SessionStep;
use crate::model::Timestamp;
use crate::schema::{Formats, Reading};

layout! {
    enum SchemaType { 0 => JsonSchema, 1 => Avro, 2 => Protobuf, 3 => String, 4 => Number, 5 => Bytes }
    enum Mode { 0 => None, 1 => Backward, 2 => Forward, 3 => Full }
    struct Validated(u64)
    struct Verdict { validated: Validated, refusal: Option<Refusal> }
    struct Enforces(String)
    struct Enforcer {}
    struct Subject { id: u64, latest: u32, kind: SchemaType, mode: Mode, revision: u64 }
    enum Formats { 0 => Checked, 1 => CheckedUpToDraft7 }
    struct Reading {
        #[since(2, "a Protobuf message that is not the first in its file", else = None)]
        message: Option<String>,
        #[since(2, else = Formats::CheckedUpToDraft7)]
        formats: Formats,
    }
    struct VersionInfo { kind: SchemaType, fingerprint: Fingerprint, created: Timestamp, reading: Reading }
    enum Repeats { 0 => Latest, 1 => Any }
    struct Text(String)
    struct Fingerprint([u8; 32])
    struct Review { revision: u64, objection: Option<Refusal> }
    struct AddedVersion { id: u64, version: u32, is_new: bool }
    struct AddVersion {
        subject: String,
        kind: SchemaType,
        text: String,
        mode: Option<Mode>,
        review: Option<Review>,
        reading: Reading,
        #[since(2, else = Repeats::Any)]
        repeats: Repeats,
    }
    struct DeleteSubject { subject: String }
    struct EnforceSubject { log: LogRef, subject: String }
    struct UnenforceSubject { log: LogRef }
    struct RejectAppend { log: LogRef, step: Option<SessionStep>, validated: Validated, refusal: Refusal }
    struct DeleteSubjectExactly { subject: String, id: u64 }
}
