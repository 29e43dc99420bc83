//! The schema registry: subjects, their versions, and the logs that enforce them.
//!
//! Apply never parses a schema or a payload, since libraries may disagree from one release to the next. The
//! node that takes a command judges it, in `validators` or `review`, and the verdict travels with the
//! command, stamped with the subject's revision. Apply checks only that stamp: a verdict for or against that
//! rests on an outdated subject is refused as unavailable, and the next try is judged afresh.

pub(crate) mod enforcement;
mod review;
pub(crate) mod subjects;
pub(crate) mod validators;
