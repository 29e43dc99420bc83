//! Every limit and size, with its default. The simulator makes them tiny.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// What one node accepts, and how it sizes its files and caches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// One event, by [`crate::model::Event::size_bytes`]. Stock clients receive at most 4 MiB.
    pub event_bytes: usize,
    /// One append or incoming batch.
    pub append_bytes: usize,
    /// Tags on one event.
    pub tags_per_event: usize,
    /// Criteria in one query.
    pub criteria_per_query: usize,
    /// The key of a snapshot.
    pub snapshot_key_bytes: usize,
    /// Logs in the cluster.
    pub logs: u64,
    /// Lanes in one group.
    pub lanes_per_group: u32,
    /// Requests that a node holds before it slows its clients.
    pub in_flight_bytes: usize,
    /// Events that have been read ahead, and responses that wait for their clients.
    pub response_bytes: usize,
    /// Clients' connections, their open calls, and the bytes in their buffers.
    pub connection_bytes: usize,
    /// Commands, queries and replies that wait in a node. It is raised to hold sixteen of the largest.
    pub bus_bytes: usize,
    /// Messages that wait for one handler, or for one caller.
    pub bus_queue: usize,
    /// Answers that a session keeps for retries.
    pub session_results: u32,
    /// How long an unused session lives.
    pub session_idle_ms: u64,
    /// The steps of searching that the conditions on one log may take while one entry is applied.
    pub condition_steps: u64,

    /// Requests that share one Raft entry, and entries that share one message.
    pub batch_bytes: usize,
    /// About how much the node applies before it looks at its messages again.
    pub slice_bytes: usize,
    /// What the disk may lose as one when power fails during a write. A multiple of 512.
    pub page_bytes: usize,
    /// Room on the disk that is kept for deleting data once the rest is full. A node raises it to fit its checkpoints.
    pub reserve_bytes: u64,
    /// One WAL file.
    pub wal_file_bytes: usize,
    /// Recent entries kept in memory for followers.
    pub wal_cache_bytes: usize,
    /// WAL kept behind the last checkpoint, so that a short absence needs no transfer.
    pub wal_retained_bytes: usize,
    /// Changes held in memory before a checkpoint. Twice this can be held while one is written.
    pub checkpoint_bytes: usize,
    /// A segment is closed once it is this long.
    pub segment_bytes: usize,
    /// How many logs that have gained little a checkpoint gives files of their own. The others share one.
    pub small_segments: usize,
    /// The unit of a checksum and of a point read in a segment. Reading one event unpacks its whole block.
    pub segment_block_bytes: usize,
    /// The same in a run, whose blocks are cached. The index's own blocks are a quarter of this.
    pub run_block_bytes: usize,
    /// Blocks of runs kept in memory. The store's other caches are sized as fractions of this.
    pub cache_bytes: usize,
    /// Runs of one tier that merge into one of the next.
    pub merge_runs: usize,
    /// One piece of a checkpoint on its way to a peer.
    pub chunk_bytes: usize,
    /// The events that a node keeps whole once the object store has them. A node lowers it to half of its disk.
    pub local_bytes: u64,
    /// The events in one object.
    pub object_bytes: usize,
    /// The unit of a checksum and of a point read in an object. A block of outlines is half of this.
    pub object_block_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            event_bytes: 4 * MIB - 4 * KIB,
            append_bytes: quorlog_model::DEFAULT_APPEND_BYTES,
            tags_per_event: 256,
            criteria_per_query: 1024,
            snapshot_key_bytes: 4 * KIB,
            logs: 100_000,
            lanes_per_group: 1024,
            in_flight_bytes: 128 * MIB,
            response_bytes: 32 * MIB,
            connection_bytes: 48 * MIB,
            bus_bytes: 64 * MIB,
            bus_queue: 10_000,
            session_results: 4096,
            session_idle_ms: 7 * 24 * 60 * 60 * 1000,
            condition_steps: 1 << 16,
            batch_bytes: MIB,
            slice_bytes: MIB,
            page_bytes: 4 * KIB,
            reserve_bytes: 64 << 20,
            wal_file_bytes: 8 * MIB,
            wal_cache_bytes: 8 * MIB,
            wal_retained_bytes: 32 * MIB,
            checkpoint_bytes: 24 * MIB,
            segment_bytes: 64 * MIB,
            small_segments: 16,
            segment_block_bytes: 2 * KIB,
            run_block_bytes: 4 * KIB,
            cache_bytes: 64 * MIB,
            merge_runs: 4,
            chunk_bytes: MIB,
            local_bytes: 16 << 30,
            object_bytes: 8 * MIB,
            object_block_bytes: 64 * KIB,
        }
    }
}

impl Limits {
    /// The memory that one append or incoming batch may take once it is decoded. The most events that an append can
    /// have fit in it, if they have no tags and no metadata.
    pub fn decoded_bytes(&self) -> usize {
        5 * self.append_bytes.max(4 * MIB)
    }

    /// The size up to which a request never waits behind larger ones.
    pub(crate) fn small_bytes(&self) -> usize {
        (self.batch_bytes / 16).max(KIB)
    }

    /// The size from which a request is checked and encoded off the node's thread, and may be cut into pieces.
    pub(crate) fn large_bytes(&self) -> usize {
        self.batch_bytes.max(3 * KIB / 2)
    }

    /// The size of those pieces. A small write may wait behind two from each node.
    pub(crate) fn piece_bytes(&self) -> usize {
        (self.batch_bytes / 4).max(3 * KIB / 2)
    }

    /// What an object store takes out of `cache_bytes`, for the blocks that have been downloaded.
    pub(crate) fn download_cache_bytes(&self) -> usize {
        self.cache_bytes / 4
    }

    /// Entries that may wait for the WAL's next write. Past this a leader proposes no more, and a follower takes none.
    pub(crate) fn wal_queue_bytes(&self) -> usize {
        16 * self.batch_bytes
    }

    /// Sizes at which a few dozen events roll every file, merge runs and force transfers.
    pub fn tiny() -> Self {
        Self {
            batch_bytes: 512,
            slice_bytes: 16 * KIB,
            page_bytes: 512,
            wal_file_bytes: 8 * KIB,
            wal_cache_bytes: KIB,
            wal_retained_bytes: 2 * KIB,
            checkpoint_bytes: 4 * KIB,
            segment_bytes: 2 * KIB,
            small_segments: 1,
            segment_block_bytes: 128,
            run_block_bytes: 128,
            cache_bytes: 4 * KIB,
            merge_runs: 2,
            chunk_bytes: 2 * KIB,
            local_bytes: 4 << 10,
            object_bytes: 2 * KIB,
            object_block_bytes: 512,
            ..Self::default()
        }
    }
}
