//! `unevaluatedProperties` and `unevaluatedItems`, which govern what no subschema that the value fits has
//! looked at. They are restated in plain rules, and where that would take too many, as an opaque one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::lower::Lowering;
use super::rules::{ALWAYS, Intent, NEVER, Name, Rule, Term};
use crate::schema::Flaw;
use crate::schema::json::shape;

impl<'a> Lowering<'a, '_> {
    pub fn unevaluated_properties(&mut self, schema: &'a Value) -> Result<Term, Flaw> {
        let Some(rest) = self.get(schema, "unevaluatedProperties") else { return Ok(ALWAYS) };
        let rest = self.subschema(rest)?;
        // The conditions on which each name, each pattern, and all members are looked at.
        let (mut names, mut patterns, mut all) =
            (BTreeMap::<Name, Vec<_>>::new(), BTreeSet::new(), Vec::new());
        for (number, (inner, condition)) in self.evaluators(schema)?.into_iter().enumerate() {
            for (name, _) in self.map(inner, "properties") {
                names.entry(name.as_str().into()).or_default().push(condition);
            }
            for (pattern, _) in self.map(inner, "patternProperties") {
                patterns.insert((self.rules.add(Rule::Pattern(pattern.as_str().into())), condition));
            }
            let has = |keyword| inner.get(keyword).is_some();
            all.extend(
                (has("additionalProperties") || number > 0 && has("unevaluatedProperties"))
                    .then_some(condition),
            );
        }
        if patterns.iter().any(|&(_, condition)| condition != ALWAYS) {
            let key = format!("unevaluatedProperties {rest:?} {names:?} {patterns:?} {all:?}");
            return Ok(self.rules.add(Rule::Opaque(key.into())));
        }

        let named = names.keys().map(|name| (name.clone(), ALWAYS)).collect();
        let classes = patterns.iter().map(|&(pattern, _)| (pattern, ALWAYS)).collect();
        let intent = if rest == NEVER { Intent::Unsaid } else { Intent::InvitesOthers };
        let mut terms = vec![self.rules.members(named, classes, rest, intent)?];
        for (name, conditions) in names {
            let mut is_evaluated = conditions.contains(&ALWAYS);
            for &(pattern, _) in &patterns {
                is_evaluated = is_evaluated || self.rules.admits_name(pattern, &name)?;
            }
            if !is_evaluated {
                let fits = self.rules.members([(name, rest)].into(), Vec::new(), ALWAYS, Intent::Unsaid)?;
                let is_evaluated = self.rules.any(conditions);
                terms.push(self.rules.implies(!fits, is_evaluated));
            }
        }
        all.push(self.rules.all(terms));
        Ok(self.rules.any(all))
    }

    pub fn unevaluated_items(&mut self, schema: &'a Value) -> Result<Term, Flaw> {
        let Some(rest) = self.get(schema, "unevaluatedItems") else { return Ok(ALWAYS) };
        let rest = self.subschema(rest)?;
        // How many of the first items are looked at, and on what condition.
        let (mut prefixes, mut contained) = (BTreeSet::from([(0, ALWAYS)]), BTreeSet::new());
        for (number, (inner, condition)) in self.evaluators(schema)?.into_iter().enumerate() {
            let (first, others) = shape::item_keywords(inner);
            let takes_all =
                inner.get(others).is_some() || number > 0 && inner.get("unevaluatedItems").is_some();
            prefixes.insert((if takes_all { usize::MAX } else { self.list(inner, first).len() }, condition));
            if let Some(item) = inner.get("contains") {
                contained.insert((self.subschema(item)?, condition));
            }
        }
        if !contained.is_empty() {
            let key = format!("unevaluatedItems {:?} {rest:?} {prefixes:?} {contained:?}", self.draft);
            return Ok(self.rules.add(Rule::Opaque(key.into())));
        }
        let mut choices = Vec::new();
        for (length, condition) in prefixes.into_iter().filter(|&(length, when)| length > 0 || when == ALWAYS)
        {
            let fits = if length == usize::MAX { ALWAYS } else { self.rules.items(length..usize::MAX, rest) };
            choices.push(self.rules.all([condition, fits]));
        }
        Ok(self.rules.any(choices))
    }

    /// `schema` and the subschemas that apply to the same value, each with the condition on which it counts.
    fn evaluators(&mut self, schema: &'a Value) -> Result<Vec<(&'a Value, Term)>, Flaw> {
        let (mut found, mut at) = (vec![(schema, ALWAYS)], 0);
        while let Some(&(outer, condition)) = found.get(at) {
            // Each name is copied for each subschema that it is evaluated for.
            let names = ["properties", "patternProperties", "dependentSchemas"]
                .into_iter()
                .flat_map(|each| self.map(outer, each));
            self.rules.budget.spend(16 + names.map(|(name, _)| 4 + name.len() / 4).sum::<usize>())?;
            let mut inner: Vec<_> = self.list(outer, "allOf").iter().map(|each| (each, ALWAYS)).collect();
            inner.extend(self.target(outer)?.map(|(_, target)| (target, ALWAYS)));
            for branch in [self.list(outer, "anyOf"), self.list(outer, "oneOf")].into_iter().flatten() {
                inner.push((branch, self.subschema(branch)?));
            }
            for (name, dependent) in self.map(outer, "dependentSchemas") {
                inner.push((dependent, self.has(name)));
            }
            if let Some(test) = outer.get("if") {
                let holds = self.subschema(test)?;
                let cases = [("if", holds), ("then", holds), ("else", !holds)];
                inner.extend(
                    cases.into_iter().filter_map(|(keyword, when)| Some((outer.get(keyword)?, when))),
                );
            }
            self.rules.budget.spend(4 * inner.len())?;
            found.extend(inner.into_iter().map(|(each, when)| (each, self.rules.all([condition, when]))));
            at += 1;
        }
        Ok(found)
    }
}
