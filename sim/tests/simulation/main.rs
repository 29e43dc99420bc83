//! The simulator's tests. With `SEED` or `SEEDS` set, only `seeds` does any work.

#![cfg(not(madsim))]

mod request;
mod seeds;
