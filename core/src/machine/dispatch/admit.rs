//! What the node that takes a command does before it proposes it.

use super::command::Command;
use crate::codec::{self, Version};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;
use crate::machine::append::Append;
use crate::machine::schemas::enforcement::{RejectAppend, Verdict};
use crate::machine::schemas::validators::Validators;
use crate::machine::sessions::commands::RefuseAppend;
use crate::model::{Criterion, Event};
use crate::store::View;

impl Command {
    /// Checks what needs no agreement, and returns what to propose.
    pub(crate) fn admit(self, limits: &Limits) -> Result<Self, Refusal> {
        match self.check(limits) {
            Ok(()) => Ok(self),
            Err(refusal) => self.refuse(refusal),
        }
    }

    /// Refuses the command on its own node, or returns what to propose in its place.
    pub(crate) fn refuse(self, refusal: Refusal) -> Result<Self, Refusal> {
        let Self::Append(Append { log, session: Some(step), .. }) = self else { return Err(refusal) };
        log.check().and(step.check())?;
        Ok(RefuseAppend { log, step, refusal }.into())
    }

    /// Judges the command by the schemas in `view`, and returns what to propose. `format` is the cluster's.
    pub(crate) fn validate(
        mut self,
        validators: &mut Validators,
        view: &View,
        format: Version,
    ) -> Result<Self, Failure> {
        match &mut self {
            Self::Append(append) => {
                let Verdict { validated, refusal } = validators.verdict(view, &append.log, &append.events)?;
                if let Some(refusal) = refusal {
                    let (log, step) = (append.log.clone(), append.session.take());
                    return Ok(RejectAppend { log, step, validated, refusal }.into());
                }
                append.validated = validated;
            }
            Self::ScheduleTimer(timer) => {
                timer.verdict = validators.verdict(view, &timer.log, timer.event.as_slice())?
            }
            Self::AppendUnique(offer) => {
                offer.verdict = validators.verdict(view, &offer.log, std::slice::from_ref(&offer.event))?;
            }
            Self::StoreRecords(batch) => batch.validate(validators, view)?,
            Self::AddVersion(new) => new.review(validators, view, format)?,
            _ => {}
        }
        Ok(self)
    }

    /// About the memory that the command takes while it waits.
    pub fn size_bytes(&self) -> usize {
        const REQUEST_BYTES: usize = 512;
        let Self::Append(append) = self else {
            let mut bytes = Vec::new();
            codec::encode_as(Version::NEWEST, self, &mut bytes)
                .expect("the newest format holds every command");
            return REQUEST_BYTES + bytes.len();
        };
        let event_bytes = |event: &Event| size_of::<Event>() + event.size_bytes();
        let criterion_bytes = |criterion: &Criterion| {
            let tags = criterion.tags.iter().map(|tag| size_of_val(tag) + tag.key.len() + tag.value.len());
            let kinds = criterion.kinds.iter().map(|kind| size_of_val(kind) + kind.len());
            size_of::<Criterion>() + tags.chain(kinds).sum::<usize>()
        };
        let criteria = append.condition.iter().flat_map(|condition| &condition.query.criteria);
        REQUEST_BYTES
            + append.events.iter().map(event_bytes).chain(criteria.map(criterion_bytes)).sum::<usize>()
    }
}
