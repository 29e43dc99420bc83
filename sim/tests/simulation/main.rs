//! The simulator's tests. With `SEED` or `SEEDS` set, only `seeds` does any work.

#![cfg(not(madsim))]

mod determinism;
mod request;
mod scripts;
mod seeds;

/// A run makes many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
