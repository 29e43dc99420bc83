//! Contradictions among facts about a null, a boolean, a number or a string.

use std::ops::RangeInclusive;

use jsonschema::Draft;
use serde_json::{Value, json};

use super::rules::{Kind, Limit, Name, Number, Rule, Rules, Scalar, Term};
use super::search::{Case, unexplained};
use crate::schema::Flaw;
use crate::schema::json::leaf::Leaf;

/// The most integers that are tried one by one.
const CANDIDATES: i128 = 4096;

impl Limit {
    fn opposite(self) -> Self {
        Self { is_lower: !self.is_lower, is_exclusive: !self.is_exclusive, ..self }
    }

    fn admits(self, number: Number) -> bool {
        if number == self.value { !self.is_exclusive } else { (number > self.value) == self.is_lower }
    }

    /// The integer nearest to the limit that keeps it, unless that is beyond all that matter.
    fn nearest_integer(self) -> Option<i128> {
        match self.value {
            Number::Whole(whole) if !self.is_exclusive => Some(whole),
            Number::Whole(whole) => Some(if self.is_lower { whole + 1 } else { whole - 1 }),
            Number::Other(float) if float.fract() == 0.0 => None,
            Number::Other(float) => Some(if self.is_lower { float.ceil() } else { float.floor() } as i128),
        }
    }
}

impl Rules<'_> {
    /// The tightest lower and upper limits on values of `kind`.
    fn limits(&self, case: &Case, kind: Kind) -> [Option<Limit>; 2] {
        let mut tightest = [None::<Limit>; 2];
        for fact in &case.atoms {
            if let &Rule::Limit(of, limit) = self.get(fact.term)
                && of == kind
            {
                let limit = if fact.term.negated { limit.opposite() } else { limit };
                let known = &mut tightest[usize::from(!limit.is_lower)];
                if known.is_none_or(|known| known.admits(limit.value)) {
                    *known = Some(limit);
                }
            }
        }
        tightest
    }

    /// The sizes that a string, an array or an object can have.
    pub fn sizes(&self, case: &Case, kind: Kind) -> RangeInclusive<i128> {
        let [least, most] = self.limits(case, kind).map(|limit| limit?.nearest_integer());
        least.unwrap_or(0)..=most.unwrap_or(i128::MAX)
    }

    pub fn rules_out_scalars(&mut self, case: &Case, kind: Kind) -> Result<bool, Flaw> {
        let listed = case.atoms.iter().filter_map(|fact| match self.get(fact.term) {
            Rule::Values(values) if !fact.term.negated => Some(values.clone()),
            _ => None,
        });
        if let Some(values) = listed.min_by_key(|values| values.len()) {
            self.budget.spend(values.len() / 8)?;
            return self.admits_none(case, values.iter().filter(|value| value.kind() == kind).cloned());
        }
        match kind {
            Kind::Null => self.admits_none(case, [Scalar::Null]),
            Kind::Boolean => self.admits_none(case, [true, false].map(Scalar::Boolean)),
            Kind::Number => self.rules_out_numbers(case),
            _ => self.rules_out_strings(case),
        }
    }

    fn rules_out_numbers(&mut self, case: &Case) -> Result<bool, Flaw> {
        let steps = |negated: bool| {
            let facts = case.atoms.iter().filter(move |fact| fact.term.negated == negated);
            facts.filter_map(|fact| match self.get(fact.term) {
                Rule::MultipleOf(step) => Some((fact.term, *step)),
                _ => None,
            })
        };
        let (kept, broken): (Vec<_>, Vec<_>) = (steps(false).collect(), steps(true).collect());
        for (term, _) in broken {
            for &(_, step) in &kept {
                if self.admits_value(!term, &Scalar::Number(step))? {
                    return Ok(true);
                }
            }
        }

        let [Some(lower), Some(upper)] = self.limits(case, Kind::Number) else { return Ok(false) };
        if lower.value >= upper.value {
            return self.admits_none(case, [Scalar::Number(lower.value)]);
        }
        let whole_step = kept.iter().filter_map(|(_, step)| match step {
            Number::Whole(step @ 1..) => Some(*step),
            _ => None,
        });
        let (Some(step), Some(least), Some(most)) =
            (whole_step.max(), lower.nearest_integer(), upper.nearest_integer())
        else {
            return Ok(false);
        };
        let multiples = -(-least).div_euclid(step)..=most.div_euclid(step);
        Ok(multiples.end() - multiples.start() < CANDIDATES
            && self.admits_none(case, multiples.map(|times| Scalar::Number(Number::Whole(times * step))))?)
    }

    fn rules_out_strings(&mut self, case: &Case) -> Result<bool, Flaw> {
        let sizes = self.sizes(case, Kind::String);
        if sizes.is_empty() || *sizes.end() == 0 {
            return self.admits_none(case, [Scalar::String("".into())]);
        }
        self.budget.spend(case.atoms.iter().map(|fact| self.get(fact.term).text_steps()).sum())?;
        let patterns = case.atoms.iter().filter_map(|fact| match self.get(fact.term) {
            Rule::Pattern(pattern) => Some((literal_start(pattern)?, fact.term.negated)),
            _ => None,
        });
        let patterns: Vec<_> = patterns.collect();
        self.budget.spend(patterns.len() * patterns.len() / 8)?;
        let mut starts = patterns.iter().filter(|(_, negated)| !negated).map(|((start, _), _)| start);
        Ok(starts.any(|start| {
            patterns.iter().any(|&((other, is_whole), negated)| {
                if negated {
                    is_whole && start.starts_with(other)
                } else {
                    !start.starts_with(other) && !other.starts_with(start)
                }
            })
        }))
    }

    fn admits_none(
        &mut self,
        case: &Case,
        candidates: impl IntoIterator<Item = Scalar>,
    ) -> Result<bool, Flaw> {
        for candidate in candidates {
            'spellings: for spelling in spellings(&candidate) {
                for fact in &case.atoms {
                    if !self.admits(fact.term, &candidate, &spelling)? {
                        continue 'spellings;
                    }
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `term` is made only of patterns and lists of names.
    pub fn admits_name(&mut self, term: Term, name: &Name) -> Result<bool, Flaw> {
        self.admits_value(term, &Scalar::String(name.clone()))
    }

    fn admits_value(&mut self, term: Term, value: &Scalar) -> Result<bool, Flaw> {
        spellings(value).first().map_or(Ok(false), |spelling| self.admits(term, value, spelling))
    }

    /// Whether `term`, an atom or a conjunction of atoms, may hold of `value` when written as `spelling`.
    fn admits(&mut self, term: Term, value: &Scalar, spelling: &Value) -> Result<bool, Flaw> {
        self.budget.spend(1 + spelling.as_str().map_or(0, str::len) / 256)?;
        let rule = self.get(term).clone();
        let holds = match (&rule, value) {
            _ if rule.subject().is_some_and(|kind| kind != value.kind()) => true,
            (Rule::All(parts), _) => {
                let mut holds = true;
                for &part in parts.iter() {
                    holds = holds && self.admits(part, value, spelling)?;
                }
                holds
            }
            (Rule::Kinds(bits), _) => bits & value.kind().bit() != 0,
            (Rule::Values(values), _) => values.contains(value),
            (Rule::Limit(_, limit), Scalar::Number(number)) => limit.admits(*number),
            (Rule::Limit(_, limit), Scalar::String(text)) => {
                limit.admits(Number::Whole(text.chars().count() as i128))
            }
            (Rule::MultipleOf(Number::Whole(1)), Scalar::Number(number)) => number.rounded().fract() == 0.0,
            (Rule::MultipleOf(_) | Rule::Pattern(_) | Rule::Test(..), _) => self.passes(term, spelling)?,
            _ => return Ok(true),
        };
        Ok(holds != term.negated)
    }

    /// Gives the answer that a payload would get.
    fn passes(&mut self, term: Term, value: &Value) -> Result<bool, Flaw> {
        let meter = self.budget.meter();
        if !self.leaves.contains_key(&term.id) {
            let schema = as_schema(self.get(term)).ok_or_else(unexplained)?;
            let leaf = match schema["pattern"].as_str() {
                Some(text) => Leaf::pattern(text, meter)?,
                None => Leaf::keyword(&schema, Draft::default().detect(&schema), meter)?,
            };
            self.leaves.insert(term.id, leaf);
        }
        Ok(match value {
            Value::String(text) => self.leaves[&term.id].admits_text(text, &mut self.threads, meter)?,
            Value::Number(number) => self.leaves[&term.id].admits_number(number.clone(), meter)?,
            _ => true,
        })
    }
}

fn spellings(value: &Scalar) -> Vec<Value> {
    match value {
        Scalar::Null => vec![Value::Null],
        Scalar::Boolean(truth) => vec![(*truth).into()],
        Scalar::Number(number) => number.spellings(),
        Scalar::String(text) => vec![(**text).into()],
    }
}

/// What every match of `pattern` starts with, and whether the pattern asks for nothing more.
fn literal_start(pattern: &str) -> Option<(&str, bool)> {
    let body = pattern.strip_prefix('^').filter(|body| !body.contains('|'))?;
    let rest = body.trim_start_matches(|each: char| each.is_ascii_alphanumeric() || "_-:/".contains(each));
    let optional = usize::from(rest.starts_with(['?', '*', '{']));
    Some((&body[..(body.len() - rest.len()).saturating_sub(optional)], rest.is_empty()))
}

/// The keyword that `rule` comes from.
fn as_schema(rule: &Rule) -> Option<Value> {
    Some(match rule {
        Rule::MultipleOf(step) => json!({"multipleOf": step.spellings().first()?}),
        Rule::Pattern(pattern) => json!({"pattern": **pattern}),
        Rule::Test(_, schema) => serde_json::from_str(schema).ok()?,
        Rule::UniqueItems => json!({"uniqueItems": true}),
        Rule::Limit(kind, limit) => {
            let keywords = match kind {
                Kind::String => ["maxLength", "minLength"],
                Kind::Array => ["maxItems", "minItems"],
                Kind::Object => ["maxProperties", "minProperties"],
                _ if limit.is_exclusive => ["exclusiveMaximum", "exclusiveMinimum"],
                _ => ["maximum", "minimum"],
            };
            json!({keywords[usize::from(limit.is_lower)]: limit.value.spellings().first()?})
        }
        _ => return None,
    })
}

/// Says that a value of the writer's, of one of `kinds`, may break the reader's `rule`.
pub(super) fn broken(rule: &Rule, kinds: u8, is_integer: bool) -> Flaw {
    let kind = Kind::ALL.into_iter().rfind(|kind| kinds & kind.bit() != 0).map_or("", Kind::name);
    let kind = if kind == "number" && is_integer { "integer" } else { kind };
    match (rule, as_schema(rule)) {
        (Rule::Kinds(_), _) => {
            Flaw::new(format!("the writer allows the type {kind}, and the reader does not"))
        }
        (Rule::Values(_), _) => Flaw::new("the writer allows a value that the reader's enum or const lacks"),
        (Rule::MultipleOf(Number::Whole(1)), _) => {
            Flaw::new("the writer allows a fraction, and the reader does not")
        }
        (_, Some(schema)) => {
            Flaw::new(format!("the reader demands {schema}, and the writer does not ensure it"))
        }
        _ => unexplained(),
    }
}
