//! The events of a response, for a client that has asked for them in blocks.

use bytes::Bytes;
use quorlog_model::encoding::blocks::{self, Block, Blocks};
use quorlog_model::{Position, StoredEvent, StoredRef};
use tonic::Status;

use super::packed;

/// Events that have arrived, and have yet to be decoded.
#[derive(Default)]
pub(crate) struct Received {
    blocks: Bytes,
    count: usize,
    /// The positions of the first and the last.
    ends: Option<(Position, Position)>,
    /// Events from here on do not count.
    cut: Option<Position>,
}

impl Received {
    /// A node of release 0.1 sends `messages`, and any other sends `blocks`.
    pub fn new(messages: &[Bytes], mut blocks: Bytes) -> Result<Self, Status> {
        if !messages.is_empty() {
            let mut converted = Blocks::default();
            packed::unpack(messages)?.iter().for_each(|stored| converted.push(&stored.borrowed()));
            blocks = converted.into_bytes().into();
        }
        let (mut rest, mut count, mut ends) = (&blocks[..], 0_usize, None);
        while !rest.is_empty() {
            let Block { positions, .. } = Block::take(&mut rest).ok_or_else(malformed)?;
            count = count.saturating_add((positions.end - positions.start) as usize);
            ends = Some((
                ends.map_or(Position(positions.start), |(first, _)| first),
                Position(positions.end - 1),
            ));
        }
        Ok(Self { blocks, count, ends, cut: None })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn last(&self) -> Option<Position> {
        self.ends.map(|(_, last)| last)
    }

    /// Drops the events from `position` on, of some that are in order. The count and the last then mean nothing.
    pub fn cut(&mut self, position: Position) {
        self.cut = Some(position);
        self.ends.take_if(|(first, _)| *first >= position);
    }

    pub fn visit(&self, mut visit: impl FnMut(&StoredRef)) -> Result<(), Status> {
        let show = |stored: &mut StoredRef| {
            // A message has no counter, and the form of a response must not show.
            stored.counter = 0;
            if self.cut.is_none_or(|cut| stored.position < cut) {
                visit(stored);
            }
        };
        blocks::read(&self.blocks, show).ok_or_else(malformed)
    }

    /// Each event, as `make` has it.
    pub fn map<T>(&self, mut make: impl FnMut(StoredEvent) -> T) -> Result<Vec<T>, Status> {
        let mut made = Vec::with_capacity(self.count.min(self.blocks.len()));
        self.visit(|stored| made.push(make(stored.to_stored()))).map(|()| made)
    }
}

pub(super) fn malformed() -> Status {
    Status::internal("a response holds a malformed block of events")
}
