//! Says where a payload fails and why. It quotes names, and never values, which may be private.

use super::run::Misfit;
use super::{Check, JsonValidator, Kind, TYPES};
use crate::bounded::{Document, Json, Node};
use crate::schema::Flaw;
use crate::schema::json::number::Number;

impl JsonValidator {
    pub(super) fn explain(&self, misfit: &Misfit, document: &Document) -> Flaw {
        let problem = self.problem(misfit.check);
        let others =
            if misfit.is_nearest { ", and no other branch of anyOf or oneOf fits either" } else { "" };
        let flaw = |subject: &str| Flaw::new(format!("{subject} {problem}{others}"));
        locate(document.root(), misfit.value.id(), &flaw).unwrap_or_else(|| flaw("the value"))
    }

    fn problem(&self, check: &Check) -> String {
        match check {
            Check::Type { bits, .. } => {
                let names = (0..)
                    .zip(TYPES)
                    .filter(|(bit, _)| bits >> bit & 1 == 1)
                    .map(|(_, name)| format!("{name:?}"));
                format!("is not of type {}", names.collect::<Vec<_>>().join(" or "))
            }
            Check::Values { shown, .. } => format!("is not one of {shown}"),
            Check::Bound { limit, is_lower, is_exclusive } => {
                let relation = [["above the maximum of", "not below"], ["below the minimum of", "not above"]];
                let limit = match **limit {
                    Number::Whole(whole) => whole.to_string(),
                    Number::Other(float) => format!("{float:?}"),
                };
                format!("is {} {limit}", relation[usize::from(*is_lower)][usize::from(*is_exclusive)])
            }
            Check::Size { of, limit, is_lower } => {
                let unit = match of {
                    Kind::String => "characters",
                    Kind::Array => "items",
                    Kind::Object => "properties",
                };
                format!("has {} than {limit} {unit}", if *is_lower { "fewer" } else { "more" })
            }
            Check::Text(leaf) | Check::MultipleOf(leaf) => {
                let keyword = &self.leaves[*leaf].1;
                format!("does not fit {}", &keyword[..keyword.floor_char_boundary(200)])
            }
            Check::Required(name) => {
                format!("is incomplete: {:?} is a required property", &name[..name.floor_char_boundary(200)])
            }
            Check::Unique => "has an item more than once".to_owned(),
            Check::Contains { least, most: usize::MAX, .. } => {
                format!("needs {least} or more items that fit `contains`")
            }
            Check::Contains { least, most, .. } => {
                format!("needs {least} to {most} items that fit `contains`")
            }
            Check::Choice { .. } => "fits more than one branch of a oneOf".to_owned(),
            Check::Not(_) => "fits what `not` forbids".to_owned(),
            _ => "is not allowed".to_owned(),
        }
    }
}

/// The flaw of the node `id`, as seen from `value`, if it is in there.
fn locate(value: Node, id: u32, flaw: &impl Fn(&str) -> Flaw) -> Option<Flaw> {
    if value.id() == id {
        return Some(flaw("the value"));
    }
    (0..value.count()).find_map(|place| {
        let inside = locate(value.part(place), id, flaw);
        if !matches!(value.json(), Json::Object) {
            return Some(inside?.within(&place.to_string()));
        }
        let name = value.name(place);
        Some(inside.or_else(|| (name.id() == id).then(|| flaw("the name")))?.within(name.text()))
    })
}
