//! The object store's commands, and its sweeps.

use crate::codec::layout;
use crate::machine::objects::{BeginSweep, EndSweep, RecordObject, Sweeps};
use crate::model::RaftIndex;
use crate::store::Object;

layout! {
    struct Sweeps { floor: RaftIndex, swept: RaftIndex, is_copy: bool, ticket: u64 }
    struct RecordObject { object: Object }
    struct BeginSweep { ticket: u64, newest: RaftIndex }
    struct EndSweep { ticket: u64, floor: RaftIndex }
}
