//! Groups: durable progress through a log, shared out among consumers.

mod delivery;
mod settings;
mod status;

pub use delivery::{Ack, BlockDeliveries, Delivery, GroupId, GroupKey, LeaseId, MemberId, Notice, Receipt};
pub use settings::{Guarantee, Kind, Ordered, Settings, Shared, SharedChange, Start, Terms};
pub use status::{LaneInfo, ParkedEvent, Replayed};
