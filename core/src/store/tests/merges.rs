//! Runs of the index are merged when that pays.

use super::school::School;
use crate::limits::Limits;
use crate::model::Uptime;
use crate::store::run::Tree;

impl School {
    /// The tier of each run, once no job is due.
    fn tiers(&mut self) -> Vec<u8> {
        self.world.settle();
        self.world.store.view().stored.runs(Tree::Index).iter().map(|run| run.record.tier).collect()
    }

    /// The same after some checkpoints that follow one another at once.
    fn tiers_after(&mut self, checkpoints: usize) -> Vec<u8> {
        for _ in 0..checkpoints {
            self.add(10);
            self.world.store.set_time(Uptime::default());
            self.world.settle();
        }
        self.tiers()
    }
}

#[test]
fn the_index_is_merged_once_reads_have_paid_for_that_and_again_only_once_it_has_grown() {
    let mut school = School::new(&Limits { merge_runs: 100, ..Limits::default() }, 1000);
    let steps = [(20_000, 0), (20_000, 0), (0, 5), (0, 200), (1000, 200), (20_000, 200)];
    let runs = steps.map(|(events, reads)| {
        school.add(events);
        school.world.settle();
        (0..reads).for_each(|student| school.read(student));
        school.tiers().len()
    });
    assert_eq!(runs, [1, 2, 2, 1, 2, 1]);
}

#[test]
fn a_busy_store_that_nobody_searches_skips_every_other_one_of_its_lower_tiers() {
    let mut school = School::new(&Limits { merge_runs: 2, ..Limits::default() }, 7);
    let tiers = [3, 1, 9, 3, 16].map(|checkpoints| school.tiers_after(checkpoints));
    assert_eq!(tiers, [&[0, 0, 0][..], &[2], &[2, 2, 2, 0], &[4], &[5]]);
    school.read(3);
}

#[test]
fn merges_that_were_put_off_are_made_up_for_by_a_search_or_a_quiet_spell() {
    let mut school = School::new(&Limits::default(), 1 << 20);
    assert_eq!(school.tiers_after(9), [0; 9]);
    school.read(1);
    assert_eq!(school.tiers(), [1, 0, 0, 0, 0, 0]);
    assert_eq!(school.tiers_after(7), [2]);

    assert_eq!(school.tiers_after(8), [2, 0, 0, 0, 0, 0, 0, 0, 0]);
    school.world.store.set_time(Uptime::default().after_ms(60_000));
    assert_eq!(school.tiers(), [2, 1, 1]);
}
