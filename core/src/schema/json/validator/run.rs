//! Applies a schema's checks to a payload.
//!
//! The branches of a recursive `oneOf` each lead to the same subschema for the same part of the payload, which
//! would multiply the work at each level. So the verdicts of shared subschemas are kept, if they were costly.
//!
//! The stack is bounded by the payload's nesting, times the subschemas that `shape` lets apply to one value.

use std::collections::BTreeMap;

use jsonschema::json::JsonNumber;

use super::{Check, Id, JsonValidator, Kind, LeafId, Members, canonical};
use crate::bounded::{Json, Meter, Node, Spent, Threads};
use crate::schema::json::number::Number;

/// The most verdicts that are kept, at about 150 bytes each.
const VERDICTS: usize = 1 << 15;

/// A verdict is kept if it took this many steps. The number doubles each time that too many have.
const WORTH_KEEPING_STEPS: usize = 64;

/// A value, and the check that it fails.
#[derive(Clone, Copy)]
pub(super) struct Misfit<'a> {
    pub value: Node<'a>,
    pub check: &'a Check,
    /// How far inside the value in hand it lies.
    depth: u8,
    is_tag: bool,
    /// Whether it is only the nearest miss among the branches of an `anyOf` or a `oneOf`.
    pub is_nearest: bool,
}

impl<'a> Misfit<'a> {
    fn new(value: Node<'a>, check: &'a Check) -> Self {
        Self { value, check, depth: 0, is_tag: false, is_nearest: false }
    }

    fn inside(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    /// How likely it is that its branch is the one that the writer meant.
    fn rank(&self) -> (u8, bool, bool) {
        (self.depth - u8::from(self.is_tag), !matches!(self.check, Check::Type { .. }), !self.is_tag)
    }
}

/// `None` if the value fits.
type Verdict<'a> = Result<Option<Misfit<'a>>, Spent>;

struct Run<'a> {
    validator: &'a JsonValidator,
    meter: &'a Meter,
    threads: &'a mut Threads,
    /// By subschema and value, each with the steps that it took.
    verdicts: BTreeMap<(Id, u32), (Option<Misfit<'a>>, usize)>,
    worth_keeping_steps: usize,
    form: Vec<u8>,
}

pub(super) fn misfit<'a>(
    validator: &'a JsonValidator,
    payload: Node<'a>,
    meter: &'a Meter,
    threads: &'a mut Threads,
) -> Verdict<'a> {
    let (verdicts, form) = Default::default();
    Run { validator, meter, threads, verdicts, worth_keeping_steps: WORTH_KEEPING_STEPS, form }
        .apply(0, payload)
}

fn is(value: Node, kind: Kind) -> bool {
    matches!(
        (value.json(), kind),
        (Json::String(_), Kind::String) | (Json::Array, Kind::Array) | (Json::Object, Kind::Object)
    )
}

/// A set of the places of a value's parts.
struct Places(Vec<u64>);

impl Places {
    fn insert(&mut self, place: usize) {
        self.0[place / 64] |= 1 << (place % 64);
    }

    fn contains(&self, place: usize) -> bool {
        self.0[place / 64] >> (place % 64) & 1 == 1
    }
}

impl<'a> Run<'a> {
    fn apply(&mut self, id: Id, value: Node<'a>) -> Verdict<'a> {
        let (subschema, before) = (&self.validator.subschemas[id], self.meter.left());
        self.meter.spend(1)?;
        if subschema.is_shared
            && let Some(&(verdict, _)) = self.verdicts.get(&(id, value.id()))
        {
            return self.meter.spend(8).map(|()| verdict);
        }
        let mut verdict = None;
        for check in &subschema.checks {
            verdict = self.check(id, check, value)?;
            if verdict.is_some() {
                break;
            }
        }
        if subschema.is_shared {
            self.keep((id, value.id()), verdict, before - self.meter.left());
        }
        Ok(verdict)
    }

    fn keep(&mut self, key: (Id, u32), verdict: Option<Misfit<'a>>, steps: usize) {
        while self.verdicts.len() >= VERDICTS {
            self.worth_keeping_steps *= 2;
            self.verdicts.retain(|_, (_, steps)| *steps >= self.worth_keeping_steps);
        }
        if steps >= self.worth_keeping_steps {
            self.verdicts.insert(key, (verdict, steps));
        }
    }

    fn fits(&mut self, id: Id, value: Node<'a>) -> Result<bool, Spent> {
        self.apply(id, value).map(|misfit| misfit.is_none())
    }

    fn part(&mut self, id: Id, part: Node<'a>) -> Verdict<'a> {
        self.apply(id, part).map(|misfit| misfit.map(Misfit::inside))
    }

    /// `check` belongs to the subschema `id`. Each case has a function, to keep this frame of the stack small.
    fn check(&mut self, id: Id, check: &'a Check, value: Node<'a>) -> Verdict<'a> {
        self.meter.spend(1)?;
        match check {
            Check::Also(inner) => self.apply(*inner, value),
            Check::Choice { branches, is_exclusive } => self.choice(check, branches, *is_exclusive, value),
            Check::If { test, then, otherwise } => {
                let branch = if self.fits(*test, value)? { then } else { otherwise };
                branch.map_or(Ok(None), |branch| self.apply(branch, value))
            }
            Check::Not(inner) => self.fits(*inner, value).map(|fits| fits.then(|| Misfit::new(value, check))),
            Check::Dependent { name, then, .. } if self.member(value, name)?.is_some() => {
                self.apply(*then, value)
            }
            Check::Tag(name, inner) => self.tag(name, *inner, value),
            Check::Members(members) if is(value, Kind::Object) => self.members(members, value),
            Check::Names(inner) if is(value, Kind::Object) => self.names(*inner, value),
            Check::Items { first, rest } if is(value, Kind::Array) => self.items(first, *rest, value),
            Check::Unevaluated(of, rest) if is(value, *of) => self.unevaluated(id, *rest, value),
            _ => self.passes(check, value).map(|passes| (!passes).then(|| Misfit::new(value, check))),
        }
    }

    /// The checks whose faults lie in the value itself.
    fn passes(&mut self, check: &'a Check, value: Node<'a>) -> Result<bool, Spent> {
        Ok(match (check, value.json()) {
            (Check::Never, _) => false,
            (&Check::Type { bits, is_draft_4 }, json) => match json {
                Json::Null => bits & 1 != 0,
                Json::Boolean(_) => bits & 2 != 0,
                Json::Number(_) => bits & 4 != 0 || bits & 64 != 0 && self.is_integer(value, is_draft_4)?,
                Json::String(_) => bits & 8 != 0,
                Json::Array => bits & 16 != 0,
                Json::Object => bits & 32 != 0,
            },
            (Check::Values { sorted, longest, .. }, _) => {
                self.form.clear();
                canonical::write(value, &mut self.form, *longest, self.meter)?;
                self.meter.spend(sorted.len().max(1).ilog2() as usize)?;
                sorted.binary_search_by(|form| (**form).cmp(&self.form)).is_ok()
            }
            (Check::Bound { limit, is_lower, is_exclusive }, Json::Number(_)) => {
                let number = Number::read(value, self.meter)?;
                if number == **limit { !is_exclusive } else { (number > **limit) == *is_lower }
            }
            (&Check::Size { of, limit, is_lower }, _) if is(value, of) => {
                self.meter.spend(value.text().len() / 64)?;
                let size = if of == Kind::String { value.text().chars().count() } else { value.count() };
                if is_lower { size >= limit } else { size <= limit }
            }
            (&Check::Text(leaf), Json::String(text)) => self.admits(leaf, text)?,
            (&Check::MultipleOf(leaf), Json::Number(text)) => {
                self.meter.spend(text.len())?;
                value.number().map_or(Ok(false), |number| {
                    self.validator.leaves[leaf].0.admits_number(number, self.meter)
                })?
            }
            (Check::Required(name), Json::Object) => self.member(value, name)?.is_some(),
            (Check::Unique, Json::Array) => canonical::is_unique(value, self.meter)?,
            (&Check::Contains { each, least, most, .. }, Json::Array) => {
                let mut count = 0;
                for item in value.parts() {
                    if count > most || count >= least && most == usize::MAX {
                        break;
                    }
                    count += usize::from(self.fits(each, item)?);
                }
                (least..=most).contains(&count)
            }
            _ => true,
        })
    }

    fn is_integer(&self, value: Node, is_draft_4: bool) -> Result<bool, Spent> {
        let number = Number::read(value, self.meter)?;
        Ok(if is_draft_4 {
            value.number().is_some_and(|it| it.is_written_as_integer())
        } else {
            number.rounded().fract() == 0.0
        })
    }

    fn admits(&mut self, leaf: LeafId, text: &str) -> Result<bool, Spent> {
        self.validator.leaves[leaf].0.admits_text(text, self.threads, self.meter)
    }

    fn member(&self, value: Node<'a>, name: &str) -> Result<Option<Node<'a>>, Spent> {
        self.meter.spend(value.get_steps(name)).map(|()| value.get(name))
    }

    fn tag(&mut self, name: &str, id: Id, value: Node<'a>) -> Verdict<'a> {
        let Some(tag) = self.member(value, name)? else { return Ok(None) };
        Ok(self.part(id, tag)?.map(|misfit| Misfit { is_tag: true, ..misfit }))
    }

    fn choice(
        &mut self,
        check: &'a Check,
        branches: &[Id],
        is_exclusive: bool,
        value: Node<'a>,
    ) -> Verdict<'a> {
        let (mut nearest, mut has_fitted) = (None::<Misfit>, false);
        for &branch in branches {
            match self.apply(branch, value)? {
                None if !is_exclusive => return Ok(None),
                None if has_fitted => return Ok(Some(Misfit::new(value, check))),
                None => has_fitted = true,
                Some(misfit) if nearest.is_none_or(|nearest| misfit.rank() > nearest.rank()) => {
                    nearest = Some(misfit)
                }
                Some(_) => {}
            }
        }
        let nearest = nearest.unwrap_or(Misfit::new(value, &Check::Never));
        Ok((!has_fitted).then_some(Misfit { is_nearest: true, ..nearest }))
    }

    fn named(&self, members: &Members, name: &str) -> Result<Option<Id>, Spent> {
        self.meter.spend(1 + members.named.len().max(1).ilog2() as usize)?;
        Ok(members.named.binary_search_by(|(each, _)| (**each).cmp(name)).ok().map(|at| members.named[at].1))
    }

    fn members(&mut self, members: &Members, object: Node<'a>) -> Verdict<'a> {
        // A condition often names one property of many.
        if members.patterns.is_empty() && members.rest.is_none() && members.named.len() < object.count() {
            for (name, id) in &members.named {
                if let Some(value) = self.member(object, name)?
                    && let misfit @ Some(_) = self.part(*id, value)?
                {
                    return Ok(misfit);
                }
            }
            return Ok(None);
        }
        for place in 0..object.count() {
            let (name, value) = (object.name(place).text(), object.part(place));
            let named = self.named(members, name)?;
            let mut is_governed = named.is_some();
            for &(pattern, id) in &members.patterns {
                if self.admits(pattern, name)? {
                    is_governed = true;
                    if let misfit @ Some(_) = self.part(id, value)? {
                        return Ok(misfit);
                    }
                }
            }
            if let Some(id) = if is_governed { named } else { members.rest }
                && let misfit @ Some(_) = self.part(id, value)?
            {
                return Ok(misfit);
            }
        }
        Ok(None)
    }

    fn names(&mut self, id: Id, object: Node<'a>) -> Verdict<'a> {
        (0..object.count()).find_map(|place| self.part(id, object.name(place)).transpose()).transpose()
    }

    fn items(&mut self, first: &[Id], rest: Option<Id>, array: Node<'a>) -> Verdict<'a> {
        let ids = first.iter().copied().chain(rest.into_iter().cycle());
        ids.zip(array.parts()).find_map(|(id, item)| self.part(id, item).transpose()).transpose()
    }

    /// Applies `rest` to the parts that the other checks of the subschema `id`, which have passed, left alone.
    fn unevaluated(&mut self, id: Id, rest: Id, value: Node<'a>) -> Verdict<'a> {
        self.meter.spend(4 + value.count() / 4)?;
        let mut evaluated = Places(vec![0; value.count().div_ceil(64)]);
        if self.note(id, true, value, &mut evaluated)? {
            return Ok(None);
        }
        let mut others = (0..value.count()).filter(|&place| !evaluated.contains(place));
        others.find_map(|place| self.part(rest, value.part(place)).transpose()).transpose()
    }

    /// Adds the parts that the subschema `id`, which `value` fits, looks at. Returns true instead if that is all.
    fn note(
        &mut self,
        id: Id,
        is_outermost: bool,
        value: Node<'a>,
        evaluated: &mut Places,
    ) -> Result<bool, Spent> {
        for check in &self.validator.subschemas[id].checks {
            self.meter.spend(2)?;
            let mut inner = Vec::new();
            match check {
                Check::Unevaluated(of, _) if is(value, *of) && !is_outermost => return Ok(true),
                Check::Members(members) if is(value, Kind::Object) => {
                    if members.rest.is_some() {
                        return Ok(true);
                    }
                    self.note_members(members, value, evaluated)?;
                }
                Check::Items { rest: Some(_), .. } if is(value, Kind::Array) => return Ok(true),
                Check::Items { first, .. } if is(value, Kind::Array) => {
                    self.meter.spend(first.len() / 4)?;
                    (0..first.len().min(value.count())).for_each(|place| evaluated.insert(place));
                }
                Check::Contains { each, evaluates: true, .. } if is(value, Kind::Array) => {
                    for place in 0..value.count() {
                        if self.fits(*each, value.part(place))? {
                            evaluated.insert(place);
                        }
                    }
                }
                Check::Also(id) => inner.push(*id),
                Check::Dependent { name, then, evaluates: true } => {
                    inner.extend(self.member(value, name)?.map(|_| *then))
                }
                Check::Choice { branches, .. } => {
                    for &branch in branches {
                        inner.extend(self.fits(branch, value)?.then_some(branch));
                    }
                }
                Check::If { test, then, .. } if self.fits(*test, value)? => {
                    inner.extend(then.iter().chain([test]))
                }
                Check::If { otherwise, .. } => inner.extend(otherwise),
                _ => {}
            }
            for id in inner {
                if self.note(id, false, value, evaluated)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn note_members(
        &mut self,
        members: &Members,
        object: Node<'a>,
        evaluated: &mut Places,
    ) -> Result<(), Spent> {
        for place in 0..object.count() {
            let name = object.name(place).text();
            let mut is_governed = self.named(members, name)?.is_some();
            for &(pattern, _) in &members.patterns {
                is_governed = is_governed || self.admits(pattern, name)?;
            }
            if is_governed {
                evaluated.insert(place);
            }
        }
        Ok(())
    }
}
