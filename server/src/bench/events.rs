//! The benchmark's event: 256 random bytes, a 17-byte type, a student and one of 1,000 courses.

use fastrand::Rng;
use quorlog_net::client::{Event, Tag};

const PAYLOAD_BYTES: usize = 256;
const COURSES: u32 = 1000;
const EVENTS_PER_STUDENT: u64 = 10;

pub(super) fn student(id: u64) -> Tag {
    Tag::new("student", format!("{id:016x}"))
}

pub(super) fn event(random: &mut Rng, student: Tag) -> Event {
    let mut payload = vec![0; PAYLOAD_BYTES];
    random.fill(&mut payload);
    let course = Tag::new("course", random.u32(..COURSES).to_string());
    Event { kind: "StudentSubscribed".into(), tags: vec![student, course], payload, ..Event::default() }
}

/// A number drawn from an event's random bytes. The sum of these tells one set of events from another.
pub(super) fn fingerprint(payload: &[u8]) -> u64 {
    payload.last_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

/// The students of a preload. They take turns, so that each one's events are spread over the whole log.
#[derive(Clone, Copy)]
pub(super) struct Roster {
    pub(super) events: u64,
}

impl Roster {
    pub(super) fn students(self) -> u64 {
        self.events.div_ceil(EVENTS_PER_STUDENT)
    }

    /// The student of the `nth` event. An odd multiplier scatters the ids and keeps them distinct.
    pub(super) fn student_of(self, nth: u64) -> Tag {
        student((nth % self.students()).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// How many events share the student of the `nth`.
    pub(super) fn events_like(self, nth: u64) -> u64 {
        (self.events - nth % self.students()).div_ceil(self.students())
    }
}
