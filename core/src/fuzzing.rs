//! Inner parts that the fuzz targets call.

use crate::schema::{Budget, Direction, Flaw, Schema};

/// Whether `reader`, as a new version, may follow `writer`. `None` if that takes more than `steps` to say.
pub fn reads(reader: &Schema, writer: &Schema, steps: usize) -> Option<Result<(), Flaw>> {
    let (budget, earlier) = (Budget::new(steps), writer.outline());
    let verdict = reader.outline().follows(earlier, earlier, Direction::Backward, &budget);
    (!budget.is_exhausted()).then_some(verdict)
}
