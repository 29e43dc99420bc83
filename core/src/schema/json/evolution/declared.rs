//! Which names the writer may use at each place in a payload.
//!
//! A name counts if any subschema that could apply at that place mentions it, whatever keyword that
//! subschema is under. Counting too many can only refuse a change.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::rules::{Intent, Members, Name, Rule, Rules, Term};
use crate::schema::Flaw;

/// A place in a payload. Places under the same rules of the writer are one. The default is under none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(usize);

/// A way from a value to a part of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Member(Name),
    OtherMember,
    Item,
}

#[derive(Default)]
struct Mentions {
    names: BTreeSet<Name>,
    invites_others: bool,
    members: Vec<Rc<Members>>,
    items: Vec<Term>,
    /// These may mention anything, here and further in.
    opaque: Vec<Term>,
}

pub(super) struct Declared {
    places: Vec<Mentions>,
    by_rules: BTreeMap<BTreeSet<usize>, Place>,
    steps: BTreeMap<(Place, Step), Place>,
}

impl Declared {
    pub fn new() -> Self {
        Self { places: vec![Mentions::default()], by_rules: BTreeMap::new(), steps: BTreeMap::new() }
    }

    /// The place that the writer's `terms` govern.
    pub fn place(&mut self, rules: &Rules, mut terms: Vec<Term>) -> Result<Place, Flaw> {
        let key = terms.iter().map(|&term| rules.resolve(term).id).collect();
        if let Some(&place) = self.by_rules.get(&key) {
            return Ok(place);
        }
        let (mut found, mut seen) = (Mentions::default(), BTreeSet::new());
        while let Some(term) = terms.pop() {
            rules.budget.spend(1)?;
            let term = rules.resolve(term);
            match rules.get(term) {
                _ if !seen.insert(term.id) => {}
                Rule::All(inner) | Rule::Any(inner) => terms.extend(inner.iter()),
                Rule::Required(names) => {
                    rules.budget.spend(names.len())?;
                    found.names.extend(names.iter().cloned());
                }
                Rule::Members(members) => {
                    rules.budget.spend(members.named.len())?;
                    found.names.extend(members.named.keys().cloned());
                    found.invites_others |= members.intent == Intent::InvitesOthers;
                    found.members.push(members.clone());
                }
                Rule::Names(_) => found.invites_others = true,
                Rule::Items { term, .. } | Rule::Contains(term, _) => found.items.push(*term),
                Rule::Opaque(_) => found.opaque.push(term),
                _ => {}
            }
        }
        let place = Place(self.places.len());
        self.places.push(found);
        self.by_rules.insert(key, place);
        Ok(place)
    }

    pub fn inside(&mut self, rules: &mut Rules, place: Place, step: Step) -> Result<Place, Flaw> {
        if let Some(&inner) = self.steps.get(&(place, step.clone())) {
            return Ok(inner);
        }
        let outer = &self.places[place.0];
        let mut terms = outer.opaque.clone();
        match &step {
            Step::Item => terms.extend(&outer.items),
            Step::OtherMember => {
                terms.extend(outer.members.iter().flat_map(|each| each.classes()).map(|(_, value)| value));
            }
            Step::Member(name) => {
                for members in &outer.members {
                    terms.extend(rules.governing(members, name)?);
                }
            }
        }
        rules.budget.spend(terms.len())?;
        let inner = self.place(rules, terms)?;
        self.steps.insert((place, step), inner);
        Ok(inner)
    }

    pub fn allows(&self, rules: &mut Rules, place: Place, name: &Name) -> Result<bool, Flaw> {
        let here = &self.places[place.0];
        let mut allows = here.invites_others || !here.opaque.is_empty() || here.names.contains(name);
        rules.budget.spend(here.members.len())?;
        for &(pattern, _) in here.members.iter().flat_map(|members| &members.patterns) {
            allows = allows || rules.admits_name(pattern, name)?;
        }
        Ok(allows)
    }
}
