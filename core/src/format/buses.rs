//! What nodes say to each other for the buses. Format 1 has none of it.

use bytes::Bytes;

use crate::buses::message::{Message, PartId, Work};
use crate::buses::{Bus, Handler, Kind, Route, StreamId, Trouble};
use crate::codec::layout;
use crate::model::ClusterId;

layout! {
    enum Message {
        0 => Hello { cluster: ClusterId, from: String, to: String },
        1 => Work { part: PartId, stream: StreamId, work: Work },
        2 => Credit { part: PartId, count: u32 },
        3 => Cancel { part: PartId },
        4 => Seen { change: u64 },
        5 => Offer { route: Route, stream: StreamId, handler: Handler },
        6 => Withdraw { route: Route, stream: StreamId, may_return: bool },
        7 => Listed { change: u64 },
        8 => Reply { part: PartId, body: Bytes },
        9 => Ended { part: PartId, trouble: Option<Trouble> },
        10 => Returned { part: PartId, work: Work },
    }
    struct PartId(u64)
    struct StreamId(u64)
    struct Work { route: Route, kind: Kind, id: String, priority: i64, credit: u32, body: Bytes }
    struct Route { log: String, name: String, bus: Bus }
    struct Handler { client: String, component: String, load_factor: u32 }
    enum Bus { 0 => Commands, 1 => Queries }
    enum Kind { 0 => Command, 1 => Query, 2 => FirstResult, 3 => Subscription }
    enum Trouble {
        0 => NoHandler,
        1 => TooLarge,
        2 => Full,
        3 => NoPermit,
        4 => SameId,
        5 => HandlerLost,
        6 => TimedOut,
        7 => ReplyTooLarge,
        8 => Overflow,
        9 => Dismissed,
    }
}
