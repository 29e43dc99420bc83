//! Seeded randomness. Each part of a run has dice of its own, so that removing one part leaves the rolls of
//! the others as they were.

use std::ops::RangeBounds;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A stream of random choices. Clones share it.
#[derive(Clone, Debug)]
pub struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    /// The stream called `name` in the run of `seed`.
    pub fn new(seed: u64, name: &str) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(xxh3_64_with_seed(name.as_bytes(), seed)))))
    }

    /// A number in `range`.
    pub fn roll(&self, range: impl RangeBounds<u64>) -> u64 {
        self.0.lock().u64(range)
    }

    /// An index below `length`.
    pub fn below(&self, length: usize) -> usize {
        self.roll(..length as u64) as usize
    }

    /// True `percent` times in a hundred.
    pub fn chance(&self, percent: u64) -> bool {
        self.roll(..100) < percent
    }

    /// One of `choices`, which must not be empty.
    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// `items` in a random order.
    pub fn shuffled<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        self.0.lock().shuffle(&mut items);
        items
    }
}
