//! Contradictions among facts about an object.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::declared::{Place, Step};
use super::rules::{Intent, Kind, Members, NEVER, Name, Rule, Scalar, Term};
use super::search::{Case, Fact, Found, Search, Side};
use crate::schema::Flaw;

/// The atoms of a case, by what they say.
#[derive(Default)]
struct Object {
    place: Place,
    members: Vec<(Fact, Rc<Members>)>,
    required: Vec<Rc<BTreeSet<Name>>>,
    /// Members that it has, each with a fact about its value.
    has: Vec<(Name, Fact)>,
    lacks: Vec<Name>,
    /// These hold of every name.
    names: Vec<Fact>,
    /// Whether the writer lists its properties. If not, the writer plainly means to use other names.
    is_listed: bool,
}

impl Search<'_> {
    fn object(&self, case: &Case) -> Object {
        let mut object = Object { place: case.place, ..Object::default() };
        for &fact in case.atoms.iter().filter(|fact| !fact.term.negated) {
            match self.rules.get(fact.term) {
                Rule::Members(members) => {
                    object.is_listed |= fact.side == Side::Writer && members.intent == Intent::Lists;
                    object.members.push((fact, members.clone()));
                }
                Rule::Required(names) => object.required.push(names.clone()),
                Rule::Has(name, value) => object.has.push((name.clone(), fact.with(*value))),
                Rule::Lacks(name) => object.lacks.push(name.clone()),
                Rule::Names(name) => object.names.push(fact.with(*name)),
                _ => {}
            }
        }
        object
    }

    /// The atoms before `fresh` have passed this test, so one about a single member needs a look at only that.
    pub fn rules_out_objects(&mut self, case: &Case, fresh: usize) -> Result<bool, Flaw> {
        let object = self.object(case);
        let touched = case.atoms[fresh..].iter().map(|fact| match self.rules.get(fact.term) {
            Rule::Has(name, _) | Rule::Lacks(name) => Some(name.clone()),
            _ => None,
        });
        if let Some(touched) = touched.collect::<Option<Vec<_>>>() {
            return self.lacks_any(&object, touched.iter().filter(|name| object.must_have(name)));
        }

        let required = object.required.iter().flat_map(|names| names.iter());
        let present: BTreeSet<_> = required.chain(object.has.iter().map(|(name, _)| name)).collect();
        if self.lacks_any(&object, present.iter().copied())? {
            return Ok(true);
        }
        let mut least = present.len();
        for fact in &case.atoms {
            let found = match (self.rules.get(fact.term), fact.term.negated) {
                (&Rule::HasSome { name, value }, _) => self.some_member(&object, name, fact.with(value))?,
                (&Rule::Names(name), true) => self.some_name(&object, vec![fact.with(!name)])?,
                _ => continue,
            };
            if found.is_none() {
                return Ok(true);
            }
            least = least.max(1);
        }
        let closed = object.members.iter().filter(|(_, each)| each.rest == NEVER && each.patterns.is_empty());
        let most = closed.map(|(_, each)| each.named.len() as i128).min().unwrap_or(i128::MAX);
        let sizes = self.rules.sizes(case, Kind::Object);
        Ok((least as i128).max(*sizes.start()) > most.min(*sizes.end()))
    }

    fn lacks_any<'n>(
        &mut self,
        object: &Object,
        names: impl Iterator<Item = &'n Name>,
    ) -> Result<bool, Flaw> {
        for name in names {
            if self.member(object, name, None)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Looks for a value that the member `name` can have, of which `fact` holds too.
    fn member(&mut self, object: &Object, name: &Name, fact: Option<Fact>) -> Found {
        self.rules.budget.spend(1 + object.members.len() + (object.has.len() + object.lacks.len()) / 4)?;
        if object.lacks.contains(name)
            || object.is_listed && !self.declared.allows(&mut self.rules, object.place, name)?
        {
            return Ok(None);
        }
        if !object.names.is_empty() {
            let term = self.rules.values([Scalar::String(name.clone())]);
            if self.some_name(object, vec![Fact { side: Side::Reader, term }])?.is_none() {
                return Ok(None);
            }
        }
        let mut facts = Vec::from_iter(fact);
        facts.extend(object.has.iter().filter(|(each, _)| each == name).map(|(_, fact)| fact));
        for (fact, members) in &object.members {
            facts.extend(self.rules.governing(members, name)?.into_iter().map(|term| fact.with(term)));
        }
        let place = self.declared.inside(&mut self.rules, object.place, Step::Member(name.clone()))?;
        Ok(self.value(facts, place)?.map(|flaw| flaw.within(name)))
    }

    /// Looks for a name that a member can have, of which `facts` hold.
    fn some_name(&mut self, object: &Object, mut facts: Vec<Fact>) -> Found {
        facts.extend(&object.names);
        facts.push(Fact { side: Side::Writer, term: self.rules.is(Kind::String) });
        let closed = object.members.iter().filter(|(_, members)| members.rest == NEVER);
        facts.extend(closed.map(|(fact, members)| fact.with(!members.is_rest)));
        self.value(facts, Place::default())
    }

    /// Looks for a member whose name is in `class`, and of whose value `wanted` holds.
    fn some_member(&mut self, object: &Object, class: Term, wanted: Fact) -> Found {
        for name in object.members.iter().flat_map(|(_, members)| members.named.keys()) {
            if self.rules.admits_name(class, name)?
                && let Some(flaw) = self.member(object, name, Some(wanted))?
            {
                return Ok(Some(flaw));
            }
        }

        // Any other name falls under a pattern, or else under the rest, in each set of members.
        let unnamed = object.members.iter().map(|(fact, members)| fact.with(!members.is_named));
        let unnamed: Vec<_> = unnamed.chain([wanted.with(class)]).collect();
        if self.some_name(object, unnamed.clone())?.is_none() {
            return Ok(None);
        }
        let mut facts = vec![wanted];
        for (fact, members) in &object.members {
            let mut possible = Vec::new();
            for (name, value) in members.classes() {
                let with = |term| [&unnamed[..], &[fact.with(term)]].concat();
                if self.some_name(object, with(!name))?.is_none() {
                    facts.push(fact.with(value));
                }
                possible.extend(self.some_name(object, with(name))?.map(|_| value));
            }
            facts.push(fact.with(self.rules.any(possible)));
        }
        let place = self.declared.inside(&mut self.rules, object.place, Step::OtherMember)?;
        Ok(self.value(facts, place)?.map(|flaw| flaw.within("*")))
    }

    pub fn blame_object(&mut self, case: &Case, term: Term) -> Found {
        self.rules.budget.spend(case.atoms.len())?;
        let object = self.object(case);
        match self.rules.get(term).clone() {
            Rule::Lacks(name) => {
                Ok(Some(Flaw::new("the reader requires it, and the writer may leave it out").within(&name)))
            }
            Rule::Has(name, _) => self.member(&object, &name, None),
            Rule::HasSome { name, value } => {
                self.some_member(&object, name, Fact { side: Side::Reader, term: value })
            }
            Rule::Names(_) if term.negated => {
                Ok(Some(Flaw::new("the writer allows a name that the reader's propertyNames does not")))
            }
            _ => Ok(None),
        }
    }
}

impl Object {
    fn must_have(&self, name: &Name) -> bool {
        self.required.iter().any(|names| names.contains(name))
            || self.has.iter().any(|(each, _)| each == name)
    }
}
