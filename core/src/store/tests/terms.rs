//! The filter of all terms spares searches the runs, and never hides an event.

use std::ops::Range;

use super::model::EVERYTHING;
use super::school::{LOG, School};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{Position, Query};
use crate::store::postings::tag_term;
use crate::store::run::Tree;

/// These have no event.
const STRANGERS: Range<u64> = 1 << 40..(1 << 40) + 1000;

impl School {
    /// Each event has a student of its own. The filter has 2 KiB, so it is for about 300 to 9,000 of them.
    fn of_newcomers(events: u64) -> Self {
        let mut school = Self::new(&Limits { cache_bytes: 4 << 10, ..Limits::default() }, u64::MAX);
        school.add(events);
        school.world.settle();
        school
    }

    fn find(&self, student: u64) -> Result<Option<Position>, Fault> {
        self.world.store.view().first_match(LOG, &Query::tagged(Self::tag(student)), EVERYTHING)
    }

    fn check_students(&self) {
        (0..self.head).for_each(|student| assert_eq!(self.find(student), Ok(Some(Position(student)))));
    }

    /// Searches for the strangers, and gives the bytes that it has read.
    fn miss(&self) -> usize {
        *self.world.disk.bytes_read.lock() = 0;
        STRANGERS.for_each(|stranger| assert_eq!(self.find(stranger), Ok(None)));
        *self.world.disk.bytes_read.lock()
    }

    /// How many strangers the filter rules out, once no job is due.
    fn ruled_out(&mut self) -> Option<usize> {
        self.world.settle();
        let all_terms = self.world.store.view().stored.all_terms.as_ref()?;
        Some(STRANGERS.filter(|&stranger| all_terms.rules_out(LOG, tag_term(&Self::tag(stranger)))).count())
    }
}

#[test]
fn searches_that_find_nothing_bring_about_a_filter_that_spares_them_most_reads() {
    let mut school = School::of_newcomers(3000);
    school.check_students();
    assert_eq!(school.ruled_out(), None);
    school.world = school.world.reopened();
    let without = school.miss();
    assert!(school.ruled_out() > Some(880));
    assert!(school.miss() * 5 < without);
    school.check_students();
}

#[test]
fn an_index_that_is_small_or_far_too_large_for_it_gets_no_filter() {
    let has_filter = [100, 1000, 12_000].map(|events| {
        let mut school = School::of_newcomers(events);
        school.miss();
        school.ruled_out().is_some()
    });
    assert_eq!(has_filter, [false, true, false]);
}

#[test]
fn it_gains_the_terms_of_checkpoints_that_come_before_its_job_during_it_and_after_it() {
    let mut school = School::of_newcomers(500);
    school.add(100);
    let checkpoint = school.world.store.poll_job().unwrap();
    school.miss();
    assert!(school.world.store.poll_job().is_none());
    school.world.store.finish(checkpoint.run()).unwrap();
    let jobs = Vec::from_iter(std::iter::from_fn(|| school.world.store.poll_job()));
    assert!(jobs.iter().any(|job| job.is_long()));

    school.add(100);
    school.world.settle();
    school.check_students();
    jobs.into_iter().for_each(|job| school.world.store.finish(job.run()).unwrap());
    school.add(100);
    assert!(school.ruled_out() > Some(980));
    school.check_students();
}

#[test]
fn trimmed_terms_do_not_fill_it() {
    let mut school = School::of_newcomers(1000);
    for _ in 0..20 {
        school.world.store.trim(LOG, Position(school.head)).unwrap();
        school.add(1000);
        school.world.settle();
        school.miss();
    }
    assert!(school.ruled_out() > Some(800));
}

#[test]
fn a_damaged_run_leaves_it_unused_until_the_run_is_mended() {
    let mut school = School::of_newcomers(1000);
    school.miss();
    let file = school.world.store.view().stored.runs(Tree::Index)[0].file.clone();
    let whole = school.world.files.read_all(&file).unwrap();
    school.world.files.write(&file, 5000, &[!whole[5000]]).unwrap();
    let done = school.world.store.poll_job().unwrap().run();
    assert!(done.is_optional());
    assert!(matches!(school.world.store.finish(done), Err(Fault::Damaged { .. })));

    school.world.files.write(&file, 0, &whole).unwrap();
    school.check_students();
    school.miss();
    assert_eq!(school.ruled_out(), Some(0));
    school.world.store.retry_jobs();
    assert!(school.ruled_out() > Some(980));
}
