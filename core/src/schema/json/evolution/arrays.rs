//! Contradictions among facts about an array.

use std::collections::BTreeSet;
use std::ops::Range;

use super::declared::Step;
use super::rules::{ALWAYS, Kind, NEVER, Rule, Term};
use super::search::{Case, Fact, Found, Search, Side};
use crate::schema::Flaw;

/// What the facts say of all items.
struct Array {
    /// Each holds of the items at its indexes.
    items: Vec<(Range<usize>, Fact)>,
    least: usize,
    most: usize,
}

impl Search<'_> {
    fn array(&self, case: &Case) -> Option<Array> {
        let sizes = Some(self.rules.sizes(case, Kind::Array)).filter(|sizes| !sizes.is_empty())?;
        let [least, most] =
            [sizes.start(), sizes.end()].map(|&size| usize::try_from(size).unwrap_or(usize::MAX));
        let mut array = Array { items: Vec::new(), least, most };
        for fact in &case.atoms {
            match (self.rules.get(fact.term), fact.term.negated) {
                (&Rule::Items { from, term: NEVER, .. }, false) => array.most = array.most.min(from),
                (&Rule::Items { from, to, term }, false) => array.items.push((from..to, fact.with(term))),
                (&Rule::Items { from, to, term }, true) => {
                    array.least = array.least.max(from + 1);
                    array.items.extend((to == from + 1).then_some((from..to, fact.with(!term))));
                }
                (&Rule::Contains(_, count), false) => array.least = array.least.max(count),
                (&Rule::Contains(term, 1), true) => array.items.push((0..usize::MAX, fact.with(!term))),
                (Rule::Contains(_, 0), true) => return None,
                (Rule::UniqueItems, true) => array.least = array.least.max(2),
                _ => {}
            }
        }
        (array.least <= array.most).then_some(array)
    }

    pub fn rules_out_arrays(&mut self, case: &Case) -> Result<bool, Flaw> {
        let Some(array) = self.array(case) else { return Ok(true) };
        for index in array.distinct_indexes(0..array.least) {
            if self.item(case, &array, index, &[])?.is_none() {
                return Ok(true);
            }
        }
        for fact in &case.atoms {
            let is_impossible = match (self.rules.get(fact.term), fact.term.negated) {
                (&Rule::Items { from, to, term }, true) => {
                    self.some_item(case, &array, from..to, &[fact.with(!term)])?.is_none()
                }
                (&Rule::Contains(term, 1..), false) => {
                    self.some_item(case, &array, 0..usize::MAX, &[fact.with(term)])?.is_none()
                }
                (&Rule::Contains(term, count), true) => {
                    self.contains(case, &array, fact.with(term), count)?
                }
                _ => false,
            };
            if is_impossible {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `wanted` must hold of at least `count` items, because it holds of all in a larger set.
    fn contains(&mut self, case: &Case, array: &Array, wanted: Fact, count: usize) -> Result<bool, Flaw> {
        let sets = case.atoms.iter().filter_map(|fact| match *self.rules.get(fact.term) {
            Rule::Contains(term, size) if !fact.term.negated => Some((fact.with(term), size)),
            _ => None,
        });
        let sets: Vec<_> = sets.chain([(Fact { side: Side::Writer, term: ALWAYS }, array.least)]).collect();
        for (member, _) in sets.into_iter().filter(|&(_, size)| size >= count) {
            if self.some_item(case, array, 0..usize::MAX, &[member, wanted.with(!wanted.term)])?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn some_item(&mut self, case: &Case, array: &Array, indexes: Range<usize>, facts: &[Fact]) -> Found {
        for index in array.distinct_indexes(indexes) {
            if let Some(flaw) = self.item(case, array, index, facts)? {
                return Ok(Some(flaw));
            }
        }
        Ok(None)
    }

    fn item(&mut self, case: &Case, array: &Array, index: usize, facts: &[Fact]) -> Found {
        self.rules.budget.spend(array.items.len())?;
        let governing =
            array.items.iter().filter(|(indexes, _)| indexes.contains(&index)).map(|(_, fact)| fact);
        let place = self.declared.inside(&mut self.rules, case.place, Step::Item)?;
        self.value(governing.chain(facts).copied().collect(), place)
    }

    pub fn blame_array(&mut self, case: &Case, term: Term) -> Found {
        let (&Rule::Items { from, to, term: item }, true, Some(array)) =
            (self.rules.get(term), term.negated, self.array(case))
        else {
            return Ok(None);
        };
        let name = if to == from + 1 { format!("[{from}]") } else { "[]".to_owned() };
        let found = self.some_item(case, &array, from..to, &[Fact { side: Side::Reader, term: !item }])?;
        Ok(found.map(|flaw| flaw.within(&name)))
    }
}

impl Array {
    /// One index for each run of `indexes` that the same facts govern.
    fn distinct_indexes(&self, indexes: Range<usize>) -> BTreeSet<usize> {
        let edges = self.items.iter().flat_map(|(range, _)| [range.start, range.end]).chain([indexes.start]);
        edges.filter(|index| indexes.contains(index) && *index < self.most).collect()
    }
}
