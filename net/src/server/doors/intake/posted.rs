//! The whole body of a plain HTTP request, under the limits and from the shares of a gRPC message.

use bytes::{BufMut, Bytes};
use http::request::Parts;
use http::{HeaderValue, Version, header};
use quorlog_core::failure::{Reason, Refusal};
use tonic::body::Body;

use super::arrival::{Arrival, LONG_MESSAGE_BYTES, too_costly};
use super::cost::Method;
use super::gzip;
use crate::server::account::{Borrower, Charge, FREE_BYTES, HEAVY_BYTES, Heavy, Room};
use crate::server::call::Local;
use crate::server::port::{Messages, PREFIX_BYTES};

/// A body of unknown length gets room in these steps, and then for the largest. Each is in a later class of the share
/// than the one before, so no two such bodies wait for each other.
const STEPS_BYTES: [usize; 4] = [FREE_BYTES, 64 << 10, 1 << 20, 10 << 20];

/// What a JSON object, and an item or a member, take once they are parsed. Each covers a node of a `BTreeMap`, or a
/// place in a vector that has just doubled.
const OBJECT_BYTES: usize = 800;
const ITEM_BYTES: usize = 160;

/// Marks a gRPC request that [`Posted::into_grpc`] has made.
#[derive(Clone)]
pub(super) struct HasRoom;

pub(in crate::server::doors) struct Posted {
    pub bytes: Bytes,
    arrival: Arrival,
    rooms: Vec<(Room, Option<Charge>)>,
    decoded: Room,
    heavy: Option<Heavy>,
}

/// A message that keeps its room for as long as any part of it is in use.
struct Kept {
    bytes: Vec<u8>,
    _rooms: Vec<(Room, Option<Charge>)>,
}

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Posted {
    /// Reads the body of a caller that has been let in. It has the limits of the gRPC method at `path`.
    pub async fn read(local: &Local, path: &str, head: &Parts, body: Body) -> Result<Self, Refusal> {
        let borrower = Borrower::current().expect("a port polls each request as a call");
        let mut arrival = Arrival {
            messages: Messages::new(body, borrower),
            local: local.clone(),
            method: Method::at(path).expect("the descriptors have the method"),
            is_gzip: false,
            is_public: false,
            is_posted: false,
            count: 0,
            unbroken_bytes: 0,
        };
        arrival.messages.is_http_1 = head.version < Version::HTTP_2;
        let length =
            head.headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        let largest_bytes = local.message_bytes();
        let steps = match length {
            Some(bytes) => vec![bytes],
            None => STEPS_BYTES
                .into_iter()
                .filter(|&bytes| bytes < largest_bytes)
                .chain([largest_bytes])
                .collect(),
        };
        let (mut bytes, mut rooms) = (Vec::new(), Vec::new());
        for most_bytes in steps {
            rooms = vec![arrival.make_room(&local.account().arriving, most_bytes).await?];
            if arrival.messages.fill(&mut bytes, most_bytes).await? {
                let mut posted =
                    Self { bytes: bytes.into(), arrival, rooms, decoded: Room::default(), heavy: None };
                posted.leave_runtime_if(posted.bytes.len() > LONG_MESSAGE_BYTES).await;
                return Ok(posted);
            }
        }
        drop(rooms);
        Reason::LimitExceeded.refuse(format!(
            "the request is too large: it has more than {largest_bytes} bytes, and the limit max-append-bytes is {}; split it",
            local.limits().append_bytes
        ))
    }

    /// Undoes the `encoding` that a header has named.
    pub async fn inflate(&mut self, encoding: Option<&HeaderValue>) -> Result<(), Refusal> {
        let is =
            |name: &str| encoding.is_some_and(|found| found.as_bytes().eq_ignore_ascii_case(name.as_bytes()));
        let Some(encoding) = encoding.filter(|_| !is("identity")) else { return Ok(()) };
        if !is("gzip") {
            return Reason::Invalid
                .refuse(format!("the encoding {encoding:?} is not served; send gzip, or none"));
        }
        if !self.bytes.starts_with(gzip::MAGIC) {
            return Reason::Invalid.refuse("the request says that it is compressed with gzip, and it is not");
        }
        let (plain_bytes, share) =
            (gzip::plain_bytes(&self.bytes), self.arrival.local.account().inflating.clone());
        self.rooms.push(self.arrival.make_room(&share, plain_bytes).await?);
        self.leave_runtime_if(plain_bytes > LONG_MESSAGE_BYTES).await;
        self.bytes = gzip::inflate(&self.bytes, plain_bytes)?;
        Ok(())
    }

    /// The most that the body may take once it is decoded.
    pub fn most_cost(&self) -> usize {
        self.arrival.most_cost(self.bytes.len()).0
    }

    /// Refuses a body that takes `cost` once it is decoded, if that is too much.
    pub fn check_cost(&self, cost: usize) -> Result<(), Refusal> {
        let (most, limit) = self.arrival.most_cost(self.bytes.len());
        if cost > most { Err(too_costly(most, limit)) } else { Ok(()) }
    }

    /// Waits for room for what the body is decoded to.
    pub async fn reserve(&mut self, cost: usize) -> Result<(), Refusal> {
        self.check_cost(cost)?;
        if cost > FREE_BYTES {
            let share = self.arrival.local.account().decoded.clone();
            self.decoded = self.arrival.reserve(&share, cost).await?;
        }
        self.leave_runtime_if(cost > HEAVY_BYTES).await;
        Ok(())
    }

    /// As [`Posted::reserve`], for a body that is parsed as one JSON value.
    pub async fn reserve_for_json(&mut self) -> Result<(), Refusal> {
        self.reserve(json_cost(&self.bytes)).await
    }

    /// Drops the bytes and their room. What they were decoded to keeps its own.
    pub fn forget_bytes(&mut self) {
        (self.bytes, self.rooms) = Default::default();
    }

    /// The gRPC request that carries `message` in the body's place, under the body's room.
    pub fn into_grpc(self, mut head: Parts, message: &[u8]) -> http::Request<Body> {
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + message.len());
        bytes.put_u8(0);
        bytes.put_u32(message.len() as u32);
        bytes.put_slice(message);
        head.version = Version::HTTP_2;
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        head.extensions.insert(HasRoom);
        let body = axum::body::Body::from(Bytes::from_owner(Kept { bytes, _rooms: self.rooms }));
        http::Request::from_parts(head, Body::new(body))
    }

    async fn leave_runtime_if(&mut self, is_heavy: bool) {
        if is_heavy && self.heavy.is_none() {
            self.heavy = Some(Heavy::begin().await);
        }
    }
}

/// What `json` takes once it is parsed. Three bytes can be an object of hundreds, so its punctuation is counted first.
fn json_cost(json: &[u8]) -> usize {
    let (mut cost, mut in_string, mut escaped) = (2 * json.len(), false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'{' if !in_string => cost += OBJECT_BYTES,
            b'[' | b',' if !in_string => cost += ITEM_BYTES,
            _ => {}
        }
    }
    cost
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_costs_only_outside_strings() {
        let json = br#"{"a": "{[,\",{", "b\\": [{}, 1]}"#;
        assert_eq!(json_cost(json), 2 * json.len() + 2 * OBJECT_BYTES + 3 * ITEM_BYTES);
    }
}
