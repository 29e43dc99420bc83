//! Subjects and their versions.

use std::fmt;
use std::ops::Bound;

use sha2::{Digest, Sha256};

use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::edges;
use crate::machine::logs::check_name;
use crate::machine::state::apply::{Apply, Change};
use crate::model::{LogId, Timestamp};
use crate::schema::{Mode, Reading, SchemaType};
use crate::store::{Row, Table, View};

/// The most versions of one subject, which bounds the work of deleting it.
pub const VERSIONS: u32 = 1000;

/// A subject's row, filed under its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The same for all its versions, and never given to another subject.
    pub id: u64,
    /// Its latest version.
    pub latest: u32,
    /// The type of its latest version.
    pub kind: SchemaType,
    /// What its next version must keep to.
    pub mode: Mode,
    /// Above 0, and replaced at each change by a number that nothing has had.
    pub(crate) revision: u64,
}

impl Row for Subject {
    const TABLE: Table = Table::schemas(0);
    type Key = String;
}

/// A version without its text, so that finding a fingerprint reads little.
pub(crate) struct VersionInfo {
    pub kind: SchemaType,
    pub fingerprint: Fingerprint,
    pub created: Timestamp,
    pub reading: Reading,
}

impl Row for VersionInfo {
    const TABLE: Table = Table::schemas(1);
    /// The subject's id, and the version.
    type Key = (u64, u32);
}

pub(crate) struct Text(pub String);

impl Row for Text {
    const TABLE: Table = Table::schemas(2);
    type Key = (u64, u32);
}

/// The SHA-256 of a schema's text. It prints as `sha256:` and lower-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub(crate) [u8; 32]);

impl Fingerprint {
    /// The fingerprint of exactly these bytes.
    pub fn of(text: &str) -> Self {
        Self(Sha256::digest(text).into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sha256:")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// One version of a subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaVersion {
    /// The subject's name.
    pub subject: String,
    /// The subject's id.
    pub id: u64,
    /// From 1.
    pub version: u32,
    /// The language of `text`.
    pub kind: SchemaType,
    /// The schema as it was given.
    pub text: String,
    /// How `text` is read.
    pub reading: Reading,
    /// Of `text`.
    pub fingerprint: Fingerprint,
    /// The subject's mode now.
    pub mode: Mode,
    /// Log time when it was added.
    pub created: Timestamp,
}

/// Makes a schema the latest version of a subject, which is created if need be.
#[derive(Clone, Debug, PartialEq)]
pub struct AddVersion {
    /// The subject's name.
    pub subject: String,
    /// The language of the schema.
    pub kind: SchemaType,
    /// The schema.
    pub text: String,
    /// What this and later versions must be compatible with. `None` leaves that as it is.
    pub mode: Option<Mode>,
    pub(crate) review: Option<Review>,
    /// What the caller asked for, until the review settles it.
    pub(crate) reading: Reading,
    pub(crate) repeats: Repeats,
}

/// The versions that an [`AddVersion`] can be a repeat of, so that it adds nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Repeats {
    Latest,
    /// The rule of format 1's entries, which leaves a later version in force.
    Any,
}

/// What the node that took a new version made of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Review {
    /// The subject's revision as that node saw it, or 0 if it saw no such subject.
    pub revision: u64,
    pub objection: Option<Refusal>,
}

impl AddVersion {
    /// `mode` holds for this version and later ones. With none the subject keeps its own, at first `backward`.
    pub fn new(
        subject: impl Into<String>,
        kind: SchemaType,
        text: impl Into<String>,
        mode: Option<Mode>,
    ) -> Self {
        let (reading, repeats) = (Reading::default(), Repeats::Latest);
        Self { subject: subject.into(), kind, text: text.into(), mode, review: None, reading, repeats }
    }

    /// Names the Protobuf message that payloads encode. With none the subject keeps its own, at first the
    /// file's first.
    pub fn with_message(mut self, message: Option<String>) -> Self {
        self.reading.message = message;
        self
    }
}

/// The version that has the text of an [`AddVersion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddedVersion {
    /// The subject's id.
    pub id: u64,
    /// From 1.
    pub version: u32,
    /// Whether this command added it.
    pub is_new: bool,
}

impl Change for AddVersion {
    type Answer = AddedVersion;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("subject", &self.subject)?;
        match &self.reading.message {
            Some(_) if self.kind != SchemaType::Protobuf => Reason::Invalid.refuse(format!(
                "only a protobuf schema has a message, and this is {}; name none",
                self.kind
            )),
            Some(message) => check_name("message", message),
            None => Ok(()),
        }
    }

    fn apply(self, apply: &mut Apply) -> Result<AddedVersion, Failure> {
        add(apply, self)
    }
}

pub(super) fn find(view: &View, name: &str) -> Result<Option<Subject>, Fault> {
    view.get(LogId::CLUSTER, &name.to_owned())
}

pub(super) fn existing(view: &View, name: &str) -> Result<Subject, Failure> {
    let missing = || Reason::NotFound(Thing::Schema).refuse(format!("there is no subject named {name:?}"));
    find(view, name)?.map_or_else(missing, Ok)
}

fn read(view: &View, name: &str, subject: Subject, version: u32) -> Result<Option<SchemaVersion>, Fault> {
    let (Subject { id, mode, .. }, key) = (subject, (subject.id, version));
    let rows = view.get(LogId::CLUSTER, &key)?.zip(view.get(LogId::CLUSTER, &key)?);
    Ok(rows.map(|(VersionInfo { kind, fingerprint, created, reading }, Text(text))| SchemaVersion {
        subject: name.to_owned(),
        id,
        version,
        kind,
        text,
        reading,
        fingerprint,
        mode,
        created,
    }))
}

/// The latest version of the subject `name`, if there is such a subject.
pub fn latest(view: &View, name: &str) -> Result<Option<SchemaVersion>, Fault> {
    find(view, name)?.map_or(Ok(None), |subject| read(view, name, subject, subject.latest))
}

/// The given version of the subject `name`, or else its latest.
pub fn lookup(view: &View, name: &str, version: Option<u32>) -> Result<SchemaVersion, Failure> {
    let subject = existing(view, name)?;
    let (version, latest) = (version.unwrap_or(subject.latest), subject.latest);
    read(view, name, subject, version)?.ok_or_else(|| {
        let message = format!("the subject {name:?} has versions 1 to {latest}, and no version {version}");
        Reason::NotFound(Thing::Schema).refusal(message).into()
    })
}

/// Up to `most` subjects whose names sort after `after`, in order.
pub fn list(view: &View, after: &str, most: usize) -> Result<Vec<(String, Subject)>, Fault> {
    let range = (Bound::Excluded(after.to_owned()), Bound::Unbounded);
    view.scan::<Subject>(LogId::CLUSTER, range).take(most).collect()
}

/// The version of `subject`, if there is one `among` those, that has the text and the message of `new`.
pub(super) fn repeated(
    view: &View,
    subject: Subject,
    new: &AddVersion,
    among: Repeats,
) -> Result<Option<u32>, Fault> {
    let wanted = (new.kind, Fingerprint::of(&new.text), &new.reading.message);
    let first = if among == Repeats::Any { 1 } else { subject.latest };
    for row in view.scan::<VersionInfo>(LogId::CLUSTER, (subject.id, first)..=(subject.id, subject.latest)) {
        let ((_, number), version) = row?;
        if (version.kind, version.fingerprint, &version.reading.message) == wanted {
            return Ok(Some(number));
        }
    }
    Ok(None)
}

fn add(apply: &mut Apply, new: AddVersion) -> Result<AddedVersion, Failure> {
    let (name, found) = (&new.subject, find(apply.view(), &new.subject)?);
    if let Some(subject) = found
        && let Some(version) = repeated(apply.view(), subject, &new, new.repeats)?
    {
        if let Some(mode) = new.mode.filter(|&mode| mode != subject.mode) {
            save(apply, name, Subject { mode, ..subject })?;
        }
        return Ok(AddedVersion { id: subject.id, version, is_new: false });
    }

    let revision = found.map_or(0, |subject| subject.revision);

    let Some(review) = new.review.filter(|review| review.revision == revision) else {
        tracing::debug!(rare = "schema_review_outdated");
        return Reason::Unavailable
            .refuse(format!("the subject {name:?} changed while the new version was checked; try again"));
    };
    review.objection.map_or(Ok(()), Err)?;
    let version = found.map_or(0, |subject| subject.latest) + 1;
    if version > VERSIONS {
        return Reason::LimitExceeded.refuse(format!(
            "the subject {name:?} has {VERSIONS} versions, which is the limit; start another"
        ));
    }

    let id = found.map_or_else(|| apply.fresh_id(), |subject| subject.id);
    let mode = new.mode.or(found.map(|subject| subject.mode)).unwrap_or(Mode::Backward);
    let fingerprint = Fingerprint::of(&new.text);
    let row = VersionInfo { kind: new.kind, fingerprint, created: apply.now(), reading: new.reading };
    apply.store().put(LogId::CLUSTER, &(id, version), &row);
    apply.store().put(LogId::CLUSTER, &(id, version), &Text(new.text));
    save(apply, name, Subject { id, latest: version, kind: new.kind, mode, revision })?;
    Ok(AddedVersion { id, version, is_new: true })
}

fn save(apply: &mut Apply, name: &String, subject: Subject) -> Result<(), Fault> {
    let subject = Subject { revision: apply.fresh_id(), ..subject };
    apply.store().put(LogId::CLUSTER, name, &subject);
    edges::subject_changed(apply, name)
}

pub(super) fn delete(apply: &mut Apply, name: &String, subject: Subject) -> Result<(), Failure> {
    for version in 1..=subject.latest {
        apply.store().delete::<VersionInfo>(LogId::CLUSTER, &(subject.id, version));
        apply.store().delete::<Text>(LogId::CLUSTER, &(subject.id, version));
    }
    apply.store().delete::<Subject>(LogId::CLUSTER, name);
    Ok(edges::subject_changed(apply, name)?)
}
