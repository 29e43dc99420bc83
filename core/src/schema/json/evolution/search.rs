//! Looks for a value of which some facts all hold, by trying each way in which they could.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::declared::{Declared, Place};
use super::rules::{ALWAYS, Kind, NEVER, Number, Rule, Rules, Term};
use crate::schema::Flaw;

/// The most choices and steps into a value that may lie one inside the other, which bounds the stack.
const DEPTH: usize = 200;

/// A question that comes up deeper than this is put off, and asked later from the top of the stack.
const POSTPONED_DEPTH: usize = 60;

/// `None` if there is certainly no such value, and otherwise what the reader has against one.
pub(super) type Found = Result<Option<Flaw>, Flaw>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Writer,
    Reader,
}

/// A term that is taken to hold, and the schema that it comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fact {
    pub side: Side,
    pub term: Term,
}

impl Fact {
    pub fn with(self, term: Term) -> Self {
        Self { term, ..self }
    }
}

/// What is taken to hold of one value.
pub(super) struct Case {
    pub place: Place,
    /// The kinds that it can still be of, as bits.
    pub kinds: u8,
    /// The facts that are not made of others.
    pub atoms: Vec<Fact>,
    /// The facts that leave a choice, each with its choices.
    clauses: Vec<(Fact, Rc<[Term]>)>,
    held: BTreeSet<Term>,
    /// `held`, in order of arrival.
    trail: Vec<Term>,
}

type Question = (Vec<Fact>, Place);

enum Answer {
    /// The search is under way, and has come to the same question about a part of the value if `is_used`.
    Assumed {
        is_used: bool,
    },
    Known(Option<Flaw>),
}

pub(super) struct Search<'a> {
    pub rules: Rules<'a>,
    pub declared: Declared,
    answers: BTreeMap<Question, Answer>,
    /// The questions to which the answer is that there is no such value, oldest first.
    refuted: Vec<Question>,
    /// The questions that have been put off. Until they are asked, their answer is taken to be no.
    postponed: BTreeSet<Question>,
    depth: usize,
}

/// Looks for a value that the writer writes and the reader rejects.
pub(super) fn counterexample(rules: Rules, writer: Term, reader: Term) -> Found {
    let mut declared = Declared::new();
    let place = declared.place(&rules, vec![writer])?;
    let (answers, refuted, postponed) = Default::default();
    let mut search = Search { rules, declared, answers, refuted, postponed, depth: 0 };
    let facts = vec![Fact { side: Side::Writer, term: writer }, Fact { side: Side::Reader, term: !reader }];
    // A value that has been found stays found, so each round starts with one more answer than the last.
    loop {
        let found = search.value(facts.clone(), place)?;
        if found.is_some() || search.refutes_postponed()? {
            return Ok(found);
        }
        search.postponed.clear();
        search.forget_refutations(0);
    }
}

pub(super) fn unexplained() -> Flaw {
    Flaw::new("the reader cannot be shown to accept all that the writer allows")
}

impl Search<'_> {
    /// Looks for a value at `place` of which all `facts` hold.
    ///
    /// Under a recursive schema the same question comes up again about a part of the value. There the answer
    /// is taken to be no. That is safe, because if there are such values, the smallest has none inside it.
    pub fn value(&mut self, mut facts: Vec<Fact>, place: Place) -> Found {
        self.rules.budget.spend(4 + facts.len())?;
        facts.iter_mut().for_each(|fact| fact.term = self.rules.resolve(fact.term));
        facts.retain(|fact| fact.term != ALWAYS);
        facts.sort();
        facts.dedup();
        if facts.iter().any(|fact| fact.term == NEVER) {
            return Ok(None);
        }
        if matches!(facts[..], [] | [Fact { side: Side::Writer, .. }]) {
            return Ok(Some(Flaw::new("the writer may write it, and the reader forbids it")));
        }
        let question = (facts, place);
        match self.answers.get_mut(&question) {
            Some(Answer::Known(found)) => return Ok(found.clone()),
            Some(Answer::Assumed { is_used }) => {
                *is_used = true;
                return Ok(None);
            }
            None if self.depth > POSTPONED_DEPTH => {
                self.postponed.insert(question);
                return Ok(None);
            }
            None => {}
        }

        self.rules.budget.spend(16)?;
        self.answers.insert(question.clone(), Answer::Assumed { is_used: false });
        let earlier = self.refuted.len();
        let (atoms, clauses, held, trail) = Default::default();
        let mut case = Case { place, kinds: u8::MAX, atoms, clauses, held, trail };
        let found = self.suppose(&mut case, &question.0, Self::explore)?.flatten();
        self.rules.budget.spend(found.as_ref().map_or(0, Flaw::size_bytes) / 8)?;
        let assumed = self.answers.insert(question.clone(), Answer::Known(found.clone()));
        if found.is_none() {
            self.refuted.push(question);
        } else if matches!(assumed, Some(Answer::Assumed { is_used: true })) {
            self.forget_refutations(earlier);
        }
        Ok(found)
    }

    /// Whether it was right to take the answer to each postponed question to be no.
    fn refutes_postponed(&mut self) -> Result<bool, Flaw> {
        while let Some((facts, place)) = self.postponed.pop_first() {
            if self.value(facts, place)?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Forgets all but the oldest `kept`, since they may rest on an answer that was wrongly assumed.
    fn forget_refutations(&mut self, kept: usize) {
        for unfounded in self.refuted.drain(kept..) {
            self.answers.remove(&unfounded);
        }
    }

    /// Runs `then` while `facts` hold too, unless they plainly cannot.
    fn suppose<T>(
        &mut self,
        case: &mut Case,
        facts: &[Fact],
        then: impl FnOnce(&mut Self, &mut Case) -> Result<T, Flaw>,
    ) -> Result<Option<T>, Flaw> {
        let (kinds, atoms, clauses, trail) =
            (case.kinds, case.atoms.len(), case.clauses.len(), case.trail.len());
        self.descend()?;
        let is_possible = self.assume(case, facts)? && !self.is_contradictory(case, atoms)?;
        let result = if is_possible { Some(then(self, case)?) } else { None };
        self.depth -= 1;
        case.kinds = kinds;
        case.atoms.truncate(atoms);
        case.clauses.truncate(clauses);
        for term in case.trail.drain(trail..) {
            case.held.remove(&term);
        }
        Ok(result)
    }

    fn descend(&mut self) -> Result<(), Flaw> {
        self.depth += 1;
        if self.depth > DEPTH { Err(self.rules.budget.exhaust()) } else { self.rules.budget.spend(1) }
    }

    /// Takes facts apart into atoms and clauses. Returns false on meeting the opposite of one that holds.
    fn assume(&mut self, case: &mut Case, facts: &[Fact]) -> Result<bool, Flaw> {
        let mut pending: Vec<_> = facts.iter().rev().copied().collect();
        while let Some(fact) = pending.pop() {
            let term = self.rules.resolve(fact.term);
            if term == NEVER || case.held.contains(&!term) {
                return Ok(false);
            }
            if !case.held.insert(term) {
                continue;
            }
            case.trail.push(term);
            self.rules.budget.spend(2)?;
            let rule = self.rules.get(term);
            if let Some(choices) = self.rules.choices(term) {
                case.clauses.push((fact.with(term), choices));
            } else if let Rule::All(parts) | Rule::Any(parts) = rule {
                self.rules.budget.spend(parts.len())?;
                pending.extend(
                    parts.iter().rev().map(|&part| fact.with(if term.negated { !part } else { part })),
                );
            } else {
                case.atoms.push(fact.with(term));
            }
            case.kinds &= match (rule, term.negated) {
                (Rule::Kinds(bits), false) => *bits,
                (Rule::Kinds(bits), true) => !bits,
                (Rule::Values(_), false) => !(Kind::Array.bit() | Kind::Object.bit()),
                (Rule::Lacks(_) | Rule::Has(..) | Rule::HasSome { .. }, _) | (_, true) => {
                    rule.subject().map_or(u8::MAX, Kind::bit)
                }
                _ => u8::MAX,
            };
        }
        Ok(true)
    }

    /// Whether the atoms rule out every kind of value. Those before `fresh` have passed this test.
    fn is_contradictory(&mut self, case: &Case, fresh: usize) -> Result<bool, Flaw> {
        for kind in Kind::ALL.into_iter().filter(|kind| case.kinds & kind.bit() != 0) {
            self.rules.budget.spend(1 + case.atoms.len())?;
            let is_ruled_out = match kind {
                Kind::Object => self.rules_out_objects(case, fresh)?,
                Kind::Array => self.rules_out_arrays(case)?,
                _ => self.rules.rules_out_scalars(case, kind)?,
            };
            if !is_ruled_out {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether `fact` cannot hold as well, as far as shows without choosing for any other clause.
    fn is_excluded(&mut self, case: &mut Case, fact: Fact) -> Result<bool, Flaw> {
        let term = self.rules.resolve(fact.term);
        let Some(choices) = self.rules.choices(term).filter(|_| !case.held.contains(&!term)) else {
            return Ok(self.suppose(case, &[fact], |_, _| Ok(()))?.is_none());
        };
        self.descend()?;
        let open = self.open_choices(case, fact, &choices, 1)?;
        self.depth -= 1;
        Ok(open.is_empty())
    }

    /// The first `most` choices that are not excluded.
    fn open_choices(
        &mut self,
        case: &mut Case,
        clause: Fact,
        choices: &[Term],
        most: usize,
    ) -> Result<Vec<Fact>, Flaw> {
        let mut open = Vec::new();
        for &choice in choices {
            if open.len() == most {
                break;
            }
            if !self.is_excluded(case, clause.with(choice))? {
                open.push(clause.with(choice));
            }
        }
        Ok(open)
    }

    /// Makes a choice for each clause in turn.
    fn explore(&mut self, case: &mut Case) -> Found {
        let (mut forced, mut undecided) = (Vec::new(), Vec::new());
        for (clause, choices) in case.clauses.clone().into_iter().rev() {
            self.rules.budget.spend(1 + choices.len() / 4)?;
            if choices
                .iter()
                .any(|&choice| choice == ALWAYS || case.held.contains(&self.rules.resolve(choice)))
            {
                continue;
            }
            match self.open_choices(case, clause, &choices, 2)?[..] {
                [] => return Ok(None),
                [only] => forced.push(only),
                _ => undecided.push((clause, choices)),
            }
        }
        if !forced.is_empty() {
            return Ok(self.suppose(case, &forced, Self::explore)?.flatten());
        }

        // The order decides how many cases there are. What the value is comes before how it breaks each of
        // the reader's alternatives, and the writer's conditions, which seldom matter, come last.
        let of_reader = undecided.iter().filter(|(clause, _)| clause.side == Side::Reader).count();
        let rank = |clause: &Fact| match (clause.side, clause.term.negated) {
            (Side::Reader, false) => 0,
            (Side::Reader, true) if of_reader == 1 => 1,
            (Side::Writer, false) => 2,
            (Side::Reader, true) => 3,
            (Side::Writer, true) => 4,
        };
        let Some((clause, choices)) = undecided.iter().min_by_key(|(clause, _)| rank(clause)) else {
            return self.blame(case).map(Some);
        };
        for &choice in choices.iter() {
            if let Some(flaw) = self.suppose(case, &[clause.with(choice)], Self::explore)?.flatten() {
                return Ok(Some(flaw));
            }
        }
        Ok(None)
    }

    /// Says why the reader rejects the value of a case in which nothing is left to choose.
    fn blame(&mut self, case: &Case) -> Result<Flaw, Flaw> {
        let mut flaws = Vec::new();
        let is_integer = case.atoms.iter().any(|fact| {
            !fact.term.negated && *self.rules.get(fact.term) == Rule::MultipleOf(Number::Whole(1))
        });
        for fact in case.atoms.iter().filter(|fact| fact.side == Side::Reader) {
            let rule = self.rules.get(fact.term).clone();
            self.rules.budget.spend(8 + rule.text_steps())?;
            let flaw = match rule.subject() {
                Some(Kind::Object) => self.blame_object(case, fact.term)?,
                Some(Kind::Array) => self.blame_array(case, fact.term)?,
                _ => None,
            };
            // That a value has the tag of no other alternative says less than why it fails its own.
            let is_tag =
                matches!(rule, Rule::Has(_, value) if matches!(self.rules.get(value), Rule::Values(_)));
            let flaw = flaw
                .or_else(|| fact.term.negated.then(|| super::scalars::broken(&rule, case.kinds, is_integer)));
            flaws.extend(flaw.map(|flaw| (is_tag, flaw)));
        }
        let depth = |flaw: &Flaw| flaw.field().split_terminator('.').count();
        let best = flaws.into_iter().min_by_key(|(is_tag, flaw)| (Reverse(depth(flaw)), *is_tag));
        Ok(best.map_or_else(unexplained, |(_, flaw)| flaw))
    }
}
