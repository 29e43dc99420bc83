//! Keeps the allocator from sitting on memory that has been freed.
//!
//! A block that one thread allocates and another frees stays with the first. mimalloc takes such blocks back only at
//! that thread's hundredth allocation of over 1 KiB. A thread that makes few, but of megabytes each, would keep
//! hundreds of megabytes resident. The direct call for this is `unsafe`, which the workspace forbids.

use std::hint::black_box;
use std::time::Duration;

/// How long a thread of the pool waits for more work. Until it ends, it keeps the megabytes that its last work freed.
pub(super) const IDLE_THREAD_LIFE: Duration = Duration::from_millis(5);

const ALLOCATIONS: usize = 100;
const ALLOCATION_BYTES: usize = 2 << 10;

/// Has the allocator take back what other threads have freed of this one's.
pub(super) fn reclaim() {
    (0..ALLOCATIONS).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(ALLOCATION_BYTES))));
}

/// Runs `work`, which can reuse what has been freed since this thread last ran.
pub(super) fn reclaiming<T>(work: impl FnOnce() -> T) -> T {
    reclaim();
    work()
}
