//! A number that has been given up stays out of use, since stored payloads still have it in its old meaning.
//!
//! Between two versions alone, a new name on an old number looks like a renaming. It is one only if the
//! latest version still has the number, so this walks three versions side by side.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::{EnumDescriptor, Kind};

use super::ProtobufSchema;
use super::field::{FIELD_STEPS, fields};
use crate::schema::{Budget, Flaw};

impl ProtobufSchema {
    pub fn reuses_no_number(&self, earlier: &Self, latest: &Self, budget: &Budget) -> Result<(), Flaw> {
        let mut pending = vec![(self.message.clone(), earlier.message.clone(), Some(latest.message.clone()))];
        let mut seen = BTreeSet::new();
        while let Some((new, old, latest)) = pending.pop() {
            let all = [Some(&new), Some(&old), latest.as_ref()];
            if !seen.insert(all.map(|message| message.map(|message| message.full_name().to_owned()))) {
                continue;
            }
            let (ours, theirs) = (fields(&new, budget)?, fields(&old, budget)?);
            let kept = latest.map_or(Ok(BTreeMap::new()), |latest| fields(&latest, budget))?;
            budget.spend(old.reserved_ranges().len())?;
            let ranges = old.reserved_ranges().filter(|range| !range.is_empty());
            if let Some((number, field)) = ranges.flat_map(|range| ours.range(range)).next() {
                return Err(reserved(number).within(&field.name).within(new.name()));
            }
            for (number, field) in &ours {
                let Some(before) = theirs.get(number) else { continue };
                let located = |flaw: Flaw| flaw.within(&field.name).within(new.name());
                let kept = kept.get(number).map(|kept| &kept.kind);
                if kept.is_none() && field.name != before.name {
                    return Err(located(dropped(number, &before.name)));
                }
                match (&field.kind, &before.kind) {
                    (Kind::Message(new), Kind::Message(old)) => {
                        pending.push((new.clone(), old.clone(), kept.and_then(Kind::as_message).cloned()));
                    }
                    (Kind::Enum(new), Kind::Enum(old)) => {
                        let latest = kept.and_then(Kind::as_enum);
                        let all = [Some(new), Some(old), latest];
                        if seen.insert(all.map(|each| each.map(|each| each.full_name().to_owned()))) {
                            check_values(new, old, latest, budget).map_err(located)?;
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn check_values(
    new: &EnumDescriptor,
    old: &EnumDescriptor,
    latest: Option<&EnumDescriptor>,
    budget: &Budget,
) -> Result<(), Flaw> {
    budget.spend(FIELD_STEPS * (new.values().len() + old.values().len()) + old.reserved_ranges().len())?;
    let numbers: BTreeSet<_> = new.values().map(|value| value.number()).collect();
    let ranges = old.reserved_ranges().filter(|range| !range.is_empty());
    if let Some(number) = ranges.flat_map(|range| numbers.range(range)).next() {
        return Err(reserved(number));
    }
    let reused = old.values().find(|value| {
        numbers.contains(&value.number())
            && latest.is_none_or(|latest| latest.get_value(value.number()).is_none())
            && new.get_value_by_name(value.name()).is_none()
    });
    reused.map_or(Ok(()), |value| Err(dropped(value.number(), value.name())))
}

fn reserved(number: impl std::fmt::Display) -> Flaw {
    Flaw::new(format!("that version reserves the number {number}"))
}

fn dropped(number: impl std::fmt::Display, name: &str) -> Flaw {
    Flaw::new(format!("that version has the number {number} for {name:?}, which has since been dropped"))
}
