//! Turns each subschema that can apply into checks, once, and counts the memory that they take.

use std::collections::BTreeMap;

use jsonschema::Draft;
use serde_json::{Map, Value, json};

use super::{Check, Id, JsonValidator, Kind, LeafId, Members, Subschema, TYPES, canonical};
use crate::bounded::{Document, Meter};
use crate::schema::json::leaf::Leaf;
use crate::schema::json::number::Number;
use crate::schema::json::syntax::Dialect;
use crate::schema::json::{JsonSchema, shape, syntax};
use crate::schema::{Flaw, NESTING};

/// The work of compiling a schema's patterns, formats and the like. The rest is linear in its text.
const STEPS: usize = 32_000_000;

/// What the allocator adds to a small allocation, at most.
const ALLOCATION_BYTES: usize = 16;

/// The most of an `enum` that a message shows.
const SHOWN_BYTES: usize = 120;

struct Compiler<'a> {
    schema: &'a JsonSchema,
    dialect: &'a Dialect,
    /// That of the subschema in hand.
    draft: Draft,
    validator: JsonValidator,
    ids: BTreeMap<*const Value, Id>,
    pending: Vec<(Id, &'a Value, Draft)>,
    /// By what a message calls them.
    leaves: BTreeMap<(String, Draft), LeafId>,
    meter: Meter,
}

impl JsonValidator {
    pub(in crate::schema::json) fn compile(
        schema: &JsonSchema,
        dialect: &Dialect,
        has_unchecked_format: bool,
    ) -> Result<Self, Flaw> {
        let validator =
            Self { subschemas: Vec::new(), leaves: Vec::new(), has_unchecked_format, size_bytes: 0 };
        let (ids, pending, leaves) = Default::default();
        let (draft, meter) = (dialect.draft, Meter::new(STEPS));
        let mut compiler = Compiler { schema, dialect, draft, validator, ids, pending, leaves, meter };
        compiler.id(&schema.document, draft);
        while let Some((id, subschema, draft)) = compiler.pending.pop() {
            compiler.draft = syntax::draft_of(subschema, draft);
            let checks = compiler.checks(subschema);
            if compiler.meter.is_spent() {
                return Err(Flaw::new(format!(
                    "compiling it reached the limit of {STEPS} steps; give it fewer or simpler patterns"
                )));
            }
            compiler.validator.subschemas[id].checks = checks?.into();
        }
        Ok(compiler.validator.finished())
    }

    fn finished(mut self) -> Self {
        // To see which parts of a value have been evaluated, branches are tried a second time.
        let all = || self.subschemas.iter().flat_map(|subschema| &subschema.checks);
        if all().any(|check| matches!(check, Check::Unevaluated(..))) {
            let tried_again = all().flat_map(|check| match check {
                Check::Choice { branches, .. } => &**branches,
                Check::If { test: id, .. } | Check::Contains { each: id, .. } => std::slice::from_ref(id),
                _ => &[],
            });
            for id in tried_again.copied().collect::<Vec<_>>() {
                self.subschemas[id].is_shared = true;
            }
        }
        self.subschemas.shrink_to_fit();
        self.leaves.shrink_to_fit();
        let subschemas = self
            .subschemas
            .iter()
            .map(|it| boxed(&*it.checks) + it.checks.iter().map(Check::heap_bytes).sum::<usize>());
        let leaves = self.leaves.iter().map(|(leaf, name)| leaf.size_bytes() + boxed(&**name));
        self.size_bytes =
            boxed(&*self.subschemas) + boxed(&*self.leaves) + subschemas.chain(leaves).sum::<usize>();
        self
    }
}

fn boxed<T: ?Sized>(contents: &T) -> usize {
    ALLOCATION_BYTES + size_of_val(contents)
}

impl Check {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Values { sorted, shown, .. } => {
                boxed(&**sorted) + boxed(&**shown) + sorted.iter().map(|form| boxed(&**form)).sum::<usize>()
            }
            Self::Bound { limit, .. } => boxed(&**limit),
            Self::Tag(name, _) | Self::Required(name) | Self::Dependent { name, .. } => boxed(&**name),
            Self::Members(members) => {
                let names: usize = members.named.iter().map(|(name, _)| boxed(&**name)).sum();
                boxed(&**members) + boxed(&*members.named) + boxed(&*members.patterns) + names
            }
            Self::Items { first: ids, .. } | Self::Choice { branches: ids, .. } => boxed(&**ids),
            _ => 0,
        }
    }
}

/// A reference can lead to a place that the meta-schema does not cover.
fn malformed(keyword: &str) -> Flaw {
    Flaw::new(format!("a subschema's {keyword:?} has a value that its draft does not allow"))
}

impl<'a> Compiler<'a> {
    fn id(&mut self, subschema: &'a Value, draft: Draft) -> Id {
        *self.ids.entry(subschema).or_insert_with(|| {
            self.pending.push((self.validator.subschemas.len(), subschema, draft));
            self.validator.subschemas.push(Subschema::default());
            self.validator.subschemas.len() - 1
        })
    }

    /// The value of `keyword`, if this draft has it, as `read` takes it.
    fn get<T>(
        &self,
        schema: &'a Value,
        keyword: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Flaw> {
        let value =
            schema.get(keyword).filter(|_| self.draft.is_known_keyword(keyword) && self.dialect.has(keyword));
        value.map(|value| read(value).ok_or_else(|| malformed(keyword))).transpose()
    }

    fn one(&mut self, schema: &'a Value, keyword: &str) -> Result<Option<Id>, Flaw> {
        Ok(self.get(schema, keyword, Some)?.map(|inner| self.id(inner, self.draft)))
    }

    fn list(&mut self, schema: &'a Value, keyword: &str) -> Result<Option<Box<[Id]>>, Flaw> {
        let list = self.get(schema, keyword, Value::as_array)?;
        Ok(list.map(|list| list.iter().map(|inner| self.id(inner, self.draft)).collect()))
    }

    fn map(&self, schema: &'a Value, keyword: &str) -> Result<Vec<(&'a String, &'a Value)>, Flaw> {
        Ok(self.get(schema, keyword, Value::as_object)?.into_iter().flat_map(Map::iter).collect())
    }

    fn count(&self, schema: &'a Value, keyword: &str) -> Result<Option<usize>, Flaw> {
        self.get(schema, keyword, |value| {
            value.as_f64().filter(|count| *count >= 0.0).map(|count| count as usize)
        })
    }

    fn leaf(
        &mut self,
        name: String,
        compile: impl FnOnce(Draft, &Meter) -> Result<Leaf, Flaw>,
    ) -> Result<LeafId, Flaw> {
        let key = (name, self.draft);
        if let Some(&id) = self.leaves.get(&key) {
            return Ok(id);
        }
        let id = self.validator.leaves.len();
        self.validator.leaves.push((compile(self.draft, &self.meter)?, key.0.clone()));
        self.leaves.insert(key, id);
        Ok(id)
    }

    fn pattern(&mut self, text: &str) -> Result<LeafId, Flaw> {
        self.leaf(json!({"pattern": text}).to_string(), |_, meter| Leaf::pattern(text, meter))
    }

    fn keyword(&mut self, schema: &Value) -> Result<LeafId, Flaw> {
        self.leaf(schema.to_string(), |draft, meter| Leaf::keyword(schema, draft, meter))
    }

    fn checks(&mut self, schema: &'a Value) -> Result<Vec<Check>, Flaw> {
        match schema {
            Value::Bool(passes) => return Ok(Vec::from_iter((!passes).then_some(Check::Never))),
            Value::Object(_) => {}
            _ => return Err(Flaw::new("a subschema is neither an object nor a boolean")),
        }
        let (mut checks, target) = (Vec::new(), self.target(schema)?);
        // Up to draft 7, a reference hides the keywords beside it.
        if target.is_none() || self.draft > Draft::Draft7 {
            self.types_and_values(schema, &mut checks)?;
            self.limits(schema, &mut checks)?;
            self.leaves(schema, &mut checks)?;
            self.objects(schema, &mut checks)?;
            self.arrays(schema, &mut checks)?;
            self.combinations(schema, &mut checks)?;
        }
        checks.extend(target.map(Check::Also));
        for (of, keyword) in [(Kind::Object, "unevaluatedProperties"), (Kind::Array, "unevaluatedItems")] {
            checks.extend(self.one(schema, keyword)?.map(|rest| Check::Unevaluated(of, rest)));
        }
        Ok(checks)
    }

    fn target(&mut self, schema: &'a Value) -> Result<Option<Id>, Flaw> {
        let Some(reference) = self.get(schema, "$ref", Value::as_str)? else { return Ok(None) };
        let (pointer, target) = shape::resolve(&self.schema.document, reference)?;
        let around = shape::ancestors(&self.schema.document, &pointer);
        let id =
            self.id(target, around.fold(self.dialect.draft, |outer, inner| syntax::draft_of(inner, outer)));
        self.validator.subschemas[id].is_shared = true;
        Ok(Some(id))
    }

    fn types_and_values(&mut self, schema: &'a Value, checks: &mut Vec<Check>) -> Result<(), Flaw> {
        let bits = self.get(schema, "type", |names| {
            let mut names = names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice).iter();
            names.try_fold(0, |bits, name| Some(bits | 1 << TYPES.iter().position(|each| name == each)?))
        })?;
        checks.extend(bits.map(|bits| Check::Type { bits, is_draft_4: self.draft == Draft::Draft4 }));
        let only = self.get(schema, "const", |value| Some(std::slice::from_ref(value)))?;
        for values in only.into_iter().chain(self.get(schema, "enum", |values| Some(&**values.as_array()?))?)
        {
            let mut shown = serde_json::to_string(values).map_err(Flaw::new)?;
            let mut sorted = Vec::new();
            for value in Document::parse(shown.as_bytes(), NESTING)?.root().parts() {
                let mut form = Vec::new();
                canonical::write(value, &mut form, usize::MAX, &self.meter)?;
                sorted.push(form.into_boxed_slice());
            }
            sorted.sort_unstable();
            if shown.len() > SHOWN_BYTES {
                shown.replace_range(shown.floor_char_boundary(SHOWN_BYTES).., "…");
            }
            let longest = sorted.iter().map(|form| form.len()).max().unwrap_or(0);
            checks.push(Check::Values { sorted: sorted.into(), longest, shown: shown.into() });
        }
        Ok(())
    }

    fn limits(&mut self, schema: &'a Value, checks: &mut Vec<Check>) -> Result<(), Flaw> {
        for (is_lower, inclusive, exclusive) in
            [(true, "minimum", "exclusiveMinimum"), (false, "maximum", "exclusiveMaximum")]
        {
            let bound =
                |limit: Number, is_exclusive| Check::Bound { limit: limit.into(), is_lower, is_exclusive };
            // In draft 4, `exclusiveMinimum` is a flag on `minimum`.
            let is_flag = self.draft == Draft::Draft4;
            let limit = self.get(schema, inclusive, Number::of)?;
            checks.extend(limit.map(|limit| bound(limit, is_flag && schema[exclusive] == true)));
            if !is_flag {
                checks.extend(self.get(schema, exclusive, Number::of)?.map(|limit| bound(limit, true)));
            }
        }
        for (of, keywords) in [
            (Kind::String, ["minLength", "maxLength"]),
            (Kind::Array, ["minItems", "maxItems"]),
            (Kind::Object, ["minProperties", "maxProperties"]),
        ] {
            for (keyword, is_lower) in keywords.into_iter().zip([true, false]) {
                checks.extend(self.count(schema, keyword)?.map(|limit| Check::Size { of, limit, is_lower }));
            }
        }
        Ok(())
    }

    fn leaves(&mut self, schema: &'a Value, checks: &mut Vec<Check>) -> Result<(), Flaw> {
        if let Some(step) = self.get(schema, "multipleOf", Value::as_number)? {
            checks.push(Check::MultipleOf(self.keyword(&json!({"multipleOf": step}))?));
        }
        if let Some(text) = self.get(schema, "pattern", Value::as_str)? {
            checks.push(Check::Text(self.pattern(text)?));
        }
        if let Some(format) = self.get(schema, "format", Value::as_str)?
            && self.schema.checks(self.draft, format)
        {
            checks.push(Check::Text(self.keyword(&json!({"format": format}))?));
        }
        let mut content = Map::new();
        for keyword in
            ["contentEncoding", "contentMediaType"].into_iter().filter(|_| self.draft == Draft::Draft7)
        {
            content.extend(
                self.get(schema, keyword, Value::as_str)?.map(|name| (keyword.to_owned(), name.into())),
            );
        }
        if !content.is_empty() {
            checks.push(Check::Text(self.keyword(&content.into())?));
        }
        Ok(())
    }

    fn required(names: &Value) -> Option<Vec<Check>> {
        names.as_array()?.iter().map(|name| Some(Check::Required(name.as_str()?.into()))).collect()
    }

    fn objects(&mut self, schema: &'a Value, checks: &mut Vec<Check>) -> Result<(), Flaw> {
        let (mut named, mut patterns) = (Vec::new(), Vec::new());
        for (name, inner) in self.map(schema, "properties")? {
            let id = self.id(inner, self.draft);
            named.push((Box::from(&**name), id));
            if inner.get("const").is_some()
                || inner["enum"].as_array().is_some_and(|values| values.len() == 1)
            {
                checks.push(Check::Tag((**name).into(), id));
                self.validator.subschemas[id].is_shared = true;
            }
        }
        named.sort_unstable();
        checks.extend(self.get(schema, "required", Self::required)?.into_iter().flatten());
        for (text, inner) in self.map(schema, "patternProperties")? {
            patterns.push((self.pattern(text)?, self.id(inner, self.draft)));
        }
        let rest = self.one(schema, "additionalProperties")?;
        if !named.is_empty() || !patterns.is_empty() || rest.is_some() {
            checks.push(Check::Members(
                Members { named: named.into(), patterns: patterns.into(), rest }.into(),
            ));
        }
        checks.extend(self.one(schema, "propertyNames")?.map(Check::Names));
        for keyword in ["dependencies", "dependentRequired", "dependentSchemas"] {
            for (name, inner) in self.map(schema, keyword)? {
                let then = if let Some(names) = Self::required(inner) {
                    self.validator.subschemas.push(Subschema { checks: names.into(), is_shared: false });
                    self.validator.subschemas.len() - 1
                } else if keyword == "dependentRequired" {
                    return Err(malformed(keyword));
                } else {
                    self.id(inner, self.draft)
                };
                checks.push(Check::Dependent {
                    name: (**name).into(),
                    then,
                    evaluates: keyword == "dependentSchemas",
                });
            }
        }
        Ok(())
    }

    fn arrays(&mut self, schema: &'a Value, checks: &mut Vec<Check>) -> Result<(), Flaw> {
        checks.extend(
            self.get(schema, "uniqueItems", Some)?.filter(|is_set| **is_set == true).map(|_| Check::Unique),
        );
        let (first, rest) = shape::item_keywords(schema);
        let (first, rest) = (self.list(schema, first)?, self.one(schema, rest)?);
        if first.is_some() || rest.is_some() {
            checks.push(Check::Items { first: first.unwrap_or_default(), rest });
        }
        if let Some(each) = self.one(schema, "contains")? {
            let least = self.count(schema, "minContains")?.unwrap_or(1);
            let most = self.count(schema, "maxContains")?.unwrap_or(usize::MAX);
            checks.push(Check::Contains { each, least, most, evaluates: self.draft > Draft::Draft201909 });
        }
        Ok(())
    }

    fn combinations(&mut self, schema: &'a Value, checks: &mut Vec<Check>) -> Result<(), Flaw> {
        checks.extend(self.list(schema, "allOf")?.into_iter().flatten().map(Check::Also));
        for (keyword, is_exclusive) in [("anyOf", false), ("oneOf", true)] {
            checks
                .extend(self.list(schema, keyword)?.map(|branches| Check::Choice { branches, is_exclusive }));
        }
        checks.extend(self.one(schema, "not")?.map(Check::Not));
        if let Some(test) = self.one(schema, "if")? {
            checks.push(Check::If {
                test,
                then: self.one(schema, "then")?,
                otherwise: self.one(schema, "else")?,
            });
        }
        Ok(())
    }
}
