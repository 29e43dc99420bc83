//! Finds a query's first or last match in a range without scanning, which keeps the checkers near-linear.
//!
//! A query is split into terms, each some tags and at most one type. A term's positions are worked out once,
//! from the shortest list that it names, and kept.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use crate::history::{Position, Query};

type Term<'h> = (&'h [String], Option<&'h String>);

#[derive(Default)]
pub(super) struct Index<'h> {
    all: Vec<Position>,
    by_tag: HashMap<&'h String, Vec<Position>>,
    by_type: HashMap<&'h String, Vec<Position>>,
    terms: RefCell<HashMap<Term<'h>, Rc<[Position]>>>,
}

/// The positions that match a query: the union of some sorted lists.
pub(super) struct Matches(Vec<Rc<[Position]>>);

impl<'h> Index<'h> {
    /// Positions must rise from call to call.
    pub fn push(&mut self, position: Position, kind: &'h String, tags: impl Iterator<Item = &'h String>) {
        self.all.push(position);
        self.by_type.entry(kind).or_default().push(position);
        for tag in tags {
            self.by_tag.entry(tag).or_default().push(position);
        }
    }

    pub fn matches(&self, query: &'h Query) -> Matches {
        let mut lists = Vec::new();
        if query.criteria.is_empty() {
            lists.push(self.term((&[], None)));
        }
        for criterion in &query.criteria {
            if criterion.types.is_empty() {
                lists.push(self.term((&criterion.tags, None)));
            }
            lists.extend(criterion.types.iter().map(|kind| self.term((&criterion.tags, Some(kind)))));
        }
        Matches(lists)
    }

    fn term(&self, term @ (tags, kind): Term<'h>) -> Rc<[Position]> {
        let intersect = || {
            let lists =
                tags.iter().map(|tag| self.by_tag.get(tag)).chain(kind.map(|kind| self.by_type.get(kind)));
            let mut lists: Vec<&[Position]> = lists.map(|list| list.map_or(&[][..], Vec::as_slice)).collect();
            lists.sort_by_key(|list| list.len());
            let Some((shortest, rest)) = lists.split_first() else { return self.all.as_slice().into() };
            shortest
                .iter()
                .copied()
                .filter(|at| rest.iter().all(|list| list.binary_search(at).is_ok()))
                .collect()
        };
        self.terms.borrow_mut().entry(term).or_insert_with(intersect).clone()
    }
}

impl Matches {
    pub fn first(&self, range: Range<Position>) -> Option<Position> {
        let firsts = self.0.iter().filter_map(|list| list.get(list.partition_point(|&at| at < range.start)));
        firsts.min().copied().filter(|&at| at < range.end)
    }

    pub fn last(&self, range: Range<Position>) -> Option<Position> {
        let lasts =
            self.0.iter().filter_map(|list| list[..list.partition_point(|&at| at < range.end)].last());
        lasts.max().copied().filter(|&at| at >= range.start)
    }
}
