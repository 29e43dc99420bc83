//! Where a member that is behind reads its large pages.
//!
//! Copying blocks from the page cache is over so soon that a hand-off to another thread costs more than it saves. A page
//! that is filtered, or comes from the disk, would hold up a thread of the runtime. So the pages are timed.

use std::time::Duration;

use crate::server::call::reading::Effort;

const QUICK: Duration = Duration::from_micros(250);
/// The kernel's read-ahead makes a few pages in a row quick, even if they come from the disk.
const ENOUGH: u32 = 8;

#[derive(Default)]
pub(super) struct Stride {
    quick_pages: u32,
}

impl Stride {
    pub fn effort(&self) -> Effort {
        if self.quick_pages < ENOUGH {
            return Effort::Long;
        }
        tracing::debug!(rare = "large_page_in_place");
        Effort::Short
    }

    /// An empty page never counts as quick: it waits for no client, so a run of them would keep the thread.
    pub fn note(&mut self, took: Duration, is_empty: bool) {
        let is_quick = took < QUICK && !is_empty;
        self.quick_pages = if is_quick { ENOUGH.min(self.quick_pages + 1) } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_read_in_place_from_a_run_of_quick_ones_until_one_is_slow_or_empty() {
        let mut stride = Stride::default();
        for (took, is_empty) in [(QUICK, false), (Duration::ZERO, true), (QUICK, false)] {
            for page in 0..2 * ENOUGH {
                assert_eq!(matches!(stride.effort(), Effort::Short), page >= ENOUGH);
                stride.note(QUICK / 2, false);
            }
            stride.note(took, is_empty);
        }
    }
}
