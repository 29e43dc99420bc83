//! The forms in which doors take their deliveries.

use quorlog_core::groups::{BlockDeliveries, Deliveries, Delivery};
use quorlog_core::model::StoredRef;
use quorlog_proto::native::consume_response;

use crate::server::account::event_bytes;
use crate::wire::deliveries::PackedDeliveries;

/// Deliveries whose memory can be told.
pub trait Batch: Deliveries + Send + Unpin + 'static {
    fn memory_bytes(&self) -> usize;
}

impl Batch for Vec<Delivery> {
    fn memory_bytes(&self) -> usize {
        self.iter().map(|delivery| event_bytes(&delivery.stored.event)).sum()
    }
}

impl Deliveries for PackedDeliveries {
    fn add(&mut self, delivery: Delivery<()>, stored: &StoredRef) {
        self.events.push(stored);
        self.rest.push(delivery);
    }

    fn count(&self) -> usize {
        self.rest.len()
    }
}

impl Batch for PackedDeliveries {
    fn memory_bytes(&self) -> usize {
        self.events.size_bytes() + self.count() * size_of::<consume_response::Delivery>()
    }
}

impl Batch for BlockDeliveries {
    fn memory_bytes(&self) -> usize {
        self.events.size_bytes() + self.runs().count() * size_of::<consume_response::Delivery>()
    }
}
