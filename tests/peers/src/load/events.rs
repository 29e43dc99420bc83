//! The benchmark's event: 256 random bytes, a 17-byte type, a student and one of 1,000 courses.

use std::iter::Sum;
use std::num::Wrapping;

use anyhow::ensure;
use fastrand::Rng;

const PAYLOAD_BYTES: usize = 256;
const COURSES: u16 = 1000;
const EVENTS_PER_STUDENT: u64 = 10;

#[derive(Clone, Copy)]
pub struct Student(pub u64);

impl Student {
    pub fn id(self) -> String {
        format!("{:016x}", self.0)
    }

    pub fn tag(self) -> String {
        format!("student:{:016x}", self.0)
    }
}

#[derive(Clone, Copy)]
pub struct Course(u16);

impl Course {
    pub fn id(self) -> String {
        format!("{:04}", self.0)
    }

    pub fn tag(self) -> String {
        format!("course:{:04}", self.0)
    }
}

pub struct Event {
    pub student: Student,
    pub course: Course,
    pub payload: Vec<u8>,
}

impl Event {
    pub const KIND: &str = "StudentSubscribed";

    pub fn of(student: Student, random: &mut Rng) -> Self {
        let mut payload = vec![0; PAYLOAD_BYTES];
        random.fill(&mut payload);
        Self { student, course: Course(random.u16(..COURSES)), payload }
    }

    /// All of it as one value, for a system that has no type and no tags.
    pub fn body(&self) -> Vec<u8> {
        let (student, course) = (self.student.tag(), self.course.tag());
        [Self::KIND.as_bytes(), student.as_bytes(), course.as_bytes(), &self.payload].concat()
    }

    pub fn of_new_student(random: &mut Rng) -> Self {
        Self::of(Student(random.u64(..)), random)
    }
}

/// A count of events and a sum drawn from their random bytes. It tells one set from another, in any order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest {
    pub events: u64,
    sum: Wrapping<u64>,
}

impl Digest {
    pub fn add(&mut self, payload: &[u8]) {
        self.events += 1;
        self.sum += Self::fingerprint(payload);
    }

    pub fn fingerprint(payload: &[u8]) -> u64 {
        payload.last_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn check_is(self, written: Self) -> anyhow::Result<()> {
        ensure!(
            self == written,
            "the {} events read back are not the {} written",
            self.events,
            written.events
        );
        Ok(())
    }
}

impl Sum for Digest {
    fn sum<Digests: Iterator<Item = Self>>(digests: Digests) -> Self {
        digests.fold(Self::default(), |all, one| Self {
            events: all.events + one.events,
            sum: all.sum + one.sum,
        })
    }
}

/// The students of a preload. They take turns, so that each one's events are spread over the whole log.
#[derive(Clone, Copy)]
pub struct Roster {
    pub events: u64,
}

impl Roster {
    fn students(self) -> u64 {
        self.events.div_ceil(EVENTS_PER_STUDENT)
    }

    /// The student of the `nth` event. An odd multiplier scatters the ids and keeps them distinct.
    pub fn student_of(self, nth: u64) -> Student {
        Student((nth % self.students()).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// How many events share the student of the `nth`.
    pub fn events_like(self, nth: u64) -> u64 {
        (self.events - nth % self.students()).div_ceil(self.students())
    }
}
