//! Snapshots: saved state under a key and a position, so that a reader need not start from the tail.

use std::ops::Range;

use bytes::Bytes;
pub use quorlog_model::snapshots::{Snapshot, StoredSnapshot};
use quorlog_proto::native::snapshots_client::SnapshotsClient;
use quorlog_proto::native::{
    AddSnapshotRequest, DeleteSnapshotsRequest, ListSnapshotKeysRequest, ListSnapshotsRequest,
    ListSnapshotsResponse,
};
use tonic::transport::Channel;

use super::read::RESPONSE_BYTES;
use super::{Attempt, Client, Effect, Error, LogUid, Position, Query, Read, Reader, id_bytes};
use crate::wire::Wire;

/// Every position.
pub const ALL: Range<Position> = Position(0)..Position(u64::MAX);

/// A snapshot to store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddSnapshot {
    /// Any bytes.
    pub key: Vec<u8>,
    /// The last position that it covers: one less than the head of the read that it rests on. It never
    /// covers an event that is stored later, and a position past the head is refused.
    pub position: Position,
    /// What to store.
    pub snapshot: Snapshot,
    /// Deletes the key's snapshots at lower positions.
    pub prune: bool,
    /// Refuses it unless the name still means this log.
    pub log_id: Option<LogUid>,
}

impl Client {
    /// Stores a snapshot, in place of any with the same key and position.
    pub async fn add_snapshot(&self, log: &str, add: AddSnapshot) -> Result<(), Error> {
        let request = &AddSnapshotRequest {
            log: log.into(),
            log_id: id_bytes(add.log_id),
            key: add.key.into(),
            position: add.position.0,
            snapshot: Some(add.snapshot.into_wire()),
            prune: add.prune,
        };
        let added = self.call(Effect::Manage, |attempt| async move {
            service(&attempt).add_snapshot(attempt.request(request.clone())).await
        });
        added.await.map(drop)
    }

    /// Deletes the key's snapshots below a position, if there are any.
    pub async fn delete_snapshots(&self, log: &str, key: &[u8], below: Position) -> Result<(), Error> {
        let deleted = self.call(Effect::Manage, |attempt| async move {
            let key = Bytes::copy_from_slice(key);
            let request =
                DeleteSnapshotsRequest { log: log.into(), key, below: below.0, ..Default::default() };
            service(&attempt).delete_snapshots(attempt.request(request)).await
        });
        deleted.await.map(drop)
    }

    /// The key's snapshot with the highest position in `range`.
    pub async fn snapshot(
        &self,
        log: &str,
        key: &[u8],
        range: Range<Position>,
    ) -> Result<Option<StoredSnapshot>, Error> {
        Ok(Wire::from_wire(self.snapshot_page(log, key, range, 1).await?.snapshots.pop()))
    }

    /// A page of the key's snapshots in `range`, highest first. It is empty only if there are none.
    /// For the next page, end the range at the last position of this one.
    pub async fn snapshots(
        &self,
        log: &str,
        key: &[u8],
        range: Range<Position>,
    ) -> Result<Vec<StoredSnapshot>, Error> {
        Ok(Wire::from_wire(self.snapshot_page(log, key, range, 0).await?.snapshots))
    }

    /// A page of the keys after `after`, in order, each with the position of its latest snapshot.
    /// It is empty only if there are none.
    pub async fn snapshot_keys(
        &self,
        log: &str,
        after: Option<&[u8]>,
    ) -> Result<Vec<(Vec<u8>, Position)>, Error> {
        let page = self.call(Effect::Read, |attempt| async move {
            let after = after.map(Bytes::copy_from_slice);
            let request = ListSnapshotKeysRequest { log: log.into(), after, ..Default::default() };
            service(&attempt).list_snapshot_keys(attempt.request(request)).await
        });
        Ok(page.await?.keys.into_iter().map(|each| (each.key.to_vec(), Position(each.position))).collect())
    }

    /// The key's latest snapshot, and a read of the matches that it does not cover; with no snapshot, of all
    /// matches. On a trimmed log it fails as [`Client::read_for_decision`] does.
    pub async fn read_from_snapshot(
        &self,
        log: &str,
        key: &[u8],
        query: Query,
    ) -> Result<(Option<StoredSnapshot>, Reader), Error> {
        // Two calls, because a read can go on at another node. The log's id ties them together.
        let mut page = self.snapshot_page(log, key, ALL, 1).await?;
        let snapshot: Option<StoredSnapshot> = Wire::from_wire(page.snapshots.pop());
        let from =
            snapshot.as_ref().map(|snapshot| page.read_from.map_or(snapshot.position.next(), Position));
        let read = Read { from, log_id: LogUid::from_bytes(&page.log_id), ..Read::from(query) };
        Ok((snapshot, self.read_for_decision(log, read).await?))
    }

    async fn snapshot_page(
        &self,
        log: &str,
        key: &[u8],
        range: Range<Position>,
        limit: u32,
    ) -> Result<ListSnapshotsResponse, Error> {
        let request = &ListSnapshotsRequest {
            log: log.into(),
            log_id: Bytes::new(),
            key: Bytes::copy_from_slice(key),
            from: range.start.0,
            below: Some(range.end.0),
            limit,
        };
        let page = self.call(Effect::Read, |attempt| async move {
            service(&attempt).list_snapshots(attempt.request(request.clone())).await
        });
        page.await
    }
}

fn service(attempt: &Attempt) -> SnapshotsClient<Channel> {
    SnapshotsClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES)
}
