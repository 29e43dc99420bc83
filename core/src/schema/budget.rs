//! The bounds on the work of comparing schemas, and of validating payloads.

use std::cell::RefCell;

use super::Flaw;
use crate::bounded::{Meter, Spent, Threads};

/// The steps of a [`Meter`] that one step of a comparison stands for.
const METER_STEPS: usize = 16;

/// Validating the payloads of one request may take this many steps, and the next two more.
const REQUEST_STEPS: usize = 10_000_000;
const STEPS_PER_PAYLOAD: usize = 1000;
const STEPS_PER_BYTE: usize = 32;

/// Steps that comparisons may still take. A step is about one look-up in a small table.
pub(crate) struct Budget(Meter);

impl Budget {
    /// A budget of this many steps.
    pub fn new(steps: usize) -> Self {
        Self(Meter::new(steps.saturating_mul(METER_STEPS)))
    }

    /// Whether a comparison has been given up, so that its flaw says nothing about the schemas.
    pub fn is_exhausted(&self) -> bool {
        self.0.is_spent()
    }

    /// Takes `steps`, or fails if there are not so many.
    pub fn spend(&self, steps: usize) -> Result<(), Flaw> {
        Ok(self.0.spend(steps.saturating_mul(METER_STEPS))?)
    }

    pub(super) fn exhaust(&self) -> Flaw {
        self.0.exhaust().into()
    }

    pub(super) fn meter(&self) -> &Meter {
        &self.0
    }
}

/// Whoever made the meter knows which limit this is, and says so in its place.
impl From<Spent> for Flaw {
    fn from(_: Spent) -> Self {
        Self::new("it takes more work than is allowed")
    }
}

/// What validating the payloads of one request may take.
///
/// Each payload brings its own share, and may also use what those before it have left. So a costly payload
/// cannot have an ordinary one refused.
pub(crate) struct Allowance {
    pub(super) meter: Meter,
    pub(super) threads: RefCell<Threads>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { meter: Meter::new(REQUEST_STEPS), threads: RefCell::default() }
    }
}

impl Allowance {
    /// Whether the last payload was given up, so that it may well fit.
    pub fn is_spent(&self) -> bool {
        self.meter.is_spent()
    }

    pub(super) fn validate(
        &self,
        payload: &[u8],
        check: impl FnOnce() -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.meter.add(STEPS_PER_PAYLOAD + STEPS_PER_BYTE * payload.len());
        let verdict = check();
        if self.is_spent() {
            return Err(Flaw::new(format!(
                "validating it reached the limit of {REQUEST_STEPS} steps for a request, with {STEPS_PER_PAYLOAD} more for \
                 each event and {STEPS_PER_BYTE} for each byte; send fewer or simpler events at once, or simplify the schema"
            )));
        }
        verdict
    }
}
