//! What the node that takes a command does before it proposes it.

use xxhash_rust::xxh3::xxh3_64;

use super::command::Command;
use crate::codec::{self, Version};
use crate::failure::{Failure, Refusal};
use crate::fault::Fault;
use crate::machine::append::Append;
use crate::machine::dedup::AppendUnique;
use crate::machine::ingest::StoreRecords;
use crate::machine::logs::Log;
use crate::machine::schemas::enforcement::{RejectAppend, Verdict};
use crate::machine::schemas::validators::Validators;
use crate::machine::sessions::commands::RefuseAppend;
use crate::machine::sessions::keys;
use crate::machine::timers::{CreateTimer, ScheduleTimer};
use crate::machine::tokens::SecretHash;
use crate::model::{Criterion, Event, LogId};
use crate::store::View;

impl Command {
    /// Refuses the command on its own node, or returns what to propose in its place.
    pub(crate) fn refuse(self, refusal: Refusal) -> Result<Self, Refusal> {
        let Self::Append(Append { log, session: Some(step), .. }) = self else { return Err(refusal) };
        log.check().and(step.check())?;
        Ok(RefuseAppend { log, step, refusal }.into())
    }

    /// Whether checking it means compiling or running a schema or a filter.
    pub(crate) fn needs_validation(&self, view: &View) -> Result<bool, Fault> {
        let log = match self {
            Self::Append(Append { log, .. })
            | Self::ScheduleTimer(ScheduleTimer { log, .. })
            | Self::CreateTimer(CreateTimer { log, .. })
            | Self::AppendUnique(AppendUnique { log, .. })
            | Self::StoreRecords(StoreRecords { log, .. }) => view.get::<Log>(LogId::CLUSTER, &log.name)?,
            Self::AddVersion(_) | Self::CreateGroup(_) | Self::CreateOwnGroup(_) => return Ok(true),
            _ => return Ok(false),
        };
        log.map_or(Ok(false), |log| Ok(log.enforced(view)?.is_some()))
    }

    /// Names the commands that must keep their order, and that share one log's turns at being proposed.
    pub(crate) fn lane(&self) -> u64 {
        let name = match self {
            Self::Append(it) => &it.log.name,
            Self::RefuseAppend(it) => &it.log.name,
            Self::RejectAppend(it) => &it.log.name,
            Self::AppendUnique(it) => &it.log.name,
            Self::StoreRecords(it) => &it.log.name,
            Self::ScheduleTimer(it) => &it.log.name,
            Self::CancelTimer(it) => &it.log.name,
            Self::CreateTimer(it) => &it.log.name,
            Self::AddSnapshot(it) => &it.log.name,
            Self::DeleteSnapshots(it) => &it.log.name,
            Self::AddTags(it) => &it.log.name,
            Self::RemoveTags(it) => &it.log.name,
            Self::EraseEvents(it) => &it.log.name,
            Self::CreateGroup(it) => &it.group.log.name,
            Self::CreateOwnGroup(it) => &it.create.group.log.name,
            Self::AddVersion(it) => &it.subject,
            _ => return 0,
        };
        xxh3_64(name.as_bytes())
    }

    /// The work of applying it that its size does not show, in as many bytes of events.
    pub(crate) fn work_bytes(&self) -> usize {
        match self {
            // These read an event, which may be large.
            Self::AddTags(_) | Self::RemoveTags(_) => 32 << 10,
            Self::EraseEvents(_) | Self::PurgeLog(_) => 256 << 10,
            Self::Append(Append { condition: Some(condition), .. }) => 64 * condition.query.terms(),
            _ => 0,
        }
    }

    /// Whether it is taken while the disk is full: it deletes, it is needed before that, or it shuts a caller out.
    pub(crate) fn may_use_reserve(&self) -> bool {
        matches!(
            self,
            Self::TrimLog(_)
                | Self::DestroyLog(_)
                | Self::SetRetention(_)
                | Self::DeclareTrimmed(_)
                | Self::DeleteSnapshots(_)
                | Self::DeleteGroup(_)
                | Self::DeleteSession(_)
                | Self::LeaveGroup(_)
                | Self::RevokeToken(_)
                | Self::TakeCheckpoint(_)
                | Self::Announce(_)
        )
    }

    /// Judges the command by the schemas in `view`, and returns what to propose. `format` is the cluster's.
    pub(crate) fn validate(
        mut self,
        validators: &mut Validators,
        view: &View,
        format: Version,
        token: Option<SecretHash>,
    ) -> Result<Self, Failure> {
        match &mut self {
            // A retry gets its first answer, even if the schema has changed since.
            Self::Append(Append { log, key: Some(key), .. }) if keys::is_used(view, &log.name, key)? => {}
            Self::Append(Append { series: Some(step), .. }) if step.is_used(view, token)? => {}
            Self::Append(append) => {
                let Verdict { validated, refusal } =
                    validators.verdict(view, &append.log, append.events.iter())?;
                let misfit =
                    append.timers.as_ref().map(|timers| timers.misfit(validators, view, &append.log));
                if let Some(refusal) = refusal.or(misfit.transpose()?.flatten()) {
                    let (log, step) = (append.log.clone(), append.session.take());
                    return Ok(RejectAppend { log, step, validated, refusal }.into());
                }
                append.validated = validated;
            }
            Self::ScheduleTimer(timer) => {
                timer.verdict =
                    validators.verdict(view, &timer.log, timer.event.iter().map(Event::borrowed))?
            }
            Self::CreateTimer(create) => {
                create.verdict =
                    validators.verdict(view, &create.log, [create.planned.timer.event.borrowed()])?;
            }
            Self::AppendUnique(offer) => {
                offer.verdict = validators.verdict(view, &offer.log, [offer.event.borrowed()])?;
            }
            Self::StoreRecords(batch) => batch.validate(validators, view)?,
            Self::AddVersion(new) => new.review(validators, view, format)?,
            _ => {}
        }
        Ok(self)
    }

    /// About the memory that the command takes on its way. A tiny event takes far more than its bytes once it is indexed.
    pub fn size_bytes(&self) -> usize {
        const REQUEST_BYTES: usize = 512;
        let append = match self {
            Self::Append(append) => append,
            Self::StoreRecords(batch) => {
                let flaws = batch.records.iter().flat_map(|record| &record.flaw).map(String::len);
                return REQUEST_BYTES
                    + batch.size_bytes()
                    + batch.records.len() * size_of::<Event>()
                    + flaws.sum::<usize>();
            }
            _ => {
                let mut bytes = Vec::new();
                codec::encode_as(Version::NEWEST, self, &mut bytes)
                    .expect("the newest format holds every command");
                return REQUEST_BYTES + bytes.len();
            }
        };
        let event_bytes = append.events.count as usize * size_of::<Event>() + append.events.totals.size_bytes;
        let criterion_bytes = |criterion: &Criterion| {
            let tags = criterion.tags.iter().map(|tag| size_of_val(tag) + tag.key.len() + tag.value.len());
            let kinds = criterion.kinds.iter().map(|kind| size_of_val(kind) + kind.len());
            size_of::<Criterion>() + tags.chain(kinds).sum::<usize>()
        };
        let criteria = append.condition.iter().flat_map(|condition| &condition.query.criteria);
        REQUEST_BYTES
            + append.timers.as_ref().map_or(0, |timers| timers.size_bytes())
            + event_bytes
            + criteria.map(criterion_bytes).sum::<usize>()
    }
}
