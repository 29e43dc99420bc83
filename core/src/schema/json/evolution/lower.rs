//! Translates a JSON Schema into rules. A keyword counts exactly where the validator checks it.

use std::collections::{BTreeMap, BTreeSet};

use jsonschema::Draft;
use serde_json::{Map, Value, json};

use super::rules::{ALWAYS, Intent, Kind, Limit, NEVER, Name, Number, Rule, Rules, Scalar, Term};
use crate::schema::json::{JsonSchema, shape};
use crate::schema::{Flaw, NAME_BYTES, NESTING};

/// The steps that one subschema counts as.
const SUBSCHEMA_STEPS: usize = 16;

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";
const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";

pub(super) struct Lowered {
    pub root: Term,
    /// By the id of each [`Rule::Reference`].
    pub targets: BTreeMap<usize, Term>,
}

pub(super) struct Lowering<'a, 'b> {
    pub rules: &'a mut Rules<'b>,
    pub draft: Draft,
    schema: &'a JsonSchema,
    /// Keeps this schema's references apart from another's.
    label: &'a str,
    /// By the subschema's address. One that is being translated has no term yet.
    done: BTreeMap<*const Value, Option<Term>>,
    /// References whose targets are still to be translated.
    postponed: Vec<(usize, &'a Value)>,
    /// The names of subschemas that have been postponed with no reference to name them by.
    numbers: BTreeMap<*const Value, usize>,
    depth: usize,
    /// Whether the schema is beyond these rules: it mixes drafts, has a dialect of its own or a vast name.
    is_opaque: bool,
}

impl<'a, 'b> Lowering<'a, 'b> {
    pub fn run(rules: &'a mut Rules<'b>, schema: &'a JsonSchema, label: &'a str) -> Result<Lowered, Flaw> {
        let mut this = Self {
            rules,
            draft: Draft::default().detect(&schema.document),
            schema,
            label,
            done: BTreeMap::new(),
            postponed: Vec::new(),
            numbers: BTreeMap::new(),

            depth: 0,
            is_opaque: false,
        };
        let (mut root, mut targets) = (this.subschema(&schema.document)?, BTreeMap::new());
        while let Some((id, target)) = this.postponed.pop() {
            targets.insert(id, this.subschema(target)?);
        }
        if this.is_opaque || this.draft == Draft::Unknown {
            let text = format!("{:?} {}", schema.formats, schema.document);
            root = this.rules.add(Rule::Opaque(text.into()));
        }
        Ok(Lowered { root, targets })
    }

    pub fn subschema(&mut self, schema: &'a Value) -> Result<Term, Flaw> {
        self.rules.budget.spend(SUBSCHEMA_STEPS)?;
        if !schema.is_object() {
            return Ok(if schema == false { NEVER } else { ALWAYS });
        }
        match self.done.get(&std::ptr::from_ref(schema)) {
            Some(&Some(term)) => return Ok(term),
            None if self.depth < 2 * NESTING => {}
            // `unevaluated…` looks at branches behind references, which can lead back here or on without end.
            _ => {
                let count = self.numbers.len();
                let number = *self.numbers.entry(schema).or_insert(count);
                return Ok(self.postpone(&format!("@{number}"), schema));
            }
        }
        self.is_opaque |= self.draft.detect(schema) != self.draft;
        self.done.insert(schema, None);
        self.depth += 1;
        let mut terms = Vec::from_iter(self.reference(schema)?);
        // Up to draft 7, a reference hides the keywords beside it.
        if terms.is_empty() || self.draft > Draft::Draft7 {
            self.kinds_and_values(schema, &mut terms)?;
            self.limits(schema, &mut terms);
            self.strings(schema, &mut terms);
            self.arrays(schema, &mut terms)?;
            self.objects(schema, &mut terms)?;
            self.combinations(schema, &mut terms)?;
            terms.extend([self.unevaluated_properties(schema)?, self.unevaluated_items(schema)?]);
        }
        let term = self.rules.all(terms);
        self.depth -= 1;
        self.done.insert(schema, Some(term));
        Ok(term)
    }

    /// The value of `keyword`, if this draft has it. The validator takes `dependencies` in every draft.
    pub fn get(&self, schema: &'a Value, keyword: &str) -> Option<&'a Value> {
        schema.get(keyword).filter(|_| self.draft.is_known_keyword(keyword))
    }

    pub fn list(&self, schema: &'a Value, keyword: &str) -> &'a [Value] {
        self.get(schema, keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn map(&self, schema: &'a Value, keyword: &str) -> Vec<(&'a String, &'a Value)> {
        self.get(schema, keyword).and_then(Value::as_object).into_iter().flat_map(Map::iter).collect()
    }

    /// Where the `$ref` of `schema` leads, as a pointer and as a subschema.
    pub fn target(&self, schema: &'a Value) -> Result<Option<(String, &'a Value)>, Flaw> {
        schema["$ref"].as_str().map(|reference| shape::resolve(&self.schema.document, reference)).transpose()
    }

    fn under(&mut self, schema: &'a Value, keyword: &str) -> Result<Option<Term>, Flaw> {
        self.get(schema, keyword).map(|inner| self.subschema(inner)).transpose()
    }

    fn each(&mut self, schema: &'a Value, keyword: &str) -> Result<Vec<Term>, Flaw> {
        self.list(schema, keyword).iter().map(|inner| self.subschema(inner)).collect()
    }

    fn reference(&mut self, schema: &'a Value) -> Result<Option<Term>, Flaw> {
        let Some((pointer, target)) = self.target(schema)? else { return Ok(None) };
        self.rules.budget.spend(pointer.len() * pointer.matches('/').count() / 16)?;
        let mut around = shape::ancestors(&self.schema.document, &pointer);
        self.is_opaque |= around.any(|outer| self.draft.detect(outer) != self.draft);
        let recurs = self.done.get(&std::ptr::from_ref(target)) == Some(&None);
        if !recurs && self.depth < NESTING {
            return self.subschema(target).map(Some);
        }
        Ok(Some(self.postpone(&format!("#{pointer}"), target)))
    }

    /// A term that stands for `target`, which is translated later.
    fn postpone(&mut self, name: &str, target: &'a Value) -> Term {
        let term = self.rules.add(Rule::Reference(format!("{}{name}", self.label).into()));
        self.postponed.push((term.id, target));
        term
    }

    fn kinds_and_values(&mut self, schema: &'a Value, terms: &mut Vec<Term>) -> Result<(), Flaw> {
        if let Some(kinds) = schema.get("type") {
            let has =
                |name: &str| kinds == name || kinds.as_array().is_some_and(|all| all.contains(&name.into()));
            let mut bits = Kind::ALL.iter().filter(|kind| has(kind.name())).map(|kind| kind.bit()).sum();
            if has("integer") && !has("number") {
                bits |= Kind::Number.bit();
                terms.push(self.rules.add(Rule::MultipleOf(Number::Whole(1))));
                if self.draft == Draft::Draft4 {
                    terms.push(self.test(Kind::Number, &json!({"$schema": DRAFT_4, "type": "integer"})));
                }
            }
            terms.push(self.rules.add(Rule::Kinds(bits)));
        }
        if let Some(value) = self.get(schema, "const") {
            terms.push(self.one_of_values(std::slice::from_ref(value))?);
        }
        if let Some(values) = schema["enum"].as_array() {
            terms.push(self.one_of_values(values)?);
        }
        Ok(())
    }

    fn one_of_values(&mut self, values: &[Value]) -> Result<Term, Flaw> {
        self.rules.budget.spend(2 * values.len())?;
        let mut choices = vec![self.rules.values(values.iter().filter_map(Scalar::of))];
        for value in values {
            let mut terms = Vec::new();
            match value {
                Value::Array(items) => {
                    for (index, item) in items.iter().enumerate() {
                        let item = self.one_of_values(std::slice::from_ref(item))?;
                        terms.push(self.rules.items(index..index + 1, item));
                    }
                    let value = Number::Whole(items.len() as i128);
                    let limits = [true, false].map(|is_lower| Limit { value, is_lower, is_exclusive: false });
                    terms.extend(limits.map(|limit| self.rules.add(Rule::Limit(Kind::Array, limit))));
                    terms.push(self.rules.is(Kind::Array));
                }
                Value::Object(members) => {
                    let mut named = BTreeMap::<Name, _>::new();
                    for (name, value) in members {
                        named.insert(name.as_str().into(), self.one_of_values(std::slice::from_ref(value))?);
                    }
                    terms.push(self.required(members.keys().map(String::as_str)));
                    terms.push(self.rules.members(named, Vec::new(), NEVER, Intent::Unsaid)?);
                    terms.push(self.rules.is(Kind::Object));
                }
                _ => continue,
            }
            choices.push(self.rules.all(terms));
        }
        Ok(self.rules.any(choices))
    }

    fn limits(&mut self, schema: &'a Value, terms: &mut Vec<Term>) {
        // In draft 4, `exclusiveMinimum` is a flag on `minimum`.
        let is_flagged = |keyword: &str| self.draft == Draft::Draft4 && schema[keyword] == true;
        for (keyword, kind, is_lower, is_exclusive) in [
            ("minimum", Kind::Number, true, is_flagged("exclusiveMinimum")),
            ("maximum", Kind::Number, false, is_flagged("exclusiveMaximum")),
            ("exclusiveMinimum", Kind::Number, true, true),
            ("exclusiveMaximum", Kind::Number, false, true),
            ("minLength", Kind::String, true, false),
            ("maxLength", Kind::String, false, false),
            ("minItems", Kind::Array, true, false),
            ("maxItems", Kind::Array, false, false),
            ("minProperties", Kind::Object, true, false),
            ("maxProperties", Kind::Object, false, false),
        ] {
            let limit = Number::of(&schema[keyword]).map(|value| Limit { value, is_lower, is_exclusive });
            terms.extend(limit.map(|limit| self.rules.add(Rule::Limit(kind, limit))));
        }
        terms.extend(Number::of(&schema["multipleOf"]).map(|step| self.rules.add(Rule::MultipleOf(step))));
    }

    fn strings(&mut self, schema: &'a Value, terms: &mut Vec<Term>) {
        terms.extend(schema["pattern"].as_str().map(|pattern| self.rules.add(Rule::Pattern(pattern.into()))));
        if let Some(format) = schema["format"].as_str()
            && self.schema.checks(self.draft, format)
        {
            // Of the formats, only this one has changed its meaning between drafts.
            let is_older = format == "hostname" && self.draft < Draft::Draft7;
            let test = if is_older {
                json!({"$schema": DRAFT_4, "format": format})
            } else {
                json!({"format": format})
            };
            terms.push(self.test(Kind::String, &test));
        }
        if self.draft == Draft::Draft7 {
            let mut test = json!({"$schema": DRAFT_7});
            for keyword in ["contentEncoding", "contentMediaType"] {
                if let Some(value) = schema.get(keyword) {
                    test[keyword] = value.clone();
                    terms.push(self.test(Kind::String, &test));
                }
            }
        }
    }

    fn test(&mut self, kind: Kind, schema: &Value) -> Term {
        self.rules.add(Rule::Test(kind, schema.to_string().into()))
    }

    fn arrays(&mut self, schema: &'a Value, terms: &mut Vec<Term>) -> Result<(), Flaw> {
        let (first, rest) = shape::item_keywords(schema);
        let (first, rest) = (self.each(schema, first)?, self.under(schema, rest)?);
        terms.extend(first.iter().enumerate().map(|(index, &item)| self.rules.items(index..index + 1, item)));
        terms.extend(rest.map(|rest| self.rules.items(first.len()..usize::MAX, rest)));
        terms.extend((schema["uniqueItems"] == true).then(|| self.rules.add(Rule::UniqueItems)));
        if let Some(item) = self.under(schema, "contains")? {
            let count =
                |keyword| self.get(schema, keyword).and_then(Value::as_f64).map(|count| count as usize);
            let (least, most) = (count("minContains").unwrap_or(1), count("maxContains"));
            terms.push(self.rules.add(Rule::Contains(item, least)));
            if let Some(most) = most {
                let too_many = self.rules.add(Rule::Contains(item, most.saturating_add(1)));
                let is_array = self.rules.is(Kind::Array);
                terms.push(self.rules.implies(is_array, !too_many));
            }
        }
        Ok(())
    }

    fn required<'n>(&mut self, names: impl IntoIterator<Item = &'n str>) -> Term {
        let names: BTreeSet<_> = names.into_iter().map(Name::from).collect();
        self.is_opaque |= names.iter().any(|name| name.len() > 4 * NAME_BYTES);
        if names.is_empty() { ALWAYS } else { self.rules.add(Rule::Required(names.into())) }
    }

    /// Holds for an object that has the member `name`, and for nothing else.
    pub fn has(&mut self, name: &str) -> Term {
        let terms = [self.rules.is(Kind::Object), self.required([name])];
        self.rules.all(terms)
    }

    fn objects(&mut self, schema: &'a Value, terms: &mut Vec<Term>) -> Result<(), Flaw> {
        terms.push(self.required(self.list(schema, "required").iter().filter_map(Value::as_str)));
        let (mut named, mut patterns) = (BTreeMap::<Name, _>::new(), Vec::new());
        for (name, value) in self.map(schema, "properties") {
            named.insert(name.as_str().into(), self.subschema(value)?);
        }
        for (pattern, value) in self.map(schema, "patternProperties") {
            patterns.push((self.rules.add(Rule::Pattern(pattern.as_str().into())), self.subschema(value)?));
        }
        let rest = self.under(schema, "additionalProperties")?;
        let needs_others = schema["minProperties"].as_f64().is_some_and(|least| least > named.len() as f64);
        let intent = match schema.get("properties") {
            _ if rest.is_some_and(|rest| rest != NEVER) => Intent::InvitesOthers,
            Some(_) if needs_others => Intent::InvitesOthers,
            Some(_) => Intent::Lists,
            None => Intent::Unsaid,
        };
        if intent != Intent::Unsaid || rest.is_some() || !patterns.is_empty() {
            terms.push(self.rules.members(named, patterns, rest.unwrap_or(ALWAYS), intent)?);
        }
        terms.extend(self.under(schema, "propertyNames")?.map(|name| self.rules.add(Rule::Names(name))));
        for keyword in ["dependencies", "dependentRequired", "dependentSchemas"] {
            for (name, then) in self.map(schema, keyword) {
                let then = match then {
                    Value::Array(names) => self.required(names.iter().filter_map(Value::as_str)),
                    _ => self.subschema(then)?,
                };
                let has = self.has(name);
                terms.push(self.rules.implies(has, then));
            }
        }
        Ok(())
    }

    fn combinations(&mut self, schema: &'a Value, terms: &mut Vec<Term>) -> Result<(), Flaw> {
        terms.extend(self.each(schema, "allOf")?);
        terms.extend(self.under(schema, "not")?.map(|term| !term));
        for keyword in ["anyOf", "oneOf"].into_iter().filter(|keyword| schema[keyword].is_array()) {
            let branches = self.each(schema, keyword)?;
            if let Some(values) = self.distinct_values(&branches)? {
                terms.push(values);
                continue;
            }
            terms.push(self.rules.any(branches.iter().copied()));
            if keyword == "oneOf" {
                self.at_most_one(&branches, terms)?;
            }
        }
        if let Some(condition) = self.under(schema, "if")? {
            for (condition, keyword) in [(condition, "then"), (!condition, "else")] {
                let consequence = self.under(schema, keyword)?.unwrap_or(ALWAYS);
                terms.push(self.rules.implies(condition, consequence));
            }
        }
        Ok(())
    }

    /// Branches that only list different values are an enum, which is often written so to give each a title.
    fn distinct_values(&mut self, branches: &[Term]) -> Result<Option<Term>, Flaw> {
        let mut all = BTreeSet::new();
        for &branch in branches {
            let (Rule::Values(values), false) = (self.rules.get(branch), branch.negated) else {
                return Ok(None);
            };
            self.rules.budget.spend(values.len())?;
            if !values.iter().all(|value| all.insert(value.clone())) {
                return Ok(None);
            }
        }
        Ok(Some(self.rules.values(all)))
    }

    /// By halves, which takes far fewer rules than one for each pair.
    fn at_most_one(&mut self, branches: &[Term], terms: &mut Vec<Term>) -> Result<(), Flaw> {
        if branches.len() < 2 {
            return Ok(());
        }
        self.rules.budget.spend(branches.len())?;
        let (left, right) = branches.split_at(branches.len() / 2);
        let halves = [left, right].map(|half| self.rules.any(half.iter().copied()));
        terms.push(!self.rules.all(halves));
        self.at_most_one(left, terms)?;
        self.at_most_one(right, terms)
    }
}
