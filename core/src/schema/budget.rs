//! The bound on the work of comparing schemas.

use std::cell::Cell;

use super::Flaw;

/// Steps that comparisons may still take. A step is about one look-up in a small table.
pub(crate) struct Budget {
    /// `None` once a comparison has been given up.
    left: Cell<Option<usize>>,
}

impl Budget {
    /// A budget of this many steps.
    pub fn new(steps: usize) -> Self {
        Self { left: Cell::new(Some(steps)) }
    }

    /// Whether a comparison has been given up, so that its flaw says nothing about the schemas.
    pub fn is_exhausted(&self) -> bool {
        self.left.get().is_none()
    }

    /// Takes `steps`, or fails if there are not so many.
    pub fn spend(&self, steps: usize) -> Result<(), Flaw> {
        self.left.set(self.left.get().and_then(|left| left.checked_sub(steps)));
        if self.is_exhausted() { Err(self.exhaust()) } else { Ok(()) }
    }

    pub(super) fn exhaust(&self) -> Flaw {
        self.left.set(None);
        Flaw::new("the comparison takes more work than is allowed")
    }
}
