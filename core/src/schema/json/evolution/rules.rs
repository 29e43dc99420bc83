//! The rules that JSON Schemas are made of. Equal rules are stored once, so comparing two numbers shows
//! that a part of a schema has not changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Not, Range};
use std::rc::Rc;

use serde_json::Value;

use crate::bounded::Threads;
use crate::schema::json::leaf::Leaf;
pub(super) use crate::schema::json::number::Number;
use crate::schema::{Budget, Flaw};

/// A rule, or its opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Term {
    pub id: usize,
    pub negated: bool,
}

pub(super) const ALWAYS: Term = Term { id: 0, negated: false };
pub(super) const NEVER: Term = Term { id: 0, negated: true };

impl Not for Term {
    type Output = Self;

    fn not(self) -> Self {
        Self { negated: !self.negated, ..self }
    }
}

pub(super) type Name = Rc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Null, Self::Boolean, Self::Number, Self::String, Self::Array, Self::Object];

    /// Its place in a set of kinds.
    pub fn bit(self) -> u8 {
        1 << self as u8
    }

    pub fn name(self) -> &'static str {
        ["null", "boolean", "number", "string", "array", "object"][self as usize]
    }
}

/// A rule about one kind of value holds for all values of other kinds, as JSON Schema's keywords do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    All(Rc<[Term]>),
    Any(Rc<[Term]>),
    /// Stands for the term that [`Rules::targets`] has for it, which may contain this one.
    Reference(Name),
    /// Cannot be reasoned about, except that it is the same as itself.
    Opaque(Name),
    /// The value is of one of these kinds, as bits.
    Kinds(u8),
    /// The value is one of these.
    Values(Rc<BTreeSet<Scalar>>),
    /// On a number, or on the size of a string, an array or an object.
    Limit(Kind, Limit),
    MultipleOf(Number),
    Pattern(Name),
    /// A schema of one keyword, which the library can try on a given value.
    Test(Kind, Name),
    UniqueItems,
    /// The items at these indexes fit.
    Items {
        from: usize,
        to: usize,
        term: Term,
    },
    /// At least this many items fit.
    Contains(Term, usize),
    Required(Rc<BTreeSet<Name>>),
    Members(Rc<Members>),
    /// The name of each member fits.
    Names(Term),
    /// An object lacks this member. It and the next two are the ways to break `Required` and `Members`.
    Lacks(Name),
    /// An object has this member, whose value fits.
    Has(Name, Term),
    /// An object has some member whose name and value fit.
    HasSome {
        name: Term,
        value: Term,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    pub value: Number,
    pub is_lower: bool,
    pub is_exclusive: bool,
}

/// What the values of an object's members must fit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Members {
    pub named: BTreeMap<Name, Term>,
    /// Each has a term for the name, and one for the value.
    pub patterns: Vec<(Term, Term)>,
    pub rest: Term,
    /// Holds for the names in `named`.
    pub is_named: Term,
    /// Holds for the names that `rest` governs.
    pub is_rest: Term,
    pub intent: Intent,
}

/// What a subschema shows of the names that a writer means to use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Intent {
    Unsaid,
    Lists,
    InvitesOthers,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scalar {
    Null,
    Boolean(bool),
    Number(Number),
    String(Name),
}

impl Scalar {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::Bool(truth) => Some(Self::Boolean(*truth)),
            Value::String(text) => Some(Self::String(text.as_str().into())),
            _ => Number::of(value).map(Self::Number),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Boolean(_) => Kind::Boolean,
            Self::Number(_) => Kind::Number,
            Self::String(_) => Kind::String,
        }
    }
}

impl Rule {
    /// The steps that a look at the rule's text takes.
    pub fn text_steps(&self) -> usize {
        match self {
            Self::Pattern(text) | Self::Test(_, text) => text.len() / 16,
            _ => 0,
        }
    }

    /// The only kind of value that the rule, or its opposite, tells apart.
    pub fn subject(&self) -> Option<Kind> {
        match self {
            Self::Limit(kind, _) | Self::Test(kind, _) => Some(*kind),
            Self::MultipleOf(_) => Some(Kind::Number),
            Self::Pattern(_) => Some(Kind::String),
            Self::UniqueItems | Self::Items { .. } | Self::Contains(..) => Some(Kind::Array),
            Self::Required(_) | Self::Members(_) | Self::Names(_) => Some(Kind::Object),
            Self::Lacks(_) | Self::Has(..) | Self::HasSome { .. } => Some(Kind::Object),
            _ => None,
        }
    }
}

pub(super) struct Rules<'a> {
    pub budget: &'a Budget,
    /// By the id of a [`Rule::Reference`].
    pub targets: BTreeMap<usize, Term>,
    /// By the id of a rule that is tried on given values.
    pub leaves: BTreeMap<usize, Leaf>,
    pub threads: Threads,
    /// Each rule, and the terms of which one holds when it is broken (for [`Rule::Any`], when it is kept).
    table: Vec<(Rule, Option<Rc<[Term]>>)>,
    ids: BTreeMap<Rule, usize>,
}

impl<'a> Rules<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        let (targets, leaves, threads) = Default::default();
        let mut rules = Self { budget, targets, leaves, threads, table: Vec::new(), ids: BTreeMap::new() };
        rules.add(Rule::All([].into()));
        rules
    }

    pub fn get(&self, term: Term) -> &Rule {
        &self.table[term.id].0
    }

    /// Goes past references.
    pub fn resolve(&self, mut term: Term) -> Term {
        while let Some(&target) = self.targets.get(&term.id) {
            term = if term.negated { !target } else { target };
        }
        term
    }

    /// If `term` says that one of several terms holds, those terms.
    pub fn choices(&self, term: Term) -> Option<Rc<[Term]>> {
        let (rule, choices) = &self.table[term.id];
        choices.clone().filter(|_| term.negated != matches!(rule, Rule::Any(_)))
    }

    pub fn add(&mut self, rule: Rule) -> Term {
        if let Some(&id) = self.ids.get(&rule) {
            return Term { id, negated: false };
        }
        let choices = match &rule {
            Rule::Any(terms) => Some(terms.clone()),
            Rule::All(terms) => Some(terms.iter().map(|&term| !term).collect()),
            Rule::Required(names) => {
                Some(names.iter().map(|name| self.add(Rule::Lacks(name.clone()))).collect())
            }
            Rule::Members(members) => {
                let named = members.named.iter().filter(|(_, value)| **value != ALWAYS);
                let named = named.map(|(name, &value)| Rule::Has(name.clone(), !value));
                let others = members.classes().filter(|(_, value)| *value != ALWAYS);
                let others = others.map(|(name, value)| Rule::HasSome { name, value: !value });
                Some(named.chain(others).map(|rule| self.add(rule)).collect())
            }
            _ => None,
        };
        let id = self.table.len();
        self.table.push((rule.clone(), choices));
        self.ids.insert(rule, id);
        Term { id, negated: false }
    }

    /// Neither this nor [`Rules::any`] drops a term that the others make needless, as it may mention names.
    pub fn all(&mut self, terms: impl IntoIterator<Item = Term>) -> Term {
        self.join(terms, ALWAYS, Rule::All)
    }

    pub fn any(&mut self, terms: impl IntoIterator<Item = Term>) -> Term {
        self.join(terms, NEVER, Rule::Any)
    }

    fn join(
        &mut self,
        terms: impl IntoIterator<Item = Term>,
        neutral: Term,
        rule: fn(Rc<[Term]>) -> Rule,
    ) -> Term {
        let terms: BTreeSet<_> = terms.into_iter().filter(|&term| term != neutral).collect();
        match terms.len() {
            0 | 1 => terms.first().copied().unwrap_or(neutral),
            _ => self.add(rule(terms.into_iter().collect())),
        }
    }

    pub fn implies(&mut self, condition: Term, consequence: Term) -> Term {
        !self.all([condition, !consequence])
    }

    pub fn is(&mut self, kind: Kind) -> Term {
        self.add(Rule::Kinds(kind.bit()))
    }

    pub fn values(&mut self, values: impl IntoIterator<Item = Scalar>) -> Term {
        let values: BTreeSet<_> = values.into_iter().collect();
        if values.is_empty() { NEVER } else { self.add(Rule::Values(values.into())) }
    }

    pub fn items(&mut self, indexes: Range<usize>, term: Term) -> Term {
        if term == ALWAYS {
            ALWAYS
        } else {
            self.add(Rule::Items { from: indexes.start, to: indexes.end, term })
        }
    }

    pub fn members(
        &mut self,
        named: BTreeMap<Name, Term>,
        patterns: Vec<(Term, Term)>,
        rest: Term,
        intent: Intent,
    ) -> Result<Term, Flaw> {
        self.budget.spend(4 * (named.len() + patterns.len()))?;
        let is_named = self.values(named.keys().cloned().map(Scalar::String));
        let is_rest = self.all(patterns.iter().map(|&(pattern, _)| !pattern).chain([!is_named]));
        Ok(self.add(Rule::Members(Members { named, patterns, rest, is_named, is_rest, intent }.into())))
    }

    /// The terms that `members` has for the value of the member `name`.
    pub fn governing(&mut self, members: &Members, name: &Name) -> Result<Vec<Term>, Flaw> {
        let mut terms = Vec::from_iter(members.named.get(name).copied());
        for &(pattern, value) in &members.patterns {
            terms.extend(self.admits_name(pattern, name)?.then_some(value));
        }
        Ok(if terms.is_empty() { vec![members.rest] } else { terms })
    }
}

impl Members {
    /// The patterns and the rest, each as a term for the name and one for the value.
    pub fn classes(&self) -> impl Iterator<Item = (Term, Term)> {
        self.patterns.iter().copied().chain([(self.is_rest, self.rest)])
    }
}
