//! What schemas and filters do with a user's text, at a cost that is counted as it arises.
//!
//! The usual libraries for JSON and for regular expressions cannot be stopped part of the way, and do not say
//! how much memory they hold. A tree of small JSON values takes a hundred times its text, and a pattern of
//! twenty bytes can take a megabyte. So `document` and `pattern` stand in for them, and a [`Meter`] ends any
//! work that goes on too long. It counts steps and reads no clock, so an input always gets the same answer.

mod document;
mod pattern;
#[cfg(test)]
mod tests;

use std::cell::Cell;

pub(crate) use document::{Document, Json, Malformed, Node};
pub(crate) use pattern::{Pattern, PatternError, Threads};

/// The steps that some work may still take. A step is about ten nanoseconds.
pub(crate) struct Meter {
    /// `None` once work has been given up.
    left: Cell<Option<usize>>,
}

/// A [`Meter`] has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spent;

impl Meter {
    pub fn new(steps: usize) -> Self {
        Self { left: Cell::new(Some(steps)) }
    }

    pub fn left(&self) -> usize {
        self.left.get().unwrap_or(0)
    }

    /// Whether work has been given up, so that its result says nothing about its input.
    pub fn is_spent(&self) -> bool {
        self.left.get().is_none()
    }

    /// Takes `steps`. Once there are too few, every call fails until the next [`Meter::add`].
    #[inline]
    pub fn spend(&self, steps: usize) -> Result<(), Spent> {
        let left = self.left.get().and_then(|left| left.checked_sub(steps));
        self.left.set(left);
        if left.is_some() { Ok(()) } else { Err(Spent) }
    }

    /// Gives up, whatever is left.
    pub fn exhaust(&self) -> Spent {
        self.left.set(None);
        Spent
    }

    pub fn add(&self, steps: usize) {
        self.left.set(Some(self.left().saturating_add(steps)));
    }
}
