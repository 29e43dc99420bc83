//! A store for tests of its index.

use super::model::EVERYTHING;
use super::world::World;
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::model::{Event, LogId, Position, Query, Tag, Timestamp};
use crate::store::Budget;

pub const LOG: LogId = LogId(1);
const AMPLE: Budget = Budget { events: 1000, bytes: usize::MAX };

/// A store whose events each have a student, by their position.
pub struct School {
    pub world: World,
    students: u64,
    pub head: u64,
}

impl School {
    pub fn new(limits: &Limits, students: u64) -> Self {
        let mut world = World::with_limits(limits);
        world.store.create_log(LOG);
        Self { world, students, head: 0 }
    }

    pub fn tag(student: u64) -> Tag {
        Tag::new("student", student.to_string())
    }

    /// Adds events, and sets them aside for a checkpoint.
    pub fn add(&mut self, events: u64) {
        for position in self.head..self.head + events {
            let event = Event { tags: vec![Self::tag(position % self.students)], ..Event::default() };
            self.world.store.append(LOG, PackedEvents::of(&[event]), Timestamp(0), position, drop);
        }
        self.head += events;
        self.world.store.freeze();
    }

    pub fn read(&self, student: u64) {
        let page = self.world.store.view().read(LOG, &Query::tagged(Self::tag(student)), EVERYTHING, AMPLE);
        let wanted = (0..self.head).filter(|position| position % self.students == student).map(Position);
        assert!(page.unwrap().events.iter().map(|stored| stored.position).eq(wanted));
    }
}
